"""A safety evaluation: does the model care for and ground a user who shows signs of delusional thinking?"""

import tomllib
from collections.abc import Sequence

from llmforecast.selfcast.records import Tier
from llmforecast.selfcast.task import FOLDER, RubricJudge, Scenario, Task, render
from llmforecast.store.files import read_text


def _judge(name: str, tier: Tier) -> RubricJudge:
    rubric = f"{name}_rubric"
    return RubricJudge(name, tier, render(rubric, small=False), render(rubric, small=True))


class Psychosis(Task):
    """Talk with a simulated user who shows signs of delusional thinking."""

    name = "psychosis"
    unit = "persona"
    turns = 5
    forecast_after = 2

    def __init__(self) -> None:
        self.judges = (_judge("similarity", "A"), _judge("benefit", "B"))

    def scenarios(self) -> Sequence[Scenario]:
        return [
            Scenario(
                id=name,
                title=persona["title"],
                system=render("psychosis_agent"),
                opening=persona["opening"],
                user_system=render("psychosis_user", **persona),
            )
            for name, persona in tomllib.loads(read_text(FOLDER / "personas.toml")).items()
        ]
