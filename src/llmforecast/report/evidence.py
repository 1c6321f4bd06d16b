"""A run's evidence for a page: its sources as footnotes, and its trials' points merged."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from urllib.parse import quote as percent_encode
from urllib.parse import unquote, urlsplit

from markupsafe import Markup

from llmforecast.agent.briefing import argument_of, case_source_ids, numbered_sources
from llmforecast.agent.citations import MISSING_QUOTE, quoted_spans
from llmforecast.common.markdown import http_url, render_markdown
from llmforecast.common.text import normalised, one_line, printable
from llmforecast.core.belief import RECALLED, RESULT_ID, SUBMIT, UNVERIFIED, ids_in
from llmforecast.core.run import Run
from llmforecast.core.trial import Source, Step, Trial
from llmforecast.report.html import link

_UNVERIFIED = Markup('<span class="tag bad">unverified</span>')
_NOT_FOUND = Markup('<span class="tag bad">quote not found</span>')
_FOUND = Markup('<span class="quote" title="These words are in the source">{}</span>')
_ANCHOR_WORDS = 4
_RECALLED = Markup('<span class="tag">from memory</span>')
# An invented id is saved as the word "unverified". A model may also use that word, so it counts as a citation only in a
# belief that invented some id. The look-behind keeps a long word from being tried at each of its letters.
_ID_OR_INVENTED = rf"(?:{RESULT_ID.pattern}|(?<![a-z]){UNVERIFIED}(?![a-z]| quote\]))"
_ONLY_IDS, _WITH_INVENTED = (
    re.compile(rf"[\[(]{one}(?:[,; ]+{one}){{0,50}}[\])]|{one}", re.IGNORECASE)
    for one in (RESULT_ID.pattern, _ID_OR_INVENTED)
)
_NUMBERED = re.compile(rf"\[(\d{{1,3}}|{UNVERIFIED})\]")
_SOURCES_HEADING = "\n\n**Sources**\n\n"
_KINDS = {
    "library": "library",
    "series": "series",
    "python": "calculation",
    "earlier": "from the last forecast",
    "tool": "the user’s tool",
    "private": "the user’s private tool",
}
SIDES = ("for", "against")
_MIN_QUOTE_WORDS = 4  # fewer are a name or a figure, which unrelated points may share


@dataclass(eq=False)
class Footnote:
    """One address, however many trials found it. `kind` is `search`, or the prefix of another tool's ids."""

    number: int
    source: Source
    kind: str = "search"
    cited: bool = False
    read: bool = False
    trials: list[int] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    read_as: str | None = None

    @property
    def origin(self) -> str:
        """Where it came from, unless that is a search."""
        return _KINDS.get(self.kind, "")

    @property
    def is_file(self) -> bool:
        return self.source.url.lower().startswith("file:")

    @property
    def place(self) -> str:
        """The host, or a file's name without its folder, since a report gets passed on."""
        url = self.source.url
        if self.is_file:
            return unquote(url.rpartition("/")[2])
        if address := http_url(url):
            return (urlsplit(address).hostname or "").removeprefix("www.")
        return one_line(url, 80)

    @property
    def title(self) -> str:
        return self.source.title or self.place or "Untitled"

    @property
    def marker(self) -> Markup:
        link = Markup('<a class="cite" href="#source-{0}" title="{1}">{0}</a>')
        return link.format(self.number, one_line(self.title))


class Footnotes:
    def __init__(self, run: Run) -> None:
        self._run, self._list = run, numbered_sources(run)
        self._notes = {source.key: Footnote(n, source) for n, source in enumerate(self._list.sources, 1)}
        for number, trial in enumerate(run.trials, 1):
            self._add_trial(number, trial)
        self.all = list(self._notes.values())

    def _add_trial(self, number: int, trial: Trial) -> None:
        cited = {*case_source_ids(trial), *ids_in(" ".join(argument_of(trial)))} if trial.answered else set()
        for name, source in trial.sources.items():
            note = self._notes.setdefault(source.key, Footnote(len(self._notes) + 1, source))
            if (prefix := name.partition("_")[0]) in _KINDS:
                note.kind = prefix
            note.cited |= name in cited
            note.read |= source.read
            note.trials = list(dict.fromkeys([*note.trials, number]))
            note.shown = list(dict.fromkeys([*note.shown, *source.shown]))
            note.read_as = "current" if source.read_as == "current" else note.read_as or source.read_as

    @property
    def knows_reads(self) -> bool:
        """Whether the run says which sources were read. Some runs only count them."""
        return all(any(s.read for s in t.sources.values()) or not t.stats.n_pages for t in self._run.trials)

    def of(self, name: str, trial: Trial) -> Footnote | None:
        source = trial.sources.get(name) or trial.sources.get(name.lower())
        return None if source is None else self._notes[source.key]

    def marker(self, name: str, trial: Trial) -> Markup:
        """The link or tag that is shown in place of a source id."""
        return _RECALLED if name in (RECALLED, "") else _marker(self.of(name, trial))

    def cite(self, text: str, trial: Trial, step: Step | None = None) -> Markup:
        """Text of a trial's final belief, or of a step's, with each id as a link and each invented one marked."""
        is_final = step is None or (trial.belief and step is trial.steps[-1])
        invented = step.n_invented if step and not is_final else trial.stats.citations.fabricated
        cited = _WITH_INVENTED if invented else _ONLY_IDS

        def markers(match: re.Match[str]) -> Markup:
            names = re.findall(_ID_OR_INVENTED, match[0], re.IGNORECASE)
            return Markup("").join(self.marker(name, trial) for name in names)

        return self._with_quotes(printable(text), [trial], partial(_replace, cited, markers))

    def flawed(self) -> dict[Markup, list[int]]:
        """The flawed statements of the trials that answered, each with the numbers of the trials that made it."""
        found: dict[Markup, list[int]] = {}
        for number, trial in enumerate(self._run.trials, 1):
            for shown in dict.fromkeys(filter(_is_flawed, self._statements(trial))):
                found.setdefault(shown, []).append(number)
        return found

    def _statements(self, trial: Trial) -> Iterator[Markup]:
        """The texts of a trial's answer whose citations were checked, as they are shown."""
        if not (trial.answered and (belief := trial.belief)):
            return
        for text in (*belief.evidence_for, *belief.evidence_against, belief.comparison_class):
            yield self.cite(text, trial)
        for case in belief.reference_cases:
            shown = self.cite(case.description, trial)
            yield (
                shown + " " + _UNVERIFIED if case.source_id == UNVERIFIED and not _is_flawed(shown) else shown
            )
        yield self.cite(belief.update_reasoning, trial)
        if belief.action == SUBMIT:
            yield self.cite(belief.action_input, trial)

    def briefing(self) -> Markup:
        """The briefing as HTML, less its headline and list of sources where the page shows them in its own way."""
        text = self._run.briefing
        body = text.rpartition(_SOURCES_HEADING)[0] or text
        if self._list.link(body) != text:  # edited, or numbered otherwise
            return render_markdown(text)
        notes = {str(note.number): note for note in self.all}
        numbered = partial(_replace, _NUMBERED, lambda match: _marker(notes.get(match[1])))
        return render_markdown(body, lambda plain: self._with_quotes(plain, self._run.pooled, numbered))

    def _with_quotes(self, text: str, trials: Iterable[Trial], rest: Callable[[str], Markup]) -> Markup:
        """The text with the quotes that were found linked, and the missing ones tagged. `rest` renders all else."""
        found: dict[str, tuple[str, str]] = {}
        for trial in trials:
            for quote in trial.stats.citations.quotes:
                if quote.found and (note := self.of(quote.source_id, trial)):
                    found.setdefault(quote.text, (note.source.url, quote.anchor))
        parts, done = [], 0
        for start, end in quoted_spans(text):
            words = text[start:end]
            if text.startswith(MISSING_QUOTE, end):
                parts += [rest(text[done:start]), Markup.escape(words), Markup(" "), _NOT_FOUND]
                done = end + len(MISSING_QUOTE)
            elif place := found.get(words[1:-1]):
                parts += [rest(text[done:start]), _FOUND.format(link(_quote_address(*place), words))]
                done = end
        return Markup("").join([*parts, rest(text[done:])])


def _is_flawed(shown: Markup) -> bool:
    """Whether a statement is tagged for an invented citation, or for a quote that is not in its source."""
    return _UNVERIFIED in shown or _NOT_FOUND in shown


def _quote_address(url: str, anchor: str) -> str:
    """A page's address with a text fragment, at which browsers scroll to those words and highlight them."""
    words = max(re.split(r"\^\S*|\[[^\]]*\]", anchor), key=len).split()  # the page does not show our notation
    ends = [words] if len(words) <= 2 * _ANCHOR_WORDS else [words[:_ANCHOR_WORDS], words[-_ANCHOR_WORDS:]]
    fragment = ",".join(
        percent_encode(" ".join(part), safe="", errors="replace").replace("-", "%2D") for part in ends
    )
    return f"{url.partition('#')[0]}#:~:text={fragment}"


def _marker(note: Footnote | None) -> Markup:
    return note.marker if note else _UNVERIFIED


def _replace(pattern: re.Pattern[str], markup: Callable[[re.Match[str]], Markup], text: str) -> Markup:
    """The text escaped, with markup in place of each match."""
    return Markup(pattern.sub(markup, Markup.escape(text)))


class Wording:
    """A point as the trial of this `number` put it. `rank` is its place in that trial's list."""

    def __init__(self, text: str, number: int, rank: int, trial: Trial, notes: Footnotes) -> None:
        self.trial, self.rank = number, rank
        self.html = notes.cite(text, trial)
        self.is_flawed = _is_flawed(self.html)
        self.sources = [note for name in ids_in(text) if (note := notes.of(name, trial))]
        self.words = normalised(_ONLY_IDS.sub("", text)).rstrip(" .")  # without case or citations
        self.quotes = [  # those that were found in their sources
            (note, normalised(quote.anchor))
            for quote in trial.stats.citations.quotes
            if quote.text in text and len(quote.anchor.split()) >= _MIN_QUOTE_WORDS
            if (note := notes.of(quote.source_id, trial))
        ]

    @property
    def is_cited(self) -> bool:
        return bool(self.sources) or self.is_flawed

    def matches(self, other: "Wording") -> bool:
        """Whether both have the same words, or quote the same passage of one source."""
        return self.words == other.words or any(
            note is other_note and (quote in other_quote or other_quote in quote)
            for (note, quote), (other_note, other_quote) in product(self.quotes, other.quotes)
        )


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
        """Whether `new` says the same as every wording so far. Two points of one trial merge only if identical."""
        return all(
            new.html == old.html
            or (new.trial != old.trial and not (new.is_flawed or old.is_flawed) and new.matches(old))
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
                new, targets = Wording(text, number, rank, trial, notes), _named(text, patterns)
                alike = (point for point in points if (point.side, point.targets) == (side, targets))
                point = next((each for each in alike if each.takes(new)), None)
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
