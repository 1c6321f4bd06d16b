import pytest

from llmforecast.common.markdown import http_url
from llmforecast.report.html import link


@pytest.mark.parametrize(
    "url",
    [
        "javascript:alert(1)",
        " JaVaScRiPt://a.org/",
        "data:text/html,x",
        "//a.org",
        "ht\ntp://a.org",
        "http://[",
        None,
    ],
)
def test_only_web_addresses_become_links(url):
    assert http_url(url) == ""
    assert link(url, "<b>") == "&lt;b&gt;"


def test_a_link_cannot_leave_its_attribute():
    assert link('https://a.org/?q="><i>', "A & B") == (
        '<a href="https://a.org/?q=&#34;&gt;&lt;i&gt;" rel="noopener noreferrer">A &amp; B</a>'
    )
