"""Adapters that other packages offer through entry points. One is imported only when it is chosen."""

import logging
from importlib.metadata import EntryPoint, distributions
from typing import TypeVar

from llmforecast.common.errors import ConfigError, ForecastError, describe_exception

T = TypeVar("T")
log = logging.getLogger(__name__)


def installed(group: str) -> dict[str, EntryPoint]:
    """The entry points of a group, by lower-case name. The first on `sys.path` wins."""
    found: dict[str, EntryPoint] = {}
    for package in distributions():
        try:
            points = package.entry_points.select(group=group)
        except Exception as error:  # `entry_points()` would let one damaged file hide every plug-in
            log.info("skipped a package whose entry points cannot be read: %r", error)
            continue
        for point in points:
            found.setdefault(point.name.lower(), point)
    return found


def build_plugin(point: EntryPoint, kind: type[T], *args: str, **options: str) -> T:
    """The object that the entry point names, or what its class or function gives."""
    label = f"The plug-in {point.name!r} ({point.value})"
    try:
        found = point.load()
        adapter = found(*args, **options) if callable(found) or args or options else found
    except ForecastError:
        raise
    except (Exception, SystemExit) as error:
        cause = describe_exception(error)
        raise ConfigError(f"{label} failed to start ({cause}): repair it, or choose another.") from error
    if not isinstance(adapter, kind):
        raise ConfigError(f"{label} does not give a {kind.__name__}: repair it, or choose another.")
    if getattr(adapter, "name", None) == getattr(kind, "name", None):
        # Runs, resumed batches and pacing tell adapters apart by name.
        vars(adapter)["name"] = ":".join([point.name.lower(), *args])
    return adapter
