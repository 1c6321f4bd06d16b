"""Write docs/commands.md from `--help`: uv run python -m scripts.commands"""

from pathlib import Path

import typer

from llmforecast.cli.main import app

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


def page() -> str:
    sections = (f"\n## {c.command_path}\n\n```text\n{c.get_help()}\n```\n" for c in contexts())
    return _HEAD + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
