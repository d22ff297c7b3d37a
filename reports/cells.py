"""Rows of `results.parquet` as the report reads them, and which of them may be compared."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from harness.store.cells import StoredCell
from harness.store.fairness import CONDITIONS
from harness.store.folder import Run
from reports import formats

Key = TypeVar("Key", bound=Hashable)

RANDOM_WEIGHTS = "random weights"


class NamedCell(StoredCell):
    @property
    def model(self) -> str:
        """The model's name, which never appears without its mark if the weights are random."""
        return self["model"] + (f" ({RANDOM_WEIGHTS})" if self["trained"] is False else "")

    @property
    def label(self) -> str:
        return f"{self.model} {formats.pairs(self.settings)}".strip()

    @property
    def label_with_batch(self) -> str:
        return f"{self.label}, batch {self['batch_size']}"


def real_text(run: Run) -> NamedCell | None:
    """The scores of held-out human text, under a cell's column names."""
    row = {
        column + suffix: score.get(key)
        for column, score in run.info["real_text"].items()
        for key, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
    }
    return NamedCell(row | {"model": "Real text", "status": "real"}) if row else None


def group(cells: Iterable[NamedCell], key: Callable[[NamedCell], Key]) -> dict[Key, list[NamedCell]]:
    groups: dict[Key, list[NamedCell]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return groups


def comparisons(cells: Iterable[NamedCell]) -> dict[str, list[NamedCell]]:
    """Cells measured under the same conditions, by a description of those, in order of batch size."""
    cells = sorted(cells, key=lambda cell: cell["batch_size"])
    several_tasks = len({cell["task"] for cell in cells}) > 1
    named = {key: text for key, text in CONDITIONS.items() if key != "task" or several_tasks}

    def conditions(cell: NamedCell) -> str:
        return ", ".join(text.format(cell[key]) for key, text in named.items() if cell[key] is not None)

    return group(cells, conditions)
