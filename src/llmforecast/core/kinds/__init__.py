"""The kinds of question, a module each, by the name that a run records."""

from llmforecast.core.kinds.base import Kind
from llmforecast.core.kinds.by_date import ByDate
from llmforecast.core.kinds.given import Given, GivenQuantity
from llmforecast.core.kinds.options import Options
from llmforecast.core.kinds.quantity import QuantityKind
from llmforecast.core.kinds.yes_no import YesNo

_OF_CHANCES, _OF_QUANTITIES = (YesNo(), Options(), ByDate()), ("number", "date")
_ALL = (
    Kind(),
    *_OF_CHANCES,
    *map(Given, _OF_CHANCES),
    *map(QuantityKind, _OF_QUANTITIES),
    *map(GivenQuantity, _OF_QUANTITIES),
)
KINDS: dict[str, Kind] = {kind.name: kind for kind in _ALL}
