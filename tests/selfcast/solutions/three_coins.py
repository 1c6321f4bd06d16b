"""Rødseth's continued fraction, with runs of 2s taken at once, gives the least payable price b*y + c*z in
each class modulo a: the pairs (y, z) fill an L shape. The answers follow from those prices' power sums.
"""

import sys
from math import gcd


def _rectangle(b: int, c: int, width: int, height: int, corner: int = 0) -> tuple[int, int]:
    """The sums of w and w^2 for w = corner + b*y + c*z, with y < width and z < height."""
    cells = width * height
    twice_mean = 2 * corner + b * (width - 1) + c * (height - 1)
    spread = b * b * (width * width - 1) + c * c * (height * height - 1)
    return cells * twice_mean // 2, cells * (3 * twice_mean**2 + spread) // 12


def _awkward(a: int, b: int, c: int) -> str:
    d = gcd(a, b)
    s0, p0 = a // d, 0
    s1, p1 = c * pow(b // d, -1, s0) % s0, d
    while b * s1 > c * p1:
        ds, dp = s0 - s1, p1 - p0
        if ds <= s1:
            steps = min(s1 // ds, -((c * p1 - b * s1) // (b * ds + c * dp)))
            s1, p1 = s1 - steps * ds, p1 + steps * dp
            s0, p0 = s1 + ds, p1 - dp
        else:
            q = -(-s0 // s1)
            s0, p0, s1, p1 = s1, p1, q * s1 - s0, q * p1 - p0
    whole = _rectangle(b, c, s0, p1)
    notch = _rectangle(b, c, s1, p0, b * (s0 - s1) + c * (p1 - p0))
    first, second = whole[0] - notch[0], whole[1] - notch[1]
    return f"{(2 * first - a * (a - 1)) // (2 * a)} {(6 * second - 6 * a * first + a**3 - a) // (12 * a)}"


def solve(text: str) -> str:
    cases, *rest = map(int, text.split())
    return "\n".join(_awkward(*rest[3 * i : 3 * i + 3]) for i in range(cases))


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
