"""A simulation that keeps the room that is left."""

import sys


def solve(text: str) -> str:
    _, k, w, *weights = map(int, text.split())
    crossings = refused = places = room = 0
    for weight in weights:
        if weight > w:
            refused += 1
            continue
        if not places or weight > room:
            crossings, places, room = crossings + 1, k, w
        places, room = places - 1, room - weight
    return f"{crossings} {refused}"


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
