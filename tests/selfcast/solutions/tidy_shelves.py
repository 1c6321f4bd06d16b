"""Monotone queues give the longest last group, and prefix sums add up the ways before it."""

import sys
from collections import deque


def solve(text: str) -> str:
    _, fewest, gap, *heights = map(int, text.split())
    tall: deque[int] = deque()
    short: deque[int] = deque()
    sums, first, ways = [0, 1], 0, 0
    for i, height in enumerate(heights):
        while tall and heights[tall[-1]] <= height:
            tall.pop()
        while short and heights[short[-1]] >= height:
            short.pop()
        tall.append(i)
        short.append(i)
        while heights[tall[0]] - heights[short[0]] > gap:
            first = (tall if tall[0] < short[0] else short).popleft() + 1
        last = i + 1 - fewest
        ways = (sums[last + 1] - sums[first]) % 1_000_000_007 if last >= first else 0
        sums.append(sums[-1] + ways)
    return str(ways)


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
