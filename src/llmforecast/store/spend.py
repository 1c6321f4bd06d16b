"""The home's ledger of what was spent. It is an SQLite file, so processes share it and a kill loses nothing.

A call's worst case is reserved before it is sent. What a killed process had reserved stays, as unconfirmed.
"""

import math
import secrets
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from llmforecast.common import clock
from llmforecast.common.errors import StoreError
from llmforecast.common.usage import Usage
from llmforecast.settings.env import home_and_origin, users_home
from llmforecast.store.files import check_format, run_lock

SPEND_FORMAT = 1
_WAIT_SECONDS = 30
_SETUP = f"""
    PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA user_version = {SPEND_FORMAT};
    CREATE TABLE IF NOT EXISTS spend (
        month TEXT, session TEXT, model TEXT, command TEXT,
        calls INTEGER, unpriced_calls INTEGER, cost_usd REAL, unconfirmed_usd REAL,
        PRIMARY KEY (month, session, model)
    )
"""
_ADD = """
    INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (month, session, model) DO UPDATE SET
        calls = calls + excluded.calls,
        unpriced_calls = unpriced_calls + excluded.unpriced_calls,
        cost_usd = round(cost_usd + excluded.cost_usd, 10),
        unconfirmed_usd = round(unconfirmed_usd + excluded.unconfirmed_usd, 10)
"""
_TOTALS = """
    SELECT month, command, model, sum(calls), sum(unpriced_calls),
        round(sum(cost_usd), 10), round(sum(unconfirmed_usd), 10)
    FROM spend WHERE calls > 0 GROUP BY month, command, model ORDER BY month, sum(cost_usd) DESC
"""


@dataclass(frozen=True)
class SpendRow:
    """What one command spent on one model or search engine in a month. `cost_usd` includes `unconfirmed_usd`."""

    month: str
    command: str
    model: str
    calls: int
    unpriced_calls: int
    cost_usd: float
    unconfirmed_usd: float


@dataclass(frozen=True)
class Spending:
    """The present month's total beside its budget, and the rows of all months."""

    month: str
    spent_usd: float
    monthly_budget: float | None
    rows: list[SpendRow]


@dataclass(frozen=True)
class Reservation:
    """The most that a call under way can cost. An amount of None is not known."""

    month: str
    model: str
    amount: float | None


def this_month() -> str:
    return f"{clock.today():%Y-%m}"


def ledger_path() -> Path:
    """The home's ledger. A `.env` that names another home does not get a fresh monthly budget by it."""
    home, origin = home_and_origin()
    return ((users_home() or home) if origin and origin.local else home).absolute() / "spend.sqlite"


def spending(monthly_budget: float) -> Spending:
    rows = SpendLedger("spend", monthly_budget).rows()
    spent = round(sum(row.cost_usd for row in rows if row.month == this_month()), 10)
    return Spending(this_month(), spent, monthly_budget if monthly_budget < math.inf else None, rows)


class SpendLedger:
    """One command's entries. The file is made by the first call that is not free."""

    def __init__(self, command: str, monthly_budget: float) -> None:
        self.monthly_budget, self._command = monthly_budget, command
        self._path, self._session = ledger_path(), secrets.token_hex(8)

    def rows(self) -> list[SpendRow]:
        return [SpendRow(*row) for row in self._select(_TOTALS)]

    def spent(self) -> float:
        """This month's total over all commands, with the calls that are under way at their worst case."""
        rows = self._select("SELECT total(cost_usd) FROM spend WHERE month = ?", this_month())
        return float(rows[0][0]) if rows else 0.0

    def reserve(self, call: Reservation) -> bool:
        """Record a call before it is sent. Returns False, and records nothing, if it could pass the monthly budget."""
        if call.amount == 0:
            return True
        with self._faults(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            budget = self.monthly_budget
            if call.amount and budget < math.inf and self.spent() + call.amount > budget:
                return False
            self._add(call, _unconfirmed(call.amount), 1)
        return True

    def settle(self, call: Reservation, billed: Usage | None) -> None:
        """Replace a reservation by its bill. A call that was refused has none."""
        if call.amount == 0 and not (billed and billed.cost_usd):
            return
        with self._faults(), self._database:
            if call.amount != 0:
                self._add(call, _unconfirmed(call.amount), -1)
            if billed:
                self._add(call, billed if billed.cost_usd is not None else _unconfirmed(call.amount), 1)

    def _add(self, call: Reservation, usage: Usage, sign: int) -> None:
        figures = (1, usage.cost_usd is None, usage.cost_usd or 0.0, usage.unconfirmed_usd)
        key = (call.month, self._session, call.model, self._command)
        self._database.execute(_ADD, [*key, *(sign * figure for figure in figures)])

    def _select(self, query: str, *values: str) -> list[Any]:
        with self._faults():
            return self._database.execute(query, values).fetchall() if self._path.exists() else []

    @cached_property
    def _database(self) -> sqlite3.Connection:
        # SQLite does not wait for another process that is changing the journal's mode.
        with run_lock(self._path):
            database = sqlite3.connect(self._path, _WAIT_SECONDS, check_same_thread=False)
            weakref.finalize(self, database.close)
            check_format(self._path, database.execute("PRAGMA user_version").fetchone()[0], SPEND_FORMAT)
            database.executescript(_SETUP)
        return database

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StoreError(
                f"Cannot use the ledger {self._path}: {error}. If it is damaged, move it away."
            ) from None


def _unconfirmed(amount: float | None) -> Usage:
    return Usage(cost_usd=amount, unconfirmed_usd=amount or 0.0)
