"""Each of these needs one standard technique, with a twist."""

from llmforecast.selfcast.problem_set.spec import SeededRandom, Spec, lines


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


def _shelves(rng: SeededRandom, n: int, fewest: int, gap: int, tallest: int) -> str:
    return lines([n, fewest, gap], rng.rolls(n, 1, tallest))


SPECS = (
    Spec(
        "steady-diet",
        "Steady Diet",
        "medium",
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
        "tidal-causeways",
        "Tidal Causeways",
        "medium",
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
        "tidy-shelves",
        "Tidy Shelves",
        "medium",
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
        small=lambda rng: _shelves(rng, rng.roll(3, 10), rng.roll(1, 3), rng.roll(1, 3), 4),
        large=[
            lambda rng: _shelves(rng, 200_000, 7, 10**9 - 60_000, 10**9),
            lambda rng: lines([200_000, 300, 50_000], (i + rng.roll(1, 900) for i in range(200_000))),
        ],
    ),
)
