"""How commands are declared: the flags that they share, their groups and help, and what the shell offers for a value.

It imports little, since `--help` and each key press wait for it.
"""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, replace
from difflib import get_close_matches
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer import Argument, Context, Option
from typer.core import TyperCommand, TyperGroup

from llmforecast.common.text import one_line
from llmforecast.report.prose import flag_of, note, warn
from llmforecast.settings.config import Config, Limits, ModelConfig, Settings, flagged
from llmforecast.settings.env import default_home


def words(text: str) -> Callable[[], list[str]]:
    return lambda: text.split()


def run_ids(incomplete: str) -> list[str]:
    """The ids of the saved runs, newest first. With no match, the shell offers files."""
    paths = sorted(default_home().glob("runs/[!.]*.json"), reverse=True)
    return [path.stem.rpartition("-")[2][: max(8, len(incomplete))] for path in paths]


def labels() -> list[str]:
    return sorted(path.name for path in default_home().glob("eval_runs/[!.]*") if path.is_dir())


def tasks() -> list[str]:
    from llmforecast.client.selfcast import task_names

    return list(task_names())


Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that llmforecast did not write.")]
Runs = Annotated[
    str | None,
    Argument(
        metavar="[PATH]",
        help="A run's file or id, or a folder of runs. Default: the saved runs.",
        autocompletion=run_ids,
    ),
]
RunName = Annotated[
    str,
    Argument(
        metavar="RUN",
        help="A run's file, or the start of its id or of its question's.",
        autocompletion=run_ids,
    ),
]
Folder = Annotated[Path | None, Argument(metavar="[PATH]", help="A folder of runs. Default: the saved runs.")]
NoJudge = Annotated[bool, Option("--no-judge", help="Call no model, and skip P, S and N.")]


@dataclass(frozen=True)
class Flags:
    """The flags of a group of settings: those in `only` if it names any, less `without`, with other `help`.

    With `defaults`, variables and files give a value for those that are not typed, and for the `unflagged`.
    """

    settings: type[Settings]
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    help: dict[str, str] = field(default_factory=dict)
    defaults: bool = True
    unflagged: tuple[str, ...] = ("monthly_budget",)

    def parameters(self) -> list[Parameter]:
        """The flags as parameters. Each defaults to None, which leaves the choice to the library."""
        names = set(self.only or self.settings.__dataclass_fields__) - set(self.without)
        return [self._parameter(each) for each in flagged(self.settings) if each.name in names]

    def _parameter(self, setting: Field[Any]) -> Parameter:
        name, about = setting.name, setting.metadata
        kind, flag = about.get("flag_type", setting.type), flag_of(name)
        negatable = bool in (kind, *get_args(kind)) and setting.default is not False
        option = Option(
            f"{flag}/--no{flag[1:]}" if negatable else flag,
            metavar=about["metavar"],
            help=self.help.get(name, about["help"]),
            autocompletion=words(about["values"]) if "values" in about else None,
            rich_help_panel=about.get("section", _section(name)),
        )
        return _keyword(name, Annotated[kind | None, option])


COST, LIMITS, CONFIG = Flags(Limits, only=("max_cost",)), Flags(Limits), Flags(Config)
JUDGE = Flags(
    ModelConfig,
    only=("provider", "model", "base_url", "token_price"),
    help={
        "provider": "The judge's provider. Default: deepseek, else any with a key.",
        "model": "The judge. Default: the provider's cheap model.",
        "base_url": "An OpenAI-compatible server that runs the judge.",
    },
    defaults=False,
)
Profile = Annotated[
    str | None, Option(metavar="NAME", help="Take defaults from [profiles.NAME] in llmforecast.toml.")
]


def _keyword(name: str, annotation: Any, default: Any = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _section(name: str) -> str | None:
    """Where the help lists a flag. The common ones come first, with the command's own."""
    if name in ("provider", "model", "search", "trials", "max_cost", "dry_run"):
        return None
    if name in ("ensemble", "escalate", "supervise"):
        return "Several models"
    if name in ModelConfig.__dataclass_fields__ or name == "concurrency":
        return "The model"
    return "The research" if name in Config.__dataclass_fields__ else "The other parts"


def _settings(group: Flags, typed: dict[str, Any], profile: str | None, command: str) -> Settings:
    from llmforecast.settings.defaults import local_notices, with_defaults

    settings = group.settings.of(**typed)
    if not group.defaults:
        return settings
    settings = with_defaults(settings, profile, only=[*typed, *group.unflagged])
    for notice in local_notices(settings):
        note(notice)
    return replace(settings, command=command) if isinstance(settings, Limits) else settings


def with_flags(**groups: Flags) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags of these groups. It receives each group's settings, checked, under that name."""

    def add(command: Callable[..., None]) -> Callable[..., None]:
        added = {name: group.parameters() for name, group in groups.items()}

        @wraps(command)
        def run(profile: str | None, context: Context, **values: Any) -> None:
            for name, group in groups.items():
                typed = {flag.name: values.pop(flag.name) for flag in added[name]}
                values[name] = _settings(group, typed, profile, context.command_path.partition(" ")[2])
            command(**values)

        parameters = []
        for own in signature(command).parameters.values():
            parameters += added.get(own.name, [_keyword(own.name, own.annotation, own.default)])
        parameters += [_keyword("profile", Profile), _keyword("context", Context)]
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return add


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
