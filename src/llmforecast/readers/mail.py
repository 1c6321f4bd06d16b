"""The text, subject and dates of an e-mail."""

import codecs
import email
import email.policy
import re
from email.headerregistry import HeaderRegistry
from typing import Any

from w3lib.encoding import html_to_unicode

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError
from llmforecast.common.text import one_line
from llmforecast.readers.content import Content
from llmforecast.readers.html import drop_unseen, parse, to_text

_HEADERS = ("Subject", "From", "To", "Cc", "Date")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
# Headers stay as written. Parsed as addresses, `Lee, Ann <a@b.c>` or a malformed one would lose words.
_POLICY = email.policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))


def read_mail(body: bytes) -> Content:
    message = email.message_from_bytes(body.removeprefix(codecs.BOM_UTF8).lstrip(), policy=_POLICY)
    if message.get_content_type() in _ENCRYPTED:
        raise ServiceError("encrypted")
    if not any(name in message for name in _HEADERS):
        raise ServiceError("not an e-mail")
    stated = tuple(map(str, message.get_all("Date", []) + message.get_all("Resent-Date", [])))
    # The servers' times, for a sender whose clock is behind.
    received = (clock.parse_time(value.rpartition(";")[2]) for value in message.get_all("Received", []))
    arrived = max(filter(None, received), default=None)
    return Content(_message(message), one_line(message.get("Subject", "")), modified=arrived, stated=stated)


def _message(message: Any) -> str:
    headers = [f"{name}: {one_line(value, 1000)}" for name in _HEADERS for value in message.get_all(name, [])]
    return "\n".join([*headers, "", _body(message)])


def _body(part: Any) -> str:
    kind = part.get_content_type()
    if kind == "message/rfc822" and part.is_multipart():
        return "[Forwarded message]\n" + _message(part.get_payload(0))
    if (
        kind == "multipart/alternative" and part.is_multipart()
    ):  # a plain part may only say to read the HTML one
        return max(map(_body, part.get_payload()), key=len, default="")
    if part.is_multipart():
        return "\n\n".join(filter(None, map(_body, part.get_payload())))
    if part.get_content_disposition() == "attachment" or not re.match("text/(?:plain|html)|multipart/", kind):
        name = part.get_filename()
        return f"[Attachment, not read: {one_line(name)}]" if name else ""
    text = html_to_unicode(f"charset={part.get_content_charset('')}", part.get_payload(decode=True))[1]
    if kind != "text/html":
        return text.strip()
    drop_unseen(root := parse(text))
    return to_text(root)
