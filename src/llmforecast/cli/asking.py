"""`llmforecast draft` and `ask`: before there is a question, and after there is a forecast."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from llmforecast.cli.flags import CONFIG, COST, Json, Overwrite, RunName, with_flags
from llmforecast.cli.output import open_client, print_json, run_sync, show_result
from llmforecast.common.text import count
from llmforecast.report.prose import note, warn
from llmforecast.settings.config import Config, Limits


@with_flags(limits=COST, config=CONFIG)
def draft(
    topic: Annotated[str, Argument(metavar="TOPIC", help="A topic, a worry or one vague question.")],
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a watch-list (.xlsx, .csv or .json), or add to an earlier draft."),
    ] = None,
    watch_list: Annotated[
        Path | None,
        Option(
            "--list",
            metavar="FILE",
            help="Leave out this list's questions, as well as those already forecast.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Turn a topic into questions that can be forecast.

    \b
    llmforecast draft "Taiwan supply risk" --out watch.xlsx
    """
    from llmforecast.report.runs import show_draft

    drafted = run_sync(
        open_client(config, limits).draft(topic, out=out, watch_list=watch_list, overwrite=overwrite)
    )
    if as_json:
        print_json(drafted.rows())
    else:
        show_draft(drafted)
    warn(drafted.warnings)
    note(f"Drafted {count(len(drafted.questions), 'new question')}. {drafted.usage.in_words()}")
    if out and drafted.questions:
        note(f"Read and edit {out}, then forecast it with `llmforecast update {out}`.")


@with_flags(limits=COST, config=CONFIG)
def ask(
    run: RunName,
    text: Annotated[
        str, Argument(metavar="TEXT", help="A question about the forecast, a challenge or a supposition.")
    ],
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Ask about a forecast, without changing it.

    \b
    llmforecast ask 3f9a "Why so high?"
    llmforecast ask 3f9a "Suppose that Germany enters recession"
    """
    from llmforecast.report.runs import show_follow_up

    found = run_sync(open_client(config, limits).ask(run, text))
    show_result(found, as_json, show_follow_up)
    warn(found.warnings)
