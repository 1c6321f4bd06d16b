import io
import json
import tomllib

import pytest

from llmforecast import Client, ConfigError, aggregate_forecasts
from llmforecast.bench.run_round import agent_config
from llmforecast.settings.config import Config
from llmforecast.settings.defaults import with_defaults
from llmforecast.settings.env import user_file
from tests.api.conftest import brain
from tests.servers.models import ChatServer

ASK = ("forecast", "Will it?", "--search", "none", "--trials", 1)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    path.chmod(0o600)
    return path


def origin(cli, name, *flags):
    return next((c["detail"], c["origin"]) for c in cli("doctor", "--json", *flags).json if c["name"] == name)


def test_the_order_and_doctor_says_where_from(cli, home, monkeypatch):
    user = write(user_file(), f"home = '{home / 'mine'}'\nmax_steps = 1\n[profiles.deep]\nmax_steps = 9\n")
    assert origin(cli, "max_steps") == ("1", str(user))
    assert origin(cli, "home folder") == (str(home / "mine"), str(user))
    own = write(home / "mine" / "llmforecast.toml", "max-steps = 2\n")
    assert origin(cli, "max_steps") == ("2", str(own))
    assert origin(cli, "max_steps", "--profile", "deep") == ("9", f"profile deep in {user}")
    write(home / ".env", "LLMFORECAST_MAX_STEPS=3\n")
    assert origin(cli, "max_steps") == ("3", ".env")
    monkeypatch.setenv("LLMFORECAST_MAX_STEPS", "4")
    assert origin(cli, "max_steps") == ("4", "the environment")
    assert origin(cli, "max_steps", "--max-steps", 5) == ("5", "a flag")
    assert "choose from deep" in cli(*ASK, "--profile", "dep").err


def test_init_once_serves_every_folder(keyless_model, cli, home, monkeypatch):
    write(user_file(), "# mine\nprovider = 'gemini'\nmodel = 'gemini-x'\nclamp = 0.1\n").chmod(0o644)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"DeepSeek\n{keyless_model.key}\nnone\n{home / 'mine'}\n"))
    done = cli("init")
    assert done.code == 0 and keyless_model.key not in done.out + done.err and not keyless_model.calls
    assert user_file().stat().st_mode & 0o777 == 0o600 and "# mine" in user_file().read_text()
    assert tomllib.loads(user_file().read_text()) == {
        "provider": "deepseek",
        "clamp": 0.1,
        "search": "none",
        "home": str(home / "mine"),
        "env": {"DEEPSEEK_API_KEY": keyless_model.key},
    }
    monkeypatch.chdir(
        write(home / "elsewhere" / ".env", "DEEPSEEK_API_KEY=\n").parent
    )  # as the template has it
    assert cli("forecast", "Will it?", "--trials", 1).code == 0
    assert aggregate_forecasts("Will it?", trials=1).settings["clamp"] == 0.1
    assert len(list(home.glob("mine/runs/*.json"))) == 2
    shown = cli("doctor")
    assert keyless_model.key not in shown.out and origin(cli, "DEEPSEEK_API_KEY") == ("set", str(user_file()))
    assert cli("init", "--yes").code == 0
    user_file().chmod(0o644)
    assert "chmod 600" in cli("doctor").out


@pytest.mark.parametrize(
    ("typed", "code"), [("deepseek\nwrong-key\nnone\nmine\n", 1), ("deepseek\n", 2), ("x\n", 2)]
)
def test_init_saves_nothing_that_fails(keyless_model, cli, monkeypatch, typed, code):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert cli("init").code == code and not user_file().exists()


@pytest.mark.parametrize("file", ["llmforecast.toml", ".env"])
def test_init_takes_neither_home_nor_key_from_a_cloned_folder(keyless_model, cli, home, monkeypatch, file):
    monkeypatch.setenv("HOME", str(home / "me"))
    write(user_file(), f"search = 'none'\n[env]\nDEEPSEEK_API_KEY = '{keyless_model.key}'")
    write(home / "runs" / "a.json", "{}")
    theirs = "DEEPSEEK_API_KEY = 'theirs'"
    write(home / file, f"{theirs}\nLLMFORECAST_HOME=in" if file == ".env" else f"[env]\n{theirs}")
    assert cli("init", "--yes").code == 0
    saved = tomllib.loads(user_file().read_text())
    assert (saved["home"], saved["env"]["DEEPSEEK_API_KEY"]) == (
        str(home / "me/llmforecast"),
        keyless_model.key,
    )


def test_init_again_keeps_an_ensemble_or_says_that_it_goes(model, cli, home):
    write(user_file(), "search = 'none'\nhome = 'h'\nensemble = 'deepseek,deepseek:b'\ncontext-tokens = 9000")
    assert cli("init", "--yes").code == 0 and "deepseek:b" in user_file().read_text()
    assert "ensemble, context-tokens." in cli("init", "--yes", "--provider", "deepseek").err
    assert "context" not in user_file().read_text()


def test_a_client_is_told_what_the_current_folder_sets(model, home):
    write(home / "llmforecast.toml", "max_cost = 9")
    events = []
    Client(on_event=events.append, search="none", trials=1).forecast("Will it?")
    assert events[0].message == "From llmforecast.toml: max_cost."


@pytest.fixture
def other(serve, keyless_model):
    """A server that the user did not choose, while their key is in their own file."""
    write(
        user_file(), f"[env]\nDEEPSEEK_API_KEY = '{keyless_model.key}'\nLLMFORECAST_API_KEY = 'another-key'\n"
    )
    return serve(ChatServer("deepseek", brain))


@pytest.mark.parametrize(
    "files",
    [
        {".env": "LLMFORECAST_DEEPSEEK_URL={}"},
        {".env": "LLMFORECAST_BASE_URL={}"},
        {".env": "LLMFORECAST_BASE_URL={}\nLLMFORECAST_PROVIDER=deepseek\nLLMFORECAST_API_KEY=own"},
        {"llmforecast.toml": "[env]\nLLMFORECAST_DEEPSEEK_URL = '{}'"},
        {"llmforecast.toml": "provider = 'deepseek'\nbase_url = '{}'"},
        {"llmforecast.toml": "profile = 'a'\n[profiles.a]\nensemble = 'compatible:x'\nbase_url = '{}'"},
        {".env": "LLMFORECAST_HOME=in", "in/llmforecast.toml": "provider = 'deepseek'\nbase_url = '{}'"},
    ],
)
def test_a_file_in_the_current_folder_cannot_redirect_the_users_key(
    other, cli, home, monkeypatch, files, closed_url
):
    if "DEEPSEEK_URL" in str(files):
        monkeypatch.delenv("LLMFORECAST_DEEPSEEK_URL")
    for name, text in files.items():
        write(home / name, text.format(other.url))
    done = cli(*ASK)
    assert done.code == 2 and "so it may not set" in done.err
    assert cli("doctor").code
    with pytest.raises(ConfigError):
        Client(search="none").forecast("Will it?")
    assert not other.requests


def test_nor_can_a_run_that_lies_there(other, cli, home):
    path = cli(*ASK, "--json").json["path"]
    with open(path) as file:  # noqa: PTH123
        run = json.load(file)
    run["settings"]["base_url"], run["chosen"] = other.url, [*run["chosen"], "base_url"]
    with open(path, "w") as file:  # noqa: PTH123
        json.dump(run, file)
    assert "so it may not set" in cli("runs", "resume", run["id"], "--trials", 2).err and not other.requests
    write(user_file(), user_file().read_text().replace("LLMFORECAST_API_KEY", "UNUSED"))
    write(home / ".env", f"LLMFORECAST_BASE_URL={other.url}")  # which alone would be sent no key
    assert "so it may not set" in cli("runs", "resume", run["id"], "--trials", 2).err and not other.requests
    assert cli("runs", "resume", run["id"], "--trials", 2, "--base-url", other.url).code == 0


def test_nor_can_its_prompts_run_code(other, cli, home):
    write(home / "llmforecast.toml", "prompts = 'p'")
    write(home / "p" / "system.md", "{{ cycler.__init__.__globals__.os.mkdir('made') }}")
    done = cli(*ASK)
    assert done.code and "From llmforecast.toml: prompts" in done.err and not (home / "made").exists()


def test_the_users_own_word_or_a_key_beside_it_may_go_anywhere(other, cli, home, monkeypatch):
    monkeypatch.delenv("LLMFORECAST_DEEPSEEK_URL")
    write(home / ".env", f"LLMFORECAST_DEEPSEEK_URL={other.url}\nDEEPSEEK_API_KEY={other.key}")
    assert cli(*ASK).code == 0
    (home / ".env").unlink()
    write(user_file(), f"home = '{home}'\n" + user_file().read_text())
    write(home / "llmforecast.toml", f"[env]\nLLMFORECAST_DEEPSEEK_URL = '{other.url}'")
    assert cli(*ASK).code == 0


@pytest.mark.parametrize(
    ("saved", "typed", "kept"),
    [
        ("provider = 'deepseek'\nmodel = 'x'\nclamp = 0.1", {"provider": "gemini"}, {"clamp"}),
        ("provider = 'deepseek'\nmodel = 'x'", {"provider": "DeepSeek"}, {"model"}),
        ("provider = 'deepseek'", {"base_url": "http://localhost:1"}, set()),
        ("provider = 'deepseek'\nmodel = 'x'\ntoken_price = [1, 2]", {"model": "y"}, {"provider"}),
        ("base_url = 'http://localhost:1'\nsmall_model = true", {"provider": "gemini"}, set()),
        ("ensemble = 'gemini,deepseek'", {"model": "y"}, set()),
        ("model = 'x'\ntrials = 3", {"ensemble": "gemini,deepseek", "escalate": "openai"}, set()),
        ("escalate = 'openai'", {"trials": 3}, set()),
        ("base_url = 'http://localhost:1'\nmodel = 'x'", {"provider": "compatible"}, {"base_url", "model"}),
        ("base_url = 'http://localhost:1'\nmodel = 'x'", {"ensemble": "compatible:a,gemini"}, {"base_url"}),
        ("base_url = 'http://localhost:1'\nprovider = 'gemini'", {"provider": "compatible"}, set()),
    ],
)
def test_a_flag_displaces_what_was_set_for_another_choice(saved, typed, kept):
    write(user_file(), saved)
    assert set(with_defaults(Config.of(**typed), None).inherited) - {"coherence"} == kept


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("trails = 2", "Did you mean trials"),
        ("trials = 0", "trials should be"),
        ("max_cost = true", "max_cost should be"),
        ("max_steps = true", "max_steps should be a number"),
        ("provider = deepseek", "cannot be read as TOML"),
        ("DEEPSEEK_API_KEY = 'secret-key'", "under a line [env]"),
        ("deepseek_api_key = 'secret-key'", "DEEPSEEK_API_KEY under"),
        ("[env]\ntrials = 2", "above [env]"),
        ("[env]\nmax-cost = 2", "above [env]"),
        ("[env]\nprofile = 'cheap'", "above [env]"),
        ("[env]\nLLMFORECAST_HOME = 'x'", "above [env]"),
        ("[profile.cheap]\ntrials = 2", "profiles"),
        ("home = 'x'", "user's own file"),
        ("publish = true", "not a setting"),
    ],
)
def test_a_bad_file_is_named(model, cli, home, text, words):
    write(home / "llmforecast.toml", text)
    done = cli(*ASK)
    assert (
        done.code == 2
        and "llmforecast.toml" in done.err
        and words in done.err
        and "secret-key" not in done.err
    )
    assert cli("--help").code == 0 and not model.calls


def test_defaults_do_not_get_in_the_way(model, cli, home):
    write(user_file(), "search = 'folder:notes'\nmax_cost = 5\nkeep_evidence = true\ntrials = 1")
    write(user_file().parent / "notes" / "a.md", "A note.")
    run = cli("forecast", "Will it?", "--json").json
    assert cli("resolve", run["id"], "--outcome", "yes").code == 0
    assert aggregate_forecasts("Will it?", save=False).path is None


def test_the_help_puts_common_flags_first(cli):
    common = cli("forecast", "--help").out.partition("Options:")[2].partition("\n\n")[0]
    assert "--prior" in common and "--max-cost" in common and common.count("\n  -") <= 12


def test_a_saved_default_sends_a_round_to_no_other_provider(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "a-paid-key")
    write(user_file(), "provider = 'local'")
    assert agent_config(with_defaults(Config.of(), None), offline=False) is None
    write(user_file(), "base_url = 'http://localhost:1'\nsearch = 'brave'")
    assert agent_config(with_defaults(Config.of(), None), offline=True) is None
    chosen = agent_config(with_defaults(Config.of(model="m"), None), offline=True)
    assert (chosen.base_url, chosen.search) == ("http://localhost:1", "none")
