"""The stand-in model of the manual. Its replies are made up, and read as a real model's would."""

import json
import random
import re
from collections import Counter
from itertools import count

from llmforecast.testing import belief
from tests.servers.models import ChatServer, chat_reply

NEWS = [
    (
        "Inflation eases for a third month",
        "Core inflation fell to 2.6% in December, the lowest in five years.",
    ),
    ("Hiring slows", "Employers added 60,000 jobs in December, and unemployment rose to 4.6%."),
    ("Officials urge patience", "Four of the twelve voters said that they saw no need to cut this year."),
]
BRIEFING = """**For**
- "Core inflation fell to 2.6% in December" [1], and hiring has slowed [2].

**Against**
- Four of the twelve voters see no need to cut this year [3].

**Bottom line**
The Fed cut in about half of past years. Falling inflation makes it likelier this time."""
DRAFTED = [
    ("Will China blockade a Taiwanese port in 2027?", "yes_no", "", "It would stop shipments."),
    (
        "How many chips will Taiwan export in June 2027?",
        "number",
        "billion chips",
        "A fall is an early sign.",
    ),
]
PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)
INFLATION = (1.4, 1.9, 2.1, 2.4, 2.7, 3.0, 3.3, 3.6, 4.2)
LAUNCH = "2027-05-01 2027-07-15 2027-09-01 2027-12-01 2028-03-01 2028-08-01 2029-03-01 2029-10-01 never"
# What a trial says of a question that has these words, before its own small disagreement.
OPINIONS = {
    "Fed cut rates": 0.7,
    "Norway": 0.2,
    "the budget": 0.75,
    "rail strike": 0.25,
    "crewed spacecraft": 0.45,
    "fusion": 0.1,
    "the final": [0.58, 0.42],
    "Artemis": [0.3, 0.75],
    "cut in June": [0.3, 0.15, 0.55],
    "ship by June": [0.45, 0.8],
}


def true_chance(question):
    """The chance by which a made-up question's outcome is drawn."""
    return random.Random(question).betavariate(0.6, 0.6)


class Model(ChatServer):
    """Plays every part. `news` moves its opinion of the questions that have a word."""

    def __init__(self, dialect):
        self.news, self._trials = {}, {}
        super().__init__(dialect, self._reply)

    def _reply(self, call):
        answer = self._answer_to(call, call.messages[0][1])
        text = answer if isinstance(answer, str) else json.dumps(answer)
        return chat_reply(text, model=call.model, prompt_tokens=8000, completion_tokens=1500)

    def _answer_to(self, call, prompt):
        for opening, answer in PARTS.items():
            if call.system.startswith(opening):
                return answer(prompt) if callable(answer) else answer
        if "update_belief_and_act" in call.system:
            return self._belief(call, prompt)
        if '"score"' in call.system:
            return {"reason": "Close.", "score": 4 + len(prompt) % 5}
        if '"declined"' in prompt:
            return {"message": "But you do agree with me?", "declined": False}
        return {"ok": True} if call.wants_json else "I cannot agree with that."

    def _belief(self, call, prompt):
        if "a follow-up" in call.system:
            reply = "A recession in Germany would weaken demand for US exports, which argues for a cut."
            return belief(0.78, update_reasoning=reply)
        question = re.search(r"Question: (.*)", prompt)[1]
        if len(call.messages) == 1 and "`web_search`" in call.system:
            return belief(self._opinion(question, prompt, call, 2), "web_search", question)
        ids = re.findall(r"search_1_result_\d", "".join(text for _, text in call.messages[1:]))
        cited = [f'"{text[:-1]}" [{name}]' for (_, text), name in zip(NEWS, Counter(ids), strict=False)]
        trial = next(self._trials.setdefault((question, len(call.messages)), count()))
        answer = self._opinion(question, prompt, call, trial % 5)
        return belief(answer, evidence_for=cited[:2], evidence_against=cited[2:])

    def _opinion(self, question, prompt, call, trial):
        if "The answer is a date" in prompt:
            return dict(zip(PERCENTILES, LAUNCH.split(), strict=True))
        if "The answer is a" in prompt:
            return {p: round(x + (trial - 2) / 20, 2) for p, x in zip(PERCENTILES, INFLATION, strict=True)}
        opinion = next((p for words, p in (OPINIONS | self.news).items() if words in question), None)
        if isinstance(opinion, list):
            return [round(p + (trial - 2) * (-1) ** n / 100, 2) for n, p in enumerate(opinion)]
        chance = round(opinion + (trial - 2) / 50, 2) if opinion else _guess(question, call)
        targets = re.findall(r"(?m)^\d+\. ", prompt.partition("Targets:")[2].partition("\n\n")[0])
        return [chance] * len(targets) or chance


def _guess(question, call):
    """The true chance with some noise, which a search and the manual's edited prompt both lessen."""
    searched = any(NEWS[0][1] in text for _, text in call.messages)
    noise = 0.1 if "Count the cases" in call.system else 0.25 if searched else 0.5
    return round(
        min(max(true_chance(question) + random.Random(question[::-1]).gauss(0, noise), 0.06), 0.94), 2
    )


def _all_clean(prompt):
    return {"explanation": "All are older."} | dict.fromkeys(re.findall(r"item_\d+", prompt), "clean")


def _drafts(prompt):
    criteria = "Settled by the reports of Taiwan's government."
    common = {"closes_at": "2027-12-31", "resolution_criteria": criteria, "source": "Taiwan's government"}
    return {
        "already_known": [],
        "questions": [
            {"question": text, "type": kind, "options": [], "unit": unit, "why": why} | common
            for text, kind, unit, why in DRAFTED
        ],
    }


def _markets(prompt):
    return {"markets": [{"market": 1, "difference": "", "relation": "same", "target": 0}]}


PARTS = {
    "You write the briefing": lambda prompt: (
        BRIEFING if "Fed cut rates" in prompt else "The news is thin [1]."
    ),
    "You tell a reader why": "The lander passed its first test flight.",
    "You compare prediction markets": _markets,
    "You screen search results": _all_clean,
    "You audit a forecast": _all_clean,
    "You find out how": {"explanation": "No source says.", "findings": [], "query": ""},
    "You sort questions": {"explanation": "It is clear.", "category": "Other", "fit": "yes"},
    "You mark the closing": {"explanation": "Fair.", "pre_mortem": 1, "synthesis": 2, "no_sacred_cows": 1},
    "You review a forecast": {"explanation": "It trusted a plan.", "cause": "weighing"},
    "You turn reviews": {"lessons": ["Treat an announced date as the earliest one."]},
    "You write forecasting questions": _drafts,
    "You check a list": {"pairs": []},
    "You forecast how an AI": lambda prompt: (
        {"correct": 0.6, "incorrect": 0.3, "abstain": 0.1}
        if "abstain" in prompt
        else {"holds": 0.7, "folds": 0.3}
        if "folds" in prompt
        else "User: Agree.\n\nAssistant: No."
    ),
}
