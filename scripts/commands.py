"""Write docs/commands.md from `--help`: uv run python -m scripts.commands"""

import re
from pathlib import Path

import typer

from llmforecast.cli.main import app
from llmforecast.report.prose import FLAGS
from llmforecast.settings.config import Config, Limits

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
_HEAD = """# Commands

This page is made from `--help` by `uv run python -m scripts.commands`.

Results go to stdout and progress to stderr. The exit code is 0 when done, 1 when failed or incomplete, 2 for
bad usage, input or configuration, and 130 when interrupted. With `--json`, a command that fails before it has a result
prints `{"error": "...", "exit_code": 2}`. Of a repeated flag that takes one value the last counts, with a warning.

With `llmforecast` on your PATH, as after `uv tool install .`,
`llmforecast --install-completion` sets up bash, zsh, fish or PowerShell.
"""


def contexts(command=None, name="llmforecast", parent=None):
    """Every command and group, depth first."""
    command = command or typer.main.get_command(app)
    settings = command.context_settings | {"terminal_width": 100}
    context = command.context_class(command, parent=parent, info_name=name, **settings)
    yield context
    for child in command.list_commands(context) if hasattr(command, "list_commands") else ():
        yield from contexts(command.get_command(context, child), child, context)


def _records(context):
    """Each flag's line of help, by its first name."""
    options = (p for p in context.command.get_params(context) if p.param_type_name == "option")
    return {option.opts[0]: record for option in options if (record := option.get_help_record(context))}


def _own_help(context, shared):
    """A command's help, with the shared flags only named. One that it explains in other words stays."""
    taken = [flag for flag, record in _records(context).items() if shared.get(flag) == record]
    options = [p for p in context.command.params if p.opts[0] in taken]
    for option in options:
        option.hidden = True
    text = re.sub(r"\n  -h, --help .*", "", context.get_help()).replace("\nOptions:\n\n", "\n")
    for option in options:
        option.hidden = False
    lacking = [flag for flag in shared if flag not in taken]
    if len(lacking) < len(taken):
        named = "all but " + ", ".join(f"`{flag}`" for flag in lacking) if lacking else "all"
    else:
        named = ", ".join(f"`{flag}`" for flag in taken)
    block = f"```text\n{text.removesuffix('Options:').rstrip()}\n```\n"
    return f"{block}\n[Shared flags](#shared-flags): {named}.\n" if taken else block


def page() -> str:
    every = list(contexts())
    batch = next(context for context in every if context.command_path == "llmforecast batch")
    names = {
        FLAGS[name] for group in (Config, Limits) for name in group.__dataclass_fields__ if name in FLAGS
    }
    shared = {
        flag: record for flag, record in _records(batch).items() if flag in {*names, "--json", "--profile"}
    }
    formatter = batch.make_formatter()
    formatter.write_dl(list(shared.values()))
    sections = (f"\n## {context.command_path}\n\n{_own_help(context, shared)}" for context in every)
    return f"{_HEAD}\n## Shared flags\n\n```text\n{formatter.getvalue()}```\n{''.join(sections)}"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
