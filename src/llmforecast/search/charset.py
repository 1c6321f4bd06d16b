"""A downloaded document's bytes as text."""

import codecs
import re
from collections import Counter
from contextlib import suppress

from llmforecast.common.errors import ServiceError
from llmforecast.common.text import decode

_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w-]+)""", re.I)
_OWN_CHARSET = re.compile(r"""<(?:meta[^<>]*charset|\?xml[^<>]*encoding)\s*=\s*["']?([\w-]+)""", re.I)
_BOMS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Browsers read these labels as larger character sets, and pages rely on it.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
# The letters beyond ASCII of each language, by the encoding that it is written in. The likeliest comes first.
_WESTERN = "àâæçéèêëîïôœùûüÿ äöüßé áéíñóúü áàâãçéêíóôõú àèéìíòóù àçéèíïòóúü åæøé åäöé áðéíóúýþæö äöõüšž"
_CENTRAL = "ąćęłńóśźż áčďéěíňóřšťúůýž áäčďéíĺľňóôŕšťúýž áéíóöőúüű čćđšž ăâîşţ"
_ALPHABETS = {
    "cp1252": _WESTERN,
    "cp1250": _CENTRAL,
    "iso8859_2": _CENTRAL,
    "cp1254": "çğıİöşüâî",
    "cp1257": "ąčęėįšųūž āčēģīķļņšūž",
}
_OTHER = ["cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_EAST_ASIAN = ["cp932", "euc_jp", "gb18030", "big5", "cp949"]
_SAMPLE_BYTES = 20_000
_MIN_EVIDENCE_BYTES = 30
_ASCII = bytes(range(128))
_KANA = re.compile("[\u3041-\u30ff]")
_STRAY_SIGN = re.compile(r"[\x80-\x9f\ufffd]|(?<=[^\W\d])[¡-¬¯-³¶¸¹¼-¿ˇ˘˛](?=[^\W\d])")  # inside a word
_UNKNOWN = "The page does not name its character encoding, and it cannot be told."


def decoded(body: bytes, content_type: str) -> str:
    """A byte order mark decides, then the header, then the document's declaration, and last the bytes."""
    labels = (_CHARSET.search(content_type), _OWN_CHARSET.search(body[:4096].decode("latin-1")))
    for label in () if body.startswith(_BOMS) else filter(None, labels):
        with suppress(LookupError, UnicodeError):
            name = codecs.lookup(label[1]).name
            if name not in ("ascii", "iso8859-1"):  # servers' defaults, which say nothing
                text = body.decode(_SUPERSETS.get(name, name), "replace")
                if _fits(text):
                    return text
    if body.startswith(_BOMS) or b"\0" in body[:4096] or _fits(body.decode(errors="replace")):
        return decode(body)
    encoding = _guess(body)
    return decode(body) if encoding == "cp1252" else body.decode(encoding, "replace")


def _fits(text: str) -> bool:
    """Whether at most a few of the characters beyond ASCII failed to decode."""
    lost = text.count("\ufffd")
    return not lost or 5 * lost < len(text) - len(text.encode("ascii", "ignore"))


def _guess(body: bytes) -> str:
    sample = b""
    for piece in re.finditer(rb"[^<>\n]+", body):  # markup and English would drown the words that tell
        sample += b"" if piece[0].isascii() else piece[0][:_SAMPLE_BYTES] + b"\n"
        if len(sample) > _SAMPLE_BYTES:
            break
    n_high = len(sample.translate(None, _ASCII))
    in_runs = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample)))
    if 4 * in_runs <= n_high:  # accents stand among plain letters
        encoding = min(_ALPHABETS, key=lambda name: _misfits(sample, name))
        if (
            10 * n_high > len(sample) and 8 * _misfits(sample, encoding) > n_high
        ):  # an encoding not listed here
            raise ServiceError(_UNKNOWN)
        return encoding
    if n_high < _MIN_EVIDENCE_BYTES:
        raise ServiceError(_UNKNOWN)
    from charset_normalizer import from_bytes

    matches = list(from_bytes(sample, cp_isolation=_OTHER + _EAST_ASIAN, preemptive_behaviour=False))
    japanese = (
        m for m in matches if m.encoding in _EAST_ASIAN[:2] and 6 * len(_KANA.findall(str(m))) > n_high
    )
    if (best := next(japanese, matches[0] if matches else None)) is None:
        raise ServiceError(_UNKNOWN)
    return best.encoding


def _misfits(sample: bytes, encoding: str) -> float:
    """How many characters no one language explains. charset-normalizer confuses the Latin encodings."""
    text = sample.decode(encoding, "replace")
    letters = Counter(c for c in text if not c.isascii() and c.isalpha() and c not in "ªºµ")
    foreign = min(
        sum(n for letter, n in letters.items() if letter not in alphabet + alphabet.upper())
        for alphabet in _ALPHABETS[encoding].split()
    )
    signs = len(_STRAY_SIGN.findall(text))
    # English pages name people and places of many languages.
    return (foreign + signs) / 2 - 1 if encoding == "cp1252" and not signs else foreign + signs
