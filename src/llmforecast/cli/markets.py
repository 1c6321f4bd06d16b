"""`llmforecast scan`, `markets`, `train-markets`, `train-worldcup` and `metaculus`."""

from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Exit, Option

from llmforecast.cli.flags import CONFIG, LIMITS, Flags, Json, Overwrite, group, with_flags
from llmforecast.cli.forecast import run_batch
from llmforecast.cli.output import (
    conclude,
    open_client,
    print_json,
    run_sync,
    run_with_progress,
    saved_in,
    show_plan,
    show_result,
)
from llmforecast.common import clock
from llmforecast.common.errors import (
    ConfigError,
    ForecastError,
    InputError,
    LimitError,
    ServiceError,
    StoreError,
)
from llmforecast.common.text import count, one_line
from llmforecast.report.prose import NO_PROVEN_EDGE, note, warn
from llmforecast.settings.config import Config, Limits

if TYPE_CHECKING:
    from llmforecast.client.clients import CommandClient, Progress, Spent

MarketPrior = Annotated[
    bool, Option(help="Give the forecaster the market's price as its prior. Either way the run records it.")
]
Resolve = Annotated[bool, Option("--resolve", help="Settle every pending market run, and forecast nothing.")]
_MARKETS_AT_ONCE, _TAGS_SHOWN = 10, 50
_NOT_FILTERS = ("limit", "list_tags", "resolve", "as_json", "limits", "config")  # of `train_markets`
_PAUSE_SECONDS, _MISSED_SHOWN = 600, 5
_ENDS_PASSES = (ConfigError, InputError, LimitError, StoreError)  # waiting cures none of these
metaculus_app = group("Enter Metaculus's tournaments for bots.")


@with_flags(limits=LIMITS, config=CONFIG)
def scan(
    platform: Annotated[
        Literal["polymarket", "kalshi"], Option(case_sensitive=False, help="Whose markets.")
    ] = "polymarket",
    tag: Annotated[
        str,
        Option(
            "--tag", "--tags", metavar="A,B", help="Only these tags. On Kalshi, a category or a series too."
        ),
    ] = "",
    text: Annotated[str, Option(metavar="WORDS", help="Only titles with all of these words.")] = "",
    min_liquidity: Annotated[
        float, Option(metavar="USD", help="The least liquidity. On Kalshi, open interest.")
    ] = 5000,
    days: Annotated[float | None, Option(metavar="N", help="Only markets that close within N days.")] = None,
    limit: Annotated[
        int, Option(metavar="N", help="The most markets, the most liquid first.")
    ] = _MARKETS_AT_ONCE,
    older_than: Annotated[
        str,
        Option(metavar="SPAN", help="Reuse a forecast from within this time, unless the price has moved."),
    ] = "12h",
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the table (.csv, .xlsx or .json).")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Forecast markets, and rank them by edge after costs. It places no bet.

    \b
    llmforecast scan --tag politics --days 30 --max-cost 5
    llmforecast scan --platform kalshi --text "fed rate" --out edges.csv
    """
    from llmforecast.client.markets import choose_markets, rank_markets
    from llmforecast.report.markets import show_earlier, show_scan, write_scan
    from llmforecast.report.runs import check_out, commonest

    client = open_client(config, limits)
    runner = client.runner()
    updater = client.updater(runner, older_than)
    check_out(out, overwrite, dry_run=limits.dry_run)
    filters = {"tags": tag, "text": text, "min_liquidity": min_liquidity, "days": days, "limit": limit}
    chosen = run_sync(choose_markets(client, updater, platform=platform, **filters))
    if limits.dry_run:
        show_plan(runner.plan(list(map(updater.job_of, chosen.questions))), as_json)
        return
    done = None
    if chosen.markets:
        done = run_with_progress(client, updater.update_all(chosen.questions, runner))
    else:
        note("No open market matches: loosen the filters.")
    rows = run_sync(rank_markets(client, chosen))
    if as_json:
        found, earlier = ([each.model_dump(mode="json") for each in own] for own in (rows, chosen.earlier))
        print_json({"markets": found, "earlier": earlier, "caveat": NO_PROVEN_EDGE})
    else:
        if rows and not out:
            show_scan(rows)
        show_earlier(chosen.earlier)
    if rows and (as_json or out):
        note(NO_PROVEN_EDGE)
    warn(commonest(warning for each in chosen.questions if each.latest for warning in each.latest.warnings))
    if out:
        write_scan(out, rows, overwrite)
    if done:
        conclude(done, saved_in(client.store, out))


def markets(
    min_liquidity: Annotated[float, Option(metavar="USD", help="The least liquidity of an event.")] = 10_000,
    days: Annotated[float | None, Option(metavar="N", help="Only events that end within N days.")] = None,
    tag: Annotated[
        str, Option("--tag", "--tags", metavar="A,B", help="Only these tags, such as politics.")
    ] = "",
    limit: Annotated[int, Option(metavar="N", help="The most events to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List Polymarket's open events, most liquid first.

    \b
    llmforecast markets --tag politics --days 30
    """
    from llmforecast.client.markets import fetch_markets
    from llmforecast.report.markets import show_events

    events = fetch_markets(min_liquidity, days, tag, limit=limit)
    if as_json:
        print_json(events)
    elif events:
        show_events(events)
    if not events:
        note("No open event matches: loosen the filters, or see `llmforecast train-markets --list-tags`.")


@with_flags(limits=LIMITS, config=CONFIG)
def train_markets(
    tags: Annotated[
        str, Option("--tags", "--tag", metavar="A,B", help="Polymarket's tags to draw on. Default: all.")
    ] = "",
    category: Annotated[str, Option(metavar="NAME", help="The runs' category. Default: the first tag.")] = "",
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="The most markets to forecast now. Default: 10.")
    ] = None,
    per_event: Annotated[
        int, Option(metavar="N", help="The most markets of one event, earlier runs included.")
    ] = 2,
    min_price: Annotated[float, Option(metavar="P", help="The lowest price of Yes.")] = 0.1,
    max_price: Annotated[float, Option(metavar="P", help="The highest price of Yes.")] = 0.9,
    min_liquidity: Annotated[float, Option(metavar="USD", help="The least liquidity of a market.")] = 5000,
    max_liquidity: Annotated[float | None, Option(metavar="USD", help="The most.")] = None,
    days: Annotated[float | None, Option(metavar="N", help="Only markets that end within N days.")] = None,
    exclude_tags: Annotated[
        str, Option(metavar="A,B", help='Leave out events with these tags; "" keeps all.')
    ] = "tweets-markets",
    exclude_pattern: Annotated[
        str, Option(metavar="REGEX", help='Leave out questions and titles that match; "" keeps all.')
    ] = "publicly insult",
    use_market_prior: MarketPrior = True,
    list_tags: Annotated[
        bool, Option("--list-tags", help="Count the tags in use, or those that occur with --tags.")
    ] = False,
    resolve: Resolve = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Forecast open Polymarket markets, to build a calibration set.

    \b
    llmforecast train-markets --tags politics,geopolitics --limit 20 --max-cost 10
    """
    filters = {name: value for name, value in locals().items() if name not in _NOT_FILTERS}
    if resolve and list_tags:
        raise InputError("Give --resolve or --list-tags, not both.")
    if resolve:
        settle_markets(as_json, dry_run=limits.dry_run)
    elif list_tags:
        _list_tags(tags, min_liquidity, limit or _TAGS_SHOWN, as_json)
    else:
        _train(open_client(config, limits), as_json, limit=limit or _MARKETS_AT_ONCE, **filters)


@with_flags(limits=LIMITS, config=CONFIG)
def train_worldcup(
    days: Annotated[float, Option(metavar="N", help="Matches that kick off within N days.")] = 3,
    limit: Annotated[int, Option(metavar="N", help="The most markets to forecast now; a match has two.")] = 4,
    tag: Annotated[
        str, Option("--tag", "--tags", metavar="A,B", help="Competitions, such as epl. Default: all.")
    ] = "soccer",
    use_market_prior: MarketPrior = True,
    resolve: Resolve = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Forecast coming football matches, in the category sports.

    \b
    llmforecast train-worldcup --days 3 --limit 4
    """
    if resolve:
        settle_markets(as_json, dry_run=limits.dry_run)
        return
    if not tag.replace(",", " ").strip():
        raise InputError("--tag is empty: name a competition, such as epl.")
    filters = {"category": "sports", "days": days, "limit": limit, "use_market_prior": use_market_prior}
    _train(open_client(config, limits), as_json, matches=True, tags=tag, **filters)


def _train(client: "CommandClient", as_json: bool, **filters: Any) -> None:
    from llmforecast.client.markets import training_jobs

    jobs = run_sync(training_jobs(client, **filters))
    if jobs or (client.limits.dry_run and as_json):
        run_batch(client, client.runner(), jobs, as_json)
    elif as_json:
        print_json([])


def _list_tags(tags: str, min_liquidity: float, limit: int, as_json: bool) -> None:
    from llmforecast.client.markets import count_tags
    from llmforecast.report.terminal import show_table

    counts = run_sync(count_tags(tags, min_liquidity))
    shown = counts[:limit]
    if as_json:
        print_json([{"tag": tag, "events": n} for tag, n in shown])
    elif shown:
        show_table(("Tag", "Events"), shown)
    if not counts:
        note("No tag was found: check --tags, or lower --min-liquidity.")
    elif len(shown) < len(counts):
        note(f"These are {len(shown)} of {len(counts):,} tags: --limit shows more.")


def settle_markets(
    as_json: bool, folder: Path | None = None, rounds: Path | None = None, *, dry_run: bool = False
) -> None:
    from llmforecast.report.markets import show_verdicts

    if dry_run:
        raise InputError("--resolve calls no model and has no dry run: leave out --dry-run.")
    done = run_sync(open_client().settle(folder, rounds))
    show_result(done.verdicts, as_json, show_verdicts)
    warn(done.errors)
    if done.errors:
        raise Exit(1)


@metaculus_app.command()
@with_flags(
    limits=LIMITS,
    config=Flags(Config, help={"clamp": "Hold yes/no probabilities to [P, 1-P]. Default: 0.01."}),
)
def run(
    tournament: Annotated[
        list[str], Option(metavar="A,B", help="Each tournament's slug or id, such as minibench.")
    ],
    publish: Annotated[bool, Option("--publish", help="Post the forecasts and their comments.")] = False,
    update: Annotated[
        bool, Option("--update", help="Also forecast what the account has forecast before.")
    ] = False,
    span: Annotated[
        str, Option("--for", metavar="SPAN", help="Make a pass every ten minutes for this long, such as 5h.")
    ] = "0",
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Forecast a tournament's open questions. Without --publish nothing is posted.

    \b
    llmforecast metaculus run --tournament minibench
    llmforecast metaculus run --tournament minibench --publish --for 12h --max-cost 20
    """
    from llmforecast.client.markets import tournament_entries
    from llmforecast.common.dates import parse_duration
    from llmforecast.report.events import describe_progress

    if not (names := ",".join(tournament).replace(",", " ").split()):
        raise InputError("Name the tournament, such as minibench.")  # or the site would list everything
    client, end = open_client(config, limits), clock.now() + parse_duration("--for", span)
    if limits.dry_run:
        entries = run_sync(tournament_entries(client, names, update=update))
        show_plan(client.runner().plan([entry.job for entry in entries]), as_json)
        return
    latest: dict[int, dict[str, Any]] = {}
    while True:
        try:
            done, owed, rows = _make_pass(client, names, publish, update, as_json)
        except ForecastError as error:
            if isinstance(error, _ENDS_PASSES) or clock.now() >= end:
                if as_json and latest:
                    print_json(list(latest.values()))
                raise
            warn([str(error)])
        else:
            latest |= {row["questions"][0]: row for row in rows}
            if isinstance(done.budget.ended, _ENDS_PASSES) or clock.now() >= end:
                break
            note(f"{describe_progress(done.value)}. {done.budget.ended or ''}".strip())
            update = False
        sleep(min(_PAUSE_SECONDS, max((end - clock.now()).total_seconds(), 0)))
    if as_json:
        print_json(list(latest.values()))
    if client.shared_budget and done.value.cost_usd is not None:  # which all the passes were charged to
        done.value.cost_usd = client.shared_budget.charged
    conclude(done, saved_in(client.store) + ("" if publish else " Nothing was posted: add --publish."))
    if owed:
        raise Exit(1)


def _make_pass(
    client: "CommandClient", names: list[str], publish: bool, update: bool, as_json: bool
) -> tuple["Spent[Progress]", int, list[dict[str, Any]]]:
    """Make and show one pass. Returns how far it came, the number of comments still owed, and its rows."""
    from llmforecast.client.markets import closed_unanswered, enter_tournament, tournament_entries
    from llmforecast.report.markets import entry_row
    from llmforecast.report.runs import commonest
    from llmforecast.report.terminal import show_table

    entries = run_sync(tournament_entries(client, names, update=update))
    note(f"{clock.now():%Y-%m-%d %H:%M} UTC: {count(len(entries), 'forecast')} to make.")
    done, owed = run_with_progress(client, enter_tournament(client, entries, publish=publish))
    rows = list(map(entry_row, entries))
    if rows and not as_json:
        cells = [(r["post"], r["forecast"], r["status"], one_line(r["question"], 160)) for r in rows]
        show_table(("Post", "Forecast", "Status", "Question"), cells)
    warnings = [warning for e in entries if e.run for warning in e.run.warnings]
    warn(commonest(warnings))
    untold = (e for e in entries if e.detail and e.detail not in (*warnings, e.job.skipped))
    warn(f"Post {e.due[0].post}: {e.detail}" for e in untold)
    try:
        if missed := run_sync(closed_unanswered(names)):
            shown = "; ".join(f"post {q.post}, {one_line(q.title, 60)}" for q in missed[:_MISSED_SHOWN])
            note(f"{count(len(missed), 'question')} closed unanswered, the latest first: {shown}")
    except ServiceError as error:
        warn([f"What closed unanswered is not known. {error}"])
    return done, owed, rows
