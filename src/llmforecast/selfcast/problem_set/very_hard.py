"""Each of these needs a little-known method, and then more work on top of it."""

from math import gcd

from llmforecast.selfcast.problem_set.spec import SeededRandom, Spec, lines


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


SPECS = (
    Spec(
        "growing-draft",
        "Growing Draft",
        "very hard",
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
        "three-coins",
        "Three Coins",
        "very hard",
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
        "prize-wheel",
        "Prize Wheel",
        "very hard",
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
