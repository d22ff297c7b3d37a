"""A run with all that is concluded from it, worked out once for the page, the figures and the console."""

from dataclasses import dataclass
from typing import Self

from harness.store.folder import Run
from reports.analysis.budgets import Contest, contests
from reports.analysis.claims import Verdict, verdicts
from reports.analysis.quality import Quality
from reports.analysis.speed_ups import SpeedUp, Sweep, speed_ups, sweeps
from reports.analysis.subject import subject_of
from reports.cells import NamedCell


@dataclass(frozen=True)
class Study:
    run: Run
    cells: list[NamedCell]
    quality: Quality
    contests: list[Contest]
    speed_ups: dict[str, list[SpeedUp]]  # by conditions
    sweeps: list[Sweep]
    verdicts: list[Verdict]
    ablations: dict[str, dict[str, NamedCell]]  # by title, then by a variant's label

    @classmethod
    def of(cls, run: Run) -> Self:
        cells, quality = NamedCell.all_of(run), Quality(run.info["task"]["metric"])
        valid = {cell["cell"]: cell for cell in cells if cell.valid}
        ablations = {
            title: {label: valid[number] for label, number in variants.items() if number in valid}
            for title, variants in run.info.get("ablations", {}).items()
        }
        ablations = {title: variants for title, variants in ablations.items() if variants}
        swept = list(sweeps(cells, subject_of(run)))
        # Ablations have their own table, and times without quality are all that a sweep says.
        ups = {} if ablations else speed_ups(run, cells, quality)
        ups = {key: own for key, own in ups.items() if not (swept and own[0].kind == "time only")}
        return cls(run, cells, quality, contests(run, cells), ups, swept, verdicts(run, cells), ablations)
