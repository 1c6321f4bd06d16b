"""Seaweed combing. For a prefix of A, letter j of B adds 1 to the LCS of B[l..j] just when l >= start[j].

The starts are distinct but for 0, so moving l on by one adds at most one letter to those that count and
drops at most one. The sum of squares over all right ends follows, from the count and the weight of the
letters after the new one. Both are kept in one number, in blocks.
"""

import sys

BLOCK = 32
ONE = 1 << 30  # a letter is ONE plus its weight, the number of right ends that include it


def _squares(starts: list[int]) -> int:
    m = len(starts)
    joins, letters, blocks = [0] * (m + 1), [0] * m, [0] * (m // BLOCK + 1)
    current = live = total = 0
    for j, start in enumerate(starts):
        if not start:
            current += (2 * (live // ONE) + 1) * (m - j)
            letters[j] = ONE + m - j
            blocks[j // BLOCK] += letters[j]
            live += letters[j]
        elif start <= j:
            joins[start] = j
    for left in range(m):
        if j := joins[left]:
            block = j // BLOCK
            later = sum(letters[j : (block + 1) * BLOCK]) + sum(blocks[block + 1 :])
            current += (2 * ((live - later) // ONE) + 1) * (m - j) + 2 * (later % ONE)
            letters[j] = ONE + m - j
            blocks[block] += letters[j]
            live += letters[j]
        total += current
        if letters[left]:
            live -= letters[left]
            current -= m - left + 2 * (live % ONE)
    return total


def solve(text: str) -> str:
    draft, book = text.split()
    starts = list(range(1, len(book) + 1))
    total = 0
    for typed in draft:
        carried = 0
        for j, letter in enumerate(book):
            if letter == typed or starts[j] < carried:
                starts[j], carried = carried, starts[j]
        total += _squares(starts)
    return str(total)


if __name__ == "__main__":
    print(solve(sys.stdin.read()))
