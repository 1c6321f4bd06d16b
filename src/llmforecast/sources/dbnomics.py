"""DBnomics. It keeps no old vintages, so a past day gets today's values of the periods published by then."""

import re
from dataclasses import replace
from datetime import date
from urllib.parse import quote

from llmforecast.common import clock
from llmforecast.common.text import count
from llmforecast.net.http import HttpResponse
from llmforecast.net.values import array, field, number, parse_day, text
from llmforecast.sources.series import MAY_HOLD_TODAY, Frequency, Series, SeriesSource, infer_frequency

# Days from the end of a period until its value is taken to be public. They err on the late side.
PUBLICATION_LAGS: dict[Frequency, int] = {
    "daily": 2,
    "weekly": 14,
    "biweekly": 14,
    "monthly": 60,
    "quarterly": 120,
    "semiannual": 180,
    "annual": 365,
    "irregular": 365,
}
_FREQUENCIES: dict[str, Frequency] = {name: name for name in PUBLICATION_LAGS}
_FREQUENCIES["bi-annual"] = "semiannual"
_CODE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@$-]{0,199}")  # no `+` or `*`, which match many series


class DBnomics(SeriesSource):
    prefix, name, domain = "dbnomics", "DBnomics", "db.nomics.world"
    example = "dbnomics:meteofrance/TEMPERATURE/celsius.07630.D"
    origins = {"DBNOMICS": "https://api.db.nomics.world"}

    def checked_id(self, name: str) -> str:
        parts = name.split("/") if "/" in name else name.split("_", 2)  # ForecastBench writes `_` for `/`
        if len(parts) != 3 or not all(map(_CODE.fullmatch, parts)):
            raise self._malformed(name)
        return "/".join(parts)

    def id_in_link(self, path: list[str], query: dict[str, str]) -> str:
        parts = path[2:] if path[:2] == ["v22", "series"] else path
        return "/".join(parts) if len(parts) == 3 else ""

    async def fetch(self, series_id: str, as_of: date | None = None) -> Series:
        series_id = self.checked_id(series_id)

        async def read(answer: HttpResponse) -> Series:
            if answer.status in (400, 404):
                raise self._unknown(series_id) if answer.json_or_none() else self._unreadable()
            docs = field(answer.json(), "series", "docs")
            if not isinstance(docs, list):
                raise self._unreadable()
            code = series_id.rpartition("/")[2]
            doc = next((doc for doc in docs if field(doc, "series_code") == code), None)
            if doc is None:
                raise self._unknown(series_id)
            series = parse_doc(doc, series_id, as_of)
            if series is None:
                raise self._unreadable()
            return series

        params = {"observations": "true", "metadata": "false"}
        return await self._get("DBNOMICS", f"/v22/series/{quote(series_id)}", params, read)


def parse_doc(doc: object, series_id: str, as_of: date | None) -> Series | None:
    """A series of the periods that were over and published. None if dates and values do not pair up."""
    days, values = array(field(doc, "period_start_day")), array(field(doc, "value"))
    if len(days) != len(values):
        return None
    rows = {day: number(value) for day, value in zip(map(parse_day, days), values, strict=True) if day}
    frequency = _FREQUENCIES.get(text(field(doc, "@frequency"))) or infer_frequency(sorted(rows))
    names = (text(field(doc, key)) for key in ("dataset_name", "series_name"))
    series = Series(
        reference=f"dbnomics:{series_id}",
        title=": ".join(filter(None, names)) or series_id,
        url=f"https://db.nomics.world/{quote(series_id)}",
        frequency=frequency,
        dates=(),
        values=(),
        as_of=as_of,
    )
    lag, caveats = _lag(frequency, as_of, field(doc, "indexed_at"))
    kept = {
        day: value
        for day, value in sorted(rows.items())
        if value is not None and ((as_of or clock.today()) - series.period_end(day)).days > lag
    }
    return replace(series, dates=tuple(kept), values=tuple(kept.values()), caveats=caveats)


def _lag(frequency: Frequency, as_of: date | None, indexed_at: object) -> tuple[int, tuple[str, ...]]:
    """The publication lag to assume, in days, and the caveats that go with it."""
    indexed = clock.parse_time(indexed_at)
    if as_of is None or (indexed and indexed < clock.start_of(as_of)):
        return 0, ()  # unchanged since before that day, so this is its vintage
    if as_of >= clock.today():
        return 0, (MAY_HOLD_TODAY,)
    lag = PUBLICATION_LAGS[frequency]
    return lag, (
        "DBnomics keeps no old vintages: values may include later revisions, and each is assumed "
        f"to have been published {count(lag, 'day')} after its period ended.",
    )
