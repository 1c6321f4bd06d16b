"""Keeping outside text as plain text."""

import codecs
import hashlib
import json
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
# Control characters, direction overrides, and lone surrogates, which UTF-8 cannot encode.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNTRUSTED_TAG = re.compile(r"<(?=\s*/?\s*untrusted)", re.IGNORECASE)
# Windows-1252 such as É or ß before a curly quote is valid UTF-8 by chance, for phonetic signs or rare scripts.
_CHANCE_UTF_8 = re.compile("[\u0240-\u02af\u0700-\u07ff]")
_LINK = re.compile(r"(?:https?://|www\.|(?:[a-z0-9-]+\.)+[a-z]{2,}/)\S*", re.IGNORECASE)
# Marks that can open or close something. `<2%`, `R&D` and `~5` cannot.
_MARKDOWN = re.compile(
    r"([\\`*]|(?<![^\W_])_|_(?![^\W_])|<(?=[a-zA-Z/!?]|\S+@)|&(?=#?\w+;)|~(?=~)|\](?=[(:]))"
)
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def printable(text: str) -> str:
    """The text without anything that a terminal would act on. Tabs and newlines stay."""
    return text if text.isprintable() else _UNPRINTABLE.sub("", _ESCAPE_SEQUENCE.sub("", text))


def one_line(text: str, limit: int = 200) -> str:
    """Printable text on one line of at most `limit` characters."""
    plain = text.isprintable() and "  " not in text  # a plain space is the only printable one
    line = text.strip() if plain else " ".join(printable(text).split())
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def normalised(text: str) -> str:
    """A text without its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", printable(text)).casefold().split())


def untrusted(text: str) -> str:
    """Outside text for a prompt, inside tags that it cannot close."""
    return f"<untrusted>\n{_UNTRUSTED_TAG.sub('&lt;', printable(text))}\n</untrusted>"


def markdown_literal(text: str) -> str:
    """One line that Markdown shows as it is."""
    return _MARKDOWN.sub(r"\\\1", one_line(text))


def without_escapes(markdown: str) -> str:
    """Markdown for a reader who sees it unrendered."""
    return re.sub(r"\\([\\`*_<&~\]])", r"\1", markdown)


def bare_link(text: str) -> str:
    return text.strip().strip("<>\"'")


def is_link(text: str) -> bool:
    """Whether the text is nothing but an address."""
    return bool(_LINK.fullmatch(bare_link(text)))


def digest(data: object) -> str:
    """Twelve hex digits that stand for JSON data. Stored ids were made by it."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]


def slug(text: str, limit: int = 48) -> str:
    """Lower-case ASCII words joined by hyphens, safe in any file name. May be empty."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower()).strip("-")[:limit].rstrip("-")


def count(n: int, noun: str) -> str:
    """`1 trial`, `2 trials`, `3 searches`."""
    ending = "" if n == 1 else "es" if noun.endswith(("ch", "s")) else "s"
    return f"{n:,} {noun}{ending}"


def percent(probability: float) -> str:
    """A percentage with enough digits never to round an uncertain event to 0% or 100%."""
    for digits in range(1, 7):
        shown = f"{100 * probability:.{digits}f}"
        if 0 < float(shown) < 100 or probability in (0, 1):
            break
    return shown.rstrip("0").rstrip(".") + "%"


def decode(data: bytes, on_guess: Callable[[int, str], object] = lambda number, line: None) -> str:
    """The text of a file as editors save it: UTF-8, UTF-16 or UTF-32.

    A line that is not UTF-8 is guessed to be Windows-1252, and `on_guess` gets its number and its text.
    """
    for bom, encoding in _BOMS:
        if data.startswith(bom):
            return data.decode(encoding, "replace")
    head = data[:400]
    for zeros, encoding in ((head[1::2], "utf-16-le"), (head[::2], "utf-16-be")):
        if zeros.count(0) > len(zeros) / 2:
            return data.decode(encoding, "replace")
    with suppress(UnicodeDecodeError):
        return data.decode("utf-8-sig")
    lines = []
    for number, raw in enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True), 1):
        line = raw.decode("utf-8", "replace")
        if line.encode() != raw or _CHANCE_UTF_8.search(line):
            on_guess(number, line := raw.decode("cp1252", "replace"))
        lines.append(line)
    return "".join(lines)


_MIN_SECRET_CHARS = 6  # shorter values would blank out ordinary words
_secrets: set[str] = set()


def hide_secret(secret: str) -> None:
    if len(secret) >= _MIN_SECRET_CHARS:
        _secrets.add(secret)


def redact(text: str) -> str:
    """The text without any key that has been looked up."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "[key]")
    return text
