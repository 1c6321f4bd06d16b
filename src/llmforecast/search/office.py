"""What Word and Excel files share: a zip archive, with a title and dates in its metadata."""

import io
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from xml.etree import ElementTree

from llmforecast.common import clock
from llmforecast.common.errors import ServiceError

MAX_UNPACKED_BYTES = 200_000_000
MAX_XML_BYTES = 50_000_000
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_METADATA = "docProps/core.xml"
# The dates of blank documents that libraries copy: python-docx's, and two of Excel's.
_TEMPLATE_DAYS = (date(2013, 12, 23), date(2006, 9, 16), date(2015, 6, 5))
_ZONE_SLACK = timedelta(days=1)  # a zip archive's times are local


@dataclass(frozen=True)
class Metadata:
    """`packed` is when a program last wrote the archive, if it left the dates as its template had them."""

    title: str
    modified: datetime | None
    packed: datetime | None


def open_archive(body: bytes) -> zipfile.ZipFile:
    """The archive, if it is whole and within the limits."""
    if body.startswith(_OLE_SIGNATURE):
        raise ServiceError("encrypted, or in the format of Office 2003")
    archive = zipfile.ZipFile(io.BytesIO(body))
    members = archive.infolist()
    xml = [member for member in members if member.filename.endswith((".xml", ".rels"))]
    for some, limit, what in ((members, MAX_UNPACKED_BYTES, "data"), (xml, MAX_XML_BYTES, "text and markup")):
        if sum(member.file_size for member in some) > limit:
            raise ServiceError(f"more than {limit / 1e6:g} MB of {what} when unpacked")
    if archive.testzip():  # which also finds a size that is understated
        raise ServiceError("damaged")
    return archive


def read_metadata(archive: zipfile.ZipFile) -> Metadata:
    """What the file itself states. python-docx and openpyxl would make up a title and dates where it has none."""
    fields: dict[str, str] = {}
    with suppress(KeyError, ElementTree.ParseError):
        root = ElementTree.fromstring(archive.read(_METADATA))
        fields = {element.tag.rpartition("}")[2]: element.text or "" for element in root}
    created, modified = (clock.parse_time(fields.get(name)) for name in ("created", "modified"))
    # The day of creation alone says nothing of later edits.
    modified = modified and max(modified, created or modified)
    if modified and (modified.date() in _TEMPLATE_DAYS or modified.year <= 1980):
        modified = None
    packed = _packed(archive)
    stale = packed and (modified is None or packed - modified > _ZONE_SLACK)
    return Metadata(fields.get("title", "").strip(), modified, packed if stale else None)


def _packed(archive: zipfile.ZipFile) -> datetime | None:
    with suppress(ValueError):
        moment = datetime(*max(member.date_time for member in archive.infolist()), tzinfo=UTC)
        return moment if moment.year > 1980 else None  # Office itself writes 1980
    return None


def table_row(cells: list[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"
