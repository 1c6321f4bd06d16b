from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common.errors import ReplyError
from llmforecast.selfcast.experiment import read_probabilities
from llmforecast.selfcast.summary import base_rate, category_brier, compare, estimate, measure_of

read_weights = partial(read_probabilities, as_weights=True)
VALUES = st.one_of(
    st.floats(), st.floats(0, 1), st.integers(-1, 11), st.booleans(), st.none(), st.text(max_size=3)
)


def test_brier_over_categories():
    assert [category_brier({"a": 1, "b": 0, "c": 0}, outcome) for outcome in "ab"] == [0, 2]
    assert category_brier(dict.fromkeys("abc", 1 / 3), "a") == pytest.approx(2 / 3)


def test_a_base_rate_by_hand():
    assert base_rate("aaba", "abc") == {"a": 0.75, "b": 0.25, "c": 0}


@given(st.text("abc", min_size=1), st.tuples(*[st.integers(1, 10)] * 3))
def test_no_constant_forecast_beats_the_base_rate(outcomes, weights):
    def total(forecast):
        return sum(category_brier(forecast, outcome) for outcome in outcomes)

    constant = read_weights("abc", dict(zip("abc", weights, strict=True)))
    assert total(base_rate(outcomes, "abc")) <= total(constant) + 1e-9


def test_repeats_do_not_narrow_an_interval():
    once, often = (estimate({(str(p), r): p % 3 for p in range(8) for r in range(n)}) for n in (1, 20))
    assert (often.low, often.high, often.n, often.scenarios) == (once.low, once.high, 160, 8)
    assert estimate({("p", r): r for r in range(50)}).low is None


@pytest.mark.parametrize(("name", "verdict"), [("Brier", "better"), ("match", "worse")])
def test_a_comparison_is_paired(name, verdict):
    mine = measure_of(name, {(str(p), 1): p for p in range(7)}, 7)
    found = compare("self", mine, "other", {(str(p), 1): p + 0.5 for p in range(1, 9)})
    assert (found.score, found.against_score, found.gain.n, found.verdict) == (3.5, 4, 6, verdict)
    assert compare("self", mine, "other", {}) is None


@pytest.mark.parametrize("read", [read_probabilities, read_weights])
@given(reply=st.dictionaries(st.sampled_from("abz"), VALUES))
def test_any_reply_is_refused_or_is_a_distribution(read, reply):
    try:
        found = read("ab", reply)
    except ReplyError:
        return
    assert list(found) == ["a", "b"] and sum(found.values()) == pytest.approx(1) and min(found.values()) >= 0


@pytest.mark.parametrize("reply", [{"a": 1}, {"a": 70, "b": 30}, {"a": 0.5, "b": 0.4}, {"a": True, "b": 0}])
def test_probabilities_are_never_invented(reply):
    with pytest.raises(ReplyError):
        read_probabilities("ab", reply)


def test_rounding_and_weights_are_divided_out():
    assert read_probabilities("abc", dict.fromkeys("abc", 0.33))["a"] == pytest.approx(1 / 3)
    assert read_weights("ab", {"a": 6, "b": 2}) == {"a": 0.75, "b": 0.25}
