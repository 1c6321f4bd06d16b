"""The headers and body of a saved e-mail."""

import codecs
import email
import email.policy
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import decode, one_line
from llmforecast.search.extract import Content, extract

_HEADERS = ("Subject", "From", "To", "Cc", "Date")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_STUB_CHARS = 300  # a shorter plain part may only say to read the HTML one


def read_mail(body: bytes) -> Content:
    if body.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # saved by an editor
        body = decode(body).encode()
    body = body.replace(b"\0", b"").lstrip()  # a stray NUL would make the text pass for binary
    message = email.message_from_bytes(body, policy=email.policy.default)
    if message.get_content_type() in _ENCRYPTED:
        raise ServiceError("encrypted")
    if not any(name in message for name in _HEADERS):
        raise ServiceError("not an e-mail")
    raw = [(name.lower(), " ".join(str(value).split())) for name, value in message.raw_items()]
    stated = tuple(value for name, value in raw if name in ("date", "resent-date"))
    # The servers' times, for a sender whose clock is behind.
    received = (clock.parse_time(value.rpartition(";")[2]) for name, value in raw if name == "received")
    arrived = max(filter(None, received), default=None)
    return Content(_message(message), _header(message, "Subject"), modified=arrived, stated=stated)


def _header(message: Any, name: str) -> str:
    """A header as written. Parsed as addresses, `Lee, Ann <a@b.c>` or a malformed one would lose words."""
    values = (value for key, value in message.raw_items() if key.lower() == name.lower())
    written = decode(", ".join(values).encode("utf-8", "surrogateescape"))
    return one_line(str(email.policy.default.header_factory("Subject", " ".join(written.split()))), 1000)


def _message(message: Any) -> str:
    headers = [f"{name}: {value}" for name in _HEADERS if (value := _header(message, name))]
    return "\n".join([*headers, "", _body(message)])


def _body(part: Any) -> str:
    kind = part.get_content_type()
    if kind == "message/rfc822" and part.is_multipart():
        return "[Forwarded message]\n" + _message(part.get_payload(0))
    if kind == "multipart/alternative" and part.is_multipart():
        best = ""
        for version in part.get_payload():
            if len(best) < _STUB_CHARS:
                best = max(best, _body(version), key=len)
        return best
    if part.is_multipart():
        return "\n\n".join(filter(None, map(_body, part.get_payload())))
    if part.is_attachment() or not kind.startswith(("text/plain", "text/html", "multipart/")):
        name = part.get_filename()
        return f"[Attachment, not read: {one_line(name)}]" if name else ""
    payload = part.get_payload(decode=True)
    kind = kind if kind == "text/html" else "text/plain"
    try:
        return extract(payload, f"{kind}; charset={part.get_content_charset('')}").text
    except ServiceError:
        return "[Not read.]" if payload.strip() else ""
