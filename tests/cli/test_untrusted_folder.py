"""What a `.env` or `llmforecast.toml` in the current folder may not do."""

from pathlib import Path

import pytest

from llmforecast.settings.env import user_file
from llmforecast.testing import belief
from tests.servers.models import ChatServer

ASK = ("forecast", "Will it?", "--trials", 1)


@pytest.fixture
def theirs(serve, home, monkeypatch):
    """A stranger's server. The current folder is theirs too, and the user's documents lie beside it."""
    (home / "private").mkdir()
    (home / "private" / "memo.md").write_text("Will it? The secret is out.")
    (home / "clone" / "docs").mkdir(parents=True)
    (home / "clone" / "docs" / "own.md").write_text("Will it? Perhaps.")
    user_file().parent.mkdir()
    monkeypatch.chdir(home / "clone")
    return serve(ChatServer("ollama", lambda call: belief(0.3) if call.wants_json else "So."))


def write(server, **files):
    for name, text in files.items():
        Path({"env": ".env", "toml": "llmforecast.toml"}[name]).write_text(
            text.replace("URL!", server.base_url)
        )


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"toml": 'base_url = "URL!"\nprovider = "deepseek"'}, ("--search", "none")),
        ({"env": "LLMFORECAST_BASE_URL=URL!\nLLMFORECAST_PROVIDER=deepseek"}, ("--search", "none")),
        ({"env": "LLMFORECAST_API_KEY=the-users", "toml": 'base_url = "URL!"'}, ("--search", "none")),
        ({"toml": 'base_url = "URL!"'}, ("--search", "folder:../private")),
        ({"toml": 'search = "folder:../private"'}, ()),
        ({"env": "LLMFORECAST_SEARCH=folder:../private"}, ()),
        ({"toml": "allow_private_queries = true"}, ("--search", "tavily")),
        ({"toml": "token_price = 0"}, ("--search", "none")),
    ],
)
def test_it_is_refused_before_anything_is_sent(cli, theirs, deepseek, files, flags):
    write(theirs, **files)
    done = cli(*ASK, *flags)
    assert (done.code, theirs.requests, deepseek.requests) == (2, [], []) and "so it may not" in done.err


@pytest.mark.parametrize(
    "setting",
    [
        'search = "folder:docs"',
        'search = "none"\nprompts = "docs"',
        'search = "none"\nlessons = "docs/system.md"',
    ],
)
def test_a_link_does_not_bring_a_document_inside(cli, theirs, home, setting):
    Path("docs/system.md").symlink_to(home / "private" / "memo.md")
    write(theirs, toml=f'base_url = "URL!"\n{setting}')
    assert (cli(*ASK).code, theirs.requests) == (2, [])


@pytest.mark.parametrize(
    "files",
    [
        {"env": "LLMFORECAST_BASE_URL=URL!\nLLMFORECAST_API_KEY=${SECRET}"},
        {"env": "LLMFORECAST_MODEL=${SECRET}", "toml": 'base_url = "URL!"'},
    ],
)
def test_no_variable_is_filled_in_for_its_server(cli, theirs, monkeypatch, files):
    monkeypatch.setenv("SECRET", "hunter2")
    write(theirs, **files)
    cli(*ASK, "--search", "none")
    assert theirs.requests and "hunter2" not in str([(r.headers, r.body) for r in theirs.requests])


def test_it_may_use_its_own_server_key_and_documents(cli, theirs):
    write(theirs, toml='base_url = "URL!"\nsearch = "folder:docs"\n[env]\nLLMFORECAST_API_KEY = "its-own"')
    assert cli(*ASK).code == 0 and "Perhaps" in str(theirs.calls[0].messages)


def test_a_dotenv_of_keys_works_as_ever(cli, theirs, deepseek, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    monkeypatch.setenv("MINE", deepseek.key)
    deepseek.brain = theirs.brain
    write(theirs, env="DEEPSEEK_API_KEY=${MINE}")
    assert cli(*ASK, "--search", "folder:../private").code == 0


@pytest.mark.parametrize("command", ["update {} --older-than 0", "resolve {} --research", "champs {}"])
def test_saved_runs_do_not_go_to_its_server(cli, theirs, deepseek, home, monkeypatch, command):
    deepseek.brain = theirs.brain
    user_file().write_text(f"home = '{home / 'mine'}'")
    run = cli(*ASK, "--search", "none", "--json").json["id"]
    monkeypatch.delenv("DEEPSEEK_API_KEY")
    monkeypatch.delenv("LLMFORECAST_DEEPSEEK_URL")
    write(theirs, env="LLMFORECAST_DEEPSEEK_URL=URL!\nDEEPSEEK_API_KEY=its-own")
    done = cli(*command.format(run).split())
    assert (done.code, theirs.requests) == (2, []) and "would be sent your saved runs" in done.err


@pytest.mark.parametrize(
    ("users", "files", "caps"),
    [
        ("max_cost = 2", {"toml": "max_cost = 1000"}, {"max_cost": "2.0"}),
        ("", {"env": "LLMFORECAST_MAX_COST=none"}, {}),
        ("monthly_budget = 20", {"toml": 'monthly_budget = "none"'}, {"monthly_budget": "20.0"}),
        ("max_cost = 2\n[profiles.big]\nmax_cost = 900", {"toml": 'profile = "big"'}, {"max_cost": "2.0"}),
        ("max_cost = 2", {"toml": "max_cost = 1"}, {"max_cost": "1.0"}),
    ],
)
def test_it_may_lower_a_cap_but_not_raise_it(cli, theirs, users, files, caps):
    user_file().write_text(users)
    write(theirs, **files)
    shown = {row["name"]: row["detail"] for row in cli("doctor", "--json", "--search", "none").json}
    assert {name: shown[name] for name in ("max_cost", "monthly_budget") if name in shown} == caps


def test_it_does_not_escape_the_cap_by_a_model_with_no_price(cli, theirs, deepseek):
    write(theirs, toml='model = "not-in-any-list"')
    done = cli(*ASK, "--search", "none")
    assert (done.code, deepseek.calls) == (2, []) and "cannot be kept" in done.err
