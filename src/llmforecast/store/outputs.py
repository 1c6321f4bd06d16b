"""Writing to a path that the user named, without replacing anything of theirs.

The home keeps a hash of each file that was written so. A file that still matches its hash may be replaced.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from llmforecast.common.errors import InputError, StoreError
from llmforecast.common.text import digest
from llmforecast.settings.env import default_home
from llmforecast.store.files import read_bytes, read_text, write_atomically


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _record_of(path: Path) -> Path:
    return default_home() / ".written" / digest(str(path.resolve()))


def is_ours(path: Path) -> bool:
    with suppress(InputError):
        return _hash(read_bytes(path)) in read_text(_record_of(path)).split()
    return False


def refuse_replacing(path: Path | None, overwrite: bool) -> None:
    """Raise if writing to a path would lose a file that llmforecast did not write, or that was changed since."""
    if path and not overwrite and path.is_file() and path.stat().st_size and not is_ours(path):
        raise InputError(
            f"{path} exists, and is not as llmforecast wrote it. Give another name, or `overwrite` to replace it."
        )


def write_output(path: Path, content: str | bytes, overwrite: bool) -> None:
    """Write a file, unless that would lose one of the user's. It is checked again, as work may have taken hours."""
    refuse_replacing(path, overwrite)
    data = content if isinstance(content, bytes) else content.encode("utf-8", "replace")
    # The old hash stays too, in case of a kill before the new file is in place.
    hashes = [_hash(data), *([_hash(read_bytes(path))] if is_ours(path) else [])]
    with suppress(StoreError):  # with a read-only home, the next time will ask for `overwrite`
        write_atomically(_record_of(path), " ".join(hashes))
    write_atomically(path, data)
