"""Self-contained HTML pages, in one look. Every value is escaped, and a page loads nothing from anywhere.

A page extends `base.html` and fills its blocks: `title`, `kicker`, `lede`, `content` and `footer`.
`parts.html` holds the pieces that pages share.
"""

import re
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from llmforecast.common.fields import outcome_in_words
from llmforecast.common.markdown import http_url
from llmforecast.common.text import count, one_line, percent, printable
from llmforecast.common.usage import dollars
from llmforecast.report.charts import range_styles
from llmforecast.report.prose import as_flags, note
from llmforecast.store.files import refuse_replacing, write_output
from llmforecast.version import VERSION

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
MISSING = "–"
# A date in running text goes into <time>, which no line breaks. All else that this matches is passed over.
_DATE_IN_TEXT = re.compile(
    r"<(title|style|script|svg|time|pre|code)\b.*?</\1>|<[^>]*>|(?<![\w/=-])(?P<date>\d{4}-\d\d-\d\d)(?![\w/-])",
    re.S,
)


def render_page(template: str, /, **values: object) -> str:
    """Render a page. `template` names a file in `report/templates`."""
    page = _environment().get_template(template).render(values)
    return _DATE_IN_TEXT.sub(lambda found: f"<time>{found[0]}</time>" if found["date"] else found[0], page)


def check_page(path: Path | None, overwrite: bool) -> None:
    refuse_replacing(path, overwrite)


def write_page(path: Path, page: str, overwrite: bool) -> None:
    write_output(path, page, overwrite)
    note(f"Wrote {path}.")


def link(url: object, label: object = None) -> Markup:
    """A link, or just its label where the address is not an http or https one."""
    text = printable(str(label or url or ""))
    if address := http_url(url):
        return Markup('<a href="{}" rel="noopener noreferrer">{}</a>').format(address, text)
    return Markup.escape(text)


def _number(value: float | None, digits: int = 0) -> str:
    return MISSING if value is None else f"{value:z,.{digits}f}"


def _signed(value: float | None, digits: int = 0) -> str:
    return MISSING if value is None else f"{value:+z,.{digits}f}".replace("-", "−")


def _percent(value: float | None) -> str:
    return MISSING if value is None else percent(value)


def _finalize(value: object) -> object:
    if value is None:
        return MISSING
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("llmforecast.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(http_url=http_url, link=link, number=_number, percent=_percent, counted=count)
    environment.filters.update(signed=_signed, dollars=dollars, line=one_line, flags=as_flags)
    environment.filters["outcome"] = lambda value: outcome_in_words(value).capitalize()
    environment.globals.update(policy=Markup(POLICY), version=VERSION, range_styles=range_styles)
    return environment
