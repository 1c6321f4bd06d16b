"""The count is det(L + cI), and a threshold graph's Laplacian spectrum is its conjugate degree sequence."""

import sys
from bisect import bisect_left


def solve(text: str) -> str:
    n, t, c, *fortunes = map(int, text.split())
    fortunes.sort()
    with_degree = [0] * (n + 1)
    for fortune in fortunes:
        with_degree[n - bisect_left(fortunes, t - fortune) - (2 * fortune >= t)] += 1
    product, at_least = 1, 0
    for degree in range(n, 0, -1):
        at_least += with_degree[degree]
        product = product * (c + at_least) % 998_244_353
    return str(product)


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
