"""For each model, the settings that make the most of each budget, found on validation inputs."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from harness.errors import InputError
from harness.method import Settings
from harness.runner.plan import Plan, check_settings, on_validation, with_cells
from harness.store.columns import Row, merit, per_sample
from harness.suite.cell import CellSpec
from harness.suite.questions import Budgets
from harness.suite.schema import MOST_CELLS

Measure = Callable[[Plan], list[Row]]  # a row of results for each cell

_MOST_ROUNDS = 6
_MOST_GROWTH = 32  # of a dial in one round, so that a noisy slope cannot ask for an endless probe
_MBR_TEMPERATURE = 0.5
# A time or an energy comes out differently on the test inputs, so cheaper choices stand by.
_STAND_BY_SHARES = {"seconds": (0.85, 0.6), "joules": (0.85, 0.6), "nfe": (), "flops": ()}


def spend_budgets(plan: Plan, budgets: Budgets, measure: Measure) -> tuple[Plan, list[dict[str, Any]]]:
    """The plan with the chosen cells added, and for each budget and batch size, each model's choices, best first."""
    listed = [spec for spec in plan.specs if plan.workloads[spec.model].task is plan.task]
    starts = list(dict.fromkeys([*listed, *_further_starts(plan, listed, budgets)]))
    probed = _search(plan, starts, budgets, measure)
    choices = {
        (unit, limit, size): {
            model: _choose(_of(probed, model, size), unit, limit, plan.task.metric)
            for model in dict.fromkeys(spec.model for spec in starts)
        }
        for size in dict.fromkeys(spec.batch_size for spec in starts)
        for unit, limit in budgets.limits
    }
    chosen = [spec for by_model in choices.values() for specs in by_model.values() for spec in specs]
    plan = with_cells(plan, [*plan.specs, *chosen])
    numbers = {spec: number for number, spec in enumerate(plan.specs)}
    return plan, [
        {
            "unit": unit,
            "limit": limit,
            "batch_size": size,
            "choices": {model: [numbers[spec] for spec in specs] for model, specs in by_model.items()},
            "least": {
                model: min((per_sample(row, unit) for row in _of(probed, model, size, unit).values()), default=None)
                for model in by_model
            },
        }
        for (unit, limit, size), by_model in choices.items()
    ]


def _further_starts(plan: Plan, listed: list[CellSpec], budgets: Budgets) -> Iterator[CellSpec]:
    """So that no model goes without MBR or guidance only because the suite did not list it."""
    for model, size in dict.fromkeys((spec.model, spec.batch_size) for spec in listed):
        own = [spec for spec in listed if (spec.model, spec.batch_size) == (model, size)]
        if "candidates" in budgets.dials and plan.task.similarity and all(each.settings.deterministic for each in own):
            own += [replace(spec, settings=spec.settings.sampled(_MBR_TEMPERATURE)) for spec in own]
        yield from own
        # Imported weights do not say whether they were trained for guidance.
        if plan.models[model].checkpoint.training and not any(each.settings.guidance for each in own):
            guided = (_with_dial(plan, spec, "guidance", scale) for spec in own for scale in budgets.guidance)
            yield from filter(None, guided)


def _with_dial(plan: Plan, spec: CellSpec, dial: str, value: float) -> CellSpec | None:
    """None where the model cannot take that value."""
    with suppress(InputError):
        settings: Settings = spec.settings.parse(spec.settings.model_dump() | {dial: value}, "")
        check_settings(plan.models[spec.model].checkpoint, settings, bool(plan.task.similarity), "")
        return replace(spec, settings=settings)
    return None


@dataclass(frozen=True)
class _Ladder:
    """The specs that differ from `foot`, where the dial is at 1, in that dial alone."""

    foot: CellSpec
    dial: str

    def costs(self, probed: dict[CellSpec, Row], unit: str) -> dict[int, float]:
        """By the dial's value. A probe that failed costs too much."""
        rest = self.foot.settings.model_dump(exclude={self.dial})
        return {
            getattr(spec.settings, self.dial): math.inf if row.get(unit) is None else per_sample(row, unit)
            for spec, row in probed.items()
            if (spec.model, spec.batch_size) == (self.foot.model, self.foot.batch_size)
            and spec.settings.model_dump(exclude={self.dial}) == rest
        }


def _search(plan: Plan, starts: list[CellSpec], budgets: Budgets, measure: Measure) -> dict[CellSpec, Row]:
    """Each round measures the next guess of every ladder for every budget."""
    feet = ((_with_dial(plan, spec, dial, 1), dial) for spec in starts for dial in budgets.dials)
    ladders = list(dict.fromkeys(_Ladder(foot, dial) for foot, dial in feet if foot))
    validation = on_validation(plan, budgets)
    probed: dict[CellSpec, Row] = {}
    waiting = starts
    for _ in range(_MOST_ROUNDS):
        if len(probed) + len(waiting) > MOST_CELLS:
            raise InputError(
                f"suite {plan.suite.name}: its budgets need over {MOST_CELLS:,} probes; list fewer settings"
            )
        probes = with_cells(validation, waiting)
        probed |= dict(zip(probes.specs, measure(probes), strict=True))
        guesses = (
            _with_dial(plan, ladder.foot, ladder.dial, value)
            for ladder in ladders
            for unit, limit in budgets.limits
            if (value := next_value(ladder.costs(probed, unit), limit))
        )
        waiting = [spec for spec in dict.fromkeys(guesses) if spec and spec not in probed]
        if not waiting:
            break
    return probed


def next_value(costs: dict[int, float], limit: float) -> int | None:
    """The dial's value to try next, on a straight line through the costs known. None once the largest is found."""
    low = max((value for value, cost in costs.items() if cost <= limit), default=0)
    high = min((value for value in costs if value > low), default=None)
    if not low:
        return None if high in (None, 1) else min(max(int(high * limit / costs[high]), 1), high - 1)
    if high is not None:
        share = (limit - costs[low]) / (costs[high] - costs[low]) if math.isfinite(costs[high]) else 0.5
        return min(max(int(low + share * (high - low) + 1e-9), low + 1), high - 1) if high > low + 1 else None
    if any(2 * value <= low and cost >= costs[low] for value, cost in costs.items()):
        return None  # the dial has stopped costing more, as steps do beyond the length
    first = min(costs)
    slope = costs[low] / low if first == low else (costs[low] - costs[first]) / (low - first)
    guess = low + (limit - costs[low]) / slope if slope > 0 else 2 * low
    # One point does not show how much of the cost is fixed, so the next value may fit after all.
    value = max(int(min(guess, _MOST_GROWTH * low) + 1e-9), low + (first == low and costs[low] < limit))
    return value if value > low else None


def _of(probed: dict[CellSpec, Row], model: str, batch_size: int, unit: str = "seconds") -> dict[CellSpec, Row]:
    return {
        spec: row
        for spec, row in probed.items()
        if (spec.model, spec.batch_size) == (model, batch_size) and row["status"] == "ok" and row[unit] is not None
    }


def _choose(probed: dict[CellSpec, Row], unit: str, limit: float, metric: str) -> list[CellSpec]:
    """The best that fits, then any that stand by. A tie, as between cells without scores, goes to the costlier."""
    costs = {spec: per_sample(row, unit) for spec, row in probed.items() if row[unit] is not None}

    def rank(spec: CellSpec) -> tuple[bool, float, float]:
        row = probed[spec]
        if row.get(metric) is None:
            return True, math.inf, -costs[spec]
        return bool(row["warning"]), -merit(metric, row[metric]), -costs[spec]

    fitting = ([each for each in costs if costs[each] <= share * limit] for share in (1, *_STAND_BY_SHARES[unit]))
    return list(dict.fromkeys(min(specs, key=rank) for specs in fitting if specs))
