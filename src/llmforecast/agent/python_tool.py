"""The tool that runs a model's Python code on what its trial has retrieved, with no files or network."""

import csv
import os
import re
import threading
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from datetime import date

from llmforecast.agent.tools import AgentTool, Document, ToolCall, ToolResult
from llmforecast.common import clock
from llmforecast.common.errors import InputError
from llmforecast.common.tasks import in_daemon_thread
from llmforecast.common.text import digest, one_line, untrusted
from llmforecast.core.belief import Belief, ids_in
from llmforecast.core.trial import CALCULATION_IDS
from llmforecast.search.passages import GAP

MAX_SECONDS, MAX_MEMORY_BYTES, MAX_OUTPUT_CHARS = 10.0, 250_000_000, 4000
_MAX_PRINTED_BYTES = 1_000_000
_MIN_LISTED_ROWS, _MAX_LISTED_TABLES = 5, 5
_FENCE = re.compile(r"\A```\w*\n|\n```\Z")
_HAS_GAP = re.compile(rf"\[[^\[\]\n]*(?:left out|pages were read)[^\[\]\n]*\]|{re.escape(GAP)}")
_BARRED_TABLE = re.compile(r"(?m)^\|.*(?:\n(?:\|.*|\[.*left out.*))+")
_slots = threading.Semaphore(min(os.cpu_count() or 1, 4))


def code_of(belief: Belief) -> str:
    return _FENCE.sub("", belief.action_input)


def tables_in(text: str) -> list[list[list[str]]]:
    """Each table of a page, or the one of a data file, as rows of cells with the heading first."""
    barred = [block.splitlines() for block in _BARRED_TABLE.findall(text)]
    found = [[line[1:].removesuffix("|").split("|") for line in lines if line[0] == "|"] for lines in barred]
    return [[[cell.strip() for cell in row] for row in rows] for rows in found or _delimited(text)]


def _delimited(text: str) -> list[list[list[str]]]:
    """A data file's table, from its first row of the usual width. No row below that is dropped. Prose has none."""
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    for delimiter in "\t;,":
        with suppress(csv.Error, IndexError):
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
            width, usual = Counter(map(len, rows)).most_common(1)[0]
            if width > 1 and usual > max(0.8 * len(rows), 2):
                return [rows[list(map(len, rows)).index(width) :]]
    return []


def tables_note(text: str) -> str:
    """What a model must know to load a page's longer tables, whose rows it has not seen. It may be empty."""
    lines = [
        f"\nTable {n}: {len(rows) - 1:,} rows under {one_line(str(rows[0]), 300)}, "
        f"from {one_line(str(rows[1]), 150)} to {one_line(str(rows[-1]), 150)}"
        for n, rows in enumerate(tables_in(text))
        if len(rows) > _MIN_LISTED_ROWS
    ]
    return "\nTables that run_python can load:" + "".join(lines[:_MAX_LISTED_TABLES]) if lines else ""


def execute(code: str, texts: Mapping[str, str], today: date) -> tuple[str, bool]:
    """What the code prints, then its last value or its error, and whether it ran to its end. It blocks.

    The code can load `texts` by their ids. Its random numbers are seeded, so the same code gives the same result.
    """
    from pydantic_monty import CollectString, Monty, MontyError, MontyRuntimeError, MontySyntaxError

    def load_text(source_id: str) -> str:
        if source_id not in texts:
            raise ValueError(
                f"{source_id} is not a series or a page that you have read in this trial, or its id is not written out"
            )
        return texts[source_id]

    loaders = {
        "load_text": load_text,
        "load_tables": lambda source_id: tables_in(load_text(source_id)),
        "load_series": lambda key: [
            (day, float(x)) for day, x in csv.reader(load_text(key).splitlines()[1:])
        ],
    }
    printed = CollectString(_MAX_PRINTED_BYTES)
    try:
        with (
            _slots,
            Monty(request_timeout=2 * MAX_SECONDS) as pool,
            pool.checkout(
                limits={
                    "max_feed_duration_secs": MAX_SECONDS,
                    "max_memory": MAX_MEMORY_BYTES,
                    "max_suspensions": 50,
                },
                os_policy={"datetime": clock.start_of(today), "sleep": "zero", "random_start": {"seed": 0}},
            ) as session,
        ):
            value = session.feed_run(code, external_lookup=loaders, print_callback=printed)
    except MontyError as error:
        cause = error.display() if isinstance(error, MontyRuntimeError | MontySyntaxError) else str(error)
        return _shortened(printed.output + cause), False
    return _shortened(printed.output + ("" if value is None else str(value))), True


def _shortened(output: str) -> str:
    half = MAX_OUTPUT_CHARS // 2
    if len(output := output.strip()) <= MAX_OUTPUT_CHARS:
        return output
    # No figure is cut.
    head, tail = re.sub(r"[\d.]*\Z", "", output[:half]), re.sub(r"\A[\d.]*", "", output[-half:])
    return f"{head}\n[The middle of the output is left out.]\n{tail}"


async def _run_python(call: ToolCall) -> ToolResult:
    research, sources = call.research, call.trial.sources
    if not (code := code_of(call.belief)):
        raise InputError("Nothing was run: put the code in action_input.")
    texts = {
        key: text
        for key in ids_in(code)
        if key in sources and (text := research.whole_text(call.trial, key)) is not None
    }
    output, has_ended = await in_daemon_thread(lambda: execute(code, texts, research.question.date))
    if not has_ended:
        cause = one_line(output.rpartition("\n")[2])
        return ToolResult([f"The code failed:\n{untrusted(output)}"], f"failed: {cause}")
    if not output:
        raise InputError("The code gave no result: print one, or end with an expression.")
    if partial := [key for key, text in texts.items() if _HAS_GAP.search(text)]:
        output += f"\n(Only a part of {', '.join(partial)} could be loaded, so rows may be missing.)"
    comment = code.partition("\n")[0].lstrip("# ") if code.startswith("#") else ""
    title = f"{comment or 'Calculation'} (#{digest([code, output])[:4]})"  # sources with no address differ by title
    return ToolResult([Document(output, title, query=code)], one_line(output))


RUN_PYTHON = AgentTool(
    "run_python",
    "`action_input` is Python code, opening with a comment that says what it computes. What it prints, and its last "
    "value, come back as a source to cite. Use it in place of mental arithmetic: to count a base rate over a table, "
    "to simulate the chance of crossing a threshold, or to multiply a chain of steps. It loads what you have "
    "retrieved, whole and by id: `load_series(id)` gives a series as (ISO date, value) pairs, oldest first; "
    "`load_tables(id)` the tables of a page that you have read, as rows of strings with the heading first; and "
    "`load_text(id)` all its text. It has math, random, statistics (without NormalDist), datetime, itertools, "
    f"collections, re, csv and json, but no numpy, io, heapq, `yield`, `del`, files or network. "
    f"It may run for {MAX_SECONDS:g} s, about five "
    "million random draws. Nothing is kept between calls.",
    _run_python,
    id_prefix=CALCULATION_IDS.removesuffix("_"),
    sends="nowhere",
)
