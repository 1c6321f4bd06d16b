"""The briefing that code writes in place of a small model, from what the trials retrieved and how it was pooled."""

from collections.abc import Iterable

from llmforecast.agent.briefing import SourceList
from llmforecast.agent.small import plain
from llmforecast.core.belief import ids_in
from llmforecast.core.records import Run, Shrinkage
from llmforecast.core.text import markdown_literal, percent

_MAX_POINTS = 4


def small_briefing(run: Run) -> str:
    sources, trials = SourceList(), run.pooled
    parts: dict[str, list[str]] = {name: [] for name in ("for", "against", "other", "cases")}
    for trial in trials:
        belief = trial.steps[-1].belief
        points = {"for": belief.evidence_for, "against": belief.evidence_against}
        cited = ids_in(" ".join([*belief.evidence_for, *belief.evidence_against]))
        unsorted = [key for key in trial.sources if key.startswith("search_") and key not in cited]
        points["other"] = [f"{plain(trial.sources[key].title)} [{key}]" for key in unsorted]
        points["cases"] = [f"{c.description} ({c.outcome}) [{c.source_id}]" for c in belief.reference_cases]
        for name, found in points.items():
            kept = [point for point in found if ids_in(point)][:_MAX_POINTS]
            parts[name] += [sources.renumber(point, trial) for point in kept]
    sided = parts["for"] or parts["against"]
    blocks = [
        run.rules.headline(run),
        _bullets("Evidence for", parts["for"]),
        _bullets("Evidence against", parts["against"]),
        _bullets("Also found" if sided else "Found", parts["other"]),
        _bullets("Resolved questions with similar words", parts["cases"]),
        f"**Bottom line**: {_bottom_line(run, bool(sided))}",
    ]
    headline, *rest = filter(None, blocks)
    text, mark, listed = sources.link("\n\n".join(rest)).partition("\n\n**Sources**")
    return "\n\n".join([headline, text, *_by_target(run)]) + mark + listed


def _bullets(title: str, points: Iterable[str]) -> str:
    lines = [f"- {point}" for point in dict.fromkeys(points)]
    return "\n".join([f"**{title}**", "", *lines]) if lines else ""


def _shrinkages(run: Run) -> list[Shrinkage]:
    return [trial.shrinkage for trial in run.pooled if trial.shrinkage]


def _bottom_line(run: Run, sided: bool) -> str:
    said = []
    if not any(trial.sources for trial in run.pooled):
        said.append("Nothing was retrieved, so the small model has little to add.")
    elif not any(trial.has_evidence for trial in run.pooled):
        said.append("Nothing was retrieved about this case itself, so the small model has little to add.")
    if run.quantity:
        said.append(
            "The range is a guess, from three values a trial that code put in order, and is not shrunk."
        )
    if found := _shrinkages(run):
        said.append(_shrinking(run, found[0]))
        said += [note for trial in run.pooled if trial.shrinkage for note in trial.steps[-1].notes]
    if 0 < len(found) < len(run.pooled):
        said.append("The other trials are pooled as they answered.")
    if sided:
        said.append("The model sorted the evidence from snippets alone, and often errs: read the sources.")
    return " ".join(dict.fromkeys(said)) or "The trials are pooled as they answered."


def _shrinking(run: Run, shrinkage: Shrinkage) -> str:
    assert run.unshrunk is not None
    if any(claim.prior is not None for claim in run.claims):
        anchor = "the priors" if run.targets else f"the prior of {percent(shrinkage.anchor[0])}"
    elif run.targets:
        anchor = "an even guess" if run.kind == "options" else "a guess from how often markets end YES"
    else:
        anchor = f"a base rate of {percent(shrinkage.anchor[0])} (how often markets end YES)"
    own = "The chance that the model gave" if run.targets else f"The model's own {run.unshrunk.in_words()}"
    if shrinkage.weight:
        moved = f"{own} gets a weight of {percent(shrinkage.weight)} against {anchor}."
    else:
        whole = "the condition's chance is" if run.quantity else "the forecast is"
        who = whole if all(trial.shrinkage for trial in run.pooled) else "its trials give"
        moved = f"{own} gets no weight, so {who} {anchor}."
    rule = f" The results must {run.rules.rule}." if run.rules.base in ("options", "by_date") else ""
    return f"{moved} No other weight scored better on resolved markets, in a test without search.{rule}"


def _by_target(run: Run) -> list[str]:
    if not (run.targets and run.unshrunk):
        return []
    rows = zip(run.targets, run.unshrunk.numbers, _shrinkages(run)[0].anchor, strict=False)
    lines = (
        f"{markdown_literal(t.label)}: {percent(own)}, shrunk towards {percent(to)}" for t, own, to in rows
    )
    return [_bullets("What the model said", lines)]
