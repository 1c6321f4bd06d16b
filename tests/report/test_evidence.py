import re

import pytest

from llmforecast.report.evidence import Footnotes, merged_evidence
from tests.report.samples import Page, full_run, options_run, trial

ONE, OTHER = " [search_1_result_1]", " [search_1_result_3]"


def points_of(*lists, make=full_run, **fields):
    trials = [trial(0.3, 0.2) for _ in lists]
    for each, points in zip(trials, lists, strict=True):
        each["belief"] |= {"evidence_for": points, "evidence_against": []}
        each["stats"]["citations"]["quotes"] = [
            {"text": words, "anchor": words, "source_id": name, "found": True}
            for words, name in re.findall(r'"(.*)" \[(\w+)\]', "\n".join(points))
        ]
    run = make(trials=trials, summary="By hand.", **fields)
    return merged_evidence(run, Footnotes(run))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The lander is a year late" + ONE, "the lander is a year late." + OTHER),
        ("The lander is a year late" + ONE, "The lander is a year late"),
        ('A slip: "it is a year late"' + ONE, 'NASA admits that "It is a year late and over budget"' + ONE),
    ],
)
def test_points_that_say_the_same_are_merged_and_keep_their_wordings(first, second):
    (point,) = points_of([first], [second])
    assert point.trials == [1, 2] and [wording.trial for wording in point.others] == [2]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("is 6 weeks late", "is 2 weeks late"),
        ("changed by -3%", "changed by 3%"),
        ("is ready", "is not ready"),
        ("shows that Boeing beat Airbus", "shows that Airbus beat Boeing"),
        ('is late for "2027"', 'is funded for "2027"'),
        ('"is a whole year late"', '"is well over its budget"'),
    ],
)
def test_points_that_differ_in_a_figure_a_negation_or_a_name_stay_apart(first, second):
    lists = ([f"The crewed lunar lander of the current programme {end}{ONE}"] for end in (first, second))
    assert [point.trials for point in points_of(*lists)] == [[1], [2]]


def test_the_same_quote_from_two_sources_is_two_points():
    assert len(points_of(['NASA: "it is a year late"' + ONE], ['Boeing: "it is a year late"' + OTHER])) == 2


def test_an_invented_citation_lends_no_weight_to_a_real_one():
    points = points_of(["The lander is late [unverified]"], ["The lander is late" + ONE])
    assert [point.trials for point in points] == [[2], [1]]


def test_the_most_widely_held_come_first_and_then_the_trials_take_turns():
    points = points_of(["Ash", "Birch", "Cedar"], ["Elm", "Fir", "Cedar"], ["Oak", "Cedar", "Fir"])
    assert [Page(point.lead.html).text for point in points] == ["Cedar", "Fir", "Ash", "Elm", "Oak", "Birch"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Silva leads the polls", ["Ana Silva"]),
        ("Papua New Guinea beat Guinea", ["Papua New Guinea", "Guinea"]),
        ("Papua New Guinea is in form", ["Papua New Guinea"]),
        ("Guinea: Silva is out", ["Guinea"]),
        ("Target 2 is in form", ["Guinea"]),
        ("Turnout is high", []),
    ],
)
def test_a_point_has_the_options_that_it_names(text, named):
    labels = ("Ana Silva", "Guinea", "Papua New Guinea")
    targets = [{"id": label, "label": label, "probability": 1 / 3} for label in labels]
    assert points_of([text], make=options_run, targets=targets)[0].targets == named
