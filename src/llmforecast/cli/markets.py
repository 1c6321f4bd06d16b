"""`llmforecast scan`, `markets`, `train-markets`, `train-worldcup` and `metaculus`."""

from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Exit, Option

from llmforecast.cli import actions, views
from llmforecast.cli.flags import LIMITS, OVERWRITE, BatchClient, Client, Flags, group, option, switch
from llmforecast.cli.forecast import run_batch
from llmforecast.cli.output import (
    STDOUT,
    conclude,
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
from llmforecast.settings.config import Config

if TYPE_CHECKING:
    from llmforecast.client.clients import Progress, Spent

_MARKET_PRIOR = Option(
    True, help="Give the forecaster the market's price as its prior. Either way the run records it."
)
_RESOLVE = switch("--resolve", "Settle every pending market run, and forecast nothing.")
_TOURNAMENT = Flags(Config, help={"clamp": "Hold yes/no probabilities to [P, 1-P]. Default: 0.01."})
_MARKETS_AT_ONCE, _TAGS_SHOWN = 10, 50
_NOT_FILTERS = ("limit", "list_tags", "resolve", "client")  # of `train_markets`
_PAUSE_SECONDS, _MISSED_SHOWN = 600, 5
_ENDS_PASSES = (ConfigError, InputError, LimitError, StoreError)  # waiting cures none of these


def scan(
    client: BatchClient,
    platform: Literal["polymarket", "kalshi"] = Option(
        "polymarket", help="Whose markets.", case_sensitive=False
    ),
    tag: str = option(
        "A,B", "Only these tags. On Kalshi, a category or a series too.", "", flag="--tag --tags"
    ),
    text: str = option("WORDS", "Only titles with all of these words.", ""),
    min_liquidity: float = option("USD", "The least liquidity. On Kalshi, open interest.", 5000),
    days: float | None = option("N", "Only markets that close within N days."),
    limit: int = option("N", "The most markets, the most liquid first.", _MARKETS_AT_ONCE),
    older_than: str = option(
        "SPAN", "Reuse a forecast from within this time, unless the price has moved.", "12h"
    ),
    out: Path | None = option("FILE", "Write the table (.csv, .xlsx or .json)."),
    overwrite: bool = OVERWRITE,
) -> None:
    """Forecast markets, and rank them by edge after costs. It places no bet.

    \b
    llmforecast scan --tag politics --days 30 --max-cost 5
    llmforecast scan --platform kalshi --text "fed rate" --out edges.csv
    """
    runner = client.runner()
    updater = client.updater(runner, older_than)
    views.runs.check_out(out, overwrite, dry_run=client.limits.dry_run)
    filters = {"tags": tag, "text": text, "min_liquidity": min_liquidity, "days": days, "limit": limit}
    chosen = run_sync(actions.markets.choose_markets(updater, platform=platform, **filters))
    if client.limits.dry_run:
        show_plan(runner.plan(list(map(updater.job_of, chosen.questions))))
        return
    done = None
    if chosen.markets:
        done = run_with_progress(client, updater.update_all(chosen.questions))
    else:
        note("No open market matches: loosen the filters.")
    rows = run_sync(actions.markets.rank_markets(chosen, runner))
    if STDOUT.wants_json:
        print_json({"markets": rows, "earlier": chosen.earlier, "caveat": NO_PROVEN_EDGE})
    else:
        if rows and not out:
            views.markets.show_scan(rows)
        views.markets.show_earlier(chosen.earlier)
    if rows and (STDOUT.wants_json or out):
        note(NO_PROVEN_EDGE)
    runs = (each.latest for each in chosen.questions if each.latest)
    warn(views.runs.commonest(warning for run in runs for warning in run.warnings))
    if out:
        views.markets.write_scan(out, rows, overwrite)
    if done:
        conclude(done, saved_in(client.store, out))


def markets(
    min_liquidity: float = option("USD", "The least liquidity of an event.", 10_000),
    days: float | None = option("N", "Only events that end within N days."),
    tag: str = option("A,B", "Only these tags, such as politics.", "", flag="--tag --tags"),
    limit: int = option("N", "The most events to list.", 20),
) -> None:
    """List Polymarket's open events, most liquid first.

    \b
    llmforecast markets --tag politics --days 30
    """
    events = actions.markets.fetch_markets(min_liquidity, days, tag, limit=limit)
    if STDOUT.wants_json:
        print_json(events)
    elif events:
        views.markets.show_events(events)
    if not events:
        note("No open event matches: loosen the filters, or see `llmforecast train-markets --list-tags`.")


def train_markets(
    client: BatchClient,
    tags: str = option("A,B", "Polymarket's tags to draw on. Default: all.", "", flag="--tags --tag"),
    category: str = option("NAME", "The runs' category. Default: the first tag.", ""),
    limit: int | None = option("N", "The most markets to forecast now. Default: 10.", min=1),
    per_event: int = option("N", "The most markets of one event, earlier runs included.", 2),
    min_price: float = option("P", "The lowest price of Yes.", 0.1),
    max_price: float = option("P", "The highest price of Yes.", 0.9),
    min_liquidity: float = option("USD", "The least liquidity of a market.", 5000),
    max_liquidity: float | None = option("USD", "The most."),
    days: float | None = option("N", "Only markets that end within N days."),
    exclude_tags: str = option("A,B", 'Leave out events with these tags; "" keeps all.', "tweets-markets"),
    exclude_pattern: str = option(
        "REGEX", 'Leave out questions and titles that match; "" keeps all.', "publicly insult"
    ),
    use_market_prior: bool = _MARKET_PRIOR,
    list_tags: bool = switch("--list-tags", "Count the tags in use, or those that occur with --tags."),
    resolve: bool = _RESOLVE,
) -> None:
    """Forecast open Polymarket markets, to build a calibration set.

    \b
    llmforecast train-markets --tags politics,geopolitics --limit 20 --max-cost 10
    """
    filters = {name: value for name, value in locals().items() if name not in _NOT_FILTERS}
    if resolve and list_tags:
        raise InputError("Give --resolve or --list-tags, not both.")
    if resolve:
        settle_markets(client)
    elif list_tags:
        _list_tags(tags, min_liquidity, limit or _TAGS_SHOWN)
    else:
        _train(client, limit=limit or _MARKETS_AT_ONCE, **filters)


def train_worldcup(
    client: BatchClient,
    days: float = option("N", "Matches that kick off within N days.", 3),
    limit: int = option("N", "The most markets to forecast now; a match has two.", 4),
    tag: str = option("A,B", "Competitions, such as epl. Default: all.", "soccer", flag="--tag --tags"),
    use_market_prior: bool = _MARKET_PRIOR,
    resolve: bool = _RESOLVE,
) -> None:
    """Forecast coming football matches, in the category sports.

    \b
    llmforecast train-worldcup --days 3 --limit 4
    """
    if resolve:
        settle_markets(client)
        return
    if not tag.replace(",", " ").strip():
        raise InputError("--tag is empty: name a competition, such as epl.")
    filters = {"category": "sports", "days": days, "limit": limit, "use_market_prior": use_market_prior}
    _train(client, matches=True, tags=tag, **filters)


def _train(client: Client, **filters: Any) -> None:
    jobs = run_sync(actions.markets.training_jobs(client, **filters))
    if jobs or (client.limits.dry_run and STDOUT.wants_json):
        run_batch(client, client.runner(), jobs)
    elif STDOUT.wants_json:
        print_json([])


def _list_tags(tags: str, min_liquidity: float, limit: int) -> None:
    counts = run_sync(actions.markets.count_tags(tags, min_liquidity))
    shown = counts[:limit]
    if STDOUT.wants_json:
        print_json([{"tag": tag, "events": n} for tag, n in shown])
    elif shown:
        views.terminal.show_table(("Tag", "Events"), shown)
    if not counts:
        note("No tag was found: check --tags, or lower --min-liquidity.")
    elif len(shown) < len(counts):
        note(f"These are {len(shown)} of {len(counts):,} tags: --limit shows more.")


def settle_markets(client: Client, folder: Path | None = None, rounds: Path | None = None) -> None:
    if client.limits.dry_run:
        raise InputError("--resolve calls no model and has no dry run: leave out --dry-run.")
    done = run_sync(client.settle(folder, rounds))
    show_result(done.verdicts, views.markets.show_verdicts)
    warn(done.errors)
    if done.errors:
        raise Exit(1)


def run(
    client: Annotated[Client, LIMITS, _TOURNAMENT],
    tournament: list[str] = option("A,B", "Each tournament's slug or id, such as minibench.", ...),
    publish: bool = switch("--publish", "Post the forecasts and their comments."),
    update: bool = switch("--update", "Also forecast what the account has forecast before."),
    span: str = option("SPAN", "Make a pass every ten minutes for this long, such as 5h.", "0", flag="--for"),
) -> None:
    """Forecast a tournament's open questions. Without --publish nothing is posted.

    \b
    llmforecast metaculus run --tournament minibench
    llmforecast metaculus run --tournament minibench --publish --for 12h --max-cost 20
    """
    from llmforecast.common.dates import parse_duration

    if not (names := ",".join(tournament).replace(",", " ").split()):
        raise InputError("Name the tournament, such as minibench.")  # or the site would list everything
    end = clock.now() + parse_duration("--for", span)
    if client.limits.dry_run:
        entries = run_sync(actions.markets.tournament_entries(client, names, update=update))
        show_plan(client.runner().plan([entry.job for entry in entries]))
        return
    latest: dict[int, dict[str, Any]] = {}
    while True:
        try:
            done, owed, rows = _make_pass(client, names, publish, update)
        except ForecastError as error:
            if isinstance(error, _ENDS_PASSES) or clock.now() >= end:
                if STDOUT.wants_json and latest:
                    print_json(list(latest.values()))
                raise
            warn([str(error)])
        else:
            latest |= {row["questions"][0]: row for row in rows}
            if isinstance(done.budget.ended, _ENDS_PASSES) or clock.now() >= end:
                break
            note(f"{views.events.describe_progress(done.value)}. {done.budget.ended or ''}".strip())
            update = False
        sleep(min(_PAUSE_SECONDS, max((end - clock.now()).total_seconds(), 0)))
    if STDOUT.wants_json:
        print_json(list(latest.values()))
    if client.shared_budget and done.value.cost_usd is not None:  # which all the passes were charged to
        done.value.cost_usd = client.shared_budget.charged
    conclude(done, saved_in(client.store) + ("" if publish else " Nothing was posted: add --publish."))
    if owed:
        raise Exit(1)


def _make_pass(
    client: Client, names: list[str], publish: bool, update: bool
) -> tuple["Spent[Progress]", int, list[dict[str, Any]]]:
    """Make and show one pass. Returns how far it came, the number of comments still owed, and its rows."""
    entries = run_sync(actions.markets.tournament_entries(client, names, update=update))
    note(f"{clock.now():%Y-%m-%d %H:%M} UTC: {count(len(entries), 'forecast')} to make.")
    done, owed = run_with_progress(client, actions.markets.enter_tournament(client, entries, publish=publish))
    rows = list(map(views.markets.entry_row, entries))
    if rows and not STDOUT.wants_json:
        cells = [(r["post"], r["forecast"], r["status"], one_line(r["question"], 160)) for r in rows]
        views.terminal.show_table(("Post", "Forecast", "Status", "Question"), cells)
    warnings = [warning for e in entries if e.run for warning in e.run.warnings]
    warn(views.runs.commonest(warnings))
    untold = (e for e in entries if e.detail and e.detail not in (*warnings, e.job.skipped))
    warn(f"Post {e.due[0].post}: {e.detail}" for e in untold)
    try:
        if missed := run_sync(actions.markets.closed_unanswered(names)):
            shown = "; ".join(f"post {q.post}, {one_line(q.title, 60)}" for q in missed[:_MISSED_SHOWN])
            note(f"{count(len(missed), 'question')} closed unanswered, the latest first: {shown}")
    except ServiceError as error:
        warn([f"What closed unanswered is not known. {error}"])
    return done, owed, rows


metaculus_app = group("Enter Metaculus's tournaments for bots.", run)
