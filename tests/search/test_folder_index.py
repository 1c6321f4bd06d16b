import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from llmforecast.common.errors import ConfigError
from llmforecast.search import folder as folder_index
from llmforecast.search.folder import FolderSearch
from tests.search.asking import read, search

LONG_AGO = (1_700_000_000, 1_700_000_000)


@pytest.fixture
def docs(home):
    (home / "docs").mkdir()
    write(home / "docs/2026-03-05.txt", "Rates held.")
    write(home / "docs/secret.txt", "Rates and zyxwvut.")
    write(home / "docs/broken.docx", "x")
    return home / "docs"


def write(path, text):
    path.write_text(text)
    os.utime(path, LONG_AGO)  # a file of this instant is always read again


@pytest.fixture
def command(docs, home, monkeypatch):
    """Search as a new command would. It gives the titles found, and the names of the files that were read."""
    real, names = folder_index.read_file, []
    monkeypatch.setattr(folder_index, "read_file", lambda *args: names.append(args[1]) or real(*args))

    def run(text="rates", home=home):
        names.clear()
        return sorted(result.title for result in search(FolderSearch(docs, home), text)), sorted(names)

    return run


def index_file(home):
    (path,) = home.glob(".folder-index/*.sqlite")
    return path


def stored(home):
    return b"".join(path.read_bytes() for path in home.glob(".folder-index/*"))


def test_a_second_command_reads_nothing_and_gives_the_same(command, docs, home, caplog):
    first = search(FolderSearch(docs, home))
    warnings, inode = caplog.messages, index_file(home).stat().st_ino
    caplog.clear()
    assert command()[1] == [] and caplog.messages == warnings and len(warnings) == 2
    assert search(FolderSearch(docs, home)) == first and index_file(home).stat().st_ino == inode
    assert read(FolderSearch(docs, home), (docs / "2026-03-05.txt").as_uri()).text == "Rates held."


def test_only_what_changed_is_read(command, docs, home):
    command()
    write(docs / "secret.txt", "Wheat and zyxwvut.")  # of the same size and time
    write(docs / "new.md", "Wheat is dear.")
    (docs / "2026-03-05.txt").rename(docs / "2026-04-01.txt")
    assert command() == (["2026-04-01"], ["2026-04-01.txt", "new.md", "secret.txt"])
    assert search(FolderSearch(docs, home), "wheat rates") == search(FolderSearch(docs), "wheat rates")


@pytest.mark.parametrize("change", ["delete", "edit", "empty the folder"])
def test_text_that_is_gone_leaves_the_disk(command, docs, home, change):
    command()
    assert b"zyxwvut" in stored(home)
    if change == "empty the folder":
        for path in docs.iterdir():
            path.unlink()
        with pytest.raises(ConfigError, match="has no text"):
            command()
    else:
        (docs / "secret.txt").unlink() if change == "delete" else write(docs / "secret.txt", "Nothing.")
        assert command("zyxwvut")[0] == []
    assert b"yxwvut" not in stored(home)


def test_the_index_is_private(command, docs, home):
    command()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (index_file(home), index_file(home).parent)]
    assert modes == [0o600, 0o700] and (home / ".folder-index/.gitignore").read_text() == "*\n"
    assert len(list(docs.iterdir())) == 3 and FolderSearch.private


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[::-1]])
def test_a_damaged_index_is_rebuilt(command, home, damage):
    first = command()
    index_file(home).write_bytes(damage(index_file(home).read_bytes()))
    assert (command(), command()) == (first, (first[0], []))


def test_another_version_reads_everything_again(command, monkeypatch):
    first = command()
    monkeypatch.setattr(folder_index, "readers_version", lambda: 1)
    assert command() == first


@pytest.mark.parametrize("place", ["a file/home", "docs", "docs/home"])
def test_without_a_place_for_it_the_index_is_in_memory(command, home, place, monkeypatch, caplog):
    monkeypatch.setattr(folder_index, "MANY_FILES", 1)
    (home / "a file").touch()
    assert command(home=home / place) == command(home=home / place) == command(home=None)
    assert "is not kept" in caplog.text and not list(home.rglob(".folder-index"))


def test_a_file_that_could_not_be_opened_is_tried_again(command, monkeypatch):
    def offline(*_):
        raise OSError(5, "Input/output error")

    folder_index.readers_version()
    with monkeypatch.context() as patch, pytest.raises(ConfigError):
        patch.setattr(Path, "read_bytes", offline)
        command()
    assert len(command()[0]) == 2


def test_lock_files_are_passed_over_and_any_name_is_kept(command, docs):
    write(docs / "~$open.docx", "x")
    write(docs / os.fsdecode(b"caf\xe9.txt"), "Wheat.")
    assert "~$open.docx" not in command()[1] and command("wheat") == (["caf"], [])


SCRIPT = """
import os, pathlib, sys
from llmforecast.search import folder
read_file, reads = folder.read_file, []
def read_or_die(*args):
    reads.append(args)
    return os._exit(9) if str(len(reads)) == sys.argv[1] else read_file(*args)
folder.read_file = read_or_die
print(len(folder.FolderSearch("docs", pathlib.Path())._build_once().documents))
"""


def start(dies_at):
    env = os.environ | {"PYTHONPATH": str(Path(folder_index.__file__).parents[2])}
    return subprocess.Popen([sys.executable, "-c", SCRIPT, dies_at], stdout=subprocess.PIPE, env=env)


def test_a_kill_keeps_the_earlier_work(command, home):
    with start("3") as process:
        assert process.wait() == 9
    assert command() == (["2026-03-05", "secret"], ["secret.txt"])


def test_two_processes_share_an_index(command, docs):
    for n in range(30):
        write(docs / f"{n}.txt", "Wheat.")
    assert [process.communicate()[0] for process in [start("never"), start("never")]] == [b"32\n"] * 2
    assert command() == (["2026-03-05", "secret"], [])


def test_commands_keep_the_index_in_their_home(cli, docs, home, monkeypatch):
    monkeypatch.setattr("llmforecast.providers.registry.local_installed", lambda: False)
    monkeypatch.setenv("LLMFORECAST_HOME", str(home / "elsewhere"))
    assert "2 documents" in cli("doctor", "--search", "folder:docs").out
    assert index_file(home / "elsewhere").is_file()
