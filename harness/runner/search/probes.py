"""A probe measures one setting for a search. Each is made once, and `run.json` keeps them all."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from harness.runner.plan import Plan, with_cells
from harness.store.columns import Row, per_sample
from harness.suite.cell import CellSpec
from harness.suite.questions import UNITS

Measure = Callable[[Plan, bool], list[Row]]  # a row of results for each cell; the flag says whether to time them


@dataclass(frozen=True)
class Probes:
    plan: Plan  # whose inputs they run on
    measure: Measure
    timed: bool = False
    rows: dict[CellSpec, Row] = field(default_factory=dict)

    def make(self, specs: Iterable[CellSpec | None]) -> bool:
        """Whether any was new."""
        new = [spec for spec in specs if spec and spec not in self.rows]
        if new:
            plan = with_cells(self.plan, new)
            self.rows.update(zip(plan.specs, self.measure(plan, self.timed), strict=True))
        return bool(new)

    def stored(self, purpose: str, final: Plan) -> list[dict[str, Any]]:
        """Costs are for one sample. `cell` is that of the run with the same settings, if there is one."""
        metric, numbers = final.task.metric, final.numbers
        kept = ("samples", "status", "reason", "warning", "entropy")
        return [
            {"purpose": purpose, "split": self.plan.suite.split, "cell": numbers.get(spec), "model": spec.model}
            | {"settings": spec.settings.model_dump(mode="json"), "batch_size": spec.batch_size}
            | {key: row.get(key) for key in kept}
            | {f"score{end}": row.get(metric + end) for end in ("", "_low", "_high")}
            | {unit: None if row.get(unit) is None else per_sample(row, unit) for unit in UNITS}
            for spec, row in self.rows.items()
        ]
