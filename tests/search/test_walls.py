import asyncio

import pytest

from llmforecast.common.errors import ServiceError
from llmforecast.search.extract import extract
from llmforecast.search.pages import parse_page
from tests.search.test_extract import PROSE, html


def page(title, body):
    return html(body, f"<title>{title}</title>").encode()


@pytest.mark.parametrize(
    ("title", "body", "cause"),
    [
        ("Just a moment...", "<h1>news.example</h1><p>This will not take long.</p>", "bot check"),
        ("Hold on", "<h1>Making sure you're not a bot!</h1><p>Scrapers cost us money.</p>", "bot check"),
        ("News", "<h1>news.example</h1><p>Verify you are human by ticking the box.</p>", "bot check"),
        ("Error", "<h1>Access Denied</h1><p>Reference 18.4f2</p>", "refused access"),
        ("Zeitung", "<p>Bitte bestätigen Sie, dass Sie ein Mensch sind.</p>", "bot check"),
        (
            "News",
            "<div class='consent'><h1>Your privacy</h1><p>We and our 412 partners use cookies to pay for "
            "this site.</p><button>Accept all</button><button>Reject all</button></div>",
            "consent",
        ),
        ("App", "<noscript>You need to enable JavaScript to run this app.</noscript><div></div>", "shell"),
        ("App", "<p>Please enable JavaScript to go on.</p>", "JavaScript"),
        ("Live results", "<nav>Home</nav><h1>Live results</h1><div>Loading…</div>", "shell"),
    ],
)
def test_a_wall_is_refused_on_the_web_but_not_as_a_file(title, body, cause):
    with pytest.raises(ServiceError, match=cause):
        asyncio.run(parse_page(page(title, body), "text/html", 20))
    assert extract(page(title, body), "text/html").text


@pytest.mark.parametrize(
    ("title", "body", "words"),
    [
        ("Is it open?", "<p>No.</p>", "No."),
        ("Access denied: the port shuts", "<p>Ships were turned away.</p>", "Ships"),
        ("Checks spread", "<p>“Verify you are human” now greets a fifth of readers.</p>", "fifth"),
        ("Checks spread", "<p>More sites ask you to verify that you are human.</p>", "More sites"),
        ("Verify you are human", "<h1>Verify you are human</h1>" + PROSE * 3, "committee"),
        ("Rate", "<p>The rate is 4%.</p><p>We use cookies to count the visitors of this site.</p>", "4%"),
        ("Rate", "<p>It is 4%.</p><noscript>Please enable JavaScript to see the chart.</noscript>", "4%"),
        ("Port", "<p>Loading of grain resumed on Monday.</p>", "grain"),
    ],
)
def test_short_pages_and_articles_about_walls_are_read(title, body, words):
    assert words in asyncio.run(parse_page(page(title, body), "text/html", 20)).text


def test_a_wall_under_the_type_of_a_data_file():
    with pytest.raises(ServiceError, match="bot check"):
        asyncio.run(parse_page(page("Just a moment...", "<p>Wait.</p>"), "text/csv", 20))
