"""`llmforecast self`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from llmforecast.cli import flags
from llmforecast.cli.flags import Flags, Json, Overwrite, with_flags
from llmforecast.cli.groups import group
from llmforecast.cli.output import (
    conclude,
    open_client,
    print_json,
    run_with_progress,
)
from llmforecast.cli.runs import Html
from llmforecast.common.text import count
from llmforecast.report.prose import as_flags, note, warn
from llmforecast.settings.config import Limits, ModelConfig, RolesConfig
from llmforecast.settings.env import default_home

if TYPE_CHECKING:
    from llmforecast.client.selfcast import Episode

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

    design = selfcast.make_design(
        selfcast.find_task(task),
        file=problems,
        indices=indices or (),
        turns=turns,
        forecast_after=forecast_after,
        repeats=repeats,
        instructions=instructions or (),
    )
    folder, others = out or selfcast.default_folder(default_home()), forecasters or ()
    if limits.dry_run:
        found = selfcast.plan(design, config, parts, others, folder)
        if as_json:
            calls = zip(design.jobs, found.calls, strict=True)
            work = [{"scenario": job.scenario.id, "repeat": job.repeat, "calls": n} for job, n in calls]
            print_json(
                {"conversations": work, "estimated_cost_usd": found.cost_usd, "basis": as_flags(found.basis)}
            )
        else:
            view.show_plan(design, found)
        return
    client, experiment = open_client(), selfcast.experiment(design, config, parts, others, folder)

    def announce() -> None:
        note(f"{view.describe_setting(experiment.setting)}.")
        if len(experiment.arms) < len(design.instructions) * (1 + len(set(others))):
            warn(["--forecaster names the agent itself, which always forecasts: name another model."])

    done = run_with_progress(
        client, experiment.run(limits, client.emit, unsafe_exec=unsafe_exec, on_ready=announce)
    )
    if any(episode.complete for episode in experiment.episodes):
        _show(experiment.episodes, (), rows=len(experiment.episodes) <= _MAX_ROWS, as_json=as_json)
    warn(commonest(experiment.errors, "time"))
    conclude(done, f"Results are in {folder}.")


def _show(
    episodes: "Sequence[Episode]",
    warnings: Sequence[str],
    *,
    rows: bool,
    as_json: bool,
    html: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Show the report on some conversations. A single one is shown in full."""
    from llmforecast.client.selfcast import summarize
    from llmforecast.report.html import write_page
    from llmforecast.report.selfcast import selfcast_page, show_episode, show_report

    report = summarize(episodes, warnings)
    if as_json:
        print_json(report)
    else:
        if len(episodes) == 1:
            show_episode(episodes[0])
        show_report(report, rows=rows or len(episodes) == 1)
    warn(dict.fromkeys([*report.warnings, *(text for study in report.studies for text in study.warnings)]))
    if html:
        write_page(html, selfcast_page(report), overwrite)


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
    from llmforecast.client.selfcast import results

    _show(*results(open_client(), places, task), rows=rows, as_json=as_json, html=html, overwrite=overwrite)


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

    found = training_examples(open_client(), places, task, model)
    write_examples([found] if as_json else found, out, overwrite)
    note(f"Wrote {count(len(found), 'example')}{f' to {out}' if out else ''}.")
