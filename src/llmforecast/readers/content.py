"""What every reader returns."""

from dataclasses import dataclass
from datetime import datetime

Links = tuple[tuple[str, str], ...]  # anchor text and address

MAX_TITLE_CHARS = 200


@dataclass(frozen=True)
class Content:
    """What a document says, wherever it came from."""

    text: str
    title: str = ""
    published: datetime | None = None
    modified: datetime | None = None
    stated: tuple[str, ...] = ()  # every date in a page's metadata or a mail's headers, as written
    packed: datetime | None = None  # when a program wrote an Office file, if it left its template's dates
    links: Links = ()  # addresses may be relative
    redirect: str = ""  # where a page sends its reader at once
