"""For each rival, the cheapest setting that reaches the subject's score.

It is looked for on the run's own inputs, so luck can only favour the rival. Nothing here depends on a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from harness.runner.plan import Plan
from harness.runner.search.ladders import COUNTS, Ladder, Probed, count_of, ladders_of
from harness.runner.search.probes import Probes
from harness.store.columns import Row, merit
from harness.store.matching import MOST_RIVALS, MOST_TARGETS, comparable, is_scored, is_worth_matching, reaches
from harness.suite.cell import CellSpec
from harness.suite.questions import OWN_DIALS

_MOST_LADDERS = 8  # of one rival
_MOST_BETWEEN_RUNGS = 8  # probes on one ladder, for each score to reach
_MOST_MEASURED = 3  # cells of one rival, for each score to reach


@dataclass(frozen=True)
class Match:
    target: CellSpec  # of the subject
    rival: str
    found: list[CellSpec]  # the cheapest that reach the target or, if none does, the best
    reached: bool
    complete: bool  # whether every ladder was searched, and every probe was valid

    def stored(self, numbers: dict[CellSpec, int]) -> dict[str, Any]:
        found = [numbers[spec] for spec in self.found]
        terms = {"reached": self.reached, "complete": self.complete}
        return {"cell": numbers[self.target], "rival": self.rival, "found": found, **terms}


def rival_ladders(plan: Plan) -> dict[tuple[str, int], list[Ladder]]:
    """By rival and batch size, from the cells that the suite lists. A run of ablations reports no speed-ups."""
    if not (plan.suite.search and plan.models[plan.subject].trained) or plan.suite.ablations:
        return {}
    rivals = [name for name, loaded in plan.models.items() if loaded.trained and name != plan.subject][:MOST_RIVALS]
    found: dict[tuple[str, int], list[Ladder]] = {}
    for ladder in ladders_of(plan, (spec for spec in plan.specs if spec.model in rivals), searched_dials(plan)):
        found.setdefault((ladder.foot.model, ladder.foot.batch_size), []).append(ladder)
    return found


def searched_dials(plan: Plan) -> list[str]:
    """MBR is left to the budgets: it would double every rival's search."""
    named = plan.suite.budgets.dials if plan.suite.budgets else []
    return [OWN_DIALS, *(dial for dial in named if dial != "candidates")]


def find_matches(listed: Plan, own: list[CellSpec], probes: Probes) -> list[Match]:
    """`own` are the subject's cells. Each round makes the next probe of every ladder."""
    ladders, metric = rival_ladders(listed), listed.task.metric
    if not ladders:
        return []
    probes.make(own)
    targets = {
        size: _targets({spec: probes.rows[spec] for spec in own if spec.batch_size == size}, metric)
        for size in listed.suite.batch_sizes
    }
    searches = [
        (ladder, list(targets[size].values()))
        for (_, size), some in ladders.items()
        for ladder in some[:_MOST_LADDERS]
        if targets[size]
    ]
    while probes.make(ladder.at(_next_value(ladder, probes.rows, rows)) for ladder, rows in searches):
        pass
    return [_match(target, some, probes.rows) for (_, size), some in ladders.items() for target in targets[size]]


def _targets(own: Probed, metric: str) -> dict[CellSpec, Row]:
    """The subject's best cell and its next cheaper ones on the front, best first."""
    scored = {spec: row for spec, row in own.items() if is_worth_matching(row, metric)}
    worth = {spec: merit(metric, row[metric]) for spec, row in scored.items()}
    front: list[CellSpec] = []
    for spec in sorted(scored, key=lambda spec: (count_of(scored[spec]), -worth[spec])):
        if not front or worth[spec] > worth[front[-1]]:
            front.append(spec)
    return {spec: scored[spec] for spec in front[::-1][:MOST_TARGETS]}


def _next_value(ladder: Ladder, probed: Probed, targets: list[Row]) -> float | None:
    """From the cheap end, since quality need not rise steadily: a dial may reach a score and then lose it."""
    tried, metric = ladder.tried(probed), ladder.plan.task.metric

    def enough(value: float, last: Row) -> bool:
        no_dearer = [row for row in tried.values() if count_of(row) <= count_of(last)]
        reached = all(any(reaches(row, target, metric) for row in no_dearer) for target in targets)
        return reached or ladder.far_enough(value, last)

    if (rung := ladder.next_rung(tried, enough)) is not None:
        return rung
    gaps = ladder.gaps(tried, _MOST_BETWEEN_RUNGS * len(targets))
    promising = (each for target in targets for each in _promising(gaps, list(tried.values()), target, metric))
    return min(promising, default=(None, None, None))[2]


def _promising(
    gaps: list[tuple[float, Row, Row]], rows: list[Row], target: Row, metric: str
) -> Iterator[tuple[int, float, float]]:
    """Values with their urgency and cost: first those beside the cheapest that reaches, then beside a near miss."""

    def near_miss(row: Row) -> bool:
        ends = (row.get(metric + end) for end in ("_low", "_high"))
        return any(reaches({**row, metric: end}, target, metric) for end in ends)

    cheapest = min((row for row in rows if reaches(row, target, metric)), key=count_of, default=None)
    for value, *sides in gaps:
        cost = min(map(count_of, sides))
        if cheapest is None or cost < count_of(cheapest):
            if any(side is cheapest for side in sides):
                yield 0, cost, value
            elif any(map(near_miss, sides)):
                yield 1, cost, value


def _match(target: CellSpec, ladders: list[Ladder], probed: Probed) -> Match:
    """Counts do not settle which of two ladders is faster, so the cheapest of each is timed."""
    metric, goal = ladders[0].plan.task.metric, probed[target]
    tried = [
        {spec: row for value, row in ladder.tried(probed).items() if (spec := ladder.at(value))}
        for ladder in ladders[:_MOST_LADDERS]
    ]
    reaching = [own for rows in tried if (own := [spec for spec in rows if reaches(rows[spec], goal, metric)])]
    cheapest = (min(own, key=lambda spec: count_of(probed[spec], unit)) for own, unit in product(reaching, COUNTS))
    found = sorted(dict.fromkeys(cheapest), key=lambda spec: count_of(probed[spec]))[:_MOST_MEASURED]
    rows = {spec: row for own in tried for spec, row in own.items()}
    if not found:
        alike = [spec for spec, row in rows.items() if is_scored(row, metric) and comparable(row, goal, metric)]
        found = sorted(alike, key=lambda spec: (-merit(metric, rows[spec][metric]), count_of(rows[spec])))[:1]
    complete = len(ladders) <= _MOST_LADDERS and all(row["status"] == "ok" for row in rows.values())
    return Match(target, ladders[0].foot.model, found, bool(reaching), complete)
