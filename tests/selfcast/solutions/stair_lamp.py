"""Each press counts until the next one, or for d."""

import sys


def solve(text: str) -> str:
    n, d, *times = map(int, text.split())
    times.sort()
    return str(d + sum(min(d, times[i] - times[i - 1]) for i in range(1, n)))


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
