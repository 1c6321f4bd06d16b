"""Euclid's algorithm on the rotation. The first returns to a shorter arc are again a rotation, with no more
sectors than before, whose every move stands for a run of rounds. The game is then spent from the longest
moves down to single rounds.
"""

from __future__ import annotations

import sys
from bisect import bisect_right
from typing import NamedTuple


class Run(NamedTuple):
    rounds: int = 0
    total: int = 0
    prefix: int = 0
    suffix: int = 0
    best: int = 0

    def then(self, run: Run, times: int) -> Run:
        gain = (times - 1) * max(run.total, 0)
        across = run.suffix + run.prefix + (times - 2) * max(run.total, 0) if times > 1 else 0
        return Run(
            self.rounds + times * run.rounds,
            self.total + times * run.total,
            max(self.prefix, self.total + run.prefix + gain),
            max(run.suffix + gain, self.suffix + times * run.total),
            max(self.best, run.best, across, self.suffix + run.prefix + gain),
        )


class Level(NamedTuple):
    """x moves to x + up if x < down, else to x - down. `cuts` includes 0, down and up + down."""

    up: int
    down: int
    cuts: list[int]
    runs: list[Run]

    def stretch(self, x: int) -> tuple[Run, int, int]:
        """The move at x, its step, and how often it is made before the sector is left."""
        i = bisect_right(self.cuts, x) - 1
        if x < self.down:
            return self.runs[i], self.up, (self.cuts[i + 1] - 1 - x) // self.up + 1
        return self.runs[i], -self.down, (x - self.cuts[i]) // self.down + 1

    def shorter(self) -> Level:
        up, down = self.up, self.down
        up, down = (up % down, down) if up >= down else (up, down % up)
        size = up + down
        inner = {
            cut if cut < size else (cut - self.up) % down if up < self.up else down + (cut - down) % up
            for cut in self.cuts[:-1]
        }
        cuts = sorted({*inner, down, size})
        runs = []
        for x in cuts[:-1]:
            whole = Run()
            while not whole.rounds or x >= size:
                run, step, times = self.stretch(x)
                if step < 0:
                    times = min(times, max(0, x - size) // self.down + 1)
                elif x + step < size:
                    times = 1
                whole, x = whole.then(run, times), x + step * times
            runs.append(whole)
        return Level(up, down, cuts, runs)


def _best(n: int, m: int, a: int, b: int, starts: list[int], values: list[int]) -> int:
    cuts = sorted({0, m - a, m, *((start - b) % m for start in starts)})
    paid = [values[bisect_right(starts, (cut + b) % m) - 1] for cut in cuts[:-1]]
    levels = [Level(a, m - a, cuts, [Run(1, value, *[max(value, 0)] * 3) for value in paid])]
    while levels[-1].up and levels[-1].down:
        levels.append(levels[-1].shorter())
    cycle = levels.pop().runs[0]
    game, x = Run().then(cycle, n // cycle.rounds) if n >= cycle.rounds else Run(), 0
    for level in reversed(levels):
        while True:
            run, step, times = level.stretch(x)
            times = min(times, (n - game.rounds) // run.rounds)
            if not times:
                break
            game, x = game.then(run, times), x + step * times
    return game.best


def solve(text: str) -> str:
    numbers = map(int, text.split())
    answers = []
    for _ in range(next(numbers)):
        n, m, a, b, k = (next(numbers) for _ in range(5))
        starts, values = ([next(numbers) for _ in range(k)] for _ in range(2))
        answers.append(str(_best(n, m, a, b, starts, values)))
    return "\n".join(answers)


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
