"""The cost is convex in the last height: keep its corners on each side of the minimum in a shifted heap."""

import sys
from heapq import heappush, heappushpop


def solve(text: str) -> str:
    n, *rest = map(int, text.split())
    left, right = [-rest[0]], [rest[0]]
    left_shift = right_shift = cost = 0
    for i in range(1, n):
        left_shift += rest[n + 2 * i - 2]
        right_shift += rest[n + 2 * i - 1]
        height = rest[i]
        corner = left_shift - heappushpop(left, left_shift - height)
        cost += corner - height
        heappush(right, corner - right_shift)
        corner = right_shift + heappushpop(right, height - right_shift)
        cost += height - corner
        heappush(left, left_shift - corner)
    return str(cost)


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
