"""With f(i) = (a*i + b) // m, the pair i < j adds f(j) - f(i) - a*(j - i) // m, which floor sums total."""

import sys


def _sums(a: int, b: int, m: int, n: int) -> tuple[int, int, int]:
    """The sums of f(i), i * f(i) and f(i)^2 for i from 0 to n."""
    if a >= m or b >= m:
        p, q = a // m, b // m
        f, g, h = _sums(a % m, b % m, m, n)
        s1, s2 = n * (n + 1) // 2, n * (n + 1) * (2 * n + 1) // 6
        squares = h + p * p * s2 + q * q * (n + 1) + 2 * (p * q * s1 + p * g + q * f)
        return f + p * s1 + q * (n + 1), g + p * s2 + q * s1, squares
    top = (a * n + b) // m
    if not top:
        return 0, 0, 0
    f, g, h = _sums(m, m - b - 1, a, top - 1)
    return n * top - f, (top * n * (n + 1) - h - f) // 2, n * top * top - 2 * g - f


def _inversions(n: int, m: int, a: int, b: int) -> int:
    f, g, _ = _sums(a, b, m, n - 1)
    f0, g0, _ = _sums(a, 0, m, n - 1)
    return 2 * g - (n - 1) * f - (n * f0 - g0)


def solve(text: str) -> str:
    cases, *rest = map(int, text.split())
    return "\n".join(str(_inversions(*rest[4 * i : 4 * i + 4])) for i in range(cases))


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
