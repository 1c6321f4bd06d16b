"""Deleting runs, which moves their files to a folder from which they can be moved back."""

import secrets
from contextlib import ExitStack
from pathlib import Path

from llmforecast.core.run import RunHead
from llmforecast.store.evidence import evidence_path
from llmforecast.store.files import cannot_write, read_run
from llmforecast.store.runs import RunStore, row_id


def delete_runs(store: RunStore, reference: str) -> list[Path]:
    """Move a run to the trash, or all the runs of a question given its id or its row's, and return their new paths.

    Raises `BusyError`, and moves nothing, while one of them is being made.
    """
    named = store.find(reference)
    assert named.path is not None
    is_row = named.watched is not None and row_id(named) == reference.casefold()
    store, is_question = RunStore(named.path.parent), is_row or named.question_id.startswith(reference)
    runs = store.query(named.question_id, quiet=True).runs
    copies = dict.fromkeys(path for run in runs for path in run.info.question_files)
    ids = {path: read_run(path, RunHead).id for path in copies}
    ids = {path: each for path, each in ids.items() if is_question or each == named.id}
    with ExitStack() as claims:
        for run_id in set(ids.values()):
            claims.enter_context(store.claim(run_id))
        moved = [_to_trash(path, store.folder) for path in ids]
        for run_id in ids.values():
            for path in filter(Path.exists, (store.journal_of(run_id), evidence_path(store.folder, run_id))):
                _to_trash(path, store.folder)
    return moved


def _to_trash(path: Path, folder: Path) -> Path:
    new = folder / "trash" / path.relative_to(folder)
    if new.exists():  # a run that is made again has the same name
        new = new.with_name(f"{secrets.token_hex(2)}-{new.name}")
    try:
        new.parent.mkdir(parents=True, exist_ok=True)
        return path.rename(new)
    except OSError as error:
        raise cannot_write(new, error) from None
