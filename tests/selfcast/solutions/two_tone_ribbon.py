"""A piece starts in one run and ends in the next."""

import sys
from itertools import groupby


def solve(text: str) -> str:
    runs = [len(list(run)) for _, run in groupby(text.strip())]
    return str(sum(runs[i - 1] * runs[i] for i in range(1, len(runs))))


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
