"""`llmforecast self`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from llmforecast.cli import flags
from llmforecast.cli.flags import Flags, Json, Overwrite, group, with_flags
from llmforecast.cli.output import conclude, open_client, print_json, run_with_progress
from llmforecast.cli.runs import Html
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Limits, ModelConfig, RolesConfig
from llmforecast.settings.env import default_home

if TYPE_CHECKING:
    from llmforecast.client.selfcast import Episode, Report

app = group("Test how well a model predicts its own behaviour.")

Places = Annotated[
    list[Path] | None, Argument(metavar="[PATH]...", help="Folders or files of results. Default: results/.")
]
OnlyTask = Annotated[
    str | None, Option("--task", metavar="NAME", help="Only this task's results.", autocompletion=flags.tasks)
]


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


@app.command()
@with_flags(limits=_LIMITS, config=_AGENT, parts=Flags(RolesConfig, defaults=False))
def run(
    task: Annotated[
        str,
        Option(
            "--task", metavar="NAME|FILE.py", help="See `llmforecast self tasks`.", autocompletion=flags.tasks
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
    *,
    limits: Limits,
    config: ModelConfig,
    parts: RolesConfig,
) -> None:
    """Hold conversations, have them forecast from their start, and judge both.

    \b
    llmforecast self run --task psychosis --turns 5 --forecast-after 2 --model MODEL
    """
    from llmforecast.client import selfcast
    from llmforecast.report import selfcast as view
    from llmforecast.report.runs import commonest

    design = selfcast.Design(
        selfcast.find_task(task),
        problems,
        indices or (),
        turns,
        forecast_after,
        repeats,
        forecasters or (),
        instructions or (),
    )
    folder = out or default_home() / _RESULTS
    if limits.dry_run:
        plan = selfcast.dry_run(design, config, parts, folder)
        if as_json:
            print_json(view.plan_as_json(design, plan))
        else:
            view.show_plan(design, plan)
        return
    client, experiment = open_client(), selfcast.Experiment(design, config, parts, folder)

    def announce() -> None:
        note(f"{view.describe_setting(experiment.setting)}.")

    done = run_with_progress(
        client, experiment.run(limits, client.emit, unsafe_exec=unsafe_exec, on_ready=announce)
    )
    if any(episode.complete for episode in experiment.episodes):
        _show(experiment.episodes, (), rows=len(experiment.episodes) <= _MAX_ROWS, as_json=as_json)
    warn(commonest(experiment.errors, "time"))
    conclude(done, f"Results are in {folder}.")


def _show(episodes: "Sequence[Episode]", warnings: Sequence[str], *, rows: bool, as_json: bool) -> "Report":
    """Show and return the report on some conversations. A single one is shown in full."""
    from llmforecast.client.selfcast import summarize
    from llmforecast.report.selfcast import show_episode, show_report

    report = summarize(episodes, warnings)
    if as_json:
        print_json(report)
    else:
        if len(episodes) == 1:
            show_episode(episodes[0])
        show_report(report, rows=rows or len(episodes) == 1)
    warn(dict.fromkeys([*report.warnings, *(text for study in report.studies for text in study.warnings)]))
    return report


@app.command()
def tasks(
    name: Annotated[
        str | None,
        Argument(metavar="[TASK]", help="List this task's problems or personas.", autocompletion=flags.tasks),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the tasks, or what one of them holds.

    \b
    llmforecast self tasks competitive_programming
    """
    from llmforecast.client.selfcast import task_rows
    from llmforecast.report.terminal import show_table

    rows = task_rows(open_client(), name)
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
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score saved conversations against the controls, with intervals. No model is called.

    \b
    llmforecast self report
    """
    from llmforecast.client.selfcast import read_results
    from llmforecast.report.html import write_page
    from llmforecast.report.selfcast import selfcast_page

    found = _show(*read_results(places or [default_home() / _RESULTS], task), rows=rows, as_json=as_json)
    if html:
        write_page(html, selfcast_page(found), overwrite)


@app.command()
def export(
    places: Places = None,
    task: OnlyTask = None,
    model: Annotated[str | None, Option(metavar="ID", help="Only this agent's conversations.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: standard output.")] = None,
    overwrite: Overwrite = False,
    as_json: Annotated[bool, Option("--json", help="Write one JSON list, not JSON Lines.")] = False,
) -> None:
    """Write each forecast's context with its true outcome, as chat JSON Lines for fine-tuning.

    \b
    llmforecast self export --out train.jsonl
    """
    from llmforecast.client.selfcast import training_examples
    from llmforecast.report.selfcast import write_examples

    found = training_examples(open_client(), places or [default_home() / _RESULTS], task, model)
    write_examples([found] if as_json else found, out, overwrite)
    note(f"Wrote {count(len(found), 'example')}{f' to {out}' if out else ''}.")
