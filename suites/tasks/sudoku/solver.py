"""Sudoku's rules, and a bit-mask solver. A grid is `bytes`: its cells row by row, 0 for a blank."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from math import isqrt

BOX_COLUMNS = 3  # boxes are 2 by 3 on a 6x6 board and 3 by 3 on a 9x9 one

Units = tuple[int, int, int]  # a cell's row, column and box, as indices into one list of masks


@cache
def cell_units(size: int) -> tuple[Units, ...]:
    box_rows = size // BOX_COLUMNS
    return tuple(
        (row, size + column, 2 * size + row // box_rows * box_rows + column // BOX_COLUMNS)
        for row in range(size)
        for column in range(size)
    )


def clash(grid: bytes) -> str | None:
    """Say which digit repeats where, if one does."""
    size = isqrt(len(grid))
    seen = set()
    for digit, units in zip(grid, cell_units(size), strict=True):
        for unit in units if digit else ():
            if (unit, digit) in seen:
                return f"{('row', 'column', 'box')[unit // size]} {unit % size + 1} holds {digit} twice"
            seen.add((unit, digit))
    return None


def solutions(puzzle: bytes, limit: int) -> list[bytes]:
    """Up to `limit` solutions of a puzzle whose clues don't clash."""
    size = isqrt(len(puzzle))
    cells = list(zip(cell_units(size), puzzle, strict=True))
    free = [(2 << size) - 2] * (3 * size)
    for cell, digit in cells:
        if digit:
            toggle(free, cell, 1 << digit)
    found = islice(completions([cell for cell, digit in cells if not digit], free), limit)
    return [bytes(digit or filled[cell].bit_length() - 1 for cell, digit in cells) for filled in found]


def completions(blanks: list[Units], free: list[int]) -> Iterator[dict[Units, int]]:
    """Each way to fill `blanks`, as a digit's bit for each. Bit d of `free[unit]` is set while it lacks digit d."""
    stack: list[tuple[list[Units], list[int], dict[Units, int]]] = [(blanks.copy(), free.copy(), {})]
    while stack:
        blanks, free, filled = stack.pop()
        while blanks:
            index, digits = _most_constrained(blanks, free)
            if not digits:
                break
            cell = blanks.pop(index)
            while (bit := digits & -digits) != digits:
                digits ^= bit
                branch = free.copy()
                toggle(branch, cell, bit)
                stack.append((blanks.copy(), branch, filled | {cell: bit}))
            toggle(free, cell, bit)
            filled[cell] = bit
        else:
            yield filled


def toggle(free: list[int], cell: Units, bit: int) -> None:
    row, column, box = cell
    free[row] ^= bit
    free[column] ^= bit
    free[box] ^= bit


def _most_constrained(blanks: list[Units], free: list[int]) -> tuple[int, int]:
    """The index of the blank to try next, and the mask of digits to try there: empty at a dead end."""
    options = []
    for index, (row, column, box) in enumerate(blanks):
        digits = free[row] & free[column] & free[box]
        if not digits & (digits - 1):
            return index, digits
        options.append(digits)
    # A digit with one place left in a unit is forced. Without this, hard puzzles take seconds.
    once, twice = [0] * len(free), [0] * len(free)
    for digits, units in zip(options, blanks, strict=True):
        for unit in units:
            twice[unit] |= once[unit] & digits
            once[unit] |= digits
    if once != free:
        return 0, 0
    for index, (row, column, box) in enumerate(blanks):
        if forced := options[index] & ~(twice[row] & twice[column] & twice[box]):
            return index, forced & -forced
    digits = min(options, key=int.bit_count)
    return options.index(digits), digits
