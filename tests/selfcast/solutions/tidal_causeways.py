"""Dijkstra's algorithm, which holds because arriving earlier never hurts."""

import sys
from heapq import heappop, heappush


def solve(text: str) -> str:
    n, m, *rest = map(int, text.split())
    roads: list[list[tuple[int, int, int, int]]] = [[] for _ in range(n + 1)]
    for i in range(m):
        u, v, period, dry, walk = rest[5 * i : 5 * i + 5]
        if walk <= dry or dry == period:
            roads[u].append((v, period, dry, walk))
            roads[v].append((u, period, dry, walk))
    done, heap = [False] * (n + 1), [(0, 1)]
    while heap:
        time, u = heappop(heap)
        if u == n:
            return str(time)
        if not done[u]:
            done[u] = True
            for v, period, dry, walk in roads[u]:
                if not done[v]:
                    wait = 0 if dry == period or time % period + walk <= dry else -time % period
                    heappush(heap, (time + wait + walk, v))
    return "-1"


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
