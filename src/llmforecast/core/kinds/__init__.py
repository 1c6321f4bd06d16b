"""The kinds of question, a module each, by the name that a run records."""

from llmforecast.core.kinds.base import Kind
from llmforecast.core.kinds.by_date import ByDate
from llmforecast.core.kinds.options import Options
from llmforecast.core.kinds.yes_no import YesNo

KINDS: dict[str, Kind] = {kind.name: kind for kind in (YesNo(), Options(), ByDate(), Kind())}
