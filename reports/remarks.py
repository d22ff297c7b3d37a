"""What a reader must know before trusting a run's numbers."""

from dataclasses import dataclass

from harness.store.folder import Run
from reports import formats
from reports.cells import RANDOM_WEIGHTS, Cell, group
from reports.spread import spread


@dataclass(frozen=True)
class Remark:
    kind: str  # failed, invalid, warning or note
    text: str


def remarks(run: Run, cells: list[Cell]) -> list[Remark]:
    """The gravest first. Cells with the same thing to say share one remark."""
    topics = [
        ("failed", lambda cell: _reason(cell, "failed")),
        ("invalid", lambda cell: _reason(cell, "invalid")),
        ("warning", lambda cell: cell["warning"]),
        ("warning", lambda cell: _share(cell, "empty", "outputs empty")),
        ("note", lambda cell: _share(cell, "truncated", "inputs cut to fit")),
        ("note", lambda cell: _share(cell, "truncated_outputs", "outputs cut at the length before they ended")),
    ]
    found = [
        Remark(kind, f"{_subject(alike, cells)}: {text}")
        for kind, topic in topics
        for text, alike in group(cells, topic).items()
        if text
    ]
    if untrained := group((cell for cell in cells if cell["trained"] is False), lambda cell: cell["model"]):
        found.append(Remark("note", f"{', '.join(untrained)}: {RANDOM_WEIGHTS}, so timed but not scored."))
    return found + [Remark("note", note) for note in (*spread(run), *run.info["notes"])]


def _reason(cell: Cell, status: str) -> str | None:
    return (cell["reason"] or "no reason was recorded") if cell["status"] == status else None


def _share(cell: Cell, column: str, what: str) -> str | None:
    return f"{cell[column]:,} of {cell['samples']:,} {what}." if cell[column] else None


def _subject(some: list[Cell], every: list[Cell]) -> str:
    if len(some) == len(every) > 1:
        return "Every cell"
    names = some[0].label if len(some) == 1 else ", ".join(group(some, lambda cell: cell.model))
    return f"{formats.cell_numbers(cell['cell'] for cell in some).capitalize()}, {names}"
