"""Self-contained HTML pages, in one look. Every value is escaped, and a page loads nothing from anywhere.

A page extends `base.html` and fills its blocks: `title`, `kicker`, `lede`, `content` and `footer`.
`parts.html` holds the pieces that pages share.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from llmforecast.common.fields import outcome_in_words
from llmforecast.common.text import count, one_line, percent, printable
from llmforecast.common.usage import dollars
from llmforecast.report.charts import range_styles
from llmforecast.report.prose import as_flags
from llmforecast.version import VERSION

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
MISSING = "–"


def render_page(template: str, /, **values: object) -> str:
    """Render a page. `template` names a file in `report/templates`."""
    return _environment().get_template(template).render(values)


def http_url(url: object) -> str:
    """The address if it is an absolute http or https one, and otherwise nothing."""
    text = url.strip() if isinstance(url, str) else ""
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and text.isprintable()
    except ValueError:
        return ""
    return text if usable else ""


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


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(http_url(url))


def render_markdown(text: str, plain: Callable[[str], Markup] = Markup.escape) -> Markup:
    """Markdown as safe HTML. `plain` renders each stretch of ordinary text outside a link, and must escape it."""
    parser = _Parser("js-default", {"html": False}).disable("image")
    in_link = False

    def text_rule(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        content = printable(tokens[index].content)  # an entity can spell a direction override
        return str(Markup.escape(content) if in_link else plain(content))

    def link_rule(_: Any, tokens: Sequence[Token], index: int, *__: Any) -> str:
        nonlocal in_link
        in_link = tokens[index].nesting == 1
        if address := http_url(tokens[index].attrGet("href")):
            return str(Markup('<a href="{}" rel="noopener noreferrer">').format(address))
        return "<a>" if in_link else "</a>"

    parser.add_render_rule("text", text_rule)
    parser.add_render_rule("link_open", link_rule)
    parser.add_render_rule("link_close", link_rule)
    html = parser.render(printable(text))
    return Markup(re.sub(r"<(/?)h[1-6]>", r"<\1h3>", html))  # its headings rank below the page's own
