"""The command line: parse, call the library, render.

`--help` and each completion load every command's module, so those must import little. They reach the modules of
`client` as `actions.NAME`, and those of `report` as `views.NAME`, which imports each on first use.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING


class _LazyPackage:
    def __init__(self, package: str) -> None:
        self._package = package

    def __getattr__(self, module: str) -> ModuleType:
        return import_module(f"{self._package}.{module}")


if TYPE_CHECKING:  # mypy knows only these modules, and those that they import
    import llmforecast.client.accuracy
    import llmforecast.client.bench
    import llmforecast.client.evals
    import llmforecast.client.markets
    import llmforecast.client.scoring
    import llmforecast.client.selfcast
    import llmforecast.client.setup
    import llmforecast.report.bench
    import llmforecast.report.evals
    import llmforecast.report.markets
    import llmforecast.report.scores
    import llmforecast.report.selfcast
    import llmforecast.report.watch

    actions, views = llmforecast.client, llmforecast.report
else:
    actions, views = _LazyPackage("llmforecast.client"), _LazyPackage("llmforecast.report")
