"""The evidence of a run's trials as one list, in which points that say the same are merged.

Merging goes by words, so it errs towards keeping points apart, and a merged point keeps each wording.
"""

import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from markupsafe import Markup

from llmforecast.core.belief import RESULT_ID, ids_in
from llmforecast.core.run import Run
from llmforecast.report.footnotes import Footnote, Footnotes

SIDES = ("for", "against")
_TOKEN = re.compile(r"(?:(?<![\w%])[-−])?[$€£¥]?\d+(?:[.,:]\d+)*|[^\W\d_]+|[%<>]")
_NOT = re.compile(r"n['’]t\b|\byet to\b")
_FILLER = re.compile(
    "an?|the|of|to|in|on|at|by|as|for|from|with|and|that|this|which|it|its|s|is|are|was|were|be|been|has|have|had"
    "|do|does|did|already|now|also|still|yet"
)
_FIGURE = re.compile(
    r".*\d.*|[%<>]|zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|dozen|half|twice"
    "|(twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|[mb]illion|trillion|k|m|bn|first|second|third"
    "|fourth|fifth|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?|(day|week|month|quarter|year)s?"
)
_NEGATING = (
    r"un(?!it|ion|iv)\w+|non\w*|dis\w+|im(possible|probable)|illegal"
    "|in(eligible|valid|complete|sufficient|consistent)"
)
_NEGATION = re.compile(
    rf"not?|never|cannot|neither|nor|none|nobody|nothing|without|{_NEGATING}|.*[不没未非].*"
)
# Words of which one can turn a sentence round. Points must have the same of these to be merged.
_TURNS = [
    re.compile(words)
    for words in (
        r"up|ris(e|es|en|ing)|rose|rais\w+|gr[eo]w\w*|increas\w+|high\w*|above|over|more|most|ahead|lead\w*",
        r"down|f[ae]ll\w*|drop\w*|cuts?|declin\w+|decreas\w+|low\w*|below|less|fewer|least|behind|trail\w*",
        r"against|off|under|false\w*|delay\w*|postpon\w+",
        r"will|would|could|might|should|plan(s|ned)?|expect\w*|likely|if",
        r"few|hardly|barely|rarely|seldom|nearly|almost|rumou?r\w*",
        r"before|earl\w+",
        r"after|later?",
        r"w[io]n|wins|beats?|approv\w+|pass\w*|accept\w*|confirm\w*|support\w*",
        r"los[et]\w*|reject\w*|fail\w*|den[iy]\w+|refus\w+|oppos\w+|block\w*|lack\w*|cancel\w*",
    )
]
_MIN_OVERLAP = 0.6
_STEM = 5


@dataclass(frozen=True)
class _Gist:
    """What is compared of a point. `fixed` holds its figures, negations and turning words."""

    words: frozenset[str]
    names: tuple[str, ...]
    fixed: Hashable

    @classmethod
    def of(cls, text: str) -> "_Gist":
        tokens = _TOKEN.findall(_NOT.sub(" not", RESULT_ID.sub("", text)))
        tokens = [token for token in tokens if not _FILLER.fullmatch(token.lower())]
        words = [token.lower() for token in tokens]
        fixed = (
            tuple(dict.fromkeys(filter(_FIGURE.fullmatch, words))),
            frozenset(
                (word if re.fullmatch(_NEGATING, word) else "not", after[:_STEM])
                for word, after in zip(words, [*words[1:], ""], strict=False)
                if _NEGATION.fullmatch(word)
            ),
            frozenset(n for n, turn in enumerate(_TURNS) if any(map(turn.fullmatch, words))),
        )
        names = dict.fromkeys(token.lower()[:_STEM] for token in tokens if token[0].isupper())
        return cls(frozenset(word.removesuffix("s")[:_STEM] for word in words), tuple(names), fixed)

    def matches(self, other: "_Gist", *, same_source: bool) -> bool:
        """Whether both say the same. Only two accounts of one source may swap a word, and never a name."""
        if self.fixed != other.fixed:
            return False
        mine, theirs = self.words - other.words, other.words - self.words
        if mine and theirs and (not same_source or (mine & {*self.names} and theirs & {*other.names})):
            return False
        in_order = [n for n in self.names if n in other.names] == [n for n in other.names if n in self.names]
        shared = len(self.words & other.words)
        return in_order and 2 * shared >= _MIN_OVERLAP * (len(self.words) + len(other.words))


@dataclass(frozen=True)
class Wording:
    """A point as one trial put it. `rank` is its place in that trial's list."""

    trial: int
    rank: int
    html: Markup
    sources: list[Footnote]
    is_cited: bool
    is_flawed: bool
    gist: _Gist


@dataclass
class Point:
    """A piece of evidence, with the targets that it names and each trial's wording of it."""

    side: str
    targets: list[str]
    wordings: list[Wording] = field(default_factory=list)

    @property
    def trials(self) -> list[int]:
        return sorted({wording.trial for wording in self.wordings})

    @property
    def lead(self) -> Wording:
        """The wording that is shown: the first with a source, if any has one."""
        return min(self.wordings, key=lambda wording: not wording.sources)

    @property
    def others(self) -> list[Wording]:
        """The wordings that differ from the lead, each once."""
        distinct = {wording.html: wording for wording in reversed(self.wordings)}
        return [wording for html, wording in reversed(distinct.items()) if html != self.lead.html]

    def takes(self, new: Wording) -> bool:
        """Whether this says the same as every wording so far. A trial's own points differ, by its own account."""
        return all(
            new.html == old.html
            or (
                new.trial != old.trial
                and not (new.is_flawed or old.is_flawed)
                and new.gist.matches(old.gist, same_source=any(note in old.sources for note in new.sources))
            )
            for old in self.wordings
        )


def merged_evidence(run: Run, notes: Footnotes) -> list[Point]:
    """The points that the trials ended with, the most widely held first.

    Among equals the trials take turns, and a point that failed its check comes last.
    """
    points: list[Point] = []
    patterns = _target_patterns(run)
    for number, trial in enumerate(run.trials, 1):
        for side in SIDES if trial.answered and trial.belief else ():
            for rank, text in enumerate(filter(None, getattr(trial.belief, f"evidence_{side}"))):
                sources = list(filter(None, (notes.of(name, trial) for name in ids_in(text))))
                html, is_flawed = notes.cite(text, trial), notes.is_flawed(text, trial)
                new = Wording(
                    number, rank, html, sources, bool(sources) or is_flawed, is_flawed, _Gist.of(text)
                )
                targets = _named(text, patterns)
                point = next(
                    (p for p in points if (p.side, p.targets) == (side, targets) and p.takes(new)), None
                )
                if point is None:
                    points.append(point := Point(side, targets))
                point.wordings.append(new)
    return sorted(points, key=lambda p: (-len(p.trials), p.lead.is_flawed, min(w.rank for w in p.wordings)))


def _target_patterns(run: Run) -> dict[str, re.Pattern[str]]:
    """What names each option or separate target: its label, its number, or a proper name that only it has."""
    labels = run.rules.nameable_targets(run.targets)
    # A label's first word has a capital whether or not it is a name.
    names = [set(re.findall(r"(?<=\s)[A-Z][^\W\d_]{3,}", label)) for label in labels]
    uses = Counter(word for label in labels for word in set(re.findall(r"\w+", label)))
    patterns = {}
    for number, (label, own) in enumerate(zip(labels, names, strict=True), 1):
        forms = [f"(?i:{re.escape(label)})" if " " in label else re.escape(label)]
        forms += [name for name in own if uses[name] == 1]
        if len(labels) == len(run.targets):  # the model was shown these numbers
            forms.append(f"[Tt]arget {number}")
        patterns[label] = re.compile(rf"(?<!\w)(?:{'|'.join(forms)})(?!\w)")
    return patterns


def _named(text: str, patterns: dict[str, re.Pattern[str]]) -> list[str]:
    """The targets that a point names, in its order. One that opens with `Spain:` is about that one alone."""
    matches = [(match, label) for label, pattern in patterns.items() for match in pattern.finditer(text)]
    labels, done = [], 0
    for match, label in sorted(matches, key=lambda item: (item[0].start(), -item[0].end())):
        if match.start() == 0 and text.startswith(":", match.end()):
            return [label]
        if match.start() >= done:  # "Guinea" is not named by "Papua New Guinea"
            labels.append(label)
            done = match.end()
    return list(dict.fromkeys(labels))
