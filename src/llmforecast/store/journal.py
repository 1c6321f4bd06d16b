"""The journal of an unfinished run: a JSON document whose every change is appended to a file as one line."""

import json
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import cache
from io import FileIO
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError

from llmforecast.common.errors import InputError, StoreError
from llmforecast.common.tasks import AsyncCache
from llmforecast.core.events import ignore
from llmforecast.store.files import cannot_write, check_format, read_bytes, to_json

log = logging.getLogger(__name__)

JOURNAL_FORMAT = 1
_ABSENT = object()
T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
Place = tuple[str | int, ...]


class Journal:
    """Values by key. With no `path` they stay in memory, and a write that fails is reported to `on_error`.

    The first line is the format. Each other is a list of `[place, value]`, which counts only if it is whole.
    A line is with the system before `put` returns, so it outlasts any kill, though not a power cut.
    """

    def __init__(self, path: Path | None = None, on_error: Callable[[StoreError], None] = ignore) -> None:
        self._path, self._on_error = path, on_error
        self._file: FileIO | None = None
        self._sound_bytes = 0
        self._failed = False
        self.values: dict[str, Any] = {}
        self._cache: AsyncCache[Any] = AsyncCache()
        if path and path.exists():
            self._replay(path)

    def put(self, values: dict[str, Any]) -> None:
        """Set these keys, all or none. The values are JSON data that nothing will change afterwards."""
        changes = [c for key, value in values.items() for c in _diff(self.values.get(key), value, (key,))]
        self.values |= values
        if changes and self._path and not self._failed:
            try:
                self._append(self._path, changes)
            except OSError as error:
                self._failed = True
                self._on_error(cannot_write(self._path, error))

    def restore(self, key: str, shape: type[T]) -> T | None:
        """What is held under a key, if it can be read."""
        with suppress(ValidationError, KeyError):
            return cast(T, _adapter(shape).validate_python(self.values[key]))
        return None

    async def cached(self, key: str, shape: type[T], work: Callable[[], Awaitable[T]]) -> T:
        """The result of paid work, which is done once however many trials and attempts at the run ask for it."""

        async def restored_or_done() -> T:
            if (value := self.restore(key, shape)) is None:
                value = await work()
                with suppress(PydanticSerializationError):  # a plug-in's odd value serves this process only
                    self.put({key: _adapter(shape).dump_python(value, mode="json", warnings=False)})
            return value

        return cast(T, await self._cache.get(key, restored_or_done))

    def close(self, *, delete: bool = False) -> None:
        if self._file:
            self._file.close()
        if delete and self._path:
            with suppress(OSError):
                self._path.unlink()

    def _append(self, path: Path, changes: list[tuple[Place, Any]]) -> None:
        lines: list[object] = [changes]
        if self._file is None:
            path.parent.mkdir(exist_ok=True)
            self._file = path.open("ab", buffering=0)
            self._file.truncate(self._sound_bytes)
            lines = lines if self._sound_bytes else [{"format": JOURNAL_FORMAT}, changes]
        data = "".join(to_json(line, indent=None) for line in lines).encode()
        while data:
            data = data[self._file.write(data) :]

    def _replay(self, path: Path) -> None:
        *lines, _cut_short = read_bytes(path).split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                if number > 1:
                    for place, value in json.loads(line):
                        _set(self.values, place, value)
                else:
                    check_format(path, json.loads(line)["format"], JOURNAL_FORMAT)
            except InputError:
                raise
            except (ValueError, TypeError, LookupError, RecursionError):
                log.warning(
                    "%s is damaged at line %d, so the steps from there on are paid for again.", path, number
                )
                return
            self._sound_bytes += len(line) + 1


def _diff(old: Any, new: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    """What to set in `old` to make it `new`. Objects and lists that only grow are not written again."""
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys() and old:
        for key, value in new.items():
            yield from _diff(old.get(key, _ABSENT), value, (*place, key))
    elif isinstance(old, list) and isinstance(new, list) and 0 < len(old) <= len(new):
        for n, value in enumerate(new):
            yield from _diff(old[n] if n < len(old) else _ABSENT, value, (*place, n))
    else:
        yield place, new


def _set(data: Any, place: Place, value: Any) -> None:
    for step in place[:-1]:
        data = data[step]
    if isinstance(data, list) and place[-1] == len(data):
        data.append(value)
    else:
        data[place[-1]] = value
