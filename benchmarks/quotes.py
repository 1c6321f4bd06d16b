"""How many honest quotes of real prose the check finds, and how many altered ones it refuses."""

import argparse
import json
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from llmforecast.agent.citations import locate

TARGET = 0.99
_NEGATION = re.compile(r"\b(?:not|never) (?=\w)")
_VERB = re.compile(r"\b(?:is|are|was|were|will|has|have|does|did|can|would) (?!not\b)")
_NUMBER = re.compile(r"(?<![\w/.\[-])\d+(?:\.\d+)?(?![\w/])")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}\b")
_NAMES = ("Okafor", "Lindqvist", "Paraguay", "Tanaka", "Glasgow")


def backgrounds(files: list[Path]) -> set[str]:
    questions = (q for path in files for q in json.loads(path.read_text("utf-8"))["questions"])
    return {text for q in questions if len(text := str(q.get("background"))) > 200}


def passages(text: str, rng: random.Random) -> Iterator[tuple[str, str]]:
    """A sentence, a clause and a stretch of words, as a reader sees them: without Markdown's addresses."""
    seen = re.sub(r"\[([^\[\]]*)\]\(https?://[^\s()]*\)", r"\1", text)
    for kind, breaks in (("sentence", r"(?<=[.!?])\s+|\n+"), ("clause", r"(?<=[.!?,;:])\s+|\n+")):
        if found := [p for p in re.split(breaks, seen) if 5 <= len(p.split()) <= 60 and "http" not in p]:
            yield kind, rng.choice(found)
    words = seen.split()
    start = rng.randrange(max(len(words) - 8, 1))
    if "http" not in (stretch := " ".join(words[start : start + rng.randint(8, 25)])):
        yield "stretch of words", stretch


def retyped(quote: str, rng: random.Random) -> str:
    """The same words with other case, spacing, marks and dashes."""
    ways = [
        str.lower,
        lambda q: q[:1].upper() + q[1:],
        lambda q: " ".join(q.split()),
        lambda q: q.replace(" ", "  ", 2),
        lambda q: re.sub('[“”"]', "'", q),
        lambda q: q.replace("’", "'") if "’" in q else q.replace("'", "’"),
        lambda q: re.sub("[–—]", "-", q),
        lambda q: q.replace("%", " %").replace("*", ""),
        lambda q: q.rstrip(".,;: "),
        lambda q: f"...{q}…",
    ]
    for way in rng.sample(ways, 4):
        quote = way(quote)
    return quote


def shortened(quote: str, rng: random.Random) -> str | None:
    """With an ellipsis for some words in the middle. To skip a negation would not be honest."""
    words = quote.split()
    if len(words) < 12:
        return None
    start = rng.randint(4, len(words) - 6)
    end = rng.randint(start + 1, len(words) - 4)
    if re.search(
        r"\b(not?|never|without|neither|nor|none|cannot)\b|n['’]t", " ".join(words[start:end]), re.I
    ):
        return None
    return " ".join([*words[:start], rng.choice(("...", "…", "[...]", ". . .")), *words[end:]])


def altered(quote: str, rng: random.Random) -> Iterator[tuple[str, str]]:
    def changed(pattern: re.Pattern[str], new: object) -> list[str]:
        spots = rng.sample(found := list(pattern.finditer(quote)), min(len(found), 1))
        return [
            quote[: s.start()] + (new(s[0]) if callable(new) else str(new)) + quote[s.end() :] for s in spots
        ]

    def other_number(n: str) -> str:
        return rng.choice([n[:-1] + str((int(n[-1]) + 1) % 10), n + "0", "1" + n, n + ".5", n[1:] or n + "1"])

    ways = {
        "a changed number": changed(_NUMBER, other_number),
        "a changed name": changed(_NAME, rng.choice(_NAMES)),
        "a dropped negation": changed(_NEGATION, ""),
        "a negation behind an ellipsis": changed(_NEGATION, "... "),
        "an added negation": changed(_VERB, lambda verb: f"{verb}not "),
    }
    return ((kind, text) for kind, texts in ways.items() for text in texts)


def measure(texts: set[str], show: int) -> bool:
    rng, right, tried = random.Random(0), Counter[tuple[bool, str]](), Counter[tuple[bool, str]]()
    wrong = defaultdict(list)
    for text in sorted(texts):
        for kind, quote in passages(text, rng):
            cases = [(True, kind, quote), (True, "with an ellipsis", shortened(quote, rng))]
            for honest, name, words in [*cases, *((False, *case) for case in altered(quote, rng))]:
                # An altered quote that the text also holds, word for word, is no test.
                if words and (honest or not re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text)):
                    tried[honest, name] += 1
                    found = locate(typed := retyped(words, rng), text) is not None
                    right[honest, name] += found == honest
                    wrong[name] += [(typed, quote)] * (found != honest)
    met = True
    for honest, title in ((True, "Honest quotes found"), (False, "Altered quotes refused")):
        kinds = sorted(key for key in tried if key[0] == honest)
        total = sum(map(tried.__getitem__, kinds))
        share = sum(map(right.__getitem__, kinds)) / total
        met &= share >= TARGET
        print(f"{title}: {share:.2%} of {total:,} ({'met' if share >= TARGET else 'MISSED'})")
        for key in kinds:
            print(f"  {key[1]}: {right[key] / tried[key]:.2%} of {tried[key]:,}")
            print(*(f"    {case}\n" for case in wrong[key[1]][:show]), sep="", end="")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds forecastbench/")
    parser.add_argument(
        "--development", action="store_true", help="the first half of the rounds, with its errors"
    )
    args = parser.parse_args()
    files = sorted(args.data.glob("forecastbench/datasets/question_sets/*-llm.json"))
    if not files:
        raise SystemExit(f"{args.data} has no forecastbench/datasets/question_sets/.")
    early = backgrounds(files[: len(files) // 2])
    texts = early if args.development else backgrounds(files[len(files) // 2 :]) - early
    print(f"{len(texts):,} backgrounds")
    raise SystemExit(not measure(texts, show=8 * args.development))


if __name__ == "__main__":
    main()
