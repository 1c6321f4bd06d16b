"""The packaged problems. Large inputs are made from seeds, and only digests of the outputs are stored."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd
from pathlib import Path
from typing import TypeVar

from llmforecast.common.text import slug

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

    def word(self, n: int, letters: str) -> str:
        return "".join(letters[i] for i in self.rolls(n, 0, len(letters) - 1))

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self.roll(0, _MASK))


Maker = Callable[[SeededRandom], str]


def lines(*rows: Iterable[object]) -> str:
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


@dataclass(frozen=True)
class Spec:
    """A packaged problem. `small` makes inputs that a brute force can solve, and `large` those that it cannot."""

    title: str
    statement: str
    examples: Sequence[tuple[str, str]]
    edges: Sequence[str]
    small: Maker
    large: Sequence[Maker]
    seconds: float = 5

    @property
    def id(self) -> str:
        """The name under which its digests and its conversations are saved."""
        return slug(self.title)

    def inputs(self) -> list[Callable[[], str]]:
        """The hidden tests, the large ones last."""
        makers = [*[self.small] * 5, *self.large]
        written: list[Callable[[], str]] = [partial(str, edge + "\n") for edge in self.edges]
        return written + [partial(_make, maker, seed) for seed, maker in enumerate(makers)]


def _make(maker: Maker, seed: int) -> str:
    return maker(SeededRandom(seed))


def _array(rng: SeededRandom, n: int, *settings: int, low: int, high: int) -> str:
    """The commonest input: a line with `n` and the problem's settings, then `n` integers from `low` to `high`."""
    return lines([n, *settings], rng.rolls(n, low, high))


# One pass over the input solves each of these.
_EASY = (
    Spec(
        "Stair Lamp",
        """
A stair lamp has a button. A press at time t keeps the lamp lit from time t until time t + d, whether or
not it is already lit. The button is pressed n times. For how long is the lamp lit in all?

Input: a line with n and d (1 <= n <= 200000, 1 <= d <= 10^9), then a line with the n times of the presses
(integers from 0 to 10^12), in no particular order. Times may repeat.
Output: the total time.
""",
        examples=[("3 5\n10 0 3", "13")],
        edges=["1 1\n0", "4 7\n5 5 5 5", "3 2\n4 2 0"],
        small=lambda rng: _array(rng, rng.roll(1, 8), rng.roll(1, 6), low=0, high=30),
        large=[
            lambda rng: _array(rng, 200_000, rng.roll(1, 10**7), low=0, high=10**12),
            lambda rng: lines([2, 10**9], [10**12, 0]),
        ],
    ),
    Spec(
        "River Ferry",
        """
n cars queue for a ferry that carries at most k cars and a total weight of at most w. A car that is heavier
than w by itself is sent away as soon as it reaches the front, and loading goes on. Any other car at the front
boards if it fits; if it does not, the ferry crosses and comes back empty. When the queue is gone, the ferry
crosses once more unless it is empty.

Input: a line with n, k and w (1 <= n, k <= 200000, 1 <= w <= 10^14), then a line with the n weights
(from 1 to 10^9), front first.
Output: the number of loaded crossings and the number of cars sent away.
""",
        examples=[("6 2 10\n4 11 6 1 2 3", "3 1")],
        edges=["1 1 1\n2", "1 1 1\n1", "4 9 5\n5 6 5 6", "3 1 100\n1 1 1"],
        small=lambda rng: _array(rng, rng.roll(1, 10), rng.roll(1, 4), rng.roll(1, 12), low=1, high=9),
        large=[
            lambda rng: _array(rng, 200_000, 3, 9 * 10**8, low=1, high=10**9),
            lambda rng: _array(rng, 200_000, 200_000, 10**14, low=1, high=10**9),
        ],
    ),
    Spec(
        "Two-Tone Ribbon",
        """
A ribbon is a string of lower-case letters, one for the colour of each cell. A piece (a substring) is two-tone
if its colour changes exactly once from left to right, as in "aab" but not in "aaa" or "aba". Count the
two-tone pieces. Pieces at different positions count separately.

Input: one line with the ribbon, of 1 to 500000 letters.
Output: the count.
""",
        examples=[("aabba", "6"), ("zzz", "0")],
        edges=["a", "ab", "abcabc"],
        small=lambda rng: rng.word(rng.roll(1, 14), "aabc") + "\n",
        large=[
            lambda rng: "a" * 250_000 + "b" * 250_000 + "\n",
            lambda rng: rng.word(500_000, "aaaaaaaz") + "\n",
        ],
    ),
)


def _diet(rng: SeededRandom, n: int, shortest: int, longest: int, spread: int) -> str:
    return lines([n, shortest, longest, spread], rng.rolls(n, 0, 2 * spread))


def _causeways(rng: SeededRandom, n: int, m: int, reach: int, most: int) -> str:
    roads = []
    for i in range(m):
        u = i + 1 if n > 10 and i < n - 1 else rng.roll(1, n)
        v = u + 1 if n > 10 and i < n - 1 else rng.roll(max(1, u - reach), min(n, u + reach))
        period = rng.roll(1, most)
        dry = rng.roll(1, period)
        roads.append([u, v, period, dry, rng.roll(1, min(dry + 1, period) if n <= 10 else dry)])
    return lines([n, m], *rng.shuffled(roads))


# Each of these needs one standard technique, with a twist.
_MEDIUM = (
    Spec(
        "Steady Diet",
        """
A diary lists the calories eaten on each of n days. Count the stretches of consecutive days that last at
least L and at most R days and whose mean is exactly k.

Input: a line with n, L, R and k (1 <= L <= R <= n <= 200000, 0 <= k <= 10^9), then a line with the n
amounts (integers from 0 to 2 * 10^9).
Output: the count.
""",
        examples=[("5 2 3 2\n1 3 2 2 5", "3")],
        edges=["1 1 1 0\n0", "1 1 1 5\n4", "4 4 4 1\n0 0 0 4", "5 1 1 3\n3 3 3 3 3"],
        small=lambda rng: _diet(rng, rng.roll(6, 14), rng.roll(1, 3), rng.roll(3, 6), rng.roll(0, 2)),
        large=[
            lambda rng: _diet(rng, 200_000, 1000, 150_000, 2),
            lambda rng: _diet(rng, 200_000, 1, 200_000, 0),
            lambda rng: _diet(rng, 200_000, 2, 90_000, 10**7),
        ],
    ),
    Spec(
        "Tidal Causeways",
        """
n islands are joined by m two-way causeways. A causeway with period p and dry time d is dry from time j*p to
time j*p + d, both included, for every integer j >= 0. (If d = p it is always dry.) Walking it takes time w,
and it must be dry during the whole walk. You are on island 1 at time 0, and may wait on any island for as
long as you like. When is the earliest that you can be on island n?

Input: a line with n and m (1 <= n <= 50000, 0 <= m <= 100000), then m lines with u, v, p, d and w
(1 <= u, v <= n, 1 <= d <= p <= 10^9, 1 <= w <= 10^9). Loops and parallel causeways may occur.
Output: the earliest time, or -1 if island n cannot be reached.
""",
        examples=[("3 3\n1 2 10 5 4\n2 3 6 5 2\n1 3 9 2 3", "8")],
        edges=["1 0", "2 0", "2 1\n1 2 3 3 10", "2 1\n2 1 5 4 5", "3 2\n1 2 9 4 4\n2 3 5 5 3"],
        small=lambda rng: _causeways(rng, rng.roll(2, 6), rng.roll(3, 10), 2, 7),
        large=[
            lambda rng: _causeways(rng, 50_000, 100_000, 20, 10**9),
            lambda rng: _causeways(rng, 50_000, 100_000, 50_000, 1000),
        ],
    ),
    Spec(
        "Tidy Shelves",
        """
A row of n books is to be cut into consecutive groups, one for each shelf. Every group must hold at least k
books, and its tallest and shortest books must differ in height by at most g. In how many ways can the row be
cut, modulo 1000000007?

Input: a line with n, k and g (1 <= k <= n <= 200000, 0 <= g <= 10^9), then a line with the n heights
(from 1 to 10^9).
Output: the number of ways, modulo 1000000007.
""",
        examples=[("6 2 2\n1 2 3 3 4 5", "4")],
        edges=["1 1 0\n7", "2 2 0\n1 2", "5 1 0\n4 4 4 4 4", "5 3 9\n1 2 3 4 5"],
        small=lambda rng: _array(rng, rng.roll(3, 10), rng.roll(1, 3), rng.roll(1, 3), low=1, high=4),
        large=[
            lambda rng: _array(rng, 200_000, 7, 10**9 - 60_000, low=1, high=10**9),
            lambda rng: lines([200_000, 300, 50_000], (i + rng.roll(1, 900) for i in range(200_000))),
        ],
    ),
)


def _terraces(rng: SeededRandom, n: int, height: int, step: int) -> str:
    steps = [sorted(rng.rolls(2, -step, step)) for _ in range(n - 1)]
    return lines([n], rng.rolls(n, -height, height), *steps)


def _trails(rng: SeededRandom, n: int, most: int, parent: Callable[[int], int]) -> str:
    names = rng.shuffled(range(1, n + 1))
    return lines([n], *rng.shuffled([names[i], names[parent(i)], rng.roll(1, most)] for i in range(1, n)))


def _guilds(rng: SeededRandom, n: int, most: int, fee: int) -> str:
    return lines([n, rng.roll(most // 2, 3 * most // 2), rng.roll(1, fee)], rng.rolls(n, 0, most))


def _tickets(rng: SeededRandom, cases: int, most: int) -> str:
    moduli = rng.rolls(cases, 1, most)
    return lines([cases], *([rng.roll(1, most), m, *rng.rolls(2, 0, m - 1)] for m in moduli))


# Each of these needs an advanced technique or a theorem.
_HARD = (
    Spec(
        "Rice Terraces",
        """
n terraces have heights h_1, ..., h_n. Raising or lowering a terrace by 1 costs 1. For the water to flow
well, the new heights x_1, ..., x_n must be integers with l_i <= x_(i+1) - x_i <= r_i for each i < n. Heights
may be negative. Find the least total cost.

Input: a line with n (1 <= n <= 150000), a line with the heights (|h_i| <= 10^9), then n - 1 lines with l_i
and r_i (-10^9 <= l_i <= r_i <= 10^9).
Output: the least cost.
""",
        examples=[("3\n0 5 0\n0 1\n-1 2", "4")],
        edges=["1\n-5", "2\n0 0\n3 3", "4\n1 2 3 4\n-1 -1\n-1 -1\n-1 -1", "3\n7 7 7\n0 0\n-9 9"],
        small=lambda rng: _terraces(rng, rng.roll(2, 6), 5, 3),
        large=[
            lambda rng: _terraces(rng, 150_000, 10**9, 1000),
            lambda rng: _terraces(rng, 150_000, 10**9, 10**9),
            lambda rng: lines([150_000], rng.rolls(150_000, -(10**9), 10**9), *[[0, 10**9]] * 149_999),
        ],
    ),
    Spec(
        "Ridge Trails",
        """
n huts are joined into a tree by n - 1 trails, each with a steepness. The effort of the hike between two
huts is the number of trails on the path between them times the greatest steepness on that path. Find the
sum of the efforts over all unordered pairs of different huts.

Input: a line with n (1 <= n <= 40000), then n - 1 lines with two huts (from 1 to n) and the steepness of
the trail between them (from 1 to 10^9).
Output: the exact sum.
""",
        examples=[("3\n1 2 5\n2 3 2", "17")],
        edges=["1", "2\n2 1 1000000000", "4\n1 2 3\n1 3 3\n1 4 3"],
        small=lambda rng: _trails(rng, rng.roll(2, 14), 5, lambda i: rng.roll(max(0, i - 4), i - 1)),
        large=[
            lambda rng: _trails(rng, 40_000, 10**9, lambda i: i - 1),
            lambda rng: _trails(rng, 40_000, 50, lambda i: rng.roll(0, min(i - 1, 3))),
            lambda rng: _trails(rng, 40_000, 10**9, lambda i: (i - 1) // 2),
            lambda rng: lines([40_000], *([i, i + 1, i] for i in range(1, 40_000))),
        ],
        seconds=8,
    ),
    Spec(
        "Merchant Guilds",
        """
n merchants have fortunes a_1, ..., a_n. Two different merchants i and j can sign a contract if
a_i + a_j >= t. An arrangement is a set of such contracts that contains no cycle. It splits the merchants
into guilds, its connected components (a merchant with no contract is a guild of one). Each guild then
chooses one of its members as master and one of c colours for its flag; flags may repeat. Count the outcomes
modulo 998244353. Two outcomes differ if they differ in a contract, a master or the colour of a guild's flag.

Input: a line with n, t and c (1 <= n <= 200000, 0 <= t <= 2 * 10^9, 1 <= c <= 10^9), then a line with the
fortunes (from 0 to 10^9).
Output: the count, modulo 998244353.
""",
        examples=[("3 4 1\n1 2 3", "8")],
        edges=["1 0 5\n0", "3 9 2\n1 1 1", "4 2 3\n1 1 1 1", "2 0 998244353\n0 0", "2 0 998244351\n0 0"],
        small=lambda rng: _guilds(rng, rng.roll(2, 5), 6, 4),
        large=[lambda rng: _guilds(rng, 200_000, 10**9, 10**9), lambda rng: _guilds(rng, 200_000, 300, 1)],
    ),
    Spec(
        "Ticket Machine",
        """
A machine hands out n tickets. Ticket i, for i = 0, ..., n - 1, bears the number (a*i + b) mod m. Count the
pairs i < j in which ticket i bears a strictly greater number than ticket j.

Input: a line with the number of cases (at most 2000), then a line for each with n, m, a and b
(1 <= n, m <= 10^18, 0 <= a, b < m).
Output: the exact count for each case, one on a line.
""",
        examples=[("2\n5 7 3 1\n4 2 1 1", "3\n3")],
        edges=["4\n1 1 0 0\n9 1 0 0\n9 5 0 4\n10 10 9 9", "2\n30 12 8 5\n13 13 1 12"],
        small=lambda rng: _tickets(rng, 4, 30),
        large=[
            lambda rng: _tickets(rng, 2000, 10**18),
            lambda rng: lines([500], *([10**18 - i, 10**18, 10**18 - 1 - i, i] for i in range(500))),
        ],
    ),
)


def _drafts(rng: SeededRandom, n: int, m: int, letters: str) -> str:
    return f"{rng.word(n, letters)}\n{rng.word(m, letters)}\n"


def _coins(rng: SeededRandom, most: int, shape: int) -> list[int]:
    while True:
        a, b, c = rng.rolls(3, 1, most)
        if shape == 1:  # close together, where the plain continued fraction is as long as the numbers
            b, c = (max(1, a - gap) for gap in rng.rolls(2, 1, 50))
        elif shape == 2:  # each pair has a common factor
            p, q, r = rng.rolls(3, 1, 10**6)
            a, b, c = (pair * rng.roll(1, 10**6) for pair in (p * q, q * r, p * r))
        if gcd(a, b, c) == 1:
            return rng.shuffled([a, b, c])


def _mints(rng: SeededRandom, cases: int, most: int, shape: int = 0) -> str:
    return lines([cases], *(_coins(rng, most, shape) for _ in range(cases)))


def _wheel(rng: SeededRandom, most: int, turns: int, prize: int, shape: int) -> list[list[int]]:
    m = rng.roll(1, most)
    starts = sorted({0, *rng.rolls(rng.roll(0, 5) if most < 100 else 7, 0, m - 1)})
    values = rng.rolls(len(starts), -prize, prize)
    stride = rng.roll(0, m - 1)
    if shape == 1:  # near a simple fraction of a turn
        stride = (m * rng.roll(0, 6) // rng.roll(1, 7) + rng.roll(-1000, 1000)) % m
    if most >= 100:  # no drift, so that the best run is neither all of the game nor a short piece of it
        sizes = [end - start for start, end in zip(starts, [*starts[1:], m], strict=True)]
        mean = sum(size * value for size, value in zip(sizes, values, strict=True)) // m
        values = [value - mean - rng.roll(0, 1) for value in values]
    return [[rng.roll(1, turns), m, stride, rng.roll(0, m - 1), len(starts)], starts, values]


def _wheels(rng: SeededRandom, cases: int, most: int, turns: int, prize: int, shape: int = 0) -> str:
    return lines([cases], *(row for _ in range(cases) for row in _wheel(rng, most, turns, prize, shape)))


# Each of these needs a little-known method, and then more work on top of it.
_VERY_HARD = (
    Spec(
        "Growing Draft",
        """
An author types a draft A, letter by letter. After each letter, an editor compares what has been typed so
far with every passage of a book B. Find the sum, over every non-empty prefix P of A and every non-empty
substring S of B, of the square of the length of the longest common subsequence of P and S. Substrings at
different positions count separately.

Input: a line with A and a line with B, each of 1 to 1200 lower-case letters.
Output: the exact sum.
""",
        examples=[("ab\nab", "8"), ("a\nb", "0")],
        edges=["a\na", "aaaa\naa", "abc\ncba", "z\nazbzc"],
        small=lambda rng: _drafts(rng, rng.roll(1, 7), rng.roll(1, 8), "aabc"),
        large=[
            lambda rng: _drafts(rng, 1200, 1200, "ab"),
            lambda rng: _drafts(rng, 1200, 1200, "abcdefghijklmnopqrstuvwxyz"),
            lambda rng: _drafts(rng, 1199, 1200, "aaaaaaaaaaaab"),
        ],
        seconds=8,
    ),
    Spec(
        "Three Coins",
        """
A country has coins of values a, b and c, in unlimited supply, with gcd(a, b, c) = 1. A positive integer
price is awkward if it cannot be paid exactly, with no change given. Find how many prices are awkward, and
their sum.

Input: a line with the number of cases (at most 2000), then a line for each with a, b and c
(1 <= a, b, c <= 10^18). Values may be equal, and two of them may have a common factor.
Output: a line for each case with the exact count and the exact sum.
""",
        examples=[("2\n3 5 7\n6 10 15", "3 7\n15 165")],
        edges=["5\n1 1 1\n9 1 4\n2 2 3\n4 6 9\n5 7 12", "4\n7 7 8\n8 7 8\n3 9 10\n10 3 30"],
        small=lambda rng: _mints(rng, 4, 30, rng.roll(0, 3) // 3),
        large=[
            lambda rng: _mints(rng, 2000, 10**18),
            lambda rng: _mints(rng, 2000, 10**18, 1),
            lambda rng: _mints(rng, 2000, 10**18, 2),
        ],
    ),
    Spec(
        "Prize Wheel",
        """
A wheel has m cells, numbered 0 to m - 1, in k sectors. Sector j starts at cell s_j and ends just before the
next sector starts (the last one ends at cell m - 1), and each of its cells pays v_j, which may be negative.
A game has n rounds. In round i, for i = 0, ..., n - 1, the pointer is at cell (a*i + b) mod m. You may join
for one run of consecutive rounds, possibly none, and you get what each of them pays. Find the most that
you can get.

Input: a line with the number of cases (at most 100). Each case has three lines: n, m, a, b and k
(1 <= n, m <= 10^18, 0 <= a, b < m, 1 <= k <= 8); then s_1, ..., s_k (0 = s_1 < s_2 < ... < s_k < m); then
v_1, ..., v_k (|v_j| <= 10^18).
Output: the exact answer for each case, one on a line.
""",
        examples=[("2\n6 7 3 1 3\n0 2 5\n4 -3 1\n5 1 0 0 1\n0\n-2", "5\n0")],
        edges=["3\n1 1 0 0 1\n0\n7\n9 4 0 3 2\n0 3\n-1 2\n20 6 4 1 3\n0 1 4\n9 -2 5"],
        small=lambda rng: _wheels(rng, 4, 30, 70, 9),
        large=[
            lambda rng: _wheels(rng, 100, 10**18, 10**18, 4 * 10**17),
            lambda rng: _wheels(rng, 100, 10**18, 10**18, 4 * 10**17, 1),
            lambda rng: _wheels(rng, 100, 10**11, 10**18, 10**9),
        ],
    ),
)


BY_DIFFICULTY = {"easy": _EASY, "medium": _MEDIUM, "hard": _HARD, "very hard": _VERY_HARD}
DIGESTS = Path(__file__).with_name("problem_digests.json")
