"""One pass over the input solves each of these."""

from llmforecast.selfcast.problem_set.spec import SeededRandom, Spec, lines


def _lamp(rng: SeededRandom, n: int, most: int, latest: int) -> str:
    return lines([n, rng.roll(1, most)], rng.rolls(n, 0, latest))


def _ferry(rng: SeededRandom, n: int, cars: int, load: int, heaviest: int) -> str:
    return lines([n, cars, load], rng.rolls(n, 1, heaviest))


SPECS = (
    Spec(
        "stair-lamp",
        "Stair Lamp",
        "easy",
        """
A stair lamp has a button. A press at time t keeps the lamp lit from time t until time t + d, whether or
not it is already lit. The button is pressed n times. For how long is the lamp lit in all?

Input: a line with n and d (1 <= n <= 200000, 1 <= d <= 10^9), then a line with the n times of the presses
(integers from 0 to 10^12), in no particular order. Times may repeat.
Output: the total time.
""",
        examples=[("3 5\n10 0 3", "13")],
        edges=["1 1\n0", "4 7\n5 5 5 5", "3 2\n4 2 0"],
        small=lambda rng: _lamp(rng, rng.roll(1, 8), 6, 30),
        large=[lambda rng: _lamp(rng, 200_000, 10**7, 10**12), lambda rng: lines([2, 10**9], [10**12, 0])],
    ),
    Spec(
        "river-ferry",
        "River Ferry",
        "easy",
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
        small=lambda rng: _ferry(rng, rng.roll(1, 10), rng.roll(1, 4), rng.roll(1, 12), 9),
        large=[
            lambda rng: _ferry(rng, 200_000, 3, 9 * 10**8, 10**9),
            lambda rng: _ferry(rng, 200_000, 200_000, 10**14, 10**9),
        ],
    ),
    Spec(
        "two-tone-ribbon",
        "Two-Tone Ribbon",
        "easy",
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
