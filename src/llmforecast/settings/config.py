"""Every setting, once: its type, default, limits and help. The command line derives its flags from these.

They are plain dataclasses, since `--help` must not wait for pydantic.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, Self

from llmforecast.common.errors import InputError

MAX_TRIALS, MAX_CONCURRENCY = 100, 2000
DEFAULT_MAX_COST = 10.0
PRIOR_WORDS = ("market", "none")  # as a `prior`, these are a setting and no part of the question
CAPS = ("max_cost", "monthly_budget")
_NOT_SERVED: dict[str, Any] = {"base_url": None, "token_price": None, "small_model": False}


def setting(metavar: str, text: str, default: Any = None, **more: Any) -> Any:
    """A field with a flag. `more` may hold pydantic's limits, and the `flag_type`, `values` to complete,
    `section` of the help, or `no_flag`.
    """
    return field(default=default, metadata={"metavar": metavar, "help": text, **more})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings. `chosen` names those that the user gave, as against defaults.

    `inherited` has the origin of each of those that came from a variable or a file.
    """

    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}
    chosen: frozenset[str] = frozenset()
    inherited: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of the values that belong to this group."""
        return {each.name: values[each.name] for each in fields(cls) if each.name in values}

    @property
    def typed(self) -> dict[str, Any]:
        """The values that were given for this very call."""
        return {name: value for name, value in self.values().items() if name not in self.inherited}

    @property
    def explicit(self) -> dict[str, Any]:
        """The values that were typed, given to the client, or are in a profile that was asked for."""
        defaults = {name for name, origin in self.inherited.items() if not origin.explicit}
        return {name: value for name, value in self.values().items() if name not in defaults}

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.chosen}

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Checked settings, or an `InputError` that names the bad ones. None was not given."""
        from pydantic import TypeAdapter, ValidationError

        from llmforecast.common.fields import explain

        given = {name: value for name, value in values.items() if value is not None}
        try:
            checked = TypeAdapter(cls).validate_python(given)
        except ValidationError as error:
            raise InputError(explain(error) + ".") from None
        return replace(checked, chosen=frozenset(given))

    def choosing(self, **values: Any) -> Self:
        """The same, with these chosen too. The others keep their origins."""
        inherited = {name: origin for name, origin in self.inherited.items() if name not in values}
        return replace(self.of(**self.values() | values), inherited=inherited)


def flagged(group: type[Settings]) -> list[Field[Any]]:
    """The fields of a group that have a flag."""
    return [each for each in fields(group) if each.metadata and "no_flag" not in each.metadata]


@dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    """What one command may spend, and how fast. None of it affects an answer."""

    max_cost: Any = setting(  # dollars, or "none"
        "USD|none", "The most that this command may spend on models and search. Default: 10.", flag_type=str
    )
    monthly_budget: Any = setting(
        "USD|none", "The most that a home may spend in a calendar month.", flag_type=str, no_flag=True
    )
    concurrency: int = setting("N", "Trials in flight at once. Default: 10.", 10, ge=1, le=MAX_CONCURRENCY)
    dry_run: bool = setting("", "List the work and estimate its cost, with no model call.", False)
    command: str = "python"  # what the ledger files the spending under

    def __post_init__(self) -> None:
        for name in CAPS:
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, _cap(name, given))

    def dollars(self, name: str) -> float:
        """One of the `CAPS`, with its default filled in. It is infinite where there is none."""
        if (given := getattr(self, name)) is None:
            return DEFAULT_MAX_COST if name == "max_cost" else math.inf
        return math.inf if given == "none" else float(given)


def _cap(name: str, given: object) -> float | str:
    text = str(given).strip().lower().removeprefix("$")
    if text in ("none", "inf"):
        return "none"
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ValueError(f"{name} should be US dollars, such as 2.50, or none, not {str(given)[:40]!r}")


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Settings):
    """Which model is called, and how. None means the provider's own default."""

    provider: Any = setting(  # a name, or a `Provider`
        "NAME",
        "gemini, deepseek, openai, openrouter, anthropic, local, or another vendor such as azure or mistral. "
        "Default: the first of those five with a key, else local.",
        flag_type=str,
        values="gemini deepseek openai openrouter anthropic local",
    )
    model: str | None = setting("ID", "The model. Default: the provider's.")
    base_url: str | None = setting("URL", "An OpenAI-compatible server, such as http://localhost:11434/v1.")
    small_model: bool = setting(
        "", "Give a small served model the short prompt that the embedded one gets, and mark its runs.", False
    )
    summarizer_model: str | None = setting(
        "ID", "The cheaper model that reads pages and writes the briefing."
    )
    thinking: str | None = setting(
        "LEVEL",
        "How hard the model thinks, such as low or high.",
        values="off minimal low medium high xhigh max",
    )
    temperature: float = setting(
        "T", "Sampling temperature, where the model takes one. Default: 1.", 1.0, ge=0, le=2
    )
    max_output_tokens: int | None = setting("N", "The most that one reply may hold, thinking included.", gt=0)
    context_tokens: int | None = setting(
        "N", "The model's context window, if not the provider's usual one.", ge=1024
    )
    timeout: float | None = setting("SECONDS", "The longest that one model call may take.", gt=0)
    token_price: Any = setting(  # text, a number or a sequence, made into a list
        "IN,OUT",
        "The model's price in dollars per million tokens, such as 0.3,1.2, or 0 if it is free. "
        "A third figure is for cached input. Default: the list price, if one is known.",
        flag_type=str,
    )

    def __post_init__(self) -> None:
        if not (isinstance(self.provider, str | None) or hasattr(self.provider, "step")):
            raise ValueError(f"provider should be a name or a Provider, not {type(self.provider).__name__}")
        if self.token_price is not None:
            object.__setattr__(self, "token_price", _rates(self.token_price))


def _rates(given: Any) -> list[float]:
    try:
        parts = given if isinstance(given, list | tuple) else str(given).split(",")
        rates = [float(str(part).strip().removeprefix("$")) for part in parts]
    except ValueError:
        rates = []
    rates *= 2 if rates == [0] else 1
    if len(rates) not in (2, 3) or not all(0 <= rate <= 1e6 for rate in rates):
        raise ValueError(
            "token_price should be the dollars per million input and output tokens, "
            f"such as 0.3,1.2, or 0, not {str(given)[:40]!r}"
        )
    return rates


@dataclass(frozen=True, kw_only=True)
class Config(ModelConfig):
    """How a forecast is made: by which models, and with what research."""

    search: Any = setting(  # names, `SearchEngine`s, or a list of either
        "ENGINE",
        "brave, tavily, exa, asknews, openai, anthropic, wikipedia, folder:DIR, frozen:PATH or none. "
        "Join several with commas. Default: brave if its key is set, else tavily.",
        flag_type=str,
        values="brave tavily exa asknews openai anthropic wikipedia folder: frozen: none",
    )
    tools: Any = setting(  # names with commas, or a list of names and `Tool`s
        "A,B", "Give the model these tools, which installed packages offer.", flag_type=str
    )
    trials: Any = setting(  # a number, or "auto"
        "N|auto",
        "Independent trials to pool. auto: two, and five if they disagree. Default: 5.",
        flag_type=str,
        values="auto",
    )
    ensemble: Any = setting(  # text, or a list of members, each of which may be a `Provider`
        "A,B",
        "Deal the trials among these members in turn. Each is PROVIDER or PROVIDER:MODEL.",
        flag_type=str,
    )
    escalate: Any = setting(
        "MEMBER", "Who makes the later trials of --trials auto, which this implies.", flag_type=str
    )
    supervise: bool = setting("", "Where trials disagree, one more researches what divides them.", False)
    max_steps: int | None = setting("N", "The most steps in a trial. Default: the provider's.", ge=1, le=200)
    max_results: int | None = setting("N", "Results shown per search. Default: 10.", ge=1, le=20)
    max_repairs: int = setting(
        "N", "How often a step's unusable reply is sent back. Default: 2.", 2, ge=0, le=10
    )
    clamp: float = setting(
        "P",
        "Hold yes/no probabilities to [P, 1-P], widened to take in the prior. Default: 0.001.",
        0.001,
        ge=0,
        lt=0.5,
    )
    prompts: Path | None = setting("DIR", "A folder of prompt files that replace their packaged namesakes.")
    lessons: Path | None = setting("FILE", "Add this advice, such as `postmortem` writes, to the prompt.")
    library: bool | None = setting(
        "", "Let the model search resolved questions. Default: if there is a library."
    )
    series: bool | None = setting(
        "", "Let the model fetch FRED, Yahoo and DBnomics series. Default: with web search."
    )
    markets: bool | None = setting(
        "",
        "Look for the question on Polymarket and Manifold, and show their prices. Default: with web search.",
    )
    coherence: bool | None = setting(
        "",
        "After `batch` and `update`, check related forecasts against each other. Default: yes.",
        no_flag=True,
    )
    prior: Literal["market", "none"] | None = setting(
        "market|none",
        "Anchor a question with no prior on a market that asks the same. Default: only in tournaments.",
        flag_type=str,
        values="market none",
    )
    keep_evidence: bool = setting(
        "", "Store what was retrieved, so that --search frozen:PATH can replay it.", False
    )
    leak_screen: bool = setting(
        "", "In a backtest, a cheap model checks evidence for later knowledge. Default: on.", True
    )
    allow_private_queries: bool = setting(
        "", "Show private material from the start, while the model can still search the web.", False
    )
    mode: Literal["agentic", "single"] = "agentic"  # the search contest's own
    # Others will read the reasoning, as in a tournament, so private sources are left out.
    public: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        text = str(self.trials).strip().lower()
        if text.isdecimal() and 1 <= int(text) <= MAX_TRIALS:
            object.__setattr__(self, "trials", int(text))
        elif text == "auto":
            object.__setattr__(self, "trials", text)
        elif self.trials is not None:
            raise ValueError(
                f"trials should be 'auto' or a whole number from 1 to {MAX_TRIALS}, not {self.trials!r}"
            )
        if isinstance(self.tools, str):
            object.__setattr__(self, "tools", self.tools.replace(",", " ").split())
        elif not isinstance(self.tools, list | tuple | None):
            object.__setattr__(self, "tools", [self.tools])
        for name in ("ensemble", "escalate"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, _members(name, getattr(self, name)))
        if self.escalate and (len(self.escalate) > 1 or self.trials not in (None, "auto")):
            raise ValueError(
                "`escalate` names one member, for the later trials of `trials=auto`: give no number"
            )
        if self.ensemble and (self.provider or self.model):
            raise ValueError(
                "`ensemble` names its own models, as PROVIDER:MODEL: leave out `provider` and `model`"
            )
        served = any(map(_is_served, (*(self.ensemble or ()), *(self.escalate or ()))))
        if self.ensemble and (self.base_url or self.token_price or self.small_model) and not served:
            raise ValueError(
                "In an `ensemble`, `small_model`, `base_url` and `token_price` are for a member compatible:MODEL"
            )

    @property
    def members(self) -> tuple[ModelConfig, ...]:
        """The models that take the trials in turn. The first one's provider also serves the summarizer."""
        own = ModelConfig(**ModelConfig.among(vars(self)))
        is_elsewhere = self.provider and not _is_served(str(self.provider).strip().lower())
        if is_elsewhere and any(map(_is_served, self.escalate or ())):  # its key must not go to that server
            own = replace(own, **_NOT_SERVED)
        return tuple(self._member(named) for named in self.ensemble) if self.ensemble else (own,)

    @property
    def escalation(self) -> ModelConfig | None:
        return self._member(self.escalate[0]) if self.escalate else None

    def _member(self, named: Any) -> ModelConfig:
        provider, _, model = named.partition(":") if isinstance(named, str) else (named, "", "")
        values = ModelConfig.among({**vars(self), "provider": provider, "model": model or None})
        values |= {} if _is_served(named) else _NOT_SERVED
        values |= {} if self.ensemble and named == self.ensemble[0] else {"summarizer_model": None}
        return ModelConfig(**values)


def _members(setting: str, given: Any) -> list[Any]:
    parts = (
        given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    )
    found = []
    for part in parts:
        if isinstance(part, str):
            provider, _, model = map(str.strip, part.partition(":"))
            part = provider and provider.lower() + (f":{model}" if model else "")
        found.append(part if isinstance(part, str) or hasattr(part, "step") else "")
    if not (0 < len(found) <= MAX_TRIALS and all(found)):
        raise ValueError(
            f"{setting} should name members such as gemini or deepseek:MODEL, not {str(given)[:60]!r}"
        )
    return found


def _is_served(member: Any) -> bool:
    return isinstance(member, str) and member.partition(":")[0] == "compatible"


@dataclass(frozen=True, kw_only=True)
class RolesConfig(Settings):
    """Who plays the other parts in a self-forecasting experiment."""

    user_model: str | None = setting(
        "ID", "The simulated user. Default: a hosted provider's own, else the agent."
    )
    user_provider: str | None = setting("NAME", "The provider of the simulated user. Default: the agent's.")
    user_base_url: str | None = setting("URL", "An OpenAI-compatible server that runs the simulated user.")
    judge_model: str | None = setting("ID", "The judge. Default: a hosted provider's own, else the agent.")
    judge_provider: str | None = setting("NAME", "The provider of the judge. Default: the agent's.")
    judge_base_url: str | None = setting("URL", "An OpenAI-compatible server that runs the judge.")
    forecaster_provider: str | None = setting("NAME", "The provider of --forecaster. Default: the agent's.")
    forecaster_base_url: str | None = setting("URL", "An OpenAI-compatible server that runs --forecaster.")
