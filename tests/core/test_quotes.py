import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.agent.citations import locate, mark_quotes, quoted_spans

PAGE = """Rates and the Quay

Prices rose 3.5% in March, to $1,200 a ton, while wages fell to -0.4%.[12]
The council did not approve the deal,
which the mayor’s “well-known” adviser in Zürich had drafted.
Training took 10^26 operations and cost 5 million.
The board, the Federal Reserve said, isn't able to meet. It will never vote.
See [the report](https://a.example/r) for more.
委员会没有批准该协议。"""


@pytest.mark.parametrize(
    "quote",
    [
        "PRICES  rose 3.5 % in\nMarch",
        "to $1200 a ton",
        "wages fell to −0.4%. The council",
        "the mayor's 'well known' adviser in Zurich",
        "…did not approve the deal...",
        "The council did not approve [...] had drafted.",
        "Prices rose 3.5% . . . while wages fell",
        "[T]he council did not approve",
        "The board, [the Fed] said, isn't able",
        "See the report for more",
        "took 10²⁶ operations",
        "没有批准该协议",
    ],
)
def test_a_retyped_quote_is_found(quote):
    assert locate(quote, PAGE)


@pytest.mark.parametrize(
    "quote",
    [
        "Prices rose 3.6% in March",
        "Prices rose 35% in March",
        "Prices rose 3,5% in March",
        "5% in March",
        "Prices rose 3",
        "Prices rose 3.5 in March",
        "to €1,200 a ton",
        "wages fell to 0.4%",
        "took 1026 operations",
        "Training took 10",
        "operations and cost 5",
        "Prices rose ... $1,200 a ton",
        "The council did approve the deal",
        "The council did ... approve the deal",
        "The council did [indeed] approve the deal",
        "approve the deal",
        "Prices [did not] rose 3.5%",
        "said, is able to meet",
        "to meet. It will",
        "adviser in Geneva",
        "adviser in [Geneva] had drafted",
        "had drafted ... The council",
        "ouncil did not",
        "委员会批准该协议",
        "...",
    ],
)
def test_a_changed_quote_is_not(quote):
    assert locate(quote, PAGE) is None


def test_the_anchor_is_the_sources_own_spelling():
    assert locate("Mayor's well known adviser ... drafted", PAGE) == "mayor’s “well-known” adviser"


WORDS = st.lists(
    st.sampled_from(["rates", "rose", "Bank", "42", "3.5", "café", "l’eau", "fell", "%"]), min_size=1
)


@given(WORDS, WORDS, WORDS)
def test_any_stretch_of_words_is_found_and_none_with_a_word_put_in(before, words, after):
    page = " ".join([*before, *words, *after])
    assert locate("  ".join(words).upper(), page)
    for extra in ("not", "7"):
        assert locate(" ".join([words[0], extra, *words[1:]]), page) is None


@given(st.text(), st.text())
def test_nothing_breaks_it(quote, page):
    assert (locate(quote, page) or "") in page
    assert all(0 <= start < end <= len(page) for start, end in quoted_spans(page))


@pytest.mark.parametrize(
    ("text", "quotes"),
    [
        ('A 5" pipe, "he said "no" to it" and “more”.', ['"he said "no" to it"', "“more”"]),
        ("Er sagte „nein“, «non».", ["„nein“", "«non»"]),
        ("It's 'the bank's view' [search_1_result_2], or 'this'.", ["'the bank's view'"]),
    ],
)
def test_where_the_quotes_stand(text, quotes):
    assert [text[start:end] for start, end in quoted_spans(text)] == quotes


def test_an_extracts_quotes_are_marked_and_its_terms_are_not():
    text = 'A "soft landing": "The council did approve the deal", "Prices rose 3.5% in March".'
    marked, missing = mark_quotes(text, [PAGE])
    assert missing == ["The council did approve the deal"]
    assert marked == text.replace('deal"', 'deal" [unverified quote]')


def test_what_a_reader_adds_is_forgiven_and_what_was_struck_out_is_not_current():
    page = "The vote is on [struck out: 12 January] 9 June. It opens tomorrow [2031-08-02] at noon."
    assert locate("The vote is on 9 June", page)
    assert locate("is on [struck out: 12 January] 9 June", page)
    assert locate("It opens tomorrow at noon", page) == "It opens tomorrow at noon"
    assert locate("tomorrow [2031-08-02] at noon", page)
    assert not locate("12 January", page)
    assert not locate("is on [struck out: 13 January] 9 June", page)


def test_an_exponent_does_not_join_its_base():
    assert not locate("It took 1026 steps", "It took 10²⁶ steps.")
    assert locate("It took 10^26 steps", "It took 10²⁶ steps.")


@pytest.mark.parametrize(
    ("quote", "page", "found"),
    [
        ("approve the deal", "It did not formally approve the deal", False),
        ("approve the deal", "It did not only approve the deal", True),
        ("to pass this year", "It is unlikely to pass this year", False),
        ("binding vote is due", "A non-binding vote is due", False),
        ("It was [un]popular", "It was popular", False),
        ("It is worth $5", "It is worth $5bn", False),
        ("It is worth $5", "It is worth $5m", False),
        ("It cost ₹500", "It cost ₩500", False),
        ("It grew by \u20110.4%", "It grew by 0.4%", False),
        ("It grew by \u20110.4%", "It grew by -0.4%", True),
        ("a 52\u201148 vote", "a 52-48 vote", True),
        ("Prices rose", "- Prices rose\n- not much else", True),
    ],
)
def test_negations_scales_and_signs_at_a_quotes_edges(quote, page, found):
    assert bool(locate(quote, page)) == found


@pytest.mark.parametrize("around", ["**", "_", "|"])
def test_a_quote_in_markdown_is_checked(around):
    assert mark_quotes(f'{around}"The council did approve"{around}', [PAGE])[1] == ["The council did approve"]
