"""Drawing a round from the bank, evenly over sources and categories, and writing it in ForecastBench's form."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from llmforecast.bench.bank.feeds import FEEDS, YAHOO
from llmforecast.bench.bank.files import (
    CATEGORIES,
    CURRENT_HORIZONS,
    FILL_HINT,
    HORIZONS,
    Bank,
    SourceData,
    Tags,
    serialized,
)
from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.grouping import grouped
from llmforecast.common.text import count
from llmforecast.net.values import probability
from llmforecast.sources.forecastbench import ABSENT, Item, is_market, read_bytes, tickers_of
from llmforecast.sources.forecastbench_rounds import FolderRounds, RoundFile, mark_as_own
from llmforecast.sources.series import MONTHS, Frequency
from llmforecast.store.files import to_json, write_atomically

LINK = "latest-llm.json"
_PAIR = (
    "Give the probability of each of the four ways in which these two questions can turn out together. "
    "In a direction, 1 means that a question resolves Yes, and -1 that it resolves No."
)
_STOCK_PAIR = (
    "Will {} have a higher rate of return than {} between {{forecast_due_date}} and {{resolution_date}}?\n\n"
    "A return is the close on the resolution date over the close on {{forecast_due_date}}, less one. Closes are "
    "adjusted for splits and not for dividends. A delisted stock keeps its final close. Equal returns resolve No."
)
_STOCK_NAME = re.compile(r"Will the closing price of (.+) on \{resolution_date\}")
_MARKET_INTRO = "This question is a market on {}. Give the probability that it resolves Yes."
_DATASET_INTRO = "This question is settled by data from {}. Give its probability for each resolution date."
T = TypeVar("T")
UNRESOLVABLE = "from a source that this bank cannot resolve"
_MAX_AGE = timedelta(days=14)  # of a frozen value on the due date


def frozen_at(data: SourceData, name: str) -> datetime | None:
    """When the value was read. For a question that was added by hand, the day of its last value."""
    days = data.values.get(name)
    return data.notes_on(name).freeze_datetime or (clock.start_of(max(days)) if days else None)


def single_item(data: SourceData, name: str, due: date, *, current_design: bool = False) -> Item:
    if current_design and (tickers := tickers_of(data.source, name)):
        return stock_pair_item(data, tickers, due)
    question, notes, market = data.questions[name], data.notes_on(name), is_market(data.source)
    horizons = [] if market else sorted(set(question.forecast_horizons or HORIZONS))
    if horizons and current_design:
        horizons = [days for days in horizons if days in CURRENT_HORIZONS] or [*CURRENT_HORIZONS]
    days = [due + timedelta(horizon) for horizon in horizons]
    open_days = [day for day in days if not _share_a_value(due, day, notes.frequency)]
    where = question.url or data.source
    return Item(
        **question.model_dump(include=set(Item.model_fields)),
        source=data.source,
        resolution_criteria=notes.resolution_criteria or f"Resolves as {where} does.",
        source_intro=notes.source_intro or (_MARKET_INTRO if market else _DATASET_INTRO).format(data.source),
        freeze_datetime=frozen_at(data, name),
        resolution_dates=tuple(open_days or days),
    )


def _share_a_value(due: date, day: date, frequency: Frequency | None) -> bool:
    """Whether one value covers both days, as a monthly one does the 1st and the 31st. Such a row is a certain No."""
    months = MONTHS.get(frequency or "irregular")
    if months is None or due.year != day.year:
        return False
    return (due.month - 1) // months == (day.month - 1) // months


def stock_pair_item(data: SourceData, tickers: Sequence[str], due: date) -> Item:
    """Whether the first of two stocks gains more than the second."""
    stocks = [single_item(data, ticker, due) for ticker in tickers]
    urls = " and ".join(stock.url or f"https://finance.yahoo.com/quote/{stock.id}" for stock in stocks)
    return Item(
        id="_".join(tickers),
        source=data.source,
        question=_STOCK_PAIR.format(*map(_stock_name, stocks)),
        resolution_criteria=f"Resolves by the closes at {urls}. A day with no trading takes the close before it.",
        background="\n\n".join(f"{stock.id}: {stock.background}" for stock in stocks if stock.background)
        or None,
        url=urls,
        freeze_datetime=max(filter(None, (stock.freeze_datetime for stock in stocks)), default=None),
        freeze_datetime_value="; ".join(_quote(data, stock) for stock in stocks),
        freeze_datetime_value_explanation="Each stock's latest close, and its change in the 30 days before.",
        source_intro=stocks[0].source_intro,
        resolution_dates=tuple(due + timedelta(days) for days in CURRENT_HORIZONS),
    )


def _stock_name(stock: Item) -> str:
    name = found[1] if (found := _STOCK_NAME.match(stock.question)) else str(stock.id)
    return name if name == stock.id or f"({stock.id})" in name else f"{name} ({stock.id})"


def _quote(data: SourceData, stock: Item) -> str:
    """A stock's frozen value, with its change where the bank has a close from 30 days before its last."""
    closes = {day: close for day, close in data.values.get(str(stock.id), {}).items() if close}
    last = max(closes, default=date.min)
    start = max((day for day in closes if (last - day).days >= 30), default=None)
    change = f" ({closes[last] / closes[start] - 1:+.1%} over the last 30 days)" if start else ""
    return f"{stock.id}: {stock.freeze_datetime_value or ABSENT}{change}"


def pair_item(first: Item, second: Item) -> Item:
    shared = [day for day in first.resolution_dates if day in second.resolution_dates]
    return Item(
        id=(str(first.id), str(second.id)),
        source=first.source,
        question=_PAIR,
        source_intro=first.source_intro,
        freeze_datetime=max(filter(None, (first.freeze_datetime, second.freeze_datetime)), default=None),
        combination_of=(first, second),
        resolution_dates=tuple(shared or first.resolution_dates),
    )


def set_json(file: RoundFile, items: Sequence[Item]) -> str:
    has_pairs = any(item.is_pair for item in items)
    rows = [_row(item, has_pairs) for item in items]
    return to_json({"forecast_due_date": file.due, "question_set": file.name, "questions": rows})


def _row(item: Item, has_pairs: bool) -> dict[str, Any]:
    """A question as JSON. As published, only a set with pairs has `combination_of`."""
    row = {name: serialized(value) for name, value in item if has_pairs or name != "combination_of"}
    if item.combination_of:
        row["combination_of"] = [_row(part, has_pairs) for part in item.combination_of]
    return row


def existing(folder: Path) -> dict[RoundFile, Path]:
    return FolderRounds(folder).paths() if folder.exists() else {}


def publish(folder: Path, texts: Mapping[RoundFile, str], *, replace: bool) -> list[Path]:
    """Write question sets. Forecasts may have been made on one that is there, so only `replace` overwrites it."""
    stored = existing(folder)
    beside = existing(folder.parent) if folder.name == "question_sets" else {}
    for file, text in texts.items():
        if file not in stored or read_bytes(stored[file]) == text.encode("utf-8", "replace"):
            continue
        if resolutions := (beside | stored).get(RoundFile(file.due, "resolutions")):
            raise InputError(
                f"The round of {file.due} is being resolved: to replace it, delete {resolutions}."
            )
        if not replace:
            raise InputError(
                f"{stored[file]} is already published, with other questions or values: "
                "choose another `out`, or pass `replace`."
            )
    paths = [stored.get(file, folder / file.name) for file in texts]
    mark_as_own(paths[0].parent)
    for path, text in zip(paths, texts.values(), strict=True):
        write_atomically(path, text)
    link_latest(paths[0].parent)
    return paths


def link_latest(folder: Path) -> None:
    """Point the link at the newest set. Where links cannot be made it is a line of text, which readers follow."""
    target = max(path.name for path in folder.glob("*-llm.json") if RoundFile.named(path.name))
    try:
        (folder / LINK).unlink(missing_ok=True)
        (folder / LINK).symlink_to(target)
    except OSError:
        write_atomically(folder / LINK, target)


class Candidate(NamedTuple):
    source: str
    id: str
    category: str


Pair = tuple[Candidate, Candidate]


def allocate(total: int, supply: Mapping[str, int]) -> dict[str, int]:
    """Shares that are as equal as `supply` allows. What cannot be divided goes to the earlier names."""
    shares = dict.fromkeys(supply, 0)
    while total and (unfilled := [name for name in supply if shares[name] < supply[name]][:total]):
        for name in unfilled:
            shares[name] += 1
        total -= len(unfilled)
    return shares


@dataclass(frozen=True)
class Sampler:
    salt: str

    def shuffled(self, things: Iterable[T], name: Callable[[T], str]) -> list[T]:
        return sorted(things, key=lambda x: hashlib.sha256(ascii((self.salt, name(x))).encode()).digest())

    def pick(
        self, pool: Sequence[Candidate], size: int, *, pairs: bool
    ) -> tuple[list[Candidate], list[Pair]]:
        """Draw singles and pairs: up to `size` in all, and at most half of that from markets or from datasets."""
        singles: list[Candidate] = []
        joined: list[Pair] = []
        for half in (True, False):
            by_source = self._grouped((c for c in pool if is_market(c.source) == half), lambda c: c.source)
            supply = {name: len(own) + pairs * _max_pairs(len(own)) for name, own in by_source.items()}
            for source, share in allocate(size // 2, supply).items():
                chosen = self._by_category(by_source[source], _count_singles(share) if pairs else share)
                singles += chosen
                # A ring, in which neighbours mostly share a category and none is in more than two pairs.
                joined += list(zip(chosen, chosen[1:] + chosen[:1], strict=True))[: share - len(chosen)]
        return singles, joined

    def with_stock_pairs(self, pool: Sequence[Candidate]) -> list[Candidate]:
        """The pool with pairs of stocks in place of single ones. They form a ring, so a stock is in at most two."""
        # A pair's id joins its tickers with `_`, so a ticker may hold none.
        usable = (c for c in pool if c.source == YAHOO.source and "_" not in c.id)
        stocks = self.shuffled(usable, lambda c: f"pair {c.id}")
        ring = list(zip(stocks, stocks[1:] + stocks[:1], strict=True))[: _max_pairs(len(stocks))]
        pairs = [first._replace(id=f"{first.id}_{second.id}") for first, second in ring]
        return [c for c in pool if c.source != YAHOO.source] + pairs

    def _by_category(self, own: Sequence[Candidate], share: int) -> list[Candidate]:
        groups = self._grouped(own, lambda c: f"{c.source} {c.category}")
        shares = allocate(share, {name: len(group) for name, group in groups.items()})
        return [candidate for name, group in groups.items() for candidate in group[: shares[name]]]

    def _grouped(
        self, pool: Iterable[Candidate], name: Callable[[Candidate], str]
    ) -> dict[str, list[Candidate]]:
        groups = grouped(self.shuffled(pool, lambda c: f"{c.source} {c.id}"), name)
        return {key: groups[key] for key in self.shuffled(groups, str)}


def _max_pairs(singles: int) -> int:
    return min(singles, math.comb(singles, 2))


def _count_singles(share: int) -> int:
    """How many of a share are singles: half, or more where so few would not make enough different pairs."""
    return next(n for n in range(share + 1) if n + _max_pairs(n) >= share)


@dataclass(frozen=True)
class SampleOptions:
    seed: int = 0
    size: int = 500
    combos: bool = False
    allow_unresolvable: bool = False
    current_design: bool = False

    def __post_init__(self) -> None:
        if self.size < 4 or self.size % 2:
            raise InputError(f"`size` should be an even number from 4 up, not {self.size}.")


def candidate_of(source: str, name: str, tags: Tags) -> Candidate:
    return Candidate(source, name, tags[source, name].category if (source, name) in tags else "Other")


def askable(
    sources: Iterable[SourceData], tags: Tags, due: date, options: SampleOptions
) -> tuple[list[Candidate], Counter[str]]:
    """The questions that can be asked, and how many of the others are left out for each reason."""
    pool, left_out = [], Counter[str]()
    for data in sources:
        for name, question in data.questions.items():
            notes, tag = data.notes_on(name), tags.get((data.source, name))
            ends = (question.market_info_close_datetime, notes.starts_at)
            if question.resolved:
                left_out["resolved"] += 1
            elif tag and not tag.valid_question:
                left_out["not fit to ask"] += 1
            elif any(end and end.date() <= due for end in ends):
                left_out["closing by the due date"] += 1
            elif not notes.askable:
                left_out["no longer traded, published or listed"] += 1
            elif is_market(data.source) and probability(question.freeze_datetime_value) is None:
                left_out["without a price"] += 1
            elif (frozen := frozen_at(data, name)) and frozen.date() > due:
                left_out["with a value read after the due date"] += 1
            elif data.source not in FEEDS and not options.allow_unresolvable:
                left_out[UNRESOLVABLE] += 1
            else:
                pool.append(candidate_of(data.source, name, tags))
    return pool, left_out


@dataclass(frozen=True)
class Share:
    """One source's part in a round. `categories` counts its single questions."""

    source: str
    market: bool
    available: int
    singles: int
    pairs: int
    human: int
    categories: dict[str, int]


@dataclass(frozen=True)
class SampleResult:
    due: date
    llm: Path
    human: Path
    questions: int
    human_questions: int
    shares: list[Share]
    left_out: dict[str, int]
    warnings: list[str]


def sample(
    bank: Bank, due: date, options: SampleOptions, out: Path, *, replace: bool = False
) -> SampleResult:
    """Draw and publish a round. The same bank, due date and options give the same files."""
    if not 2000 <= due.year < 9800:
        raise InputError(f"{due} cannot be a due date: check its year.")
    tags, (data_by_source, warnings) = bank.tags(), bank.load_all()
    pool, left_out = askable(data_by_source.values(), tags, due, options)
    sampler = Sampler(f"{options.seed} {due}")
    if options.current_design:
        pool, stocks = sampler.with_stock_pairs(pool), sum(c.source == YAHOO.source for c in pool)
        if stocks and all(c.source != YAHOO.source for c in pool):
            left_out["with no other stock to pair with"] = stocks
    if not pool:
        reasons = "; ".join(f"{n:,} {reason}" for reason, n in left_out.most_common())
        why = " ".join(warnings) or f"Left out: {reasons or 'none'}."
        raise InputError(f"No question can be asked on {due}: choose another date, or {FILL_HINT}.\n{why}")
    chosen, joined = sampler.pick(pool, options.size, pairs=options.combos)
    singles = {
        c: single_item(data_by_source[c.source], c.id, due, current_design=options.current_design)
        for c in sorted(chosen)
    }
    items = [*singles.values(), *(pair_item(singles[a], singles[b]) for a, b in sorted(joined))]
    items.sort(key=lambda item: (not item.is_market, item.source))
    human = _for_humans(items, tags, due, options)
    # The set for models goes last, since it marks the round as made.
    sets = {RoundFile(due, "human"): human, RoundFile(due, "llm"): items}
    paths = publish(out, {file: set_json(file, rows) for file, rows in sets.items()}, replace=replace)
    warnings += _shortfalls(items, options.size // 2, left_out) + _cautions(list(singles.values()), tags, due)
    shares = [_share(source, pool, chosen, items, human) for source in dict.fromkeys(i.source for i in items)]
    return SampleResult(due, paths[1], paths[0], len(items), len(human), shares, dict(left_out), warnings)


def _is_tagged(item: Item, tags: Tags) -> bool:
    tickers = tickers_of(item.source, item.id)
    return item.key in tags or (tickers is not None and all((item.source, name) in tags for name in tickers))


def _for_humans(items: Sequence[Item], tags: Tags, due: date, options: SampleOptions) -> list[Item]:
    singles = {candidate_of(item.source, str(item.id), tags): item for item in items if not item.is_pair}
    size = 2 * round(options.size / 5)
    chosen, _ = Sampler(f"{options.seed} {due} human").pick(list(singles), size, pairs=False)
    return [item for candidate, item in singles.items() if candidate in chosen]


def _share(
    source: str, pool: list[Candidate], chosen: list[Candidate], items: list[Item], human: list[Item]
) -> Share:
    categories = Counter(c.category for c in chosen if c.source == source)
    return Share(
        source,
        is_market(source),
        available=sum(c.source == source for c in pool),
        singles=categories.total(),
        pairs=sum(item.source == source and item.is_pair for item in items),
        human=sum(item.source == source for item in human),
        categories={name: categories[name] for name in CATEGORIES if name in categories},
    )


def _shortfalls(items: list[Item], wanted: int, left_out: Counter[str]) -> list[str]:
    """Warnings of each half that has fewer than the `wanted` number of questions."""
    supplied = Counter("market" if item.is_market else "dataset" for item in items)
    found = [
        f"The bank supplies only {supplied[half]} of {wanted} {half} questions."
        for half in ("market", "dataset")
        if supplied[half] < wanted
    ]
    if found and left_out[UNRESOLVABLE]:
        more = count(left_out[UNRESOLVABLE], "question")
        found.append(f"`allow_unresolvable` would add {more} to draw from.")
    return found


def _cautions(singles: list[Item], tags: Tags, due: date) -> list[str]:
    found = []
    if untagged := sum(not _is_tagged(item, tags) for item in singles):
        found.append(
            f"Untagged, so counted as Other and not checked for fitness: {count(untagged, 'question')}. "
            "`llmforecast bench bank tag` tags them."
        )
    if old := [item.frozen_on for item in singles if item.frozen_on and due - item.frozen_on > _MAX_AGE]:
        found.append(
            f"Read over {_MAX_AGE.days} days before the due date, and dated so: {count(len(old), 'frozen value')}, "
            f"the oldest on {min(old)}."
        )
    if due < clock.today():
        found.append(
            f"{due} has passed, so this round is no test of the future, and it lacks the markets that resolved since."
        )
    return found
