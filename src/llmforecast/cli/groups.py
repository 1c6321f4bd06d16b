"""How a group of commands lists them: each with its summary and an example, both from its docstring."""

import inspect
import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from llmforecast.common.text import one_line
from llmforecast.report.prose import warn

_NAME_WIDTH = 16


def help_of(command: Any) -> str:
    """The help of a function, or of a Typer group, which borrows its first command's example."""
    if not isinstance(command, typer.Typer):
        return inspect.getdoc(command) or ""
    return f"{command.info.help}\n{example_in(help_of(command.registered_commands[0].callback))}"


def example_in(text: str) -> str:
    lines = (line.strip() for line in text.splitlines())
    return next((line for line in lines if line.startswith("llmforecast ")), "")


def write_commands(formatter: Any, title: str, commands: Iterable[tuple[str, str]]) -> None:
    """List commands under a title. `commands` are names with their whole help."""
    with formatter.section(title):
        for name, text in commands:
            formatter.write_dl([(name.ljust(_NAME_WIDTH - 2), text.partition("\n")[0])])
            if example := example_in(text):
                formatter.write(_continued(example, " " * (_NAME_WIDTH + 2), formatter.width))


def _continued(example: str, indent: str, width: int) -> str:
    """An example, broken before a flag as a shell allows, so that it can still be pasted."""
    first, *flags = re.split(r" (?=--)", example)
    lines = [f"{indent}$ {first}"]
    for flag in flags:
        if len(f"{lines[-1]} {flag}") <= width:
            lines[-1] += f" {flag}"
        else:
            lines.append(f"{indent}    {flag}")
    return " \\\n".join(lines) + "\n"


class Command(TyperCommand):
    """Lists its common flags first, and the others in sections."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                title = getattr(parameter, "rich_help_panel", None)
                sections.setdefault(title if isinstance(title, str) else usual, []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


class _Group(typer.Typer):
    def command(self, *args: Any, **options: Any) -> Any:
        return super().command(*args, cls=Command, **options)


class CommandGroup(TyperGroup):
    """Shows its help for `help` or no command, and suggests the nearest for one that is misspelt."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        def text(command: Any) -> str:
            inner = next(iter(getattr(command, "commands", {}).values()), None)
            return f"{command.help}\n{inner.help if inner else ''}"

        write_commands(
            formatter, "Commands", ((name, text(command)) for name, command in self.commands.items())
        )

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and args[:1] in ([], ["help"]):
            args = [*args[1:], "--help"]
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        names = self.list_commands(ctx)
        if (
            args[0] not in names
            and not ctx.resilient_parsing
            and (near := get_close_matches(args[0], names, 1))
        ):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {near[0]!r}?")
        name, command, rest = super().resolve_command(ctx, args)
        if command and not (ctx.resilient_parsing or isinstance(command, TyperGroup)):
            _warn_of_repeats(command, rest)
        return name, command, rest


def _warn_of_repeats(command: Any, args: list[str]) -> None:
    """Name each flag that takes one value and was given several, since only the last counts."""
    try:
        values, _, order = command.make_parser(command.context_class(command)).parse_args(list(args))
    except typer.TyperException:  # the command's own parsing says what is wrong
        return
    for option, times in Counter(order).items():
        if times > 1 and not option.multiple and (option.secondary_opts or not option.is_flag):
            flag, last = (
                option.opts[0],
                one_line(re.sub(r"(?<=//)[^/]*@|\?.*", "", str(values[option.name])), 60),
            )
            remedy = " To use several, join them with commas." if flag == "--search" else ""
            warn([f"{flag} is given {times} times, and only the last counts ({last}).{remedy}"])


def group(summary: str) -> typer.Typer:
    return _Group(cls=CommandGroup, help=summary, rich_markup_mode=None)
