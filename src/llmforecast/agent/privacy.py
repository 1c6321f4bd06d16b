"""Which words of a query only the user's own documents can have supplied."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

from llmforecast.common.clock import MONTHS
from llmforecast.search.passages import UNSPACED

# Ranks in a list of English words by frequency.
_EVERYDAY, _COMMON, _RARE, _OBSCURE = 2_000, 3_000, 20_000, 60_000
_CALENDAR = {*MONTHS, *(month[:3] for month in MONTHS), "q1", "q2", "q3", "q4"}
_CALENDAR |= {f"{day}day" for day in ("mon", "tues", "wednes", "thurs", "fri", "satur", "sun")}
_WORD = re.compile(rf"(?=([{UNSPACED}]{{2}}))|(\d+(?:[.,]\d+)+|\d+(?=(?i:k|mn?|bn?)\b)|[^\W_{UNSPACED}]+)")
_OPENS_SENTENCE = re.compile(r"(?:\A|[.!?\n…|#*>•])[^\w]*\Z")


@cache
def _ranks() -> dict[str, int]:
    from spellchecker import SpellChecker

    frequent = Counter(SpellChecker(distance=1).word_frequency.dictionary).most_common(_OBSCURE)
    return {word: rank for rank, (word, _) in enumerate(frequent)}


def _words(text: str) -> Iterator[tuple[str, bool]]:
    """Each word as written, and whether it opens a sentence."""
    text = unicodedata.normalize("NFKC", text)
    for found in _WORD.finditer(text):
        yield (
            found[1] or found[2],
            bool(_OPENS_SENTENCE.search(text[max(found.start() - 6, 0) : found.start()])),
        )


def _key(word: str) -> str:
    letters = unicodedata.normalize("NFKD", word.casefold().replace(",", ""))
    plain = "".join(c for c in letters if not unicodedata.combining(c))
    return plain.removesuffix("s") if len(plain) > 3 else plain


def private_words(query: str, private: Iterable[str], public: Iterable[str]) -> list[str]:
    """The query's distinctive words and names that stand in the private texts and in none of the public ones."""
    asked = [word for word, _ in _words(query)]
    inside = [word for text in private for word in (*_words(text), ("", True))]
    outside = [_key(word) for text in public for word, _ in _words(text)]
    uses: dict[str, set[tuple[str, bool]]] = {key: set() for key in set(map(_key, asked)) - set(outside)}
    for use in inside:
        uses.get(_key(use[0]), set()).add(use)
    found = [word for word in asked if uses.get(_key(word)) and _is_distinctive(word, uses[_key(word)])]
    names = {
        (_key(a), _key(b))
        for (a, opens), (b, opens_next) in pairwise(inside)
        if a[:1].isupper()
        and b[:1].isupper()
        and not opens_next
        and not (opens and a.lower() in ("a", "the", "in", "on"))
    } - set(pairwise(outside))
    pairs = [(a, b) for a, b in pairwise(asked) if (_key(a), _key(b)) in names and b.lower() not in _CALENDAR]
    return list(dict.fromkeys(found + [f"{a} {b}" for a, b in pairs if a not in found and b not in found]))


def _is_distinctive(word: str, uses: set[tuple[str, bool]]) -> bool:
    """Whether it is a code, an exact figure, a rare word, or a word that the documents use only as a name."""
    lower = word.casefold()
    if lower in _CALENDAR or len(word) < 2:
        return False
    if word[0].isdigit() and not re.search(r"[^\d.,]|^(19|20)\d\d$", word):
        return len(re.sub(r"\D", "", word).strip("0")) > 2
    if re.fullmatch(r"\d+(st|nd|rd|th|s)?", lower):
        return False
    rank = min(_ranks().get(form, _OBSCURE) for form in (lower, _key(word)))
    if rank >= _OBSCURE:
        return True
    if any(written.islower() for written, _ in uses):
        return any(not written.islower() and not opens for written, opens in uses) and rank > _COMMON
    if any(written.isupper() or not opens for written, opens in uses):
        return rank > _EVERYDAY
    return rank > (_RARE if word.islower() else _COMMON)  # a sentence's first word may be any word
