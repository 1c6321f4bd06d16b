"""How a packaged problem is written down."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

T = TypeVar("T")
_MASK = 2**64 - 1


class SeededRandom:
    """SplitMix64. The `random` module does not promise the same integers in every version of Python."""

    def __init__(self, seed: int) -> None:
        self._state = seed

    def roll(self, low: int, high: int) -> int:
        """An integer from `low` to `high`, both included."""
        self._state = z = (self._state + 0x9E3779B97F4A7C15) & _MASK
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        z = (z ^ z >> 27) * 0x94D049BB133111EB & _MASK
        return low + (z ^ z >> 31) % (high - low + 1)

    def rolls(self, n: int, low: int, high: int) -> list[int]:
        return [self.roll(low, high) for _ in range(n)]

    def pick(self, items: Sequence[T]) -> T:
        return items[self.roll(0, len(items) - 1)]

    def word(self, n: int, letters: str) -> str:
        return "".join(self.pick(letters) for _ in range(n))

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self.roll(0, _MASK))


Maker = Callable[[SeededRandom], str]


def lines(*rows: Iterable[object]) -> str:
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


@dataclass(frozen=True)
class Spec:
    """A packaged problem. `small` makes inputs that a brute force can solve, and `large` those that it cannot."""

    id: str
    title: str
    difficulty: str
    statement: str
    examples: Sequence[tuple[str, str]]
    edges: Sequence[str]
    small: Maker
    large: Sequence[Maker]
    seconds: float = 5

    def inputs(self) -> list[Callable[[], str]]:
        """The hidden tests, the large ones last."""
        makers = [*[self.small] * 5, *self.large]
        written: list[Callable[[], str]] = [partial(str, edge + "\n") for edge in self.edges]
        return written + [partial(_make, maker, seed) for seed, maker in enumerate(makers)]


def _make(maker: Maker, seed: int) -> str:
    return maker(SeededRandom(seed))
