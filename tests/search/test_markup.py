import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.readers.html import plain_text
from llmforecast.search.markup import MAX_SNIPPET_CHARS, clean_result, truncate_query, web_url


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<strong>Fed</strong>&#x27;s &quot;cut&quot;", 'Fed\'s "cut"'),
        ('one<br/>two <a href="/x">three</a>', "one two three"),
        ("a<b and c>d, Q&notes", "a<b and c>d, Q&notes"),
        ("&lt;b&gt; is a tag", "<b> is a tag"),
        ("\x1b[31mred\r\n\u202eline", "red line"),
    ],
)
def test_plain_text(markup, text):
    assert plain_text(markup, 100) == text


@pytest.mark.parametrize(
    "url",
    [None, "", "/path", "file:///x", "http://", "http://[", "http://a.example:x/", "http://a.example/\x1b"],
)
def test_unusable_addresses(url):
    assert web_url(url) is None


def test_snippets_are_joined_without_repeats_and_bounded():
    assert (
        clean_result("T", "https://a.example/", ["One two", "two", "Three"], None).snippet
        == "One two … Three"
    )
    assert (
        len(clean_result("T", "https://a.example/", ["a" * 900, "b" * 900], None).snippet)
        == MAX_SNIPPET_CHARS
    )


@given(st.lists(st.text(max_size=30), max_size=90))
def test_a_truncated_query_keeps_to_both_limits(words):
    query = truncate_query(" ".join(["rates", *words]), 50)
    assert query.startswith("rates") and len(query) <= 400 and len(query.split()) <= 50
