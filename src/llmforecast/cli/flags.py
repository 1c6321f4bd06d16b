"""How commands are declared: their flags, their groups and help, and what the shell offers for a value.

A command is a plain function. A parameter whose default is an `argument`, `option` or `switch` is its own. One that is
annotated with `Flags` adds the flags of a group of settings, and receives those settings, checked. The parameter
`client` receives a client that is opened with them. `--json` is added to each command, and sets `STDOUT.wants_json`.
"""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import Field, dataclass, field, replace
from inspect import Parameter, Signature, signature
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, get_args

import typer
from typer import Argument, Context, Option
from typer.core import TyperCommand, TyperGroup

from llmforecast.cli import actions
from llmforecast.cli.output import STDOUT, open_client
from llmforecast.common.text import one_line
from llmforecast.report.prose import flag_of, note, warn
from llmforecast.settings.config import Config, Limits, ModelConfig, Settings, flagged
from llmforecast.settings.env import default_home

if TYPE_CHECKING:
    from llmforecast.client.clients import CommandClient

_NAME_WIDTH = 16  # of the first column in a list of commands


def argument(metavar: str, text: str, default: Any = ..., **more: Any) -> Any:
    """A positional argument, which is required unless it has a default. `more` is for typer."""
    return Argument(default, metavar=metavar, help=text, **more)


def option(metavar: str, text: str, default: Any = None, flag: str = "", **more: Any) -> Any:
    """A flag that takes a value. It has the name of its parameter, unless `flag` gives one or several."""
    return Option(default, *flag.split(), metavar=metavar, help=text, **more)


def switch(flag: str, text: str) -> Any:
    """A flag that takes no value, and is off unless it is given."""
    return Option(False, flag, help=text)


def words(text: str) -> Callable[[], list[str]]:
    return lambda: text.split()


def run_ids(incomplete: str) -> list[str]:
    """The ids of the saved runs, newest first. With no match, the shell offers files."""
    paths = sorted(default_home().glob("runs/[!.]*.json"), reverse=True)
    return [path.stem.rpartition("-")[2][: max(8, len(incomplete))] for path in paths]


def labels() -> list[str]:
    return sorted(path.name for path in default_home().glob("eval_runs/[!.]*") if path.is_dir())


def tasks() -> list[str]:
    return list(actions.selfcast.task_names())


OVERWRITE = switch("--overwrite", "Replace a file that llmforecast did not write.")
RUNS = argument(
    "[PATH]",
    "A run's file or id, or a folder of runs. Default: the saved runs.",
    None,
    autocompletion=run_ids,
)
RUN = argument("RUN", "A run's file, or the start of its id or of its question's.", autocompletion=run_ids)
FOLDER = argument("[PATH]", "A folder of runs. Default: the saved runs.", None)
_JSON = switch("--json", "Print the result as JSON.")
_PROFILE = option("NAME", "Take defaults from [profiles.NAME] in llmforecast.toml.")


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
        declared = option(
            about["metavar"],
            self.help.get(name, about["help"]),
            flag=f"{flag}/--no{flag[1:]}" if negatable else flag,
            autocompletion=words(about["values"]) if "values" in about else None,
            rich_help_panel=about.get("section", _section(name)),
        )
        return _keyword(name, kind | None, declared)

    def read(self, values: dict[str, Any], profile: str | None, command: str) -> Any:
        """The group's settings, from the values of a command's flags."""
        from llmforecast.settings.defaults import local_notices, with_defaults

        typed = {flag.name: values[flag.name] for flag in self.parameters()}
        settings = self.settings.of(**typed)
        if not self.defaults:
            return settings
        settings = with_defaults(settings, profile, only=[*typed, *self.unflagged])
        for notice in local_notices(settings):
            note(notice)
        return replace(settings, command=command) if isinstance(settings, Limits) else settings


COST, LIMITS, CONFIG = Flags(Limits, only=("max_cost",)), Flags(Limits), Flags(Config)
_JUDGE = Flags(
    ModelConfig,
    only=("provider", "model", "base_url", "token_price"),
    help={
        "provider": "The judge's provider. Default: deepseek, else any with a key.",
        "model": "The judge. Default: the provider's cheap model.",
        "base_url": "An OpenAI-compatible server that runs the judge.",
    },
    defaults=False,
)
Judge = Annotated[ModelConfig, _JUDGE]
# A client's annotation gives the flags of its limits, and then those of its config.
Client: TypeAlias = "CommandClient"
CappedClient = Annotated[Client, COST]
BatchClient = Annotated[Client, LIMITS, CONFIG]


def _keyword(name: str, annotation: Any, default: Any) -> Parameter:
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


def _build_command(name: str, function: Callable[..., None]) -> Any:
    """The command that parses a function's flags, and calls it."""
    declared = signature(function).parameters.values()
    own = [_keyword(p.name, p.annotation, p.default) for p in declared if p.default is not p.empty]
    groups = {p.name: get_args(p.annotation)[1:] for p in declared if p.default is p.empty}
    shared = [flag for each in groups.values() for group in each for flag in group.parameters()]

    def run(context: Context, as_json: bool = False, profile: str | None = None, **values: Any) -> None:
        STDOUT.wants_json, path = as_json, context.command_path.partition(" ")[2]
        arguments = {flag.name: values[flag.name] for flag in own}
        for parameter, each in groups.items():
            settings = [group.read(values, profile, path) for group in each]
            arguments[parameter] = open_client(*settings) if parameter == "client" else settings[0]
        function(**arguments)

    parameters = [_keyword("context", Context, None), *own]
    if name != "mcp":  # whose stdout carries the protocol
        parameters.append(_keyword("as_json", bool, _JSON))
    if shared:
        parameters += [*shared, _keyword("profile", str | None, _PROFILE)]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    holder = typer.Typer(rich_markup_mode=None, add_completion=False)
    holder.command(name, cls=_Command, help=inspect.getdoc(function))(run)
    return typer.main.get_command(holder)


def example_in(text: str) -> str:
    lines = (line.strip() for line in text.splitlines())
    return next((line for line in lines if line.startswith("llmforecast ")), "")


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


class _Command(TyperCommand):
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


class CommandGroup(TyperGroup):
    """Builds a command only when it is asked for, and shows its help for `help` or no command.

    Each of `commands` is a function or another group, or the import path of either.
    """

    commands: dict[str, Any]

    def _find(self, name: str) -> Any:
        found = self.commands.get(name)
        return resolve_name(found) if isinstance(found, str) else found

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        found = self._find(cmd_name)
        return _build_command(cmd_name, found) if inspect.isfunction(found) else found

    def _help_of(self, name: str) -> str:
        """A command's help. A group's is followed by that of its first command, which has an example."""
        if isinstance(found := self._find(name), CommandGroup):
            return f"{found.help}\n{found._help_of(next(iter(found.commands)))}"
        return inspect.getdoc(found) or ""

    def write_commands(self, formatter: Any, title: str, names: Iterable[str]) -> None:
        """List commands under a title, each with its summary and an example."""
        with formatter.section(title):
            for name in names:
                text = self._help_of(name)
                formatter.write_dl([(name.ljust(_NAME_WIDTH - 2), text.partition("\n")[0])])
                formatter.write(_continued(example_in(text), " " * (_NAME_WIDTH + 2), formatter.width))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        self.write_commands(formatter, "Commands", self.commands)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing and args[:1] in ([], ["help"]):
            args = [*args[1:], "--help"]
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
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
    for given, times in Counter(order).items():
        if times > 1 and not given.multiple and (given.secondary_opts or not given.is_flag):
            flag = given.opts[0]
            last = one_line(re.sub(r"(?<=//)[^/]*@|\?.*", "", str(values[given.name])), 60)
            remedy = " To use several, join them with commas." if flag == "--search" else ""
            warn([f"{flag} is given {times} times, and only the last counts ({last}).{remedy}"])


def group(summary: str, *functions: Callable[..., None], **groups: CommandGroup) -> CommandGroup:
    """A group of commands, each named for its function less any trailing underscore, and of inner groups."""
    commands: dict[str, Any] = {function.__name__.rstrip("_"): function for function in functions}
    return CommandGroup(help=summary, commands=commands | groups, rich_markup_mode=None)
