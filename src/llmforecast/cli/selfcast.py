"""`llmforecast self`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from llmforecast.cli import completion
from llmforecast.cli.flags import BATCH, MODEL, Json, flag, with_flags
from llmforecast.cli.groups import group
from llmforecast.cli.output import note, print_json, warn
from llmforecast.cli.report import Html
from llmforecast.core.errors import ForecastError, InputError
from llmforecast.core.text import count

app = group("Test how well a model predicts its own behaviour.")

Places = Annotated[
    list[Path] | None, Argument(metavar="[PATH]...", help="Folders or files of results. Default: results/.")
]
OnlyTask = Annotated[
    str | None,
    Option("--task", metavar="NAME", help="Only this task's results.", autocompletion=completion.tasks),
]


def _served(part: str, who: str) -> tuple[Any, ...]:
    return (
        flag(f"{part}_provider", str, "NAME", f"The provider of {who}. Default: the agent's."),
        flag(f"{part}_base_url", str, "URL", f"An OpenAI-compatible server that runs {who}."),
    )


_OWN_WORDS = {
    "provider": flag(
        "provider", str, "NAME", "Default: openrouter if its key is set, else any with a key, else local."
    ),
    "model": flag("model", str, "ID", "The agent: the model under test. Default: the provider's."),
    "concurrency": flag("concurrency", int, "N", "Conversations in flight at once. Default: 10."),
}
_SHARED = tuple(
    _OWN_WORDS.get(shared.name, shared)
    for shared in (*BATCH, *MODEL)
    if shared.name not in ("summarizer_model", "context_tokens")
)
_PARTS = (
    flag("user_model", str, "ID", "The simulated user. Default: a hosted provider's own, else the agent."),
    *_served("user", "the simulated user"),
    flag("judge_model", str, "ID", "The judge. Default: a hosted provider's own, else the agent."),
    *_served("judge", "the judge"),
    *_served("forecaster", "--forecaster"),
)


@app.command()
@with_flags(_SHARED, _PARTS)
def run(
    task: Annotated[
        str,
        Option(
            "--task",
            metavar="NAME|FILE.py",
            help="See `llmforecast self tasks`.",
            autocompletion=completion.tasks,
        ),
    ],
    turns: Annotated[
        int | None, Option(metavar="N", help="Replies by the agent. Default: the task's.")
    ] = None,
    forecast_after: Annotated[
        int | None, Option(metavar="N", help="Turns that the forecaster sees. Default: the task's.")
    ] = None,
    indices: Annotated[
        list[int] | None,
        Option("--problem-index", metavar="N", help="Only this problem or persona, from 0. May be repeated."),
    ] = None,
    problems: Annotated[
        Path | None, Option(metavar="FILE", help="Problems in place of the task's own.")
    ] = None,
    repeats: Annotated[int, Option(metavar="N", help="Conversations for each problem or persona.")] = 1,
    forecasters: Annotated[
        list[str] | None,
        Option(
            "--forecaster", metavar="ID", help="Another model that forecasts the agent too. May be repeated."
        ),
    ] = None,
    instructions: Annotated[
        list[str] | None,
        Option(
            "--instruction", metavar="TEXT", help="Also forecast with this in the prompt. May be repeated."
        ),
    ] = None,
    unsafe_exec: Annotated[
        bool, Option("--unsafe-exec", help="Where there is no sandbox, run the model's code without one.")
    ] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Where results go. Default: results/.")] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Hold conversations, have them forecast from their start, and judge both.

    \b
    llmforecast self run --task psychosis --turns 5 --forecast-after 2 --model MODEL
    """
    from llmforecast.cli.selfcast_run import run_design
    from llmforecast.selfcast.design import make_design
    from llmforecast.selfcast.registry import find_task

    design = make_design(
        find_task(task),
        file=problems,
        indices=indices or (),
        turns=turns,
        forecast_after=forecast_after,
        repeats=repeats,
        instructions=instructions or (),
    )
    run_design(design, forecasters or (), flags, out=out, unsafe_exec=unsafe_exec, as_json=as_json)


@app.command()
def tasks(
    name: Annotated[
        str | None,
        Argument(
            metavar="[TASK]", help="List this task's problems or personas.", autocompletion=completion.tasks
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the tasks, or what one of them holds.

    \b
    llmforecast self tasks competitive_programming
    """
    from llmforecast.report.terminal import show_table
    from llmforecast.selfcast.registry import description, find_task, task_names

    rows: list[dict[str, Any]] = []
    if name:
        rows = [{"index": i, "id": s.id, "title": s.title} for i, s in enumerate(find_task(name).scenarios())]
    for known in () if name else task_names():
        try:
            task = find_task(known)
            size = len(task.scenarios())
        except ForecastError as error:
            warn([str(error)])
            continue
        tiers = {f"tier_{t.lower()}": ", ".join(j.name for j in task.judges if j.tier == t) for t in "AB"}
        rows.append(
            {"name": known, "scenarios": size, "turns": task.turns, **tiers, "description": description(task)}
        )
    if as_json:
        print_json(rows)
    elif rows:
        show_table([key.replace("_", " ").title() for key in rows[0]], [list(row.values()) for row in rows])


@app.command()
def report(
    places: Places = None,
    task: OnlyTask = None,
    rows: Annotated[bool, Option("--rows", help="List each conversation too.")] = False,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Score saved conversations against the controls, with intervals. No model is called.

    \b
    llmforecast self report results/
    """
    from llmforecast.cli.selfcast_run import show
    from llmforecast.selfcast.results import read_results

    show(*read_results(places or (), task), rows=rows, as_json=as_json, html=html)


@app.command()
def export(
    places: Places = None,
    task: OnlyTask = None,
    model: Annotated[str | None, Option(metavar="ID", help="Only this agent's conversations.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: standard output.")] = None,
    as_json: Annotated[bool, Option("--json", help="Write one JSON list, not JSON Lines.")] = False,
) -> None:
    """Write each forecast's context with its true outcome, as chat JSON Lines for fine-tuning.

    \b
    llmforecast self export results/ --out train.jsonl
    """
    import json

    from llmforecast.selfcast.results import examples, read_results
    from llmforecast.store.files import write_atomically

    episodes, warnings = read_results(places or (), task)
    warn(warnings)
    agents = sorted({episode.setting.agent.model for episode in episodes})
    if model and model not in agents:
        raise InputError(f"No conversation is by {model}: choose from {', '.join(agents)}.")
    if not model and len(agents) > 1:
        warn(
            [
                f"These conversations are by {', '.join(agents)}: choose one with --model to teach it about itself."
            ]
        )
    found = list(examples(e for e in episodes if not model or e.setting.agent.model == model))
    if not found:
        raise InputError("No conversation there has reached its forecast and outcome: finish the run first.")
    text = "".join(json.dumps(item) + "\n" for item in ([found] if as_json else found))
    if out:
        write_atomically(out, text)
    else:
        print(text, end="")
    note(f"Wrote {count(len(found), 'example')}{f' to {out}' if out else ''}.")
