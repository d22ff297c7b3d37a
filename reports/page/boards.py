"""Sudoku texts as boards, with the wrong squares found."""

from dataclasses import dataclass

_OPEN = "_"  # in a trajectory, a square that is not decided yet
_BOXES = {36: (2, 3), 81: (3, 3)}  # rows and columns of a box, by the number of squares


@dataclass(frozen=True)
class Square:
    digit: str  # empty for a blank
    given: bool
    wrong: bool


@dataclass(frozen=True)
class Board:
    size: int
    rows: list[list[Square]]
    wrong: int


def puzzle_board(puzzle: str) -> Board | None:
    clues = _squares(puzzle)
    return _board(clues, clues, set()) if len(clues) in _BOXES else None


def answer_board(puzzle: str, answer: str, solution: str | None) -> Board | None:
    """`None` where the answer is not a board of the puzzle's size.

    An answer that keeps the rules is right even if it is not `solution`: a user's puzzle may have several.
    """
    clues, digits, solved = _squares(puzzle), _squares(answer), _squares(solution or "")
    if len(clues) not in _BOXES or len(digits) != len(clues):
        return None
    wrong = _rule_breakers(clues, digits)
    if wrong and len(solved) == len(digits):
        wrong = {at for at, digit in enumerate(digits) if digit != solved[at]} or wrong
    return _board(clues, digits, {at for at in wrong if digits[at] != _OPEN})


def _squares(text: str) -> str:
    return "".join(text.replace("/", "").split())


def _rule_breakers(clues: str, digits: str) -> set[int]:
    height, width = _BOXES[len(digits)]
    size = height * width
    positions = [divmod(at, size) for at in range(len(digits))]
    units = [{("row", row), ("column", column), ("box", row // height, column // width)} for row, column in positions]
    return {
        at
        for at, digit in enumerate(digits)
        if digit not in "123456789"[:size]
        or clues[at] not in ("0", digit)
        or any(other != at and digits[other] == digit and units[other] & units[at] for other in range(size**2))
    }


def _board(clues: str, digits: str, wrong: set[int]) -> Board:
    height, width = _BOXES[len(digits)]
    size = height * width
    squares = [Square(digit.strip("0" + _OPEN), clues[at] != "0", at in wrong) for at, digit in enumerate(digits)]
    return Board(size, [squares[start : start + size] for start in range(0, len(squares), size)], len(wrong))
