"""A run of every kind, made by the real loop from scripts whose trials overlap as a model's do."""

import itertools
from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path

from llmforecast import SearchResult, Tool, aggregate_forecasts
from llmforecast.common.usage import Usage
from llmforecast.core.run import Follows, Run
from llmforecast.report.run_page import run_page
from llmforecast.report.watch import changes_page
from llmforecast.testing import FixedSearch, ScriptedProvider, belief
from llmforecast.watch.history import changes
from tests.report.samples import full_run

FORMAT_1 = Path(__file__).parents[1] / "formats" / "format_1" / "runs"
TITLES = (
    *("Asby bridge deck is complete", "Council minutes, March", "Cable supplier warns of delays"),
    *("Inspectors ask for a second load test", "How long do bridges overrun?", "Contractor’s annual report"),
    *("Ferry timetable", "Letters: the bridge", "A history of the crossing"),
)
RESULTS = [
    SearchResult(
        title,
        f"https://news{n}.example/2026/local/transport/{'-'.join(title.lower().split()[-3:]).strip('?')}?id={n}",
        "The last deck section was lifted into place on Tuesday.",
        datetime(2026, 3, n, tzinfo=UTC),
    )
    for n, title in enumerate(TITLES, 1)
]
SHARED = (
    'The deck was finished in March, "the last deck section was lifted into place" [search_1_result_1]',
    "The council has approved the final £4 million [search_1_result_2]",
)
FOR = (
    ["The contractor faces a penalty for each late week [search_1_result_6]", *SHARED, "An election is near"],
    [
        "Night shifts have been added [search_1_result_6]",
        "the council has approved the final £4 million [search_1_result_2].",
    ],
    [
        *(
            "Road signs have been ordered [search_1_result_2]",
            "The mayor has named a day [search_7_result_2]",
        ),
        *(
            *SHARED,
            "The ferry contract ends in July [search_1_result_7]",
            "Staff are being hired [tool_1_result_1]",
        ),
    ],
)
AGAINST = (
    [
        "The cable supplier is 6 weeks behind [search_1_result_3]",
        "An unverified post says that welds cracked",
    ],
    [
        "Inspectors want a second load test [search_1_result_4]",
        "Cable supplier is running 6 weeks behind [search_1_result_3]",
        "Of 14 similar bridges, 9 opened late [search_1_result_5]",
    ],
    ["The cable supplier is 2 weeks behind [search_1_result_3]"],
)
REASONS = (
    "The structure is done and paid for, but the cables leave little slack.",
    "A second load test usually takes two months, which would use up all the slack [search_1_result_4].",
    "What remains is routine, and everyone involved is acting as if the date will hold.",
)
BRIEFING = (
    "**Evidence for**: The deck is finished [2], and the last of the money is approved [3].\n\n"
    "**Evidence against**: The cable supplier is behind [4], and most such bridges open late.\n\n"
    "**Bottom line**: It turns on whether the inspectors insist on a second load test."
)
CRITERIA = (
    "It counts once the bridge is open to private cars in both directions. " * 12
    + "A ceremony is not enough."
)
TEAMS = ["Ashford", "Brill", "Corby", "Dent", "Eastleigh Rovers", "Frome"]


class _Priced(ScriptedProvider):
    def price(self, model, usage):
        return (3 * usage.input_tokens + 15 * usage.output_tokens) / 1e6


def forecast(question, answers, evidence_for=FOR, against=AGAINST, more=({}, {}, {}), **asked):
    """Three trials, each of which searches, uses the user's tool and submits its answer."""
    starts, places = itertools.count(), {}

    def step(request):
        said = " ".join(message.text for message in request.messages)
        n = next((n for query, n in places.items() if query in said), None)
        if n is None:
            n = next(starts)
            places[query := f"Asby news, take {n + 1}"] = n
            opening = {"update_reasoning": "Starting from the base rate.", "confidence": "low"}
            return belief(answers[0], "web_search", query, **opening) | more[0]
        found = {
            "comparison_class": "Road bridges a year before their announced opening",
            "reference_cases": [
                {
                    "description": "Kell viaduct opened on time",
                    "outcome": "yes",
                    "source_id": "search_1_result_5",
                },
                {"description": "Orm bridge was a year late", "outcome": "no", "source_id": "prior"},
            ],
            "base_rate": (0.4, 0.35, 0.5)[n],
            "evidence_for": evidence_for[n],
            "evidence_against": against[n],
            "update_reasoning": "The reports agree on the state of the works.",
        }
        if "Four toll clerks" not in said:
            return belief(answers[n], "job_board", "toll staff", update_reasoning="Checking.") | more[n]
        return belief(answers[n], "submit", REASONS[n], **found) | more[n]

    tool = Tool("job_board", "Finds vacancies.", lambda _: "Four toll clerks are wanted from June.")
    return aggregate_forecasts(
        question,
        provider=_Priced(step, lambda _: BRIEFING),
        search=FixedSearch(RESULTS),
        tools=[tool],
        trials=3,
        library=False,
        series=False,
        max_results=len(RESULTS),
        resolution_criteria=CRITERIA,
        **asked,
    )


def edited(run, **fields):
    return Run.model_validate(run.as_json() | fields)


def supervised(run):
    """The run as an ensemble's, with a supervisor whose answer is followed."""
    run = edited(
        run, settings=run.settings | {"models": "model-a + model-b"}, unsupervised={"probability": 0.6}
    )
    run.trials.append(run.trials[1].model_copy(update={"role": "supervisor", "number": 4}))
    for trial, model in zip(run.trials, itertools.cycle(("model-a", "model-b"))):
        trial.model = model
    run.usage += run.trials[-1].usage + Usage(cost_usd=0.02, unconfirmed_usd=0.02)
    run.rules.aggregate(run)
    run.summary = f"{run.rules.headline(run)}\n\n**Bottom line**: The second load test is confirmed."
    return run


def updated(run):
    """The run as the last of ten weekly forecasts."""
    history = []
    for week in range(10):
        made = run.created_at - timedelta(weeks=9 - week)
        each = edited(run, id=f"{week:012x}", created_at=made)
        each.probability = run.probability - 0.06 * (9 - week) + 0.1 * (week < 4)
        if history:
            each.follows = Follows(
                run=history[-1].id,
                date=history[-1].date,
                answer=history[-1].answer,
                moved=True,
                reason=f"Deck section {week} went in ahead of plan [1].",
                sources=[{"title": f"Works diary {week}", "url": f"https://diary.example/week/{week}"}],
            )
        history.append(each)
    return history


@cache
def every_run():
    """Each kind of run by name, as its history. Tests share them, and so must not change them."""
    opens = "Will the Asby bridge open by 30 June 2030?"
    yes_no = forecast(opens, [0.62, 0.41, 0.74], prior=0.5)
    shares = [
        [0.04, 0.06, 0.1, 0.45, 0.3, 0.05],
        [0.05, 0.05, 0.1, 0.25, 0.5, 0.05],
        [0.03, 0.07, 0.1, 0.55, 0.2, 0.05],
    ]
    form = "Dent have won 9 of their last 10 [search_1_result_1]"
    options = forecast(
        "Who wins the county cup?",
        shares,
        [[form], ["Eastleigh Rovers: beat Dent twice [search_1_result_2]"], [form, "The final is at home"]],
        [
            ["Corby have lost their keeper [search_1_result_3]"],
            ["Dent’s captain is injured [search_1_result_4]"],
            [],
        ],
        options=TEAMS,
    )
    for target, p in zip(options.targets, shares[0], strict=True):
        target.outcome, target.market_price = int(target.label == "Dent"), p
    options = edited(
        options,
        targets=[
            t.model_dump()
            | {"book": {"bid": t.market_price - 0.01, "ask": t.market_price + 0.015, "fee_rate": 0.04}}
            for t in options.targets
        ],
    )
    three = [[0.2, 0.6, 0.8], [0.1, 0.4, 0.7], [0.3, 0.75, 0.9]]
    spans = [{5: 8 + n, 50: 12 + 2 * n, 95: 19 + 2 * n} for n in (1, 0, 2)]
    days = [{5: "2030-03-01", 50: f"2030-0{n}-15", 95: "2031-02-01"} for n in (6, 9, 5)]
    by_date = forecast("When will the Asby bridge open?", three, by=[date(2030, n, 28) for n in (3, 6, 9)])
    parts = [
        t.model_dump() | {"label": label}
        for t, label in zip(by_date.targets, ("Cars", "Buses", "Bicycles"), strict=True)
    ]
    market = {"market": {"platform": "polymarket", "id": "517", "event_slug": "asby"}, "market_price": 0.52}
    traffic = {"number": True, "unit": "thousand cars a day"}
    otherwise = [
        {"percentiles_otherwise": belief(span)["percentiles"], "probability": 0.3} for span in spans[::-1]
    ]
    runs = {
        "yes_no": yes_no,
        "market": edited(yes_no, **market, book={"bid": 0.51, "ask": 0.53, "fee_rate": 0.04}),
        "options": options,
        "by_date": by_date,
        "separate": edited(
            by_date, question="What may cross?", targets=parts, target_kind="separate", kind="separate"
        ),
        "number": forecast("How much traffic will the bridge carry?", spans, **traffic),
        "date": forecast("On what day will the Asby bridge open?", days, date=True),
        "given": forecast(opens, three, given="The inspectors order a second load test"),
        "given_options": forecast(
            "Who wins?", [[0.3, 0.1, 0.2, 0.7, 0.2, 0.5, 0.3]] * 3, options=TEAMS[:3], given="It rains"
        ),
        "given_number": forecast("How much traffic?", spans, more=otherwise, given="It is free", **traffic),
        "supervised": supervised(yes_no),
        "partial": full_run(),
        **{
            f"format_1_{p.stem[-4:]}": Run.model_validate_json(p.read_bytes())
            for p in sorted(FORMAT_1.glob("*.json"))
        },
    }
    return {name: [run] for name, run in runs.items()} | {"updated": updated(yes_no)}


def pages_of(histories):
    """The page of each history's last run, and the page of their changes."""
    pages = {name: run_page(history[-1], Path(), history) for name, history in histories.items()}
    watched = [run for name in ("updated", "options", "number", "by_date") for run in histories[name]]
    return pages | {"changes": changes_page(changes(watched, timedelta(days=20)), include_private=True)}
