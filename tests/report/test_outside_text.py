import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.markdown import render_markdown
from tests.report.samples import Page, every_page, hostile_text

LOADING = {"script", "img", "link", "iframe", "object", "embed", "form", "base"}


def test_hostile_text_in_every_field_stays_text(closed_url):
    for name, html in every_page(hostile_text(closed_url)).items():
        page = Page(html.replace('<script id="sorter">', "", 1))  # the track record's own
        assert not LOADING & {tag for tag, _ in page.elements}, name
        assert "pwn" not in page.values("class") and not page.values("src"), name
        assert all(re.match("#|https?://", link) for link in page.values("href")), name
        assert not any("url" in style for style in page.values("style")), name
        assert not re.search("[\x1b\u202e]", html), name
        assert name == "empty" or "<img class=pwn" in page.text, name


def test_every_link_within_a_page_leads_somewhere():
    for name, html in every_page().items():
        page = Page(html)
        ids = page.values("id")
        assert {link[1:] for link in page.values("href") if link.startswith("#")} <= set(ids), name
        assert len(ids) == len(set(ids)), name


def test_markdown_keeps_its_form():
    assert render_markdown("# Top\n\n- **a** [b](https://b.example/?x=1&y=2)") == (
        '<h3>Top</h3>\n<ul>\n<li><strong>a</strong> <a href="https://b.example/?x=1&amp;y=2" '
        'rel="noopener noreferrer">b</a></li>\n</ul>\n'
    )


@pytest.mark.parametrize(
    "text",
    [
        "[a](javascript:alert(1))",
        "[a](java&#115;cript:alert(1))",
        "[a](file:///notes.md)",
        "[a](//b.example)",
        "[a](b.html)",
        "[a]()",
        "[a]\n\n[a]: data:text/html,x",
        "<ann@b.example>",
        "<a href=https://b.example>a</a>",
    ],
)
def test_markdown_links_only_to_the_web(text):
    assert not Page(render_markdown(text)).values("href")


PIECES = [
    "![",
    "[",
    "](",
    ")",
    "]: ",
    "<",
    ">",
    "img src=x",
    "https://b.example",
    "javascript:x",
    '"',
    "\n",
    "```",
    " ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_markdown_makes_an_element_that_loads(text):
    page = Page(render_markdown(text))
    assert not LOADING & {tag for tag, _ in page.elements}
    assert all(link.startswith("https://") for link in page.values("href"))
