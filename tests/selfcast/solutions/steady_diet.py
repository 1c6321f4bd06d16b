"""Equal prefix sums of the amounts less k, counted in a sliding window."""

import sys
from collections import Counter
from itertools import accumulate


def solve(text: str) -> str:
    n, shortest, longest, k, *amounts = map(int, text.split())
    sums = [0, *accumulate(amount - k for amount in amounts)]
    window: Counter[int] = Counter()
    total = 0
    for end in range(shortest, n + 1):
        window[sums[end - shortest]] += 1
        if end > longest:
            window[sums[end - longest - 1]] -= 1
        total += window[sums[end]]
    return str(total)


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
