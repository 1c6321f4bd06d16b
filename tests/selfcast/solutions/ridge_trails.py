"""Centroid decomposition, with the half-paths sorted by their steepest trail."""

import sys


def _pairs(halves: list[tuple[int, int]]) -> int:
    halves.sort()
    total = lengths = 0
    for before, (steepest, length) in enumerate(halves):
        total += steepest * (lengths + before * length)
        lengths += length
    return total


def solve(text: str) -> str:
    n, *rest = map(int, text.split())
    trails: list[dict[int, int]] = [{} for _ in range(n + 1)]
    for i in range(n - 1):
        u, v, steepness = rest[3 * i : 3 * i + 3]
        trails[u][v] = trails[v][u] = steepness

    def explore(root: int, steepness: int) -> tuple[list[tuple[int, int]], int]:
        """The half-paths that enter a component at `root`, and its centroid."""
        huts, parents, halves = [root], [0], [(steepness, 1)]
        for i, hut in enumerate(huts):
            back, (steepest, length) = huts[parents[i]], halves[i]
            for other, steepness in trails[hut].items():
                if other != back:
                    huts.append(other)
                    parents.append(i)
                    halves.append((steepest if steepest > steepness else steepness, length + 1))
        sizes, i = [1] * len(huts), len(huts) - 1
        while 2 * sizes[i] <= len(huts):
            sizes[parents[i]] += sizes[i]
            i -= 1
        return halves, huts[i]

    total, centroids = 0, [explore(1, 0)[1]]
    for centre in centroids:
        everything = [(0, 0)]
        for root, steepness in trails[centre].items():
            del trails[root][centre]
            halves, centroid = explore(root, steepness)
            centroids.append(centroid)
            total -= _pairs(halves)
            everything += halves
        total += _pairs(everything)
    return str(total)


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
