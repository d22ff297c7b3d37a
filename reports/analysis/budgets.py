"""The best model within each budget, or that the run cannot tell."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

from harness.metrics.paired import significant
from harness.store.columns import per_sample
from harness.store.folder import Run
from reports import formats
from reports.analysis.quality import Quality
from reports.cells import NamedCell

MOST_EXCESS = 1.05  # a choice that fitted on validation inputs may cost this much of its budget on test inputs
_UNMEASURED = "no valid measurement"


@dataclass(frozen=True)
class Contest:
    unit: str
    limit: float
    batch_size: int
    chosen: dict[str, NamedCell]  # by model
    absent: dict[str, str]  # by model, why
    leaders: list[NamedCell]  # the best, then those that it is not shown to beat; empty without scores
    unscored: list[str]  # models with random weights, or a warning

    @property
    def unjudged(self) -> list[str]:
        """Models that may well fit, but have no valid cell or no score that can be trusted."""
        return [*(model for model, why in self.absent.items() if why == _UNMEASURED), *self.unscored]

    @property
    def budget(self) -> str:
        return formats.cost(self.limit, self.unit)


def contests(run: Run, cells: list[NamedCell]) -> list[Contest]:
    """The family of tests is every pair of models in every budget, since the data picks the leaders."""
    quality, by_number = Quality(run.info["task"]["metric"]), {cell["cell"]: cell for cell in cells}
    fields = [(budget, *_field(budget, by_number)) for budget in run.info.get("budgets", [])]
    p_values = {
        _pair(*two): quality.p_value(*two)
        for _, chosen, _ in fields
        for two in combinations(quality.scored(chosen.values()), 2)
    }
    apart = significant(p_values)
    found = []
    for budget, chosen, absent in fields:
        ranked = sorted(quality.scored(chosen.values()), key=quality.of, reverse=True)
        leaders = ranked[:1] + [cell for cell in ranked[1:] if not _beats(ranked[0], cell, apart, quality)]
        unscored = [model for model, cell in chosen.items() if cell not in ranked]
        terms = budget["unit"], budget["limit"], budget["batch_size"]
        found.append(Contest(*terms, chosen, absent, leaders, unscored))
    return found


def _field(budget: dict[str, Any], cells: dict[int, NamedCell]) -> tuple[dict[str, NamedCell], dict[str, str]]:
    """Each model enters with its first choice that kept to the budget. Its test quality has no say in that."""
    unit, chosen, absent = budget["unit"], {}, {}
    for model, numbers in budget["choices"].items():
        measured = [cells[number] for number in numbers if cells[number].valid and cells[number].has(unit)]
        within = [cell for cell in measured if per_sample(cell.row, unit) <= MOST_EXCESS * budget["limit"]]
        least = min((per_sample(cell.row, unit) for cell in measured), default=budget["least"][model])
        if within:
            chosen[model] = within[0]
        elif least is None or (numbers and not measured):
            absent[model] = _UNMEASURED
        else:
            absent[model] = f"does not fit: needs {formats.cost(least, unit)}"
    return chosen, absent


def _pair(one: NamedCell, other: NamedCell) -> frozenset[int]:
    return frozenset((one["cell"], other["cell"]))


def _beats(leader: NamedCell, cell: NamedCell, apart: set[frozenset[int]], quality: Quality) -> bool:
    as_varied = quality.comparable(leader, cell) or (leader["entropy"] or 0) > (cell["entropy"] or 0)
    return as_varied and _pair(leader, cell) in apart
