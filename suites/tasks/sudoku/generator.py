"""Seeded puzzles with one solution each, in splits that share no solution grid even after relabelling."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice, permutations, product
from math import isqrt
from pathlib import Path
from random import Random

from harness.errors import InputError
from harness.system.cache import cached
from suites.tasks.sudoku.solver import BOX_COLUMNS, Units, cell_units, completions, toggle

FORMAT = 1  # part of the cache key: raise it when a seed would give other puzzles
CACHE_FROM = 500  # fewer puzzles are quick to make again
ARRANGEMENTS = 32  # tried on one filled grid before filling another
PATIENCE = 2000  # grids in a row that may fail to reach the clue count

Puzzle = tuple[bytes, bytes]  # the clues and the solution


def canonical(solution: bytes) -> bytes:
    """The grid relabelled so that its first row reads 1, 2, 3, ..."""
    size = isqrt(len(solution))
    return solution.translate(bytes.maketrans(solution[:size], bytes(range(1, size + 1))))


def split_of(solution: bytes) -> str:
    """The split that owns a grid and all its relabellings: nine in ten are for training."""
    bucket = int.from_bytes(hashlib.sha256(canonical(solution)).digest()[:8]) % 20
    return {0: "test", 1: "validation"}.get(bucket, "train")


def generated(size: int, clues: int, split: str, seed: int, count: int) -> list[Puzzle]:
    """The first `count` puzzles of one endless sequence."""
    puzzles = islice(_puzzles(size, clues, split, seed), count)
    if count < CACHE_FROM:
        return list(puzzles)

    def write(folder: Path) -> None:
        (folder / "grids").write_bytes(b"".join(puzzle + solution for puzzle, solution in puzzles))

    data = (cached("sudoku", [FORMAT, size, clues, split, seed, count], write) / "grids").read_bytes()
    grids = [data[start : start + size * size] for start in range(0, len(data), size * size)]
    return list(zip(grids[::2], grids[1::2], strict=True))


def _puzzles(size: int, clues: int, split: str, seed: int) -> Iterator[Puzzle]:
    # Python promises the same sequence in every version for `random()` alone.
    random = Random(f"{split} {seed}").random
    failures = 0
    for solution in _grids(size, split, random):
        if puzzle := _dig(solution, clues, random):
            failures = 0
            yield puzzle, solution
        elif (failures := failures + 1) == PATIENCE:
            raise InputError(f"task.clues: {size}x{size} puzzles with {clues} clues are too rare to generate; raise it")


def _grids(size: int, split: str, random: Callable[[], float]) -> Iterator[bytes]:
    """Rearranging a grid is much cheaper than filling one, and gives it another chance to fall in `split`."""
    row_orders, column_orders = _line_orders(size, size // BOX_COLUMNS), _line_orders(size, BOX_COLUMNS)
    while True:
        grid = _fill(size, random)
        for _ in range(ARRANGEMENTS):
            rows, columns = (orders[int(random() * len(orders))] for orders in (row_orders, column_orders))
            arranged = bytes([grid[row * size + column] for row in rows for column in columns])
            if split_of(arranged) == split:
                yield arranged
                break


@cache
def _line_orders(size: int, band: int) -> list[tuple[int, ...]]:
    """Every order of rows, or of columns, that keeps each band of boxes together."""
    bands = [range(start, start + band) for start in range(0, size, band)]
    return [sum(lines, ()) for order in permutations(bands) for lines in product(*map(permutations, order))]


@cache
def _bits(mask: int) -> tuple[int, ...]:
    return tuple(1 << digit for digit in range(mask.bit_length()) if mask >> digit & 1)


def _fill(size: int, random: Callable[[], float]) -> bytes:
    """A full grid, by randomised backtracking."""
    cells = cell_units(size)
    free = [(2 << size) - 2] * (3 * size)
    placed: list[tuple[int, int]] = []  # each cell's digit and those not yet tried there, as masks
    while len(placed) < len(cells):
        row, column, box = cells[len(placed)]
        digits = free[row] & free[column] & free[box]
        while not digits:
            bit, digits = placed.pop()
            toggle(free, cells[len(placed)], bit)
        choices = _bits(digits)
        bit = choices[int(random() * len(choices))]
        toggle(free, cells[len(placed)], bit)
        placed.append((bit, digits ^ bit))
    return bytes([bit.bit_length() - 1 for bit, _ in placed])


def _dig(solution: bytes, clues: int, random: Callable[[], float]) -> bytes | None:
    """Blank cells in random order, keeping any whose loss allows a second solution. `None` if too many stay."""
    size = isqrt(len(solution))
    cells = cell_units(size)
    puzzle = bytearray(solution)
    free = [0] * (3 * size)
    blanks: list[Units] = []
    for index in sorted(range(len(cells)), key=lambda _: random()):
        cell, bit = cells[index], 1 << solution[index]
        toggle(free, cell, bit)
        if _another_fits(cell, bit, blanks, free):
            toggle(free, cell, bit)
            continue
        puzzle[index] = 0
        blanks.append(cell)
        if len(cells) - len(blanks) == clues:
            return bytes(puzzle)
    return None


def _another_fits(cell: Units, bit: int, blanks: list[Units], free: list[int]) -> bool:
    row, column, box = cell
    for other in _bits(free[row] & free[column] & free[box] & ~bit):
        branch = free.copy()
        toggle(branch, cell, other)
        if next(completions(blanks, branch), None) is not None:
            return True
    return False
