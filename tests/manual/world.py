"""The made-up services and files that the manual's commands meet."""

import csv
import random
import shutil
from datetime import timedelta
from pathlib import Path

import openpyxl

from llmforecast.common import clock
from tests.manual.model import NEWS, Model, true_chance
from tests.servers import metaculus
from tests.servers.markets import (
    GammaServer,
    KalshiServer,
    ManifoldServer,
    gamma_event,
    gamma_market,
    kalshi_market,
    manifold_market,
    resolved,
)
from tests.servers.search import BraveServer, ExaServer, TavilyServer, WaybackServer, WikipediaServer
from tests.servers.series import DBnomicsServer, FredServer, YahooServer, daily
from tests.sources import forecastbench_files as bench

ROOT = Path(__file__).parents[2]
START = "2027-01-17T12:00:00Z"
SOON = "2027-01-22T00:00:00Z"
HITS = [
    {"title": title, "url": f"https://news.example/{n}", "snippet": text, "date": "2026-01-05"}
    for n, (title, text) in enumerate(NEWS, 1)
]
QUESTIONS = ["Will the Fed cut rates in 2027?", "Will Norway ban diesel cars before 2031?"]


def outcome_of(question):
    return int(random.Random(f"outcome of {question}").random() < true_chance(question))


def price_of(question):
    return round(min(max(true_chance(question) + random.Random(question).gauss(0, 0.15), 0.06), 0.94), 2)


def start_services(serve):
    """Start a stand-in for every service that the manual calls. Returns the model, Polymarket and ForecastBench."""
    model = serve(Model("deepseek"), "DEEPSEEK", "chat-test-key")
    model.models.append("MODEL")
    serve(Model("openai"), "OPENAI", "chat-test-key").models += ["MODEL", "OTHER_MODEL"]
    serve(Model("openrouter"), "OPENROUTER", "chat-test-key").models += ["MODEL", "OTHER_MODEL"]
    for service, server in {"TAVILY": TavilyServer, "BRAVE": BraveServer, "EXA": ExaServer}.items():
        started = server(HITS)
        serve(started, service, started.key)
    serve(WikipediaServer({}), "WIKIPEDIA")
    serve(WaybackServer({}), "WAYBACK")
    serve(ManifoldServer([manifold_market("one", slug="NAME")]), "MANIFOLD")
    serve(KalshiServer([kalshi_market("KXFED-27-CUT", title="Fed rate cut?", close_time=SOON)]), "KALSHI")
    repository = serve(bench.RepositoryServer(published_rounds()), "FORECASTBENCH")
    serve(_tournament(), "METACULUS")
    history = daily("2026-06-01", [100 + n % 7 for n in range(260)])
    fred = FredServer({"DGS10": history})
    for service in fred.SERVICES:
        serve(fred, service)
    serve(YahooServer({"AAPL": history, "MSFT": history}), "YAHOO")
    serve(DBnomicsServer(), "DBNOMICS")
    return model, serve(GammaServer(_events()), "GAMMA"), repository


def _events():
    def event(number, slug, question, price, **fields):
        book = {"bestBid": price - 0.01, "bestAsk": price + 0.01, "feesEnabled": False, "volumeNum": 50_000}
        market = gamma_market(number, price, question=question, **book | fields)
        return gamma_event(slug, market, title=question, endDate=market["endDate"])

    teams = [gamma_market(n, 0.4, question=f"Will {team} win?") for n, team in ((8, "Spain"), (9, "Peru"))]
    return [
        event(1, "NAME", "Will the budget pass this week?", 0.55, endDate=SOON),
        event(2, "strike", "Will the rail strike end this week?", 0.3, endDate=SOON),
        event(3, "diesel", QUESTIONS[1], 0.14, endDate="2030-12-31T00:00:00Z"),
        gamma_event(
            "spain-peru", *teams, title="Spain vs. Peru", tags=["soccer"], startTime="2027-01-18T18:00:00Z"
        ),
    ]


def settle(gamma):
    for number in (1, 2):
        gamma.market(number).update(resolved(1), closedTime="2027-01-22 09:00:00+00")


def settled_events():
    past = {"startDate": "2026-10-01T00:00:00Z", "endDate": "2027-01-09T00:00:00Z", "volumeNum": 500_000}
    markets = [gamma_market(20 + n, question=text, **past | resolved(n)) for n, text in enumerate(QUESTIONS)]
    return [gamma_event(f"past-{market['id']}", market, closed=True) for market in markets]


def submit_an_old_round(type_command):
    item = bench.market("old", "2026-04-26")
    for path, content in bench.round_files([item], [bench.row(item, 1, "2026-05-10")], "2026-04-26").items():
        Path(Path(path).name).write_bytes(content)
    type_command("llmforecast bench run 2026-04-26-llm.json --organization acme --provider none")
    shutil.copy("2026-04-26.acme.1.json", "submissions")


def _tournament():
    titles = ["Will the budget pass this month?", "Will the rail strike end this month?"]
    posts = [
        {"id": n, "title": title, "question": metaculus.question(n, title=title), "tournaments": ["cup"]}
        for n, title in enumerate(titles, 1)
    ]
    site = metaculus.MetaculusServer(posts)

    def under_any_name(request):
        if "tournaments" in request.query:
            request.query["tournaments"] = ["cup"]

    site.fault = under_any_name
    return site


def published_rounds(today_settled_on=None):
    """A resolved round of 60 markets, and today's of 40."""
    files = {}
    for due, size, day in (("2026-12-06", 60, "2026-12-20"), ("2027-01-17", 40, today_settled_on)):
        texts = [f"Will bill {due[:4]}-{n} pass?" for n in range(size)]
        items = [
            bench.market(f"{due}-{n}", due, question=text, freeze_datetime_value=str(price_of(text)))
            | {"source": "infer", "market_info_close_datetime": f"{day or '2027-03-01'}T00:00:00+00:00"}
            for n, text in enumerate(texts)
        ]
        rows = [bench.row(item, outcome_of(item["question"]), day) for item in items] if day else None
        files |= bench.round_files(items, rows, due)
    return files | {"datasets/question_sets/latest-llm.json": b"2027-01-17-llm.json"}


def write_files():
    """Put the user's own files in the current folder."""
    shutil.copytree(ROOT / "examples", "examples")
    _write_table("questions.csv", [("question",), *((text,) for text in QUESTIONS)])
    texts = [f"Will motion {n} pass?" for n in range(200)]
    past = [(text, _overconfident(text), price_of(text), outcome_of(text)) for text in texts]
    for name in ("forecasts.csv", "history.csv", "new.csv"):
        _write_table(name, [("question", "probability", "market_price", "outcome"), *past])
    settled = [(text, "2026-12-20", outcome_of(text)) for text in texts[:20]]
    _write_table("resolved.csv", [("question", "closes_at", "outcome"), *settled])
    Path("notes").mkdir()
    Path("notes/2027-01-04-review.md").write_text("The launch is three weeks behind, and may slip past June.")
    Path("bank").mkdir()
    Path("bank/series.csv").write_text("series\nfred:DGS10\nyahoo:AAPL\nyahoo:MSFT\n")


def write_watch_list():
    with (ROOT / "examples" / "watchlist.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    book = openpyxl.Workbook()
    for row in [[*header, "Owner", "Ann", "Bob"], *([*row, "Ann", 0.3, 0.5] for row in rows)]:
        book.active.append(row)
    book.save("watch.xlsx")


def edit_prompt():
    usual = (ROOT / "src/llmforecast/agent/prompts/system.md").read_text(encoding="utf-8")
    Path("my_prompts").mkdir()
    edited = usual.replace("{% block method %}", "{% block method %}Count the cases. ")
    Path("my_prompts/system.md").write_text(edited, encoding="utf-8")


def _overconfident(question):
    chance = min(max(true_chance(question), 0.02), 0.98)
    return round(chance**2.5 / (chance**2.5 + (1 - chance) ** 2.5), 3)


def _write_table(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def days_later(days):
    return (clock.now() + timedelta(days=days)).isoformat()
