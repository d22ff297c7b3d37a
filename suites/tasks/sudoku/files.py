"""Read and check a user's puzzles: one a line, one a block of rows, a table, or the NCM release's pickles."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.data.files import NoHeader, is_table, read_lines, read_records
from harness.errors import InputError
from suites.tasks.release import Release, read_release, token_ids
from suites.tasks.sudoku.generator import Puzzle
from suites.tasks.sudoku.solver import clash, solutions
from suites.tasks.sudoku.text import BOS, SYMBOLS

PUZZLE_COLUMNS = ("puzzle", "puzzles", "quizzes", "quiz", "question", "input")
SOLUTION_COLUMNS = ("solution", "solutions", "answer", "reference")
BLANKS = "0._*-"
SEPARATORS = re.compile(r"""[\s,;|/+:"'\[\]]""")
RULE = re.compile(r"[-=]*")
LABEL = re.compile(r"""[\s"']*(#.*|(grid|puzzle|sudoku|board)\W*\d{1,7}\W*)""", re.IGNORECASE)

WrittenPuzzle = tuple[str, bytes, bytes | None]  # the file and line, the clues and the solution given there


def read_puzzles(path: str, size: int) -> list[Puzzle]:
    if Path(path).is_dir():
        return release_puzzles(path, size)
    if Path(path).name == "puzzles.pickle":
        return release_puzzles(str(Path(path).parent), size)
    puzzles = [_checked(*entry) for entry in _entries(path, size)]
    if not puzzles:
        raise InputError(f"{path}: no puzzle here; write each as {size * size} digits, with 0 or . for a blank")
    return puzzles


def release_puzzles(release: Release, size: int) -> list[Puzzle]:
    path, prompts, targets = read_release(release, {"puzzles.pickle": "solutions.pickle"})
    puzzles = []
    for number, rows in enumerate(zip(prompts, targets, strict=True), 1):
        where = f"{path}, row {number}"
        clues, solution = ("".join(SYMBOLS[id_] for id_ in token_ids(row, where, len(SYMBOLS))) for row in rows)
        puzzles.append(_checked(where, _grid(clues.strip(BOS), size, where), _grid(solution, size, where)))
    return puzzles


def typed_puzzle(text: str, size: int) -> bytes:
    """The clues of a puzzle typed on one line, or pasted as a board."""
    where = "the prompt"
    clues = _grid("".join(line for line in text.splitlines() if not _is_rule(line)), size, where)
    return _checked(where, clues, None)[0]


def _entries(path: str, size: int) -> Iterator[WrittenPuzzle]:
    if is_table(path):
        try:
            for where, (clues, solution) in read_records(path, [PUZZLE_COLUMNS], [SOLUTION_COLUMNS]):
                if clues or solution:
                    yield where, _grid(clues or "", size, where), _grid(solution, size, where) if solution else None
            return
        except NoHeader:
            pass
    yield from _line_entries(read_lines(path), path, size)


def _line_entries(lines: Iterable[str], path: str, size: int) -> Iterator[WrittenPuzzle]:
    area = size * size
    block, block_where, started = b"", "", False
    for number, line in enumerate(lines, 1):
        where = f"{path}, line {number}"
        if _is_rule(line):
            continue
        if not block and (LABEL.fullmatch(line) or (not started and _is_title(line, area))):
            continue
        started = True
        cells = b"" if LABEL.fullmatch(line) else _cells(line, where)
        if len(cells) == size:
            block, block_where = block + cells, block_where if block else where
            if len(block) == area:
                yield block_where, block, None
                block = b""
        elif block:
            raise InputError(f"{where}: row {len(block) // size + 1} of a grid has {len(cells)} cells; give it {size}")
        elif len(cells) in (area, 2 * area):
            yield where, cells[:area], cells[area:] or None
        else:
            raise _wrong_count(len(cells), size, where)
    if block:
        raise InputError(f"{block_where}: this grid ends after {len(block) // size} rows; give it {size}")


def _is_rule(line: str) -> bool:
    """A blank line, or one that a drawn board has between its boxes."""
    return bool(RULE.fullmatch(SEPARATORS.sub("", line)))


def _is_title(line: str, area: int) -> bool:
    """Words, and too few cells to be a mistyped puzzle. A run of one letter is somebody's mark for blanks."""
    has_word = any(len(set(word.lower())) > 1 for word in re.findall(r"[^\W\d_]+", line))
    return has_word and max(map(len, re.findall(r"[\d.]+", line)), default=0) < area // 3 and not _mostly_cells(line)


def _mostly_cells(line: str) -> bool:
    return sum(character in "0123456789." for character in line) > max(24, sum(map(str.isalpha, line)))


def _cells(text: str, where: str) -> bytes:
    marks = SEPARATORS.sub("", text)
    if stray := next((mark for mark in marks if mark not in "123456789" + BLANKS), None):
        raise InputError(f"{where}: {stray!r} is not a cell; write digits, with 0 or . for a blank")
    return bytes(0 if mark in BLANKS else int(mark) for mark in marks)


def _grid(text: str, size: int, where: str) -> bytes:
    cells = _cells(text, where)
    if len(cells) != size * size:
        raise _wrong_count(len(cells), size, where)
    return cells


def _wrong_count(count: int, size: int, where: str) -> InputError:
    other = 9 if size == 6 else 6
    fits_other = count in (other, other**2, 2 * other**2)
    advice = f"use a task of size {other}" if fits_other else "write every cell, with 0 or . for a blank"
    return InputError(f"{where}: {count} cells, but a {size}x{size} puzzle has {size * size}; {advice}")


def _checked(where: str, clues: bytes, given: bytes | None) -> Puzzle:
    if max(clues) ** 2 > len(clues):
        raise InputError(f"{where}: the digit {max(clues)} is too large for this board; correct it")
    if problem := clash(clues):
        raise InputError(f"{where}: the clues contradict each other ({problem}); correct them")
    found = solutions(clues, limit=2)
    if not found:
        raise InputError(f"{where}: the puzzle has no solution; correct its clues")
    if len(found) > 1:
        raise InputError(f"{where}: the puzzle has more than one solution, so no answer can be scored; add clues")
    if given is not None and given != found[0]:
        raise InputError(f"{where}: the given solution does not solve the puzzle; correct it or leave it out")
    return clues, found[0]
