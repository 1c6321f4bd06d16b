"""`llmforecast markets`, `train-markets` and `train-worldcup`."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from llmforecast.cli.flags import CONFIG, LIMITS, Json, with_flags
from llmforecast.cli.forecast import run_batch
from llmforecast.cli.output import print_json, quiet_client, run_sync, show_result
from llmforecast.core.config import Config, Limits
from llmforecast.core.errors import InputError
from llmforecast.report.prose import note, warn

if TYPE_CHECKING:
    from llmforecast.markets.training import Selection

MarketPrior = Annotated[
    bool, Option(help="Give the forecaster the market's price as its prior. Either way the run records it.")
]
Resolve = Annotated[bool, Option("--resolve", help="Settle every pending market run, and forecast nothing.")]
_MARKETS_AT_ONCE, _TAGS_SHOWN = 10, 50


def markets(
    min_liquidity: Annotated[float, Option(metavar="USD", help="The least liquidity of an event.")] = 10_000,
    days: Annotated[float | None, Option(metavar="N", help="Only events that end within N days.")] = None,
    tag: Annotated[str | None, Option(metavar="SLUG", help="Only this tag, such as politics.")] = None,
    limit: Annotated[int, Option(metavar="N", help="The most events to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List Polymarket's open events, most liquid first.

    \b
    llmforecast markets --tag politics --days 30
    """
    from llmforecast.markets.listing import fetch_markets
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
        int | None, Option(metavar="N", help="The most markets to forecast now. Default: 10.")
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
    from llmforecast.core.fields import build
    from llmforecast.markets.listing import split_tags
    from llmforecast.markets.training import Selection

    if resolve and list_tags:
        raise InputError("Give --resolve or --list-tags, not both.")
    if resolve:
        settle_markets(as_json, dry_run=limits.dry_run)
        return
    wanted = split_tags(tags)
    selection = build(
        Selection,
        tags=wanted,
        category=category.strip() or next(iter(wanted), ""),
        limit=(_TAGS_SHOWN if list_tags else _MARKETS_AT_ONCE) if limit is None else limit,
        per_event=per_event,
        min_price=min_price,
        max_price=max_price,
        min_liquidity=min_liquidity,
        max_liquidity=max_liquidity,
        days=days,
        exclude_tags=split_tags(exclude_tags),
        exclude_pattern=exclude_pattern,
        use_market_prior=use_market_prior,
    )
    if list_tags:
        _list_tags(selection, as_json)
    else:
        _train(selection, config, limits, as_json)


@with_flags(limits=LIMITS, config=CONFIG)
def train_worldcup(
    days: Annotated[float, Option(metavar="N", help="Matches that kick off within N days.")] = 3,
    limit: Annotated[int, Option(metavar="N", help="The most markets to forecast now; a match has two.")] = 4,
    tag: Annotated[
        str, Option(metavar="SLUG", help="The competition's tag, such as epl.")
    ] = "fifa-world-cup",
    use_market_prior: MarketPrior = True,
    resolve: Resolve = False,
    as_json: Json = False,
    *,
    limits: Limits,
    config: Config,
) -> None:
    """Forecast coming football matches, in the category sports.

    \b
    llmforecast train-worldcup --tag epl --days 3 --limit 4
    """
    from llmforecast.core.fields import build
    from llmforecast.markets.listing import split_tags
    from llmforecast.markets.training import Matches

    if resolve:
        settle_markets(as_json, dry_run=limits.dry_run)
        return
    if not (tags := split_tags(tag)):
        raise InputError("--tag is empty: name a competition, such as epl.")
    selection = build(
        Matches, tags=tags, category="sports", days=days, limit=limit, use_market_prior=use_market_prior
    )
    _train(selection, config, limits, as_json)


def _train(selection: "Selection", config: Config, limits: Limits, as_json: bool) -> None:
    from llmforecast.report.markets import describe_work

    work = run_sync(quiet_client().market_jobs(selection, config, dry_run=limits.dry_run))
    for line in (*work.notes, describe_work(work)):
        note(line)
    if work.jobs or (limits.dry_run and as_json):
        run_batch(work.jobs, config, limits, as_json)
    elif as_json:
        print_json([])


def _list_tags(selection: "Selection", as_json: bool) -> None:
    from llmforecast.markets.listing import count_tags
    from llmforecast.report.terminal import show_table

    counts = run_sync(count_tags(selection.tags, selection.min_liquidity))
    shown = counts[: selection.limit]
    if as_json:
        print_json([{"tag": tag, "events": n} for tag, n in shown])
    elif shown:
        show_table(("Tag", "Events"), shown)
    if not counts:
        note("No tag was found: check --tags, or lower --min-liquidity.")
    elif len(shown) < len(counts):
        note(f"These are {len(shown)} of {len(counts):,} tags: --limit shows more.")


def settle_markets(as_json: bool, *, dry_run: bool = False) -> None:
    from llmforecast.report.markets import show_verdicts

    if dry_run:
        raise InputError("--resolve calls no model and has no dry run: leave out --dry-run.")
    done = run_sync(quiet_client().settle_markets())
    show_result(done.verdicts, as_json, show_verdicts)
    warn(done.errors)
    if done.errors:
        raise Exit(1)
