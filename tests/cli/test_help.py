import re
import shlex
from pathlib import Path

import pytest

from llmforecast.report.prose import FLAGS, as_flags
from scripts import commands

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def leaves():
    return {c.command_path: c for c in commands.contexts() if not hasattr(c.command, "list_commands")}


def test_the_reference_is_what_help_says():
    assert commands.PAGE.read_text(encoding="utf-8") == commands.page(), (
        "run: uv run python -m scripts.commands"
    )


def test_the_reference_lists_shared_flags_once():
    assert commands.page().count("Independent trials to pool") == 1


def test_every_command_has_an_example_and_json(leaves):
    for path, context in leaves.items():
        assert f"\n{path}" in context.command.help, path
        has_json = any("--json" in param.opts for param in context.command.params)
        assert has_json or path == "llmforecast mcp", path


def test_every_documented_command_line_parses(leaves):
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    lines = re.findall(
        r"^ *(?:\$ |uv run (?:--extra local )?)?(llmforecast [a-z].*)$",
        "\n".join(re.findall(r"```(?:sh|text)\n(.*?)```", text, re.DOTALL)),
        re.MULTILINE,
    )
    assert len(lines) > 60
    for line in lines:
        (path,) = [path for path in leaves if f"{line} ".startswith(f"{path} ")]
        words = shlex.split(re.split(r" (?:[|>]+|&&) ", line)[0].removeprefix(path), comments=True)
        leaves[path].command.make_context(path, words)


def test_every_link_between_pages_resolves():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
        ):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("be", "bench"),
        ("bench bank u", "update"),
        ("forecast --as", "--as-of"),
        ("batch --provider d", "deepseek"),
    ],
)
def test_the_shell_completes_commands_flags_and_values(cli, capsys, monkeypatch, typed, offered):
    monkeypatch.setenv("_LLMFORECAST_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"llmforecast {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    with pytest.raises(SystemExit):
        cli()
    assert capsys.readouterr().out.split() == [offered]


def test_a_bare_group_shows_its_help_and_a_typo_gets_a_hint(cli):
    assert "$ llmforecast runs list" in cli("runs").out
    assert "Keep score:" in cli().out
    assert "Did you mean 'forecast'?" in cli("forcast").err


def test_the_library_names_settings_and_each_becomes_a_real_flag(leaves):
    real = {flag for context in leaves.values() for param in context.command.params for flag in param.opts}
    assert set(FLAGS.values()) <= real
    assert as_flags("Raise `max_cost`, try `search=none` or see `unverified`.") == (
        "Raise --max-cost, try --search none or see `unverified`."
    )
    source = ROOT / "src" / "llmforecast"
    # Help, the advice in reports, and bubblewrap's own flags.
    views = ("cli", "report", "settings/config.py", "selfcast/summary.py", "selfcast/sandbox.py")
    for path in source.rglob("*.py"):
        if not any(path.is_relative_to(source / view) for view in views):
            text = re.sub(r"`llmforecast [^`]*`", "", path.read_text(encoding="utf-8"))
            assert real.isdisjoint(re.findall(r"--[a-z-]+", text)), path


def test_the_help_leads_with_forecasting_the_watch_list_and_keeping_score(cli):
    titles = re.findall(r"(?m)^(\S.*):$", cli("--help").out)
    assert titles[:3] == ["Forecast", "Keep a watch-list", "Keep score"] and titles[-1] == "Options"
