"""The addresses that a text names, and which of them a model means."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from llmforecast.net.services import is_web_address

ADDRESS = re.compile(
    r"(?:https?://|\bwww\.)(?:[^\s<>\"'’“”()\[\]|。，]|\([^\s()]*\)|['’](?!s\b)(?=\w))+", re.IGNORECASE
)
BARE_SITE = re.compile(
    r"(?<![\w./@-])(?:[a-z0-9-]+\.)+(?:com|org|gov|net|int|edu|info|[a-z]{2})\b(?:/[^\s<>\"')]*)?",
    re.IGNORECASE,
)


def _unescaped(text: str) -> str:
    """The text without Markdown's escapes, which Metaculus's questions have in their addresses."""
    return re.sub(r"\\([_&()*~#])", r"\1", text).replace("&amp;", "&")


def addresses_in(text: str, *, bare: bool = True) -> Iterator[str]:
    """Each address as it is written, less the punctuation after it. `bare` takes in those such as bls.gov/cpi."""
    text = _unescaped(text)
    found = ADDRESS.findall(text) + (BARE_SITE.findall(ADDRESS.sub(" ", text)) if bare else [])
    return (address.rstrip(".,;:!?*`") for address in found)


def _identity(address: str) -> str:
    """An address without its scheme, www, fragment and last slash."""
    address = _unescaped(address).partition("#")[0]
    host, _, path = re.sub(r"^(https?://)?(www\.)?", "", address, flags=re.I).partition("/")
    return f"{host.lower()}/{unquote(path).rstrip('/')}"


def known_address(asked: str, known: Iterable[str]) -> str | None:
    """The known address that is meant, in its own spelling, so that nothing of the model's is sent."""
    wanted = {_identity(asked), _identity(asked.rstrip(".,;:!?"))}
    for address in known:
        url = (address if "://" in address else f"https://{address}").partition("#")[0]
        if _identity(url) in wanted and is_web_address(url):
            return url
    return None
