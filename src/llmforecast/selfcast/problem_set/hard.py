"""Each of these needs an advanced technique or a theorem."""

from collections.abc import Callable

from llmforecast.selfcast.problem_set.spec import SeededRandom, Spec, lines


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


SPECS = (
    Spec(
        "rice-terraces",
        "Rice Terraces",
        "hard",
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
        "ridge-trails",
        "Ridge Trails",
        "hard",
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
        "merchant-guilds",
        "Merchant Guilds",
        "hard",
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
        "ticket-machine",
        "Ticket Machine",
        "hard",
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
