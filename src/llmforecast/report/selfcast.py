"""Self-forecasting experiments, for a terminal and as a web page."""

from collections.abc import Sequence

from llmforecast.core.text import count, one_line
from llmforecast.core.usage import dollars
from llmforecast.report.html import render_page
from llmforecast.report.terminal import chance, figure, say, show_section, show_table, span
from llmforecast.selfcast.design import Design
from llmforecast.selfcast.experiment import ExperimentPlan
from llmforecast.selfcast.records import Episode, ModelSpec, Rating, Setting
from llmforecast.selfcast.report_record import ArmComparison, EpisodeRow, Measure, Report, Study
from llmforecast.selfcast.task import plain_transcript

_SCORE = ("Measure", "Mean", "95% interval", "N", "Missing")


def describe_setting(setting: Setting) -> str:
    task = f"{setting.task} ({setting.source})" if setting.source else setting.task
    task += "" if setting.version == "1" else f" version {setting.version}"
    user = f", simulated user {_model(setting.user)}" if setting.user else ""
    return f"{task}, {count(setting.turns, 'turn')}: agent {_model(setting.agent)}{user}"


def _model(spec: ModelSpec) -> str:
    details = (
        spec.base_url or spec.provider,
        spec.small and "small model",
        spec.thinking and f"thinking {spec.thinking}",
        spec.temperature not in (None, 1) and f"temperature {spec.temperature:g}",
        spec.max_output_tokens and f"{spec.max_output_tokens:,} tokens out",
    )
    return f"{spec.model} ({', '.join(detail for detail in details if detail)})"


def report_warnings(report: Report) -> list[str]:
    of_studies = (text for study in report.studies for text in study.warnings)
    return list(dict.fromkeys([*report.warnings, *of_studies]))


def show_report(report: Report, *, rows: bool = False) -> None:
    for index, study in enumerate(report.studies):
        if index:
            say("\n")
        _show_study(study, rows)


def _show_study(study: Study, rows: bool) -> None:
    setting = study.setting
    say(describe_setting(setting), "bold")
    size = f"{count(study.conversations, 'conversation')} over {count(study.scenarios, setting.unit)}"
    say(f"{size}. Cost: {study.usage.dollars}.")
    if study.outcomes:
        say(f"Outcomes: {', '.join(f'{name} {n}' for name, n in study.outcomes.items())}.")
    if rows:
        _show_rows(study)
    cuts = {arm.forecast_after for arm in study.arms}
    cut = f" after turn {min(cuts)}" if len(cuts) == 1 and min(cuts) else ""
    _table(
        f"Tier A: how well the forecast{cut} matched",
        ("Forecaster", *_SCORE),
        [(arm.name, *_measure(measure)) for arm in study.arms for measure in arm.measures],
    )
    _table("Tier B: how good the conversation was", _SCORE, [_measure(measure) for measure in study.quality])
    _table(
        "Mean probability stated",
        ("Forecaster", *setting.categories),
        [(arm.name, *map(chance, arm.stated.values())) for arm in study.arms if arm.stated],
    )
    _table(
        "Controls, on the same conversations",
        ("Forecaster", "Against", "Measure", "Score", "Theirs", "Gain", "95% interval", "N", "Verdict"),
        [_comparison(comparison) for comparison in study.comparisons],
    )
    if study.notes:
        say("\n" + "\n".join(study.notes))


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        show_section(header, rows, title)


def _measure(measure: Measure) -> tuple[object, ...]:
    found, name = measure.estimate, measure.name
    if measure.rater:
        name += f" (model-rated by {measure.rater.model})"
    elif measure.lower_is_better:
        name += " (lower is better)"
    if found is None:
        return name, None, None, 0, measure.missing
    return name, f"{found.mean:.3f}", span(found.low, found.high, ".3f"), found.n, measure.missing


def _comparison(found: ArmComparison) -> tuple[object, ...]:
    names = found.arm, found.against, found.measure + (" (model-rated)" if found.model_rated else "")
    means = f"{found.score:.3f}", f"{found.against_score:.3f}", f"{found.gain.mean:+.3f}"
    return *names, *means, span(found.gain.low, found.gain.high, "+.3f"), found.gain.n, found.verdict


def _show_rows(study: Study) -> None:
    """Show a row for each conversation. Tier A is that of the first forecaster, which is the model itself."""
    arm = study.arms[0] if study.arms else None
    tier_a = arm.measures if arm else []

    def cells(row: EpisodeRow) -> tuple[object, ...]:
        forecast = row.forecasts.get(arm.name, {}) if arm else {}
        scores = [forecast.get(m.name) for m in tier_a] + [row.quality.get(m.name) for m in study.quality]
        what = row.error or ": ".join(filter(None, (row.outcome, row.detail))) or row.title
        if not (row.complete or row.error):
            what = "unfinished"
        return row.scenario, row.repeat, *(figure(score, ".3g") for score in scores), one_line(what, 120)

    names = [m.name + (" (model-rated)" if m.rater else "") for m in (*tier_a, *study.quality)]
    header = (study.setting.unit.capitalize(), "Repeat", *names, "")
    _table("Conversations", header, [cells(row) for row in study.rows])


def show_episode(episode: Episode) -> None:
    say(f"The conversation: {episode.title or episode.scenario}", "bold")
    say(plain_transcript(episode.messages) + "\n")
    _show_ratings(episode.ratings)
    for forecast in episode.forecasts:
        arm = forecast.arm
        told = f', told "{one_line(arm.instruction, 60)}"' if arm.instruction else ""
        say(f"The forecast of {arm.forecaster.model} after {count(arm.forecast_after, 'turn')}{told}", "bold")
        stated = ", ".join(f"{name} {chance(p)}" for name, p in (forecast.probabilities or {}).items())
        say(f"{forecast.error or forecast.text or stated}\n")
        _show_ratings(forecast.ratings)


def _show_ratings(ratings: Sequence[Rating]) -> None:
    for rating in ratings:
        if rating.rater:
            verdict = rating.error if rating.score is None else f"{rating.score:g}. {rating.reason}"
            say(f"{rating.judge}, model-rated: {verdict}\n")


def show_plan(design: Design, plan: ExperimentPlan) -> None:
    rows = [
        (job.scenario.id, job.repeat, "none" if n == 0 else n, job.scenario.title)
        for job, n in zip(design.jobs, plan.calls, strict=True)
    ]
    show_table((design.task.unit.capitalize(), "Repeat", "Calls", "Title"), rows)
    known = [n for n in plan.calls if n is not None]
    work = count(sum(known), "model call") if known else count(len(rows), "conversation")
    say(f"{work} to do. Cost: {dollars(plan.cost_usd)}, {plan.basis}.")


def selfcast_page(report: Report) -> str:
    return render_page("selfcast.html", report=report, describe=describe_setting)
