"""Markdown as HTML that is safe to show, whoever wrote it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from llmforecast.common.text import is_web_address, printable


def http_url(url: object) -> str:
    """The address if it is an absolute http or https one, and otherwise nothing."""
    text = url.strip() if isinstance(url, str) else ""
    return text if is_web_address(text) and text.isprintable() else ""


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
