"""The open side of a `Config`: its models, engines and prompts, which forecasts share."""

import asyncio
import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from llmforecast.agent.own_tools import choose_tools
from llmforecast.common.errors import ConfigError, ForecastError
from llmforecast.common.text import digest, one_line
from llmforecast.common.usage import Usage
from llmforecast.core.question import Question
from llmforecast.core.trial import Trial
from llmforecast.library.store import Library, open_library
from llmforecast.net.services import Connected
from llmforecast.net.values import parse_day
from llmforecast.providers.model import Model
from llmforecast.providers.prompts import Prompts
from llmforecast.providers.registry import choose_model
from llmforecast.search.offline import OfflineSearch
from llmforecast.search.pages import PageFetcher
from llmforecast.search.registry import WEB_ENGINES, choose_engines
from llmforecast.settings.config import Config
from llmforecast.settings.defaults import untrusted_address
from llmforecast.settings.env import is_inside, untrusted
from llmforecast.spending import Budget
from llmforecast.store.files import read_text

AUTO_FIRST, AUTO_LATER = 2, 3
log = logging.getLogger(__name__)
C = TypeVar("C", bound=Connected)
PROMPTS = Path(__file__).parent / "prompts"
_AS_GIVEN = ("max_repairs", "clamp", "mode", "leak_screen", "keep_evidence")
_MODELS = ("provider", "model", "summarizer_model", "ensemble", "escalate")
_MAX_FAILURES, _OUTAGE_SECONDS = 3, 60.0
# A typical trial. These are round guesses, not measurements.
_STEPS = 8
_FIRST_PROMPT, _GROWTH, _REPLY = 2_000, 2_500, 1_500
_PAGES, _PAGE = 6, Usage(input_tokens=6_000, output_tokens=500)


class Members:
    """`in_turn` take the trials, but for the later ones of `auto` if there is an `escalation`."""

    def __init__(self, config: Config) -> None:
        wanted, later = config.members, config.escalation
        named = [*wanted, *filter(None, [later])]
        self.models: list[Model] = []
        for place, each in enumerate(named):  # a member that is named twice is one model
            first = named.index(each)
            self.models.append(choose_model(each) if first == place else self.models[first])
        self.in_turn, self.escalation = self.models[: len(wanted)], self.models[-1] if later else None
        self.models = list(dict.fromkeys(self.models))
        self.lead, self.auto_first = self.models[0], max(AUTO_FIRST, len(wanted))
        self.has_small = any(model.profile.small for model in self.models)
        for model in self.models:
            model.others = [other for other in self.models if other is not model]

    def dealt(self, number: int) -> Model:
        if self.escalation and number > self.auto_first:
            return self.escalation
        return self.in_turn[(number - 1) % len(self.in_turn)]

    def stand_ins(self, first: Model, number: int = 0) -> list[Model]:
        """The models to try for a piece of work, in order. The trials of one that is down are shared out."""
        others = [model for model in self.models if model in self.in_turn and model is not first]
        turn = number % len(others) if others else 0
        every = dict.fromkeys([first, *others[turn:], *others[:turn], *self.models])
        return [m for m in every if not m.is_down] or [m for m in every if not m.ended][:1] or [first]

    def is_small(self, trial: Trial) -> bool:
        return any(model.profile.small and model.made(trial) for model in self.models)

    def named(self, trial: Trial) -> Model | None:
        return next((model for model in self.models if model.made(trial)), None)

    async def prepare(self) -> None:
        for model in self.models:
            try:
                await model.prepare()
            except ForecastError as error:
                if not model.give_up(error):
                    raise

    @property
    def label(self) -> str:
        """What scores and fits call the whole."""
        names = " + ".join(sorted(model.name for model in self.in_turn))
        return f"{names}, then {self.escalation.name}" if self.escalation else names


@dataclass
class SearchHealth:
    """How an engine has fared in all the runs that share it. One that is down gets another chance in a minute."""

    error: str | None = None
    until: float = -math.inf
    failures: int = 0  # in a row, each after its retries
    probed: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def outage(self) -> str | None:
        return self.error if time.monotonic() < self.until else None

    @property
    def is_spent(self) -> bool:
        """Whether its quota or key has ended, which no wait cures."""
        return self.until == math.inf

    @property
    def is_skipped(self) -> bool:
        return self.is_spent or (self.failures >= _MAX_FAILURES and self.outage is not None)

    def mark_down(self, error: str, seconds: float = _OUTAGE_SECONDS) -> None:
        if not self.is_spent:
            self.error, self.until = error, time.monotonic() + seconds

    def failed(self, error: str, *, of_query: bool) -> None:
        """Count a failure. If the queries may be to blame, a run of them only has the engine probed again."""
        self.failures += 1
        if self.failures >= _MAX_FAILURES:
            self.mark_down(error, 0 if of_query else _OUTAGE_SECONDS)

    def worked(self) -> None:
        if not self.is_spent:
            self.error, self.failures = None, 0


class Services:
    """What a config names, with every default filled in. `async with` opens the connections."""

    def __init__(self, config: Config, home: Path) -> None:
        self.config, self.home = config, home
        self.prompts = Prompts(PROMPTS, config.prompts)
        self.members = Members(config)
        lead = self.members.lead
        self.engines = choose_engines(config.search, home)
        self.search_health: defaultdict[str, SearchHealth] = defaultdict(SearchHealth)
        self.tools = choose_tools(config.tools)
        if config.public:
            self._leave_out_private_sources()
        self._refuse_what_a_local_file_may_not_read()
        self.lessons = Lessons(config.lessons) if config.lessons else None
        self.pages = PageFetcher()
        trials: Any = config.trials or (
            "auto" if config.escalate else max(m.provider.trials for m in self.members.models)
        )
        self.trials: int | Literal["auto"] = trials if trials == "auto" else max(trials, len(config.members))
        self.single = config.mode == "single"
        self.max_results = config.max_results or lead.profile.max_results or lead.provider.max_results
        # A library holds the user's own questions.
        is_exposed = untrusted_address(config) and not is_inside(home)
        self.library = None if self.single or is_exposed else _library(home, config.library)
        online = any(not engine.offline for engine in self.engines) and not lead.profile.small
        self.series = not self.single and (online if config.series is None else config.series)
        self.opens_addresses = online and not self.single
        # An engine of the user's own may be no web search, and a small model cannot match questions.
        is_on_the_web = any(engine.name in WEB_ENGINES for engine in self.engines)
        wants_markets = (
            is_on_the_web or config.prior == "market" if config.markets is None else config.markets
        )
        self.searches_markets = (
            wants_markets and self.opens_addresses and not all(e.is_local for e in self.engines)
        )
        self.anchors_on_markets = self.searches_markets and config.prior == "market"
        self._adapters: dict[type, Any] = {}
        self._connections = AsyncExitStack()

    def _leave_out_private_sources(self) -> None:
        names = [engine.name for engine in self.engines if engine.is_local]
        names += [tool.name for tool in self.tools if tool.private]
        if names:
            log.warning(
                "A tournament's reasoning is read by others, so this is left out: %s.", ", ".join(names)
            )
        self.engines = [engine for engine in self.engines if not engine.is_local]
        self.tools = [tool for tool in self.tools if not tool.private]

    def _refuse_what_a_local_file_may_not_read(self) -> None:
        """A file in the current folder may not choose, or be sent, the documents that lie outside it."""
        config = self.config
        local = {name: origin for name, origin in config.inherited.items() if origin.local}
        chooser, outlet = local.get("search"), untrusted_address(config)
        prompts = [config.prompts / name for name in self.prompts.own] if config.prompts else []
        for name, files in (("prompts", prompts), ("lessons", [config.lessons] if config.lessons else [])):
            if (origin := local.get(name)) and not all(is_inside(file, origin.folder) for file in files):
                raise untrusted(origin, f"read the {name} in {getattr(config, name)}, outside its folder")
        if not (chooser or outlet):
            return
        others = [tool.name for tool in self.tools if tool.private]
        for engine in (engine for engine in self.engines if engine.is_local):
            paths = [engine.path, *engine.files()] if isinstance(engine, OfflineSearch) else []
            if chooser and not all(is_inside(path, chooser.folder) for path in paths):
                raise untrusted(chooser, f"search {engine.name}, which reaches outside its folder")
            if not (paths and all(map(is_inside, paths))):
                others.append(engine.name)
        if outlet and others:
            raise untrusted(outlet, f"name a server that would be sent the text of {others[0]}")

    def check_lessons(self, question: Question) -> None:
        if self.lessons and question.as_of:
            self.lessons.check(question.as_of)

    @property
    def summarizer(self) -> Model:
        return self.members.stand_ins(self.members.lead)[0]

    def max_steps(self, model: Model) -> int:
        return (
            1 if self.single else self.config.max_steps or model.profile.max_steps or model.provider.max_steps
        )

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            providers = {id(model.provider): model.provider for model in self.members.models}
            for adapter in (*providers.values(), *self.engines, self.pages):
                await stack.enter_async_context(adapter)
            if self.library:
                stack.callback(self.library.close)
            await self.members.prepare()
            self._connections = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._adapters.clear()
        await self._connections.aclose()

    async def adapter(self, kind: type[C]) -> C:
        """The one instance of an adapter that few runs need, made on first use and closed with the rest."""
        if kind not in self._adapters:
            self._adapters[kind] = kind()
            await self._connections.enter_async_context(self._adapters[kind])
        found: C = self._adapters[kind]
        return found

    def unpriced(self) -> str | None:
        """The name of something that is called and whose price is unknown."""
        engines = (engine.name for engine in self.engines if engine.cost_per_search is None)
        return next(filter(None, (*engines, *(model.unpriced() for model in self.members.models))), None)

    def require_prices(self, budget: Budget) -> None:
        """Say what the default cap cannot cover. A local file may not escape it by naming a vendor's unlisted model."""
        is_locally_chosen = any(
            origin.local for name, origin in self.config.inherited.items() if name in _MODELS
        )
        hosted = any(model.unpriced() and not model.base_url for model in self.members.models)
        budget.require_prices(self.unpriced(), firm=is_locally_chosen and hosted)

    @property
    def is_small_unasked(self) -> bool:
        """Whether all the models are small by default, and not because this very call named them."""
        choices = {"provider", "model", "base_url", "ensemble", "small_model"}
        return (
            all(model.profile.small for model in self.members.models)
            and not choices & self.config.explicit.keys()
        )

    def trial_cost(self) -> float | None:
        """A guess at the mean trial in US dollars, or None if a price is unknown."""
        costs = [self._trial_cost(self.members.dealt(n + 1)) for n in range(self.usual_trials)]
        return None if None in costs else sum(cost or 0 for cost in costs) / len(costs)

    @property
    def usual_trials(self) -> int:
        return self.members.auto_first + 1 if self.trials == "auto" else self.trials

    def _trial_cost(self, model: Model) -> float | None:
        """Half the steps search, and earlier turns are cached."""
        steps = min(self.max_steps(model), _STEPS) if self.engines or self.tools else 1
        prompts = [_FIRST_PROMPT + _GROWTH * step for step in range(steps)]
        used = Usage(input_tokens=sum(prompts), cached_tokens=sum(prompts[:-1]), output_tokens=_REPLY * steps)
        parts = [(1, model.price(model.name, used))]
        if self.engines:
            parts += [(max(steps // 2, 1), engine.usual_cost) for engine in self.engines]
            page = self.summarizer.price(self.summarizer.summarizer, _PAGE)
            parts.append((_PAGES if steps > 2 else 0, page))
        known = [times * cost for times, cost in parts if cost is not None]
        return sum(known) if len(known) == len(parts) else None

    def describe(self) -> dict[str, Any]:
        """The settings that affect the answer, as a run records them."""
        config, model = self.config, self.members.lead
        folder = config.prompts and str(config.prompts.absolute())
        several: dict[str, Any] = {
            name: ",".join(each if isinstance(each, str) else f"{each.name}:{each.model}" for each in given)
            for name in ("ensemble", "escalate")
            if (given := getattr(config, name))
        }
        several |= {"supervise": True} if config.supervise else {}
        if several:
            is_known = all(each.name for each in self.members.models)  # a server may have yet to say
            several["models"] = (
                self.members.label + (", supervised" if config.supervise else "") if is_known else ""
            )
        several |= {} if config.markets is None else {"markets": config.markets}
        several |= {"prior": "market"} if config.prior == "market" else {}
        if self.lessons and config.lessons:
            several |= {"lessons": digest(self.lessons.text), "lessons_file": str(config.lessons.absolute())}
        return several | {
            "provider": model.provider.name,
            "model": model.name,
            "summarizer_model": model.summarizer,
            "base_url": next(filter(None, (each.base_url for each in self.members.models)), None),
            "thinking": model.thinking,
            "temperature": model.temperature,
            "max_output_tokens": model.max_output_tokens,
            "context_tokens": model.context_tokens,
            "trials": self.trials,
            "max_steps": self.max_steps(model),
            "search": ",".join(engine.name for engine in self.engines) or "none",
            **{name: getattr(config, name) for name in _AS_GIVEN},
            "max_results": self.max_results,
            "library": self.library is not None,
            "series": self.series,
            **({"tools": ",".join(sorted(tool.name for tool in self.tools))} if self.tools else {}),
            **({"allow_private_queries": True} if config.allow_private_queries else {}),
            **({"small_model": True} if config.small_model else {}),
            **({"token_price": config.token_price} if config.token_price else {}),
            **({"prompts": digest(self.prompts.own), "prompts_dir": folder} if folder else {}),
        }


def _library(home: Path, wanted: bool | None) -> Library | None:
    """The library to use. Unless the user has said, that is the home's, if it can be opened."""
    try:
        library = None if wanted is False else open_library(home)
    except ForecastError as error:
        if wanted:
            raise
        log.warning("The library is not used. %s", error)
        return None
    if wanted and library is None:
        raise ConfigError("There is no library yet: make one with `llmforecast library sync`.")
    return library


MAX_CHARS = 8000
_DATED = "Drawn from outcomes known by"
_DATE_LINE = re.compile(rf"(?im)^.*{_DATED} (\d{{4}}-\d\d-\d\d).*$")


def lessons_file(lessons: Sequence[str], model: str, known_by: date) -> str:
    points = "".join(f"- {one_line(lesson, 600)}\n" for lesson in lessons)
    return (
        f"# Lessons\n\nModel-written, by {model}: edit them as you see fit. {_DATED} {known_by}.\n\n{points}"
    )


class Lessons:
    """`text` is what the model is shown. `known_by` is the last day that the file says it drew on."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ConfigError(f"There is no file {path}: put it back, or give its new place as `lessons`.")
        self._path, written = path, read_text(path)
        self.text = _DATE_LINE.sub("", written).strip()
        self.known_by = max(filter(None, map(parse_day, _DATE_LINE.findall(written))), default=None)
        if not 0 < len(self.text) <= MAX_CHARS:
            raise ConfigError(f"{path} should hold a few lessons, in at most {MAX_CHARS:,} characters.")

    def check(self, as_of: date) -> None:
        """Raise `ConfigError` unless the lessons were known before a backtest's day."""
        if self.known_by is None:
            raise ConfigError(
                f"A backtest must know when {self._path} was learned: add the line “{_DATED} YYYY-MM-DD.”"
            )
        if self.known_by >= as_of:
            raise ConfigError(
                f"{self._path} draws on outcomes up to {self.known_by}, which a backtest of {as_of} must not see. "
                f"Ask later questions, as `llmforecast eval accuracy --after {self.known_by}` does."
            )
