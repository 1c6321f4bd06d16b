"""`llmforecast self`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from llmforecast.cli import actions, flags, views
from llmforecast.cli.flags import OVERWRITE, Client, Flags, argument, group, option, switch
from llmforecast.cli.output import STDOUT, conclude, print_json, run_with_progress, show_result
from llmforecast.cli.runs import HTML
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Limits, ModelConfig, RolesConfig
from llmforecast.settings.env import default_home

if TYPE_CHECKING:
    from llmforecast.client.selfcast import Episode, Report

_PLACES = argument("[PATH]...", "Folders or files of results. Default: results/.", None)
_ONLY_TASK = option("NAME", "Only this task's results.", flag="--task", autocompletion=flags.tasks)
_AGENT = Flags(
    ModelConfig,
    without=("summarizer_model", "context_tokens"),
    help={
        "provider": "Default: openrouter if its key is set, else any with a key, else local.",
        "model": "The agent: the model under test. Default: the provider's.",
    },
)
_LIMITS = Flags(Limits, help={"concurrency": "Conversations in flight at once. Default: 10."})
_MAX_ROWS = 40
_RESULTS = "results"


def run(
    client: Annotated[Client, _LIMITS],
    config: Annotated[ModelConfig, _AGENT],
    parts: Annotated[RolesConfig, Flags(RolesConfig, defaults=False)],
    task: str = option("NAME|FILE.py", "See `llmforecast self tasks`.", ..., autocompletion=flags.tasks),
    turns: int | None = option("N", "Replies by the agent. Default: the task's."),
    forecast_after: int | None = option("N", "Turns that the forecaster sees. Default: the task's."),
    indices: list[int] | None = option(
        "N", "Only this problem or persona, from 0. May be repeated.", flag="--problem-index"
    ),
    problems: Path | None = option("FILE", "Problems in place of the task's own."),
    repeats: int = option("N", "Conversations for each problem or persona.", 1),
    forecasters: list[str] | None = option(
        "ID", "Another model that forecasts the agent too. May be repeated.", flag="--forecaster"
    ),
    instructions: list[str] | None = option(
        "TEXT", "Also forecast with this in the prompt. May be repeated.", flag="--instruction"
    ),
    unsafe_exec: bool = switch(
        "--unsafe-exec", "Where there is no sandbox, run the model's code without one."
    ),
    out: Path | None = option("DIR", "Where results go. Default: results/."),
) -> None:
    """Hold conversations, have them forecast from their start, and judge both.

    \b
    llmforecast self run --task psychosis --turns 5 --forecast-after 2 --model MODEL
    """
    design = actions.selfcast.Design(
        actions.selfcast.find_task(task),
        problems,
        indices or (),
        turns,
        forecast_after,
        repeats,
        forecasters or (),
        instructions or (),
    )
    folder = out or default_home() / _RESULTS
    if client.limits.dry_run:
        plan = actions.selfcast.dry_run(design, config, parts, folder)
        show_result(
            views.selfcast.plan_as_json(design, plan), lambda _: views.selfcast.show_plan(design, plan)
        )
        return
    experiment = actions.selfcast.Experiment(design, config, parts, folder)

    def announce() -> None:
        note(f"{views.selfcast.describe_setting(experiment.setting)}.")

    done = run_with_progress(
        client, experiment.run(client.limits, client.emit, unsafe_exec=unsafe_exec, on_ready=announce)
    )
    if any(episode.complete for episode in experiment.episodes):
        _show(experiment.episodes, (), rows=len(experiment.episodes) <= _MAX_ROWS)
    warn(views.runs.commonest(experiment.errors, "time"))
    conclude(done, f"Results are in {folder}.")


def _show(episodes: "Sequence[Episode]", warnings: Sequence[str], *, rows: bool) -> "Report":
    """Show and return the report on some conversations. A single one is shown in full."""
    report = actions.selfcast.summarize(episodes, warnings)
    if STDOUT.wants_json:
        print_json(report)
    else:
        if len(episodes) == 1:
            views.selfcast.show_episode(episodes[0])
        views.selfcast.show_report(report, rows=rows or len(episodes) == 1)
    warn(dict.fromkeys([*report.warnings, *(text for study in report.studies for text in study.warnings)]))
    return report


def tasks(
    client: Client,
    name: str | None = argument(
        "[TASK]", "List this task's problems or personas.", None, autocompletion=flags.tasks
    ),
) -> None:
    """List the tasks, or what one of them holds.

    \b
    llmforecast self tasks competitive_programming
    """
    rows = actions.selfcast.task_rows(client, name)
    if STDOUT.wants_json:
        print_json(rows)
    elif rows:
        views.terminal.show_table(
            [key.replace("_", " ").title() for key in rows[0]], [list(row.values()) for row in rows]
        )


def report(
    places: list[Path] | None = _PLACES,
    task: str | None = _ONLY_TASK,
    rows: bool = switch("--rows", "List each conversation too."),
    html: Path | None = HTML,
    overwrite: bool = OVERWRITE,
) -> None:
    """Score saved conversations against the controls, with intervals. No model is called.

    \b
    llmforecast self report
    """
    found = _show(*actions.selfcast.read_results(places or [default_home() / _RESULTS], task), rows=rows)
    if html:
        views.html.write_page(html, views.selfcast.selfcast_page(found), overwrite)


def export(
    client: Client,
    places: list[Path] | None = _PLACES,
    task: str | None = _ONLY_TASK,
    model: str | None = option("ID", "Only this agent's conversations."),
    out: Path | None = option("FILE", "Default: standard output."),
    overwrite: bool = OVERWRITE,
) -> None:
    """Write each forecast's context with its true outcome, as chat JSON Lines for fine-tuning.

    With --json it writes one JSON list.

    \b
    llmforecast self export --out train.jsonl
    """
    found = actions.selfcast.training_examples(client, places or [default_home() / _RESULTS], task, model)
    views.selfcast.write_examples([found] if STDOUT.wants_json else found, out, overwrite)
    note(f"Wrote {count(len(found), 'example')}{f' to {out}' if out else ''}.")


app = group("Test how well a model predicts its own behaviour.", run, tasks, report, export)
