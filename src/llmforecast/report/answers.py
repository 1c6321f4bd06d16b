"""A trial's or a step's answer in words, with each figure beside its target's label."""

from llmforecast.common.text import one_line, percent
from llmforecast.core.belief import Answer
from llmforecast.core.kinds.given import branches, own_label
from llmforecast.core.quantity import summary
from llmforecast.core.records import RunHead
from llmforecast.report.charts import downsample

_LEADERS = 3


def short_labels(run: RunHead) -> list[str]:
    """The targets' labels, without the condition's words in each."""
    if not run.rules.has_condition:
        return [one_line(target.label, 60) for target in run.targets]
    return [
        "Condition",
        *(
            f"{own} if {case}" if (own := one_line(own_label(run.targets, target), 60)) else f"If {case}"
            for case, branch in zip(("true", "false"), branches(run.targets), strict=True)
            for target in branch
        ),
    ]


def labelled(run: RunHead, answer: Answer) -> list[tuple[str, str]]:
    """Each figure of an answer after its target's label, if it has one. Options come likeliest first."""
    spans = map(summary, filter(None, (answer.percentiles, answer.percentiles_otherwise)))
    pairs = list(zip(short_labels(run) or [""], [*map(percent, answer.numbers), *spans], strict=False))
    if run.rules.base != "options" or len(pairs) != len(answer.numbers):
        return pairs
    places = range(len(pairs))
    groups = [places[:1], *branches(places)] if run.rules.has_condition else [places]
    return [pairs[n] for group in groups for n in sorted(group, key=lambda n: -answer.numbers[n])]


def answer_words(run: RunHead, answer: Answer) -> str:
    """An answer in a line, as in "Spain 60% · Brazil 25% · Italy 9% · 3 more"."""
    parts = [f"{label} {figure}".lstrip() for label, figure in labelled(run, answer)]
    if len(parts) <= _LEADERS + 1:
        return " · ".join(parts)
    if run.rules.has_condition:  # each branch's favourite, or its last date
        shown = [parts[0], *(branch[0 if run.rules.base == "options" else -1] for branch in branches(parts))]
    else:
        shown = downsample(parts, _LEADERS) if run.kind == "by_date" else parts[:_LEADERS]
    return " · ".join([*shown, f"{len(parts) - len(shown)} more"])
