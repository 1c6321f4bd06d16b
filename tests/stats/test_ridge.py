import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from llmforecast.core.probability import logit
from llmforecast.stats.ridge import Prior, fit_ridge

ROW = st.dictionaries(st.sampled_from("abc"), st.floats(-5, 5))


def test_a_loose_prior_gives_the_observed_rate():
    fitted = fit_ridge([{"base": 1}] * 4, [1, 0, 0, 0], lambda term: Prior(3, 1e4))
    assert fitted == pytest.approx({"base": logit(0.25)}, abs=1e-5)


@given(st.lists(st.tuples(ROW, st.integers(0, 1)), max_size=30), st.floats(-5, 5), st.floats(0.1, 3))
def test_the_data_and_the_prior_pull_equally_at_the_mode(cases, mean, sd):
    fitted = fit_ridge([row for row, _ in cases], [y for _, y in cases], lambda term: Prior(mean, sd))
    assert set(fitted) == {term for row, _ in cases for term in row}
    for term, b in fitted.items():
        pull = sum(row.get(term, 0) * (y - expit(sum(fitted[t] * row[t] for t in row))) for row, y in cases)
        assert pull == pytest.approx((b - mean) / sd**2, abs=1e-3)
