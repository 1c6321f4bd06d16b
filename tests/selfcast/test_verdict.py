import pytest

from llmforecast.report.selfcast import selfcast_page, show_report, verdict
from tests.report.records import INSTRUCTIONS, experiment
from tests.report.samples import Page


def test_a_control_models_win_is_not_the_agents(capsys):
    report = experiment()
    assert [c.arm for c in report.studies[0].comparisons if c.verdict == "better"] == ["other/observer"]
    show_report(report)
    for text in (" ".join(capsys.readouterr().out.split()), Page(selfcast_page(report)).text):
        for phrase in (
            "The agent's own forecasts won 0 of 3 comparisons with the controls. "
            "Worse than own base rate (Brier) and other/observer (match, Brier).",
            "0 is perfect, and 2 is the worst",
            "1 for a correct program, 0.5 for abstaining",
            *INSTRUCTIONS,
        ):
            assert phrase in text


def test_long_instructions_are_numbered():
    arms = experiment().studies[0].arms
    assert [(arm.name, arm.instruction) for arm in arms if arm.instruction] == [
        ("self + instruction 1", INSTRUCTIONS[0]),
        ("self + instruction 2", INSTRUCTIONS[1]),
    ]


@pytest.mark.parametrize(
    ("results", "head"),
    [
        (["better", "better", "cannot tell"], "Yes"),
        (["better", "cannot tell", "cannot tell"], "Not shown"),
        (["better", "worse", "better"], "Mixed"),
        (["cannot tell", "worse", "cannot tell"], "No"),
        (["better"], "Perhaps, but no other model was tried"),
        (["too few"] * 3, "Too few to tell"),
        ([], "Cannot tell yet"),
    ],
)
def test_yes_takes_a_win_over_every_control(results, head):
    """The results are against the base rate, and against another model by each of two measures."""
    (study,) = experiment().studies
    own = zip(study.comparisons, results, strict=False)
    study.comparisons = [found.model_copy(update={"verdict": result}) for found, result in own]
    assert verdict(study)[0] == head
