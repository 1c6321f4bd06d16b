"""Keeping outside text as plain text."""

import hashlib
import json
import re
import unicodedata
from urllib.parse import urlsplit

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
# Control characters, direction overrides, and lone surrogates, which UTF-8 cannot encode.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNTRUSTED_TAG = re.compile(r"<(?=\s*/?\s*untrusted)", re.IGNORECASE)
_LINK = re.compile(r"(?:https?://|www\.|(?:[a-z0-9-]+\.)+[a-z]{2,}/)\S*", re.IGNORECASE)
# Marks that can open or close something. `<2%`, `R&D` and `~5` cannot.
_MARKDOWN = re.compile(
    r"([\\`*]|(?<![^\W_])_|_(?![^\W_])|<(?=[a-zA-Z/!?]|\S+@)|&(?=#?\w+;)|~(?=~)|\](?=[(:]))"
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


def plain_word(value: object) -> str:
    """A typed value in lower case, with full-width characters and odd spaces made plain."""
    return unicodedata.normalize("NFKC", printable(str(value))).strip().lower()


def untrusted(text: str) -> str:
    """Outside text for a prompt, inside tags that it cannot close."""
    return f"<untrusted>\n{_UNTRUSTED_TAG.sub('&lt;', printable(text))}\n</untrusted>"


def markdown_literal(text: str, limit: int = 200) -> str:
    """One line that Markdown shows as it is."""
    return _MARKDOWN.sub(r"\\\1", one_line(text, limit))


def without_escapes(markdown: str) -> str:
    """Markdown for a reader who sees it unrendered."""
    return re.sub(r"\\([\\`*_<&~\]])", r"\1", markdown)


def bare_link(text: str) -> str:
    return text.strip().strip("<>\"'")


def is_link(text: str) -> bool:
    """Whether the text is nothing but an address."""
    return bool(_LINK.fullmatch(bare_link(text)))


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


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


def decode(data: bytes) -> str:
    """The text of a file, in whichever encoding it was saved."""
    import chardet

    era = chardet.EncodingEra.MODERN_WEB  # with the encodings of DOS and mainframes, short files are misread
    found = chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, prefer_superset=True)
    return data.decode(found["encoding"] or "utf-8", "replace")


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
