"""Numbers, dates and tables keep their meaning, in pages, snippets and wikitext."""

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from llmforecast.readers import html as tree
from llmforecast.readers.html import plain_text
from llmforecast.readers.read import extract
from llmforecast.search.wikitext import to_text
from tests.readers.test_extract import PROSE, html

EVERYWHERE = [
    ("3×10<sup>25</sup> FLOP", "3×10^25 FLOP"),
    ("10<sup>−3</sup>, 2<sup>n+1</sup>, 5 km<sup>2</sup>", "10^−3, 2^(n+1), 5 km^2"),
    ("2<sup>2<sup>3</sup></sup>", "2^(2^3)"),
    ("10<sup>2</sup>5", "10^2 5"),
    ("the 21<sup>st</sup> of 7.5<sup>*</sup>", "the 21st of 7.5*"),
    ("CO<sub>2</sub> and 101<sub>2</sub>", "CO2 and 101_2"),
    ("5<sup>1</sup>/<sub>4</sub>%", "5 1/4%"),
    ("<del>310</del><ins>325</ins> seats", "[struck out: 310] 325 seats"),
    ("<s>May</s> June", "[struck out: May] June"),
    ('<span style="text-decoration: line-through">$9</span> $7', "[struck out: $9] $7"),
    ("<span>52</span><span>48</span>", "52 48"),
    ("<b>52</b><b>-4</b>", "52 -4"),
    ("<b>20</b>31 and <span>4</span>.<span>5</span>", "2031 and 4.5"),
    ('<span style="display:none">0007</span>7', "7"),
    ('<span class="sortkey">0007</span>7', "7"),
    ("It is <em>not</em> un<b>likely</b>.", "It is not unlikely."),
]
IN_HTML = [
    ('6.3<sup><a href="#n4">4</a></sup> percent', "6.3[4] percent"),
    ('6.3<a href="#n4"><sup>4</sup></a> percent', "6.3[4] percent"),
    ('10<span style="vertical-align: super">9</span>', "10^9"),
    ('due <time datetime="2031-08-02">2 August 2031</time>.', "due 2 August 2031."),
    ('due <time datetime="2031-08-02">tomorrow</time>.', "due tomorrow [2031-08-02]."),
    ('due <time datetime="2031-08-02"></time>.', "due [2031-08-02]."),
    ('<data value="1200">many</data> <data value="9">12</data>', "many [1200] 12"),
    ('<abbr title="2 May 2031">Fri</abbr> <abbr title="Union">EU</abbr>', "Fri [2 May 2031] EU"),
    ('full: <meter value="62" max="80"></meter>', "full: [62 of 80]"),
    ("<math><msup><mn>10</mn><mn>24</mn></msup></math>", "10^24"),
    ("<math><mn>2</mn><mfrac><mn>1</mn><mn>3</mn></mfrac></math>", "2 1/3"),
    ("<math><semantics><msqrt><mn>2</mn></msqrt><annotation>x</annotation></semantics></math>", "√(2)"),
]


def read(body):
    return extract(html(body).encode(), "text/html").text


def in_article(markup):
    prose = read(PROSE)
    return read(f"<article>{PROSE}{markup}</article>").removeprefix(prose + "\n")


@pytest.mark.parametrize(("markup", "text"), EVERYWHERE + IN_HTML)
def test_figures_in_pages_and_snippets(markup, text):
    assert in_article(f"<p>{markup}</p>") == text
    assert plain_text(markup, 200) == text


@pytest.mark.parametrize(
    ("markup", "text"), [("10<sup>2", "10^2"), ("The <s> and <script> tags", "The and tags")]
)
def test_unclosed_tags_in_a_snippet(markup, text):
    assert plain_text(markup, 200) == text


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<dl><dt>Seats</dt><dd>12</dd><dd>13</dd></dl>", "Seats\n12\n13"),
        ('<figure><img alt="Up 4%"><figcaption>To 2031</figcaption></figure>', "[image: Up 4%]\nTo 2031"),
        ("<details><summary>Sample</summary>1,004 adults</details>", "Sample\n1,004 adults"),
        ('<ul><li><a href="/a">Elm 31%</a><li><a href="/b">Oak 29%</a></ul>', "- Elm 31%\n- Oak 29%"),
        ('<ol start="4"><li><p>Elm<li>Oak</ol>', "4. Elm\n5. Oak"),
        ('<ol><li value="2">Elm<li value="2">Oak</ol>', "2. Elm\n2. Oak"),
        ("<ol reversed><li>Elm<li>Oak</ol>", "2. Elm\n1. Oak"),
        ("<h2>2024.</h2><p>5 people</p>", "2024.\n5 people"),
        ("<dl><dt>Change<dd>-</dl><hr><ul><li><li><p>7</ul>", "Change\n-\n- 7"),
        ("<p>12<wbr>480</p>", "12480"),
        ("<table><tr><td><h2>Elm</h2><td>52</table>", "| Elm | 52 |"),
        ("<table><tr><th>Year<th>A<tr><th>2023<th>5</table>", "| Year | A |\n| 2023 | 5 |"),
        ("<table><thead><tr><th>Year<th>A<tr><th><th>kg</thead></table>", "| Year | A / kg |"),
        ("<p>One\n   sentence.</p>", "One sentence."),
        ("<del><p>It opens in May.</p></del>", "[struck out: It opens in May.]"),
        ('<div class="share-price">$142.50</div><p class="popular-vote">48.3%</p>', "$142.50\n48.3%"),
        ('<div class="vote-share"><a href="/elm">The Elm Party</a> 52%</div>', "The Elm Party 52%"),
        ('<div class="with-sidebar">Rate: 4.25%</div>', "Rate: 4.25%"),
        (
            '<div class="popular">1 <a href="/s">Ten things to do in town this spring</a></div><p>Up 3%',
            "Up 3%",
        ),
        ('<p><img alt="Decrease"> 3.2 <img alt="Logo"></p>', "[image: Decrease] 3.2"),
        ("<aside>Turnout was 61%.</aside>", "Turnout was 61%."),
        ("<pre>a  1\nb  2<sup>8</sup></pre>", "a  1\nb  2^8"),
        ("<p>Rose<svg><text>10</text><text>20</text></svg></p>", "Rose 10 20"),
        ("<div hidden>Error 500</div><div hidden role='tabpanel'>Up 3%</div>", "Up 3%"),
        (
            "<table><caption>Polls</caption><tr><th rowspan=2>Firm<th colspan=2>Share<tr><th>Elm<th>Oak"
            "<tr><td rowspan=2><a href='/p'>Acme</a><td>4<br>5<td><tr><td colspan=2>9</table>",
            "Polls\n| Firm | Share / Elm | Share / Oak |\n| Acme | 4 5 |  |\n| Acme | 9 | (same cell) |",
        ),
        (
            "<div role=table><div role=rowgroup><div role=row><i role=cell>1</i><i role=cell>2</i></div></div></div>",
            "| 1 | 2 |",
        ),
        ("<table><tr><td>Menu<td><table><tr><td>1<td>2|3</table></table>", "Menu\n| 1 | 2¦3 |"),
        ("<table><tr><td>1<td>2</table><table><tr><td>3<td>4</table>", "| 1 | 2 |\n\n| 3 | 4 |"),
        ("<div>" * 300 + "Up 7%" + "</div>" * 300, "Up 7%"),
    ],
    ids=lambda value: value[:20],
)
def test_blocks(markup, text):
    assert in_article(markup) == text


def test_a_table_outside_the_article_stays_and_furniture_goes():
    text = read(
        "<header><a href='/'>Daily 24</a></header><div class='cookie-bar'>We have 812 partners</div>"
        f"<div class='has-sidebar'><article>{PROSE}<ul class='related'>"
        "<li><a href='/x'>The 10 best things to do in town this spring</a></ul></article>"
        "<h2>Results</h2><table><tr><td>Elm<td>31</table><aside><a href='/y'>5 winners</a></aside></div>"
        "<div id='comments'><p>I say that it will be 99 by the summer.</p></div><footer>© 2031</footer>"
    )
    assert text == read(PROSE) + "\nResults\n| Elm | 31 |"


@pytest.mark.parametrize(
    ("source", "text"),
    [
        *EVERYWHERE,
        ("{{frac|5|1|4}}, 2{{frac|3}}, {{sfrac|3|8}}", "5 1/4, 2 1/3, 3/8"),
        ("3{{e|25}}, {{10^|9}}, 10{{sup|6}}, {{val|1.5|e=9|u=kg}}", "3×10^25, 10^9, 10^6, 1.5×10^9 kg"),
        (
            "{{convert|12|km|mi|0}}, {{cvt|3|to|5|m|ft}}, {{convert|6|ft|2|in|m}}",
            "12 km, 3 to 5 m, 6 ft 2 in",
        ),
        ("{{convert|12|km|0|abbr=on}}", "12 km"),
        ("{{start date|2031|8|2|df=y}}. {{As of|2031|8}}", "2031-08-02. As of 2031-08"),
        ("{{sort|007|7}} {{hs|008}}8 {{formatnum:12000}} {{US$|5}}", "7 8 12000 US$5"),
        ("{{decrease}}2.1 {{s|May}} {{percentage|1|8}}", "(decrease) 2.1 [struck out: May] 1 of 8"),
        ("{{Referendum results|for=120|against=80}}", "for: 120 against: 80"),
        (
            '{|\n|+ Polls\n! Firm !! colspan="2" | Share\n|-\n| rowspan=2 | Acme || 4 || 5\n|-\n| 6 || 7\n|}',
            "Polls\n| Firm | Share | Share\n| Acme | 4 | 5\n| Acme | 6 | 7",
        ),
        ("{|\n|-\n| +4 || 5\n|}", "| +4 | 5"),
    ],
)
def test_figures_in_wikitext(source, text):
    assert to_text(source) == text


TAGS = ["span", "sup", "sub", "del", "p", "td", "li", "div", "time", "a", "table", "tr", "dd", "ol", "math"]


@seed(14)
@given(st.lists(st.sampled_from(TAGS), min_size=1, max_size=12), st.booleans())
def test_numbers_in_any_elements_stay_whole_and_apart(tags, nested):
    opened = [f"<{tag}>{700 + n}" for n, tag in enumerate(tags)]
    closed = [f"</{tag}>" for tag in tags]
    markup = "".join(opened + closed[::-1] if nested else map(str.__add__, opened, closed))
    words = "".join(c if c.isdigit() else " " for c in in_article(markup)).split()
    assert [word for word in words if len(word) > 2] == [str(700 + n) for n in range(len(tags))]


@seed(14)
@given(st.lists(st.sampled_from([f"<{end}{t}>" for t in TAGS for end in ("", "/")] + ["1", "\x03", "&#5;"])))
def test_any_snippet_gives_one_printable_line(parts):
    assert plain_text("".join(parts), 300).isprintable()


@pytest.mark.parametrize("row", ["<tr><td>{}<td>x", "<tr><td>{}<td>x</tr>\n"])
def test_a_huge_table_keeps_both_ends_and_says_so(monkeypatch, row):
    monkeypatch.setattr(tree, "MAX_ELEMENTS", 900)
    text = read(
        f"<table><tr><th>N<th>X{''.join(map(row.format, range(3000)))}</table><p>Source: us, 2031</p>"
    )
    head, tail = (part.strip().split("\n") for part in text.split(tree.GAP_NOTE))
    assert head == ["| N | X |", *(f"| {n} | x |" for n in range(len(head) - 1))]
    assert tail == [*(f"| {n} | x |" for n in range(3001 - len(tail), 3000)), "Source: us, 2031"]
    assert 100 < len(head) + len(tail) < 400


def test_a_page_that_is_nested_too_deeply_says_where_it_ends():
    assert read("<div>1" * 3000).endswith(tree.GAP_NOTE)


STORY = "".join(
    f"<p>The {n} committee met on Monday, and left the policy rate as it was.</p>" for n in "abcdefg"
)
CARD = (
    "<div><a href='/x'><h6>The new bridge was opened by the mayor</h6></a><span>01/07/2026 01:15</span></div>"
)


@pytest.mark.parametrize("page", ["<main><article>{}</article>{}</main>", "<div class='story'>{}</div>{}"])
def test_figures_beside_a_short_text_stay_and_other_stories_go(page):
    beside = (
        f"<div><div><b>Elm</b> <i>31%</i></div><div><h4>Seats</h4><p>312</p></div></div><div>{CARD * 3}</div>"
    )
    assert read(page.format(STORY, beside)) == read(STORY) + "\nElm 31%\nSeats\n312"


LONG_STORY = "".join(STORY.replace("Monday", f"day {letter}") for letter in "abcdefg")


def test_the_standfirst_key_facts_and_a_correction_stay():
    text = read(
        "<article><header><h1>Prices</h1><p>Inflation rose in June.</p></header><ul><li>Core: 2.9%</ul>"
        f"<div class='article-body'>{LONG_STORY}</div><p>Correction: it was 3.5%.</p></article>"
    )
    assert text.startswith("Prices\nInflation rose in June.\n- Core: 2.9%\n") and text.endswith("was 3.5%.")


@pytest.mark.parametrize(
    ("story", "cards"), [(LONG_STORY, ["Inflow", "1,204"]), (STORY, ["Closures", "7"])], ids=["long", "short"]
)
def test_figures_between_the_headline_and_the_text_stay(story, cards):
    page = "<h1>Dam</h1><div><h3>{}</h3><div>{}</div></div><div class='content'>{}</div>"
    assert read(page.format(*cards, story)).split("\n")[:3] == ["Dam", *cards]


def test_a_table_of_links_stays_if_it_has_a_heading_row():
    row = "<tr><td>1 May<td><a href='/r'>Consumer Price Index for the month of April</a>"
    text = read(f"<div class='content'>{STORY}</div><table><tr><th>Date<th>Release{row * 3}</table>")
    assert text.endswith("| 1 May | Consumer Price Index for the month of April |")


def test_other_stories_within_the_article_go_and_an_embedded_post_stays():
    post = "<div class='social'><blockquote>Done. <a href='https://x.example/1'>The Mayor, on the 4th of March 2026</a>"
    text = read(f"<article>{STORY}<div>{CARD}</div>{post}</blockquote></div></article>")
    assert text == read(STORY) + "\nDone. The Mayor, on the 4th of March 2026"


def test_a_teaser_above_the_story_is_not_taken_for_it():
    teaser = "<article><h3>Bread</h3><p>" + "A bakery won a prize for its rye loaf. " * 8 + "</p></article>"
    text = read(f"<div>{teaser}</div><main><h1>Rates</h1><article>{STORY}{PROSE}</article></main>")
    assert text.startswith("Rates\nThe a committee") and "bakery" not in text


def test_a_page_without_an_article_arrives_whole():
    rows = "".join(
        f"<div><a href='/r/{n}'>Monthly report on bridge crossings, part {n}</a> {n}7</div>" for n in range(9)
    )
    text = read(f"<nav>Home</nav><div>Open <span>4</span></div>{rows}")
    assert text.split("\n") == [
        "Open 4",
        *(f"Monthly report on bridge crossings, part {n} {n}7" for n in range(9)),
    ]


def test_share_buttons_are_no_links():
    addresses = [
        "https://social.example/sharer.php?u=https%3A%2F%2Fnews.example%2F1",
        "https://social.example/intent/post?text=Rates",
        "/story/?share=mail",
        "#top",
        "https://social.example/pin/create/button/?url=https://news.example/1",
        "/shareholders?year=2026",
        "/go?url=https://office.example/report.pdf",
    ]
    page = html(f"<article>{PROSE}<p>" + "".join(f"<a href='{address}'>Go</a>" for address in addresses))
    assert extract(page.encode(), "text/html").links == tuple(("Go", address) for address in addresses[-2:])
