"""Cells across the range of a dial for which the suite lists no value, so that it draws as a curve."""

import numpy as np

from harness.runner.plan import Plan
from harness.runner.search.ladders import Ladder, count_of, ladders_of
from harness.runner.search.matches import searched_dials
from harness.runner.search.probes import Probes
from harness.suite.cell import CellSpec
from harness.suite.dials import PROPORTIONAL

_MOST_CURVES = 8
_MOST_POINTS = 6


def curve_ladders(plan: Plan) -> list[Ladder]:
    """Of the subject's dials, and of those that the budgets name."""
    named = searched_dials(plan)

    def wanted(ladder: Ladder, start: CellSpec) -> bool:
        unlisted = not any(ladder.dial in entry for entry in plan.suite.models[start.model].settings)
        in_use = ladder.dial not in PROPORTIONAL and getattr(start.settings, ladder.dial) is not None
        return unlisted and in_use and (start.model == plan.subject or ladder.dial in named)

    starts = {spec.model: spec for spec in plan.specs if plan.suite.search and plan.models[spec.model].trained}
    ladders = ladders_of(plan, (spec for spec in plan.specs if spec.model in starts), named)
    return [ladder for ladder in ladders if wanted(ladder, starts[ladder.foot.model])][:_MOST_CURVES]


def curve_points(plan: Plan, probes: Probes) -> list[CellSpec]:
    """Rungs of distinct costs, spread from the cheapest to the dearest. Their scores have no say."""
    ladders = curve_ladders(plan)
    while probes.make(each.at(each.next_rung(each.tried(probes.rows), each.far_enough)) for each in ladders):
        pass
    points = []
    for ladder in ladders:
        by_cost: dict[float, float] = {}
        for value, row in ladder.tried(probes.rows).items():
            if value in ladder.rungs and row["status"] == "ok":
                by_cost.setdefault(count_of(row), value)
        values = [by_cost[cost] for cost in sorted(by_cost)]
        spread = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS)).round().astype(int)
        points += [ladder.at(values[index]) for index in spread]
    return [spec for spec in points if spec]
