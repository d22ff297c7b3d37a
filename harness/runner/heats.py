"""A heat is a set of cells that are timed in alternation on one device, so that drift hits all alike.

Heats follow from the plan alone. Only their division into work items depends on the number of workers.
"""

from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from harness.runner.plan import Plan
from harness.suite.cell import Cell

_LEAST_SHARD_BATCHES = 4


@dataclass(frozen=True)
class Heat:
    number: int
    cells: list[Cell]


@dataclass(frozen=True, eq=False)
class WorkItem:
    """Work for one device: some rounds of a heat, or the one round of a shard of its one cell."""

    heat: Heat
    cells: list[Cell]
    repeats: range


def heats_of(plan: Plan) -> list[Heat]:
    """With one repeat nothing alternates. Cells too many for one heat are dealt like cards, to mix models.

    A searched cell joins the heat of the cell that it is set against.
    """
    if plan.suite.repeats == 1:
        return [Heat(cell.number, [cell]) for cell in plan.cells]
    groups, names = [], list(plan.models)
    for _, own in groupby((cell for cell in plan.cells if not cell.searched), lambda cell: cell.batch_size):
        cells = list(own)
        count = -(-len(cells) // plan.suite.heat_size)
        groups += [cells[first::count] for first in range(count)]
    group_of = {cell.number: cells for cells in groups for cell in cells}
    for cell in plan.cells:
        if cell.beside is not None:
            group_of[cell.beside].append(cell)
    by_model = (sorted(cells, key=lambda cell: names.index(cell.model)) for cells in groups)
    return [Heat(number, cells) for number, cells in enumerate(by_model)]


def work_items(heats: list[Heat], repeats: int, workers: int) -> list[WorkItem]:
    """Heats are divided only where they are too few to keep every worker busy."""
    if repeats > 1:
        ways = min(-(-workers // max(len(heats), 1)), repeats)
        return [WorkItem(heat, heat.cells, range(way, repeats, ways)) for heat in heats for way in range(ways)]
    whole = len(heats) - workers if len(heats) >= 4 * workers else 0  # the last are sharded, so that all end together
    return [
        WorkItem(heat, [shard], range(1))
        for index, heat in enumerate(heats)
        for shard in _shards(heat.cells[0], 1 if index < whole else workers)
    ]


def _shards(cell: Cell, most: int) -> list[Cell]:
    batches = -(-len(cell.inputs) // cell.batch_size)
    count = max(min(most, batches // _LEAST_SHARD_BATCHES), 1)
    bounds = [batches * index // count * cell.batch_size for index in range(count + 1)]
    return [replace(cell, inputs=cell.inputs[start:stop]) for start, stop in pairwise(bounds)]
