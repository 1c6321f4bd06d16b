"""The kinds of question, by the name that a run records. A kind owns all that differs between them."""

from collections.abc import Sequence

from llmforecast.core.claims import Target
from llmforecast.core.kinds.base import Kind
from llmforecast.core.kinds.chances import ByDate, Ladders, Options, YesNo
from llmforecast.core.kinds.decision import Decision, DecisionDate, DecisionNumber
from llmforecast.core.kinds.given import Given, GivenQuantity
from llmforecast.core.kinds.quantity import DateKind, NumberKind, QuantityKind
from llmforecast.core.quantity import Quantity

_OF_CHANCES, _OF_QUANTITIES = (YesNo(), Options(), ByDate()), (NumberKind(), DateKind())
_ALL = (*_OF_CHANCES, Kind(), *_OF_QUANTITIES, *map(Given, _OF_CHANCES), *map(GivenQuantity, _OF_QUANTITIES))
KINDS: dict[str, Kind] = {kind.name: kind for kind in (*_ALL, Decision(), DecisionNumber(), DecisionDate())}


def kind_of(target_kind: str | None, targets: Sequence[Target], quantity: Quantity | None) -> Kind:
    """The kind of a question or run that has these fields, or a `ValueError` if they do not fit together."""
    kind = KINDS[target_kind or ("separate" if targets else quantity.type if quantity else "yes_no")]
    if isinstance(kind.inner, QuantityKind) != bool(quantity):
        raise ValueError("its kind and its quantity do not fit")
    return Ladders(targets) if kind.name == "separate" and any(t.ladder for t in targets) else kind
