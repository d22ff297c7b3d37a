"""For each model, the settings that make the most of each budget, found on validation inputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from harness.errors import InputError
from harness.runner.plan import Plan
from harness.runner.search.ladders import Ladder, Probed, ladders_of, with_dial
from harness.runner.search.probes import Probes
from harness.store.columns import Row, merit, per_sample
from harness.suite.cell import CellSpec
from harness.suite.dials import PROPORTIONAL
from harness.suite.questions import Budgets
from harness.suite.schema import MOST_CELLS

_MOST_ROUNDS = 5  # of guesses at a dial's value for one budget
_MOST_GROWTH = 32  # of a dial in one round, so that a noisy slope cannot ask for an endless probe
_MBR_TEMPERATURE = 0.5
# A time, an energy or a count that depends on the data comes out differently on the test inputs. So the best choices
# within these fractions of the limit stand by.
_STAND_BY = (0.85, 0.6)


@dataclass(frozen=True)
class Choice:
    """What each model enters for one budget, at one batch size."""

    unit: str
    limit: float
    batch_size: int
    by_model: dict[str, list[CellSpec]]  # best first
    least: dict[str, float | None]  # the cost of each model's cheapest probe

    @property
    def specs(self) -> list[CellSpec]:
        return [spec for own in self.by_model.values() for spec in own]

    def stored(self, numbers: dict[CellSpec, int]) -> dict[str, Any]:
        choices = {model: [numbers[spec] for spec in own] for model, own in self.by_model.items()}
        terms = {"unit": self.unit, "limit": self.limit, "batch_size": self.batch_size}
        return terms | {"choices": choices, "least": self.least}


def spend_budgets(plan: Plan, budgets: Budgets, probes: Probes) -> list[Choice]:
    listed = [spec for spec in plan.specs if plan.workloads[spec.model].task is plan.task]
    starts = list(dict.fromkeys([*listed, *_further_starts(plan, listed, budgets)]))
    ladders = ladders_of(plan, starts, budgets.dials)
    _search(starts, ladders, budgets, probes)
    # Fractions of a call, or a dial such as a threshold, show that the counts depend on the data.
    varying = {ladder.foot.model for ladder in ladders if ladder.dial not in PROPORTIONAL}
    varying |= {spec.model for spec, row in probes.rows.items() if (row.get("nfe") or 0) % 1}

    def choice(unit: str, limit: float, size: int) -> Choice:
        by_model, least = {}, {}
        for model in dict.fromkeys(spec.model for spec in starts):
            costs = _costs(probes.rows, model, size, unit)
            fractions = (1, *_STAND_BY) if model in varying or unit in ("seconds", "joules") else (1,)
            by_model[model] = _choose(probes.rows, costs, [each * limit for each in fractions], plan.task.metric)
            least[model] = min(costs.values(), default=None)
        return Choice(unit, limit, size, by_model, least)

    return [choice(*limit, size) for size in dict.fromkeys(plan.suite.batch_sizes) for limit in budgets.limits]


def _further_starts(plan: Plan, listed: list[CellSpec], budgets: Budgets) -> Iterator[CellSpec]:
    """So that no model goes without MBR or guidance only because the suite did not list it."""
    for model, size in dict.fromkeys((spec.model, spec.batch_size) for spec in listed):
        own = [spec for spec in listed if (spec.model, spec.batch_size) == (model, size)]
        if "candidates" in budgets.dials and plan.task.similarity and all(each.settings.deterministic for each in own):
            own += [replace(spec, settings=spec.settings.sampled(_MBR_TEMPERATURE)) for spec in own]
        yield from own
        # Imported weights do not say whether they were trained for guidance.
        if plan.models[model].checkpoint.training and not any(each.settings.guidance for each in own):
            guided = (with_dial(plan, spec, "guidance", scale) for spec in own for scale in budgets.guidance)
            yield from filter(None, guided)


def _search(starts: list[CellSpec], ladders: list[Ladder], budgets: Budgets, probes: Probes) -> None:
    """Each round measures the next guess of every ladder for every budget."""
    waiting = starts
    for done in count():
        if len(probes.rows) + len(waiting) > MOST_CELLS:
            name = probes.plan.suite.name
            raise InputError(f"suite {name}: its budgets need over {MOST_CELLS:,} probes; list fewer settings")
        if not probes.make(waiting):
            return
        guesses = (
            ladder.at(value)
            for ladder in ladders
            if ladder.dial not in PROPORTIONAL or done < _MOST_ROUNDS
            for value in _guesses(ladder, ladder.tried(probes.rows), budgets.limits)
        )
        waiting = [spec for spec in dict.fromkeys(guesses) if spec and spec not in probes.rows]


def _guesses(ladder: Ladder, tried: dict[float, Row], limits: list[tuple[str, float]]) -> list[float]:
    """A dial of unknown effect is climbed until it is over every limit, and then halved where it crosses one."""
    if ladder.dial in PROPORTIONAL and ladder.whole:
        costs = {unit: {int(value): _cost(row, unit) for value, row in tried.items()} for unit, _ in limits}
        values = [next_value(costs[unit], limit) if tried else 1 for unit, limit in limits]
        return [max(value, ladder.rungs[0]) for value in values if value]

    def fits(row: Row) -> list[bool]:
        return [_cost(row, unit) <= limit for unit, limit in limits]

    if (rung := ladder.next_rung(tried, lambda _, last: not any(fits(last)))) is not None:
        return [rung]
    return [value for value, one, other in ladder.gaps(tried, _MOST_ROUNDS * len(limits)) if fits(one) != fits(other)]


def _cost(row: Row, unit: str) -> float:
    """A probe that failed costs too much."""
    return math.inf if row.get(unit) is None else per_sample(row, unit)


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


def _costs(probed: Probed, model: str, batch_size: int, unit: str) -> dict[CellSpec, float]:
    return {
        spec: per_sample(row, unit)
        for spec, row in probed.items()
        if (spec.model, spec.batch_size) == (model, batch_size) and row["status"] == "ok" and row[unit] is not None
    }


def _choose(probed: Probed, costs: dict[CellSpec, float], limits: list[float], metric: str) -> list[CellSpec]:
    """The best within each of `limits`. A tie, as between cells without scores, goes to the costlier."""

    def rank(spec: CellSpec) -> tuple[bool, float, float]:
        row = probed[spec]
        if row.get(metric) is None:
            return True, math.inf, -costs[spec]
        return bool(row["warning"]), -merit(metric, row[metric]), -costs[spec]

    fitting = ([each for each in costs if costs[each] <= limit] for limit in limits)
    return list(dict.fromkeys(min(specs, key=rank) for specs in fitting if specs))
