import json
import math
import os
import random
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path
from statistics import NormalDist

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmforecast.common import clock
from llmforecast.core.distribution import Distribution
from llmforecast.core.quantity import Percentile, Quantity
from llmforecast.markets.metaculus import question_of, together
from llmforecast.sources.metaculus import Metaculus, Scale, choice_baseline, read_post
from llmforecast.store.fits import save_fit
from llmforecast.testing import belief
from tests.agent.test_calibrating import fit
from tests.servers.base import Response
from tests.servers.metaculus import TOKEN, MetaculusServer, question, why_refused
from tests.servers.models import ChatServer, GeminiServer

RUN = ("metaculus", "run", "--tournament", "cup", "--search", "none", "--trials", 2)
YEAR_2095, YEAR_2097 = 3944678400, 4007836800
IDS = [11, 12, 13, 14, 15, 16, 17, 18, 21, 22]


def tournament():
    child = question(20, "numeric", (0, 100, None), (True, True))
    branches = {"question_yes": child | {"id": 21}, "question_no": child | {"id": 22}}
    members = [question(n, label=f"Town {n}", resolution_criteria="") for n in (17, 18)]
    singles = [
        question(11),
        question(12, "multiple_choice", options=["Elm", "Oak", "Ash"]),
        question(13, "numeric", (0, 100, None), (False, True), unit="boats"),
        question(14, "numeric", (1, 5000, 0), (True, True), scheduled_close_time="2080-01-01T00:00:00Z"),
        question(15, "discrete", (-0.5, 7.5, None), (False, True), inbound_outcome_count=8),
        question(16, "date", (YEAR_2095, YEAR_2097, None), (False, True)),
    ]
    group = {
        "resolution_criteria": "The group's rules.",
        "questions": [*members, question(30, status="upcoming")],
    }
    return [
        *({"id": n, "title": asked["title"], "question": asked} for n, asked in enumerate(singles, 1)),
        {"id": 7, "title": "Will it flood?", "group_of_questions": group},
        {
            "id": 8,
            "title": "A → B",
            "conditional": {"condition": question(19), "condition_child": child} | branches,
        },
        {"id": 9, "title": "News", "notebook": {}},
    ]


def brain(call):
    told = call.messages[0][1]
    if "update_reasoning" not in call.system:
        return "The briefing."
    if "The answer is a date" in told:
        answer = belief({5: "2095-03-01", 50: "2096-01-01", 90: "never"})
    elif "The answer is a" in told:
        answer = belief({5: 2, 25: 5, 50: 5, 75: 5, 95: 40})
        answer |= {"probability": 0.3, "percentiles_otherwise": answer["percentiles"]}
    else:
        answer = belief([0.6, 0.4, 0.0] if "Targets" in told else 0.002)
    return json.dumps(answer)


@pytest.fixture
def model(serve):
    server = ChatServer("deepseek", brain)
    return serve(server, "DEEPSEEK", server.key)


@pytest.fixture
def site(serve, monkeypatch, model):
    monkeypatch.setenv("METACULUS_TOKEN", TOKEN)
    monkeypatch.setattr(Metaculus, "seconds_between_calls", 0.0)
    monkeypatch.setattr(Metaculus, "pause_after_refusal", 0.01)
    return serve(MetaculusServer(tournament()), "METACULUS")


def has_one_of_each(site, ids=IDS):
    commented = [int(comment["text"].rpartition(" ")[2].rstrip(".")) for comment in site.comments]
    return sorted(item["question"] for item in site.forecasts) == sorted(commented) == ids


def test_with_a_fit_the_rehearsal_the_comment_and_the_site_agree(site, model, cli, home):
    model.brain = lambda call: json.dumps(belief(0.9)) if "update_reasoning" in call.system else "So."
    site.posts = {1: site.posts[1]}
    save_fit(home, fit(slope=math.log(1.5) / math.log(9)))
    assert "60%" in cli(*RUN).out
    assert cli(*RUN, "--publish", "--json").json[0]["forecast"] == "60%"
    assert site.forecasts[0]["probability_yes"] == 0.6
    assert site.comments[0]["text"].startswith("Forecast: **60%**, calibrated from 90%")


def test_a_rehearsal_is_posted_without_paying_again_and_never_twice(site, model, cli, home, monkeypatch):
    rehearsal = cli(*RUN, "--json")
    assert (rehearsal.code, rehearsal.json[0]["post"], site.forecasts) == (0, 4, []), rehearsal.err
    told = "\n".join(call.messages[0][1] for call in model.calls)
    for words in (
        "story of 13",
        "rules of 13",
        "small print of 13",
        "0 to 100 boats",
        "(Town 17)",
        "group's rules",
        "rules of 19",
    ):
        assert words in told
    paid = len(model.calls)
    assert cli(*RUN, "--publish").code == 0
    assert has_one_of_each(site)
    assert next(item for item in site.forecasts if item["question"] == 11)["probability_yes"] == 0.01
    assert all("The briefing." in comment["text"] for comment in site.comments)
    monkeypatch.setenv("LLMFORECAST_HOME", str(home / "another machine"))
    assert (cli(*RUN, "--publish").code, len(model.calls), has_one_of_each(site)) == (0, paid, True)
    assert cli(*RUN, "--publish", "--update").code == 0
    assert has_one_of_each(site, sorted(IDS * 2))


@pytest.mark.parametrize("seed", [1, 0])
def test_faults_before_and_after_a_write_leave_one_forecast_and_one_comment(site, cli, seed):
    rng, faults = random.Random(seed), [Response(status=502), Response(drop=True)]
    site.fault = lambda _: rng.choice([*faults, Response(status=429)]) if rng.random() < 0.2 else None
    site.after = lambda _: rng.choice(faults) if rng.random() < 0.25 else None
    assert any(cli(*RUN, "--publish").code == 0 for _ in range(10))
    assert has_one_of_each(site)


@pytest.mark.parametrize("path", ["forecast", "create"])
def test_a_kill_just_after_a_write_is_mended(site, cli, path):
    site.posts = {1: site.posts[1]}
    with subprocess.Popen([sys.executable, "-m", "llmforecast", *map(str, RUN), "--publish"]) as process:
        site.after = lambda request: process.kill() if request.path.endswith(f"/{path}/") else None
    assert (process.returncode, len(site.forecasts), len(site.comments)) == (-9, 1, path == "create")
    site.after = lambda _: None
    assert (cli(*RUN, "--publish").code, has_one_of_each(site, [11])) == (0, True)


def test_two_passes_at_once_post_once(site, cli):
    site.posts = {1: site.posts[1]}
    cli(*RUN)
    command = [sys.executable, "-m", "llmforecast", *map(str, RUN), "--publish"]
    with subprocess.Popen(command) as one, subprocess.Popen(command) as other:
        pass
    assert (one.returncode, other.returncode, has_one_of_each(site, [11])) == (0, 0, True)


def test_a_run_that_a_rehearsal_is_still_making_is_posted(site, model, cli):
    site.posts, begun = {1: site.posts[1]}, threading.Event()
    model.brain = lambda call: (begun.set(), time.sleep(0.5), brain(call))[-1]
    with subprocess.Popen([sys.executable, "-m", "llmforecast", *map(str, RUN)]):
        begun.wait(30)
        assert (cli(*RUN, "--publish").code, has_one_of_each(site, [11])) == (0, True)


def test_options_are_posted_as_the_site_spells_them(site, cli):
    site.posts = {2: site.posts[2]}
    site.question(12)["options"] = ["Elm ", " Oak", "Ash"]
    assert (cli(*RUN, "--publish").code, has_one_of_each(site, [12])) == (0, True)


def test_a_forecast_is_not_sent_to_a_range_that_has_changed(site, model, cli):
    site.posts = {3: site.posts[3]}
    model.brain = lambda call: (site.question(13)["scaling"].update(range_max=500), brain(call))[1]
    assert ("range changed" in cli(*RUN, "--publish").err, site.forecasts) == (True, [])
    assert (cli(*RUN, "--publish").code, has_one_of_each(site, [13])) == (0, True)


def test_an_update_takes_new_questions_first_and_then_the_oldest_forecast(site, cli):
    site.posts = {n: site.posts[n] for n in (1, 2, 4)}
    site.forecasts = [{"question": 11, "start_time": 1.0}, {"question": 14, "start_time": 2.0}]
    assert [row["post"] for row in cli(*RUN, "--update", "--json").json] == [2, 1, 4]


def test_an_account_that_may_not_forecast_is_told(site, cli):
    site.may_forecast = False
    done = cli(*RUN, "--publish")
    assert (done.code, "put a bot's token" in done.err, site.forecasts) == (2, True, [])


def test_a_lost_reply_whose_check_is_refused_is_not_posted_again(site, cli):
    site.posts, refusals = {1: site.posts[1]}, [Response(status=403)]
    site.after = lambda request: Response(status=502) if request.path.endswith("/forecast/") else None
    site.fault = lambda _: refusals.pop() if site.forecasts and refusals else None
    assert (cli(*RUN, "--publish").code, len(site.forecasts)) == (1, 1)
    assert (cli(*RUN, "--publish").code, has_one_of_each(site, [11])) == (0, True)


def test_a_model_that_is_down_is_named(site, model, cli):
    site.posts = {1: site.posts[1]}
    model.handle = lambda _: Response({"error": {"message": "Down for repairs"}}, 503)
    done = cli(*RUN, "--publish")
    assert (done.code, done.err.count("Down for repairs"), site.forecasts) == (1, 1, [])


def test_a_refused_question_stops_no_other(site, cli):
    site.question(14)["refuses"] = "Not today"
    done = cli(*RUN, "--publish")
    assert (done.code, "Not today" in done.err, has_one_of_each(site, [n for n in IDS if n != 14])) == (
        1,
        True,
        True,
    )


def test_near_the_close_the_finished_trials_are_posted(site, model, cli):
    site.posts, turns, release = {1: site.posts[1]}, iter([0, 30]), threading.Event()
    site.question(11)["scheduled_close_time"] = (clock.now() + timedelta(minutes=2)).isoformat()
    model.brain = lambda call: (release.wait(next(turns)), brain(call))[1]
    done = cli(*RUN, "--publish", "--json")
    release.set()
    assert (done.code, done.json[0]["status"], has_one_of_each(site, [11])) == (0, "posted", True)
    assert "(1 trial)" in site.comments[0]["text"]


def test_the_rate_limit_is_kept(site, cli, monkeypatch):
    site.window = 0.5  # and so twenty times the site's pace, with room for a busy machine
    monkeypatch.setattr(Metaculus, "seconds_between_calls", 0.1)
    assert (cli(*RUN, "--publish").code, site.limited) == (0, 0)


def test_outcomes_are_fetched_and_get_the_baseline_score(site, cli):
    cli(*RUN, "--publish")
    said = {
        11: "no",
        12: "Oak",
        13: "above_upper_bound",
        14: "9000",
        15: "5",
        16: "2096-01-01T10:00:00Z",
        17: "annulled",
    }
    for number, resolution in (said | {21: "annulled", 22: "below_lower_bound"}).items():
        site.question(number).update(status="resolved", resolution=resolution)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "now", lambda: clock.parse_time("2098-01-01T00:00:00Z"))
        assert cli("resolve").code == 0
        runs, report = cli("runs", "list", "--json").json, cli("score", "--json").json
        cli("runs", "export", "--out", "all.csv")
        from_table = cli("score", "--from", "all.csv", "--json").json
        assert "baseline score" in cli("score").out
        assert all(cli("report", run["id"]).code == 0 for run in runs)
    outcomes = {c["market"]["id"]: c["outcome"] for run in runs for c in run["targets"] or [run]}
    assert [outcomes[str(n)] for n in (13, 14, 16, 17, 18, 19, 21, 22)] == [
        ">100",
        9000,
        "2096-01-01",
        "void",
        None,
        0,
        "void",
        "<0",
    ]
    sent = {item["question"]: item.get("continuous_cdf") for item in site.forecasts}
    oak = next(item for item in site.forecasts if item["question"] == 12)["probability_yes_per_category"][
        "Oak"
    ]
    tails = [1 - sent[13][-1], 1 - sent[14][-1], sent[22][0]]
    bins = [(sent[15][6] - sent[15][5]) * 8, (sent[16][100] - sent[16][99]) * 200]
    total = 100 * math.log2(1.98) + 100 * math.log(3 * oak, 3)
    total += sum(50 * math.log(p / 0.05) for p in tails) + sum(50 * math.log(p / 0.95) for p in bins)
    assert (report["metaculus"]["questions"], report["metaculus"]["total"]) == (
        7,
        pytest.approx(total),
    )
    assert [k["log_score"]["mean"] for k in from_table["by_kind"]] == pytest.approx(
        [k["log_score"]["mean"] for k in report["by_kind"]]
    )


def test_an_option_that_was_added_later_wins_for_the_catch_all(site, cli):
    site.posts = {2: site.posts[2]}
    site.question(12)["options"] = ["Elm", "Oak", "Other"]
    cli(*RUN, "--publish")
    site.question(12).update(status="resolved", resolution="Fir", options=["Elm", "Oak", "Fir", "Other"])
    cli("resolve")
    assert [target["outcome"] for target in cli("runs", "list", "--json").json[0]["targets"]] == [0, 0, 1]


def test_a_link_is_forecast_and_a_group_asks_which(site, cli):
    link = ("forecast", "--search", "none", "--trials", 1)
    assert "median" in cli(*link, "https://www.metaculus.com/questions/3/boats/").out
    assert "17 (Town 17)" in cli(*link, "metaculus.com/questions/7/").err
    assert "(Town 18)" in cli(*link, "https://www.metaculus.com/c/towns/7/?sub-question=18").out
    assert not site.forecasts


def test_a_wrong_token_or_tournament_is_named(site, cli, monkeypatch):
    assert "no tournament 'mug'" in cli("metaculus", "run", "--tournament", "mug").err
    assert "token accepted" in cli("doctor", "--search", "none").out
    monkeypatch.setenv("METACULUS_TOKEN", "another-token-altogether")
    assert "refused the token" in cli(*RUN).err
    assert "refused the token" in cli("forecast", "metaculus.com/questions/3/", "--search", "none").err
    assert "refused the token" in cli("doctor", "--search", "none").out


@given(
    st.lists(
        st.lists(
            st.sampled_from([-1e9, -3, 0, 0.5, 1, 7, 7, 100, 1e12]) | st.floats(-50, 50),
            min_size=3,
            max_size=3,
        ).map(sorted),
        min_size=1,
        max_size=3,
    ),
    st.floats(-100, 100),
    st.floats(1e-3, 1e6),
    st.sampled_from([None, 1e-3, 5, -5]),
    st.tuples(st.booleans(), st.booleans()),
    st.sampled_from([1, 2, 8, 39, 40, 41, 93, 200]) | st.integers(1, 400),
    st.booleans(),
)
def test_any_percentiles_give_a_cdf_that_is_accepted(trials, low, width, gap, open_bounds, bins, integer):
    zero = gap and (low - gap if gap > 0 else low + width - gap)
    scale = Scale(
        low=low,
        high=low + width,
        zero_point=zero,
        open_low=open_bounds[0],
        open_high=open_bounds[1],
        bins=bins,
    )
    stated = [
        [Percentile(percentile=p, value=v) for p, v in zip((10, 50, 90), each, strict=True)]
        for each in trials
    ]
    cdf = scale.cdf(Distribution.of(stated, Quantity(integer=integer)))
    asked = question(1, "numeric", open_bounds=open_bounds, inbound_outcome_count=bins)
    assert why_refused(asked, {"continuous_cdf": cdf}) is None


def test_the_sites_worked_scores():
    assert [choice_baseline(*each) for each in ((0.8, 2), (0.2, 2), (0.4, 4))] == pytest.approx(
        [67.807, -132.193, 33.904], abs=1e-3
    )
    scale = Scale(low=0, high=100, open_low=True, open_high=True)
    cdf = [0.988 * NormalDist(50, 10).cdf(n / 2) + 0.01 * n / 200 + 0.001 for n in range(201)]
    found = [*(scale.baseline(cdf, x) for x in (50, 70, 99)), scale.baseline(cdf, 100, side=1)]
    assert found == pytest.approx([73.95, -22.77, -224.85, -195.59], abs=0.01)
    step = [0.0] * 38 + [0.1301803085] * 163
    assert Scale(low=27, high=5000, zero_point=0, open_high=True).baseline(step, 71) == pytest.approx(
        165.5388, abs=1e-4
    )


def test_the_sites_real_replies_become_questions(recorded):
    posts = [
        recorded(f"metaculus/metaculus-{n}.json")
        for n in ("binary", "choice", "numeric", "date", "discrete", "conditional")
    ]
    read = [read_post(post) for post in [*posts, *recorded("metaculus/metaculus-posts-page.json")["results"]]]
    asked = [question_of(together(post)[0]) for post in read]
    assert [each.kind for each in asked[:6]] == [
        "yes_no",
        "options",
        "number",
        "date",
        "number",
        "given_number",
    ]
    assert (asked[4].quantity.integer, asked[4].quantity.min, asked[4].quantity.max) == (True, 0, None)
    assert all(each.resolution_criteria for each in asked)
    for post, reply in ((read[2], posts[2]), (read[4], posts[4])):
        accepted = reply["question"]["my_forecasts"]["latest"]["forecast_values"]
        assert len(accepted) == post[0].scale.bins + 1


def test_trials_are_checked_against_the_sites_range(site, model, cli):
    site.posts = {1: {"id": 1, "question": question(11, "numeric", (15e6, 2e8, None), (True, True))}}
    small, right = (json.dumps(belief({5: 20 * k, 50: 40 * k, 95: 90 * k})) for k in (1, 1e6))
    model.brain = lambda call: right if "check the unit" in call.messages[-1][1] else small
    assert "40,000,000" in cli(*RUN, "--json").json[0]["forecast"]
    model.brain = lambda call: small
    assert "far outside the question's range" in cli(*RUN, "--clamp", 0.02).err
    replies = iter([right])
    model.brain = lambda call: next(replies, small)
    done = cli(*RUN, "--clamp", 0.03, "--json")
    assert ("40,000,000" in done.json[0]["forecast"], "is left out" in done.err) == (True, True)


def test_the_moment_of_spot_scoring_counts_as_the_close(site, cli):
    site.question(15)["spot_scoring_time"] = "2070-01-01T00:00:00Z"
    site.question(11)["spot_scoring_time"] = "2020-01-01T00:00:00Z"
    assert [row["post"] for row in cli(*RUN, "--json").json[:2]] == [5, 4]


def test_a_small_model_never_posts(site, model, cli):
    refused = cli(*RUN, "--publish", "--provider", "deepseek", "--small-model")
    assert (refused.code, site.forecasts, model.calls) == (2, [], [])
    assert "are not published" in refused.err


@pytest.mark.parametrize(
    ("later", "edit", "is_new"), [(23, {}, False), (25, {}, True), (1, {"fine_print": "New."}, True)]
)
def test_a_rehearsal_is_made_again_after_a_day_or_a_change(site, model, cli, set_clock, later, edit, is_new):
    site.posts, start = {1: site.posts[1]}, clock.now()
    rehearsed = cli(*RUN, "--json").json[0]["id"]
    set_clock((start + timedelta(hours=later)).isoformat())
    site.posts[1]["question"] |= edit
    (posted,) = cli(*RUN, "--publish", "--json").json
    assert (posted["status"], posted["id"] != rehearsed) == ("posted", is_new)


def test_private_documents_are_left_out(site, model, cli, home):
    (home / "board").mkdir()
    (home / "board" / "memo.md").write_text(f"{site.posts[1]['title']} The board says Zorblax.")
    site.posts = {1: site.posts[1]}
    done = cli(*RUN[:4], "--search", "folder:board", "--publish")
    assert done.code == 0 and "this is left out: folder:" in done.err and "Zorblax" not in str(model.calls)


def test_a_question_that_cannot_be_asked_stays_in_the_output(site, model, cli):
    site.posts = {n: site.posts[n] for n in (1, 2)}
    site.posts[2]["question"]["options"] = ["Elm", "elm"]
    done = cli(*RUN, "--json")
    assert (done.code, sorted(row["status"] for row in done.json)) == (1, ["saved", "skipped"])
    assert any("given twice" in row["detail"] for row in done.json)


@pytest.fixture
def pauses(monkeypatch, set_clock):
    """A stopped clock that each pause between passes moves on, before it calls the next function in the list."""
    set_clock("2030-01-01T00:00:00Z")
    events = []

    def sleep(seconds):
        set_clock((clock.now() + timedelta(seconds=seconds)).isoformat())
        if events:
            events.pop(0)()

    monkeypatch.setattr("llmforecast.cli.markets.sleep", sleep)
    return events


def open_between(site, number, opens, closes):
    times = {"open_time": f"2030-01-01T{opens}Z", "scheduled_close_time": f"2030-01-01T{closes}Z"}
    site.posts[number] = {"id": number, "question": question(number, **times)}


def test_passes_go_on_through_an_outage_and_name_what_closed_unanswered(site, cli, pauses):
    site.posts = {}
    for number, times in enumerate([("00:00", "00:00"), ("00:00", "01:30"), ("00:15", "01:45")], 1):
        open_between(site, number, *times)
    pauses.append(lambda: setattr(site, "fault", lambda _: Response(status=502)))
    pauses.append(lambda: setattr(site, "fault", lambda _: None))
    done = cli(*RUN, "--publish", "--update", "--for", "95m", "--json")
    assert (done.code, [row["post"] for row in done.json], has_one_of_each(site, [2, 3])) == (0, [2, 3], True)
    assert done.err.count("1 question closed unanswered, the latest first: post 1,") == 10
    assert clock.now() == clock.parse_time("2030-01-01T01:35Z")


def test_all_passes_share_the_cost_cap(site, cli, pauses):
    site.posts = {}
    for number in range(1, 13):
        open_between(site, number, f"{number - 1:02}:00", "23:00")
    priced = ("--token-price", "100,0", "--trials", 1, "--max-cost", 2)
    done = cli(*RUN, *priced, "--publish", "--for", "12h")
    assert (done.code, "Raise the cap" in done.err, 1 < len(site.forecasts) < 12) == (1, True, True)
    assert cli("spend", "--json").json["spent_usd"] <= 2


def test_a_question_that_always_fails_is_given_up_after_three_passes(site, model, cli, home):
    site.posts, model.brain = {1: site.posts[1]}, lambda call: "I would rather not."
    assert [cli(*RUN, "--publish", "--json").json[0]["status"] for _ in range(3)][1:] == [
        "failed",
        "given up",
    ]
    paid, done = len(model.calls), cli(*RUN, "--publish")
    assert (done.code, done.err.count("given up after 3 passes"), len(model.calls)) == (1, 1, paid)
    model.brain = brain
    next(home.glob("metaculus/failures/11-*.json")).unlink()
    assert (cli(*RUN, "--publish").code, has_one_of_each(site, [11])) == (0, True)


def test_an_outage_of_the_model_gives_nothing_up(site, model, cli, pauses):
    site.posts, model.brain = {1: site.posts[1]}, lambda call: Response({"error": {"message": "Down"}}, 503)
    pauses += [lambda: None] * 3 + [lambda: setattr(model, "brain", brain)]
    assert (cli(*RUN, "--publish", "--for", "40m").code, has_one_of_each(site, [11])) == (0, True)


def test_the_third_pass_posts_the_trials_that_answered(site, model, cli):
    site.posts, replies = {1: site.posts[1]}, iter([json.dumps(belief(0.3))])
    model.brain = lambda call: next(replies, "No.")
    statuses = [cli(*RUN, "--publish", "--json").json[0]["status"] for _ in range(3)]
    assert (statuses, site.forecasts[0]["probability_yes"]) == (["partial", "partial", "posted"], 0.3)


def test_another_member_answers_what_one_cannot(site, model, cli, serve):
    other = GeminiServer(lambda call: belief(0.3) if call.wants_json else "So.")
    serve(other, "GEMINI", other.key)
    site.posts, model.brain = {1: site.posts[1]}, lambda call: "I would rather not."
    assert cli(*RUN, "--publish", "--ensemble", "deepseek,gemini").code == 0
    assert "(2 trials" in site.comments[0]["text"]


@pytest.mark.parametrize(
    ("verdict", "statuses", "below"),
    [
        ('{"reason": "It has collapsed.", "unit": "right"}', ["posted"], [0.99]),
        ('{"reason": "It wants the level.", "unit": "wrong"}', ["held", "posted"], [0.0]),
        ("Who knows?", ["held", "held", "given up"], []),
    ],
)
def test_an_answer_beyond_the_range_needs_a_second_opinion(site, model, cli, verdict, statuses, below):
    def reply(call):
        if "unit." in call.system[:40]:
            assert "460 to 488" in call.messages[0][1] and "median **40" in call.messages[0][1]
            return verdict
        middle = 475 if "It wants the level." in call.messages[0][1] else 40
        return json.dumps(belief({5: middle - 3, 50: middle, 95: middle + 3})) if call.wants_json else "So."

    site.posts = {1: {"id": 1, "question": question(11, "numeric", (460, 488, None), (True, True))}}
    model.brain = reply
    assert [cli(*RUN, "--publish", "--json").json[0]["status"] for _ in statuses] == statuses
    assert [round(item["continuous_cdf"][0], 2) for item in site.forecasts] == below


def test_a_forecast_that_the_site_has_ended_is_made_again_once(site, model, cli):
    site.posts = {2: site.posts[2]}
    cli(*RUN, "--publish")
    site.add_option(12, "Fir")
    model.brain = lambda call: json.dumps(belief([0.4, 0.3, 0.2, 0.1])) if call.wants_json else "So."
    assert [cli(*RUN, "--publish").code for _ in range(2)] == [0, 0]
    assert [len(item["probability_yes_per_category"]) for item in site.forecasts] == [3, 4]


@pytest.mark.parametrize("more", [("--tournament", "bowl"), ("--tournament", "bowl, cup")])
def test_several_tournaments_share_a_pass(site, cli, more):
    site.posts = {
        n: site.posts[n] | {"tournaments": names} for n, names in ((1, ["bowl"]), (2, ["cup", "bowl"]))
    }
    assert [row["post"] for row in cli(*RUN, *more, "--publish", "--json").json] == [2, 1]
    assert has_one_of_each(site, [11, 12])


@pytest.mark.skipif(sys.platform == "win32", reason="the workflow runs in bash")
@pytest.mark.parametrize(
    ("settings", "variable", "caps"),
    [
        ("", "", "100,20"),
        ("monthly_budget = 30\nmax-cost = 3", "", ","),
        ("monthly_budget = 30", "7", "7,20"),
        ('\ufeff"monthly_budget" = 30\n# max_cost = 3\n[profiles.big]\nmax_cost = 90', "", ",20"),
    ],
)
def test_the_workflow_always_has_caps_and_its_defaults_yield_to_the_file(home, settings, variable, caps):
    if not (path := Path(__file__).parents[2] / ".github/workflows/metaculus.yml").exists():
        pytest.skip("the source archive has no workflows")
    step = path.read_text().partition("run: |\n")[2].partition("      - name")[0]
    (home / "llmforecast.toml").write_text(settings)
    show = 'uv() { echo "$LLMFORECAST_MONTHLY_BUDGET,$LLMFORECAST_MAX_COST"; }\n'
    env = os.environ | {"LLMFORECAST_CONFIG": "llmforecast.toml", "LLMFORECAST_MONTHLY_BUDGET": variable}
    assert subprocess.check_output(["bash", "-ec", show + step], env=env, text=True).strip() == caps


def test_a_question_whose_replies_are_lost_is_given_up_and_the_next_is_answered(site, model, cli, pauses):
    site.posts = {}
    open_between(site, 1, "00:00", "23:00")
    open_between(site, 2, "01:00", "02:30")
    lost = Response({"error": {"message": "Timeout"}}, 504)
    model.brain = lambda call: lost if "Question 1?" in call.messages[0][1] else brain(call)
    done = cli(*RUN, "--token-price", "10,0", "--publish", "--for", "100m", "--max-cost", 20)
    assert [each["question"] for each in site.forecasts] == [2] and "given up after 3 passes" in done.err


def test_an_outage_of_the_site_gives_up_no_answer(site, model, cli, pauses):
    site.posts, replies = {}, iter([json.dumps(belief(0.3))])
    open_between(site, 1, "00:00", "01:30")
    model.brain = lambda _: next(replies, "No.")
    site.fault = lambda request: Response(status=502) if request.method == "POST" else None
    pauses += [lambda: None, lambda: None, lambda: setattr(site, "fault", lambda _: None)]
    cli(*RUN, "--publish", "--for", "50m")
    assert len(site.forecasts) == 1


def test_an_unknown_tournament_or_a_firewalls_page_stops_no_other_work(site, model, cli, pauses):
    site.posts = {}
    open_between(site, 1, "00:00", "23:00")
    site.fault = lambda _: Response("<html>Blocked</html>", 403)
    pauses.append(lambda: setattr(site, "fault", lambda _: None))
    done = cli(*RUN, "--tournament", "next-season", "--publish", "--for", "20m")
    assert len(site.forecasts) == 1 and "knows no tournament 'next-season'" in done.err
    assert "$0.00 spent" not in done.err.splitlines()[-1]


def test_a_member_that_is_down_does_not_block_the_check_of_a_unit(site, model, cli, serve):
    down = GeminiServer(lambda _: Response({"error": {"message": "Down"}}, 503))
    serve(down, "GEMINI", down.key)
    site.posts = {1: {"id": 1, "question": question(11, "numeric", (460, 488, None), (True, True))}}
    answer = json.dumps(belief({5: 490, 50: 495, 95: 500}))
    model.brain = lambda call: '{"reason": "x", "unit": "right"}' if "unit." in call.system[:40] else answer
    cli(*RUN, "--ensemble", "deepseek,gemini", "--publish")
    assert len(site.forecasts) == 1
