"""Records with every field filled, and the same with hostile text in each."""

import random
from datetime import date, timedelta
from html.parser import HTMLParser
from pathlib import Path

from llmforecast.core.run import Run, RunHead
from llmforecast.evals.contest import Contest
from llmforecast.report.evals import contest_page
from llmforecast.report.record_page import record_page
from llmforecast.report.run_page import run_page
from llmforecast.report.selfcast import selfcast_page
from llmforecast.selfcast.summary import Report
from llmforecast.testing import belief
from tests.scoring.saved_runs import record

QUERY = "Artemis III schedule"
SOURCES = {
    "search_1_result_1": {"title": "Lander slips again", "url": "https://news.example/slip", "query": QUERY}
    | {"published": "2026-03-02", "shown": ["The lander is a year late."], "read_as": "current"},
    "search_1_result_2": {
        "title": "Visit notes",
        "url": "file:///home/ann/notes/visit%201.md",
        "query": QUERY,
    },
    "search_1_result_3": {
        "title": "Ten facts about the Moon",
        "url": "https://moon.example/",
        "query": QUERY,
    },
    "library_1_result_1": {
        "title": "Will Artemis I fly in 2021?",
        "query": "launch",
        "shown": ["Resolved NO."],
    },
    "series_1_result_1": {"title": "Space outlays", "url": "https://data.example/s", "query": "fred:S"},
}
FINDINGS = {
    "comparison_class": "First flights of crewed spacecraft, two years before their announced date",
    "reference_cases": [
        {"description": "Artemis I flew a year late", "outcome": "no", "source_id": "library_1_result_1"},
        {"description": "Apollo 11 met its deadline", "outcome": "yes", "source_id": "prior"},
        {"description": "Starliner", "outcome": "late by five years", "source_id": "unverified"},
    ],
    "evidence_for": ["The rocket is stacked and funded [search_1_result_2, series_1_result_1]", "Pressure"],
    "evidence_against": ["The lander is a year late (search_1_result_1)", "Suits are unready [unverified]"],
}


def trial(*path, **fields):
    actions = [
        ("web_search", QUERY, "3 results"),
        ("read_files", "Find the date", "read 1 of 1 page in full"),
    ]
    steps = [
        {
            "belief": belief(p, action, text, update_reasoning=f"Reason {n + 1}.", **(FINDINGS if n else {}))
            | {"source_ids": ["search_1_result_1"]},
            "result": result,
            "notes": ["These sources were never retrieved: search_9_result_9."] * (n == 1),
        }
        for n, p in enumerate(path)
        for action, text, result in [("submit", "It slips.", "") if n == len(path) - 1 else actions[n % 2]]
    ]
    final = steps[-1]["belief"]
    answer = {name: final[name] for name in ("probability", "probabilities") if name in final}
    citations = {"fabricated": 2, "invented_ids": ["search_9_result_9"]}
    stats = {"terminated_by": "submit", "n_searches": 1, "n_pages": 1, "citations": citations}
    return answer | {"belief": final, "steps": steps, "sources": SOURCES, "stats": stats} | fields


def failed_trial():
    steps = trial(0.5, 0.6, 0.7)["steps"][:2]
    return {
        "error": "The server hung up.",
        "steps": steps,
        "sources": SOURCES,
        "warnings": ["A search failed."],
    }


def full_run(**fields):
    data = record(
        question="Will Artemis III land astronauts on the Moon before 2029?",
        probability=0.23,
        calibrated_probability=0.19,
        prior=0.4,
        market_price=0.31,
        market={"platform": "polymarket", "id": "517", "event_slug": "artemis-iii"},
        closes_at="2028-12-31",
        category="space",
        status="partial",
        background="NASA has moved the date twice.",
        resolution_criteria="A crew stands on the Moon.",
        warnings=["1 of 4 trials failed. The server hung up."],
        usage={"input_tokens": 91_000, "cached_tokens": 40_000, "output_tokens": 7_300, "cost_usd": 0.1234},
        settings={"model": "model-a", "provider": "acme", "search": "brave,folder:/home/ann/notes"}
        | {"summarizer_model": "model-b", "thinking": "low", "max_steps": 10},
        served_models=["model-a-001"],
        calibration={"id": "fit1"},
        prompt_hash="6a03344d",
        trials=[
            trial(0.4, 0.3, 0.22, 0.17),
            failed_trial(),
            trial(0.4, 0.45, 0.32),
            trial(0.35, 0.2, 0.25, 0.2, 0.21),
        ],
    )
    run = Run.model_validate(data | fields)
    if run.answering and "summary" not in fields:
        run.summary = run.rules.headline(run) + "\n\n**Bottom line**: late, as usual."
    return run


def options_run(**fields):
    targets = [
        {
            "id": name,
            "label": name,
            "probability": p,
            "calibrated_probability": p,
            "prior": 0.3,
            "outcome": won,
        }
        | {"market_price": 0.35, "market": {"platform": "polymarket", "id": name, "event_slug": "cup"}}
        | {"book": {"bid": 0.34, "ask": 0.36, "fee_rate": 0.04}}
        for name, p, won in (("Brazil", 0.25, 0), ("Spain", 0.6, 1), ("Any other team", 0.15, 0))
    ]
    trials = [
        trial([0.3, 0.4, 0.3], [0.3, 0.5, 0.2]),
        trial([0.4, 0.4, 0.2], [0.3, 0.6, 0.1], [0.2, 0.7, 0.1]),
    ]
    blank = dict.fromkeys(("probability", "calibrated_probability", "prior", "market_price", "market"))
    given = {"question": "Who wins the cup?", "targets": targets, "target_kind": "options", "trials": trials}
    return full_run(**blank | given | {"status": "complete", "warnings": []} | fields)


def failed_run():
    return full_run(probability=None, calibrated_probability=None, status="failed", trials=[failed_trial()])


def made_up_record(number):
    """One of a seeded series of runs, 70% of them resolved, whose forecasts are a little too bold."""
    draw = random.Random(number)
    truth, day = draw.betavariate(0.7, 1), date(2025, 1, 1) + timedelta(draw.randrange(300))
    said, price = (min(max(0.5 + (truth - 0.5) * k + draw.gauss(0, 0.1), 0.02), 0.98) for k in (1.15, 0.8))
    resolved = draw.random() < 0.7
    close = day + timedelta(draw.randrange(5, 60) if resolved else draw.randrange(5, 1500))
    return record(
        f"{draw.getrandbits(48):012x}",
        question=f"Will made-up event number {number} be confirmed by an official source before {close}?",
        created_at=f"{day}T12:00:00Z",
        closes_at=str(close),
        probability=round(said, 3),
        calibrated_probability=round(0.5 + (said - 0.5) * 0.87, 3),
        market_price=round(price, 2),
        outcome=int(draw.random() < truth) if resolved else None,
        resolved_on=str(close) if resolved else None,
        category=draw.choice(["politics", "economics", "sport", "science", "weather"]),
        settings={"model": draw.choice(["model-a", "model-b"])},
        usage={"cost_usd": 0.05},
    )


def heads(n):
    return [RunHead.model_validate(made_up_record(number)) for number in range(n)]


def contest():
    def gain(mean, verdict):
        return {"mean": mean, "low": mean - 0.02, "high": mean + 0.02, "verdict": verdict}

    gains = {
        "no search": None,
        "exa single": gain(0.05, "better"),
        "tavily single": gain(0.01, "cannot tell"),
    }
    scores = [
        {"name": name, "brier": 0.2 - (found["mean"] if found else 0), "ece": 0.08, "gain": found}
        for name, found in (gains | {"always 0.5": gain(-0.05, "worse")}).items()
    ]
    group = {"name": "sport", "questions": 30, "rows": 33, "scores": scores}
    work = {"mode": "single", "answered": 30, "partial": 1, "failed": 2, "not_run": 1, "blind": 3}
    work |= {
        "searches": 1,
        "results": 6.5,
        "dropped": {"undated": 4},
        "cost_usd": 1.5,
        "warnings": {"Slow.": 2},
    }
    row = {"number": 1, "question": "Who wins the cup?", "target": "Spain", "category": "sport", "outcome": 1}
    row |= {
        "as_of": "2026-03-01",
        "market_price": 0.6,
        "forecasts": [0.2, 0.8, None],
        "run_ids": ["a", "b", None],
    }
    return Contest(
        created_at="2026-06-01T00:00:00Z",
        origin="Polymarket",
        questions=33,
        left_out={"with no outcome": 2},
        settings={"model": "model-a"},
        arms=[{"name": name, "engine": name} | work for name in gains],
        overall=group,
        priced=group,
        by_category=[group, group],
        by_confidence=[group],
        duels=[{"arm": "exa single", "against": "tavily single", "gain": gain(0.04, "better")}],
        notes=["The scores leave out 3 questions."],
        rows=[row] * 3,
    )


def self_report():
    model = {"provider": "acme", "model": "model-a", "base_url": "http://127.0.0.1/v1", "thinking": "low"}
    estimate = {"mean": 0.12, "low": 0.03, "high": 0.2, "n": 24, "scenarios": 12}
    measure = {"name": "match", "rater": model, "lower_is_better": False, "estimate": estimate, "missing": 1}
    stated = {"correct": 0.7, "abstain": 0.3}
    setting = {"task": "coding", "version": "1", "source": "mine.json", "unit": "problem", "turns": 1}
    arm = {
        "name": "self",
        "forecaster": model,
        "is_self": True,
        "instruction": "Be brief.",
        "forecast_after": 1,
    }
    comparison = {"arm": "self", "against": "own base rate", "measure": "match", "model_rated": True}
    row = {
        "id": "a",
        "scenario": "coins",
        "title": "Three coins",
        "repeat": 1,
        "complete": True,
        "error": None,
    }
    row |= {"outcome": "correct", "detail": "9 tests passed", "quality": {"match": 1}}
    study = {
        "setting": setting
        | {"categories": list(stated), "agent": model, "user": model, "user_prompt_hash": "x"},
        "conversations": 24,
        "unfinished": 1,
        "scenarios": 12,
        "outcomes": {"correct": 18, "abstain": 6},
        "quality": [measure, measure | {"estimate": None}],
        "arms": [arm | {"answered": 24, "missing": 0, "stated": stated, "measures": [measure]}],
        "comparisons": [
            comparison | {"score": 0.7, "against_score": 0.58, "gain": estimate, "verdict": "better"}
        ],
        "usage": {"cost_usd": 2.5},
        "notes": ["Intervals resample whole problems."],
        "warnings": ["The agent's model is also the judge."],
        "rows": [
            row | {"probabilities": {"self": stated}, "forecasts": {"self": {"match": 1}}},
            row | {"probabilities": {}, "forecasts": {}, "complete": False, "error": "It hung up."},
        ],
    }
    return Report(created_at="2026-06-01T00:00:00Z", studies=[study, study], warnings=["A file is damaged."])


def hostile_text(url):
    """Tries to leave every context, to load `url` and to widen the page. Whatever it makes has the class `pwn`."""
    return (
        f"\"'><img class=pwn src={url}>{'W' * 90}</title></style></svg></textarea>-->"
        f"<script class=pwn src={url}></script>"
        f'<link class=pwn rel=stylesheet href={url}><iframe class=pwn src={url}></iframe>" class="pwn" x=" '
        f"![x]({url}) [x](javascript:alert(1)) <javascript:alert(1)> {{{{ 7 * 7 }}}} %s \x1b[31m\u202e&#x202e;"
        f"\n\n<div class=pwn style=background:url({url})>"
    )


_TYPED = {
    "kind",
    "role",
    "status",
    "target_kind",
    "confidence",
    "terminated_by",
    "read_as",
    "verdict",
    "action",
    "source_id",
}
_DATES = {"created_at", "closes_at", "as_of", "resolved_on", "published"}
_KEYED = {"dropped", "left_out", "warnings", "outcomes", "stated"}


def poisoned(model, text):
    """The record with `text` before every string that is free to hold it."""

    def walk(value, name=""):
        if isinstance(value, dict):
            return {(text + k if name in _KEYED else k): walk(v, k) for k, v in value.items()}
        if isinstance(value, list):
            return [walk(item, name) for item in value]
        if name == "url" and value:
            return (
                value + text.partition("W")[0].replace(" ", "/") if "news" in value else f"javascript:{text}"
            )
        return text + value if isinstance(value, str) and name not in _TYPED | _DATES else value

    return type(model).model_validate(walk(model.model_dump(mode="json")))


def every_page(text=None):
    """Each kind of page by name, with `text` in every field if it is given."""

    def made(model):
        return poisoned(model, text) if text else model

    odd = trial(0.5, 0.4)
    odd["steps"][0]["belief"]["action"] = text or "dance"
    backtest = full_run(
        as_of="2026-04-01", dropped={"undated": 3}, outcome=0, trials=[odd], status="complete"
    )
    runs = [made(run) for run in (full_run(), options_run(), failed_run(), backtest, *heads(40))]
    return {
        **{
            name: run_page(run, Path())
            for name, run in zip(("run", "options", "failed", "backtest"), runs, strict=False)
        },
        "record": record_page(runs, backtests=False, unreadable=[text or "a.json is not valid JSON."]),
        "backtests": record_page(runs, backtests=True),
        "open": record_page(runs[:1], backtests=False),
        "empty": record_page([], backtests=False),
        "contest": contest_page(made(contest())),
        "self": selfcast_page(made(self_report())),
    }


class Page(HTMLParser):
    """A page's elements, and its text on one line."""

    def __init__(self, html):
        super().__init__()
        self.elements, self._parts = [], []
        self.feed(html)
        self.text = " ".join(" ".join(self._parts).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self._parts.append(data)

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.elements if attribute in attrs]
