"""A ladder is all the cells that differ in one dial alone. A search climbs its rungs, and then looks between them."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

from harness.errors import InputError
from harness.runner.plan import Plan, check_settings
from harness.store.columns import Row
from harness.suite import dials
from harness.suite.cell import CellSpec

Probed = Mapping[CellSpec, Row]

COUNTS = ("flops", "nfe")  # the costs that are the same on every run, so that a search by them is too
_MOST_FAILURES = 3
_NEAR_IN_COST = 0.98  # nothing is gained between two probes that are closer


@dataclass(frozen=True)
class Ladder:
    foot: CellSpec  # at the first rung
    dial: str
    rungs: tuple[float, ...]
    plan: Plan = field(compare=False, repr=False)

    @property
    def whole(self) -> bool:
        return dials.is_whole(type(self.foot.settings), self.dial)

    def at(self, value: float | None) -> CellSpec | None:
        return None if value is None else with_dial(self.plan, self.foot, self.dial, value)

    def tried(self, probed: Probed) -> dict[float, Row]:
        """By the dial's value, rising."""
        foot, blank = self.foot, {self.dial: None}
        found = {
            value: row
            for spec, row in probed.items()
            if (spec.model, spec.batch_size) == (foot.model, foot.batch_size)
            and (value := getattr(spec.settings, self.dial)) is not None
            and vars(spec.settings) | blank == vars(foot.settings) | blank
        }
        return dict(sorted(found.items()))

    def next_rung(self, tried: dict[float, Row], enough: Callable[[float, Row], bool]) -> float | None:
        """`enough` is asked of the last rung only while costs rise, since a dial may also get cheaper as it goes."""
        climbed = list(takewhile(tried.__contains__, self.rungs))
        valid = [value for value in climbed if tried[value]["status"] == "ok"]
        if len(climbed) == len(self.rungs) or len(climbed) - len(valid) >= _MOST_FAILURES:
            return None
        if len(valid) > 1:
            top, last = valid[-1], tried[valid[-1]]
            if _cheaper(tried[valid[-2]], last) and enough(top, last):
                return None
            same = (*COUNTS, self.plan.task.metric)
            halfway = (tried[value] for value in valid[:-1] if self.whole and 0 < 2 * value <= top)
            if any(all(row.get(key) == last.get(key) for key in same) for row in halfway):
                return None  # it has stopped having an effect, as steps do beyond the length
        return self.rungs[len(climbed)]

    def far_enough(self, value: float, row: Row) -> bool:
        """Past the listed values, and with more calls than writing the output token by token would take."""
        listed, length = _listed_values(self.plan, self.foot.model, self.dial), _length(self.plan, self.foot.model)
        return value >= max(listed, default=value) and count_of(row, "nfe") > length

    def gaps(self, tried: dict[float, Row], most: int) -> list[tuple[float, Row, Row]]:
        """Untried values, each with the probes on either side. There are none after `most` probes off the rungs."""
        if len(tried.keys() - set(self.rungs)) >= most:
            return []
        return [
            (middle, one, other)
            for (low, one), (high, other) in pairwise(tried.items())
            if not _near_in_cost(one, other)
            and (middle := dials.between(low, high, self.whole)) is not None
            and self.at(middle)
        ]


def ladders_of(plan: Plan, starts: Iterable[CellSpec], named: Iterable[str]) -> list[Ladder]:
    """One for each dial of each start. `named` are as in a suite's `budgets.dials`."""
    found: dict[tuple[str, int, str, str], Ladder | None] = {}
    for start in starts:
        for dial in dials.dials_of(start.settings, named):
            rest = start.model, start.batch_size, dial, start.settings.model_dump_json(exclude={dial})
            if rest not in found:
                found[rest] = _ladder(plan, start, dial)
    return [ladder for ladder in found.values() if ladder]


def with_dial(plan: Plan, spec: CellSpec, dial: str, value: float) -> CellSpec | None:
    """None where the model cannot take that value."""
    with suppress(InputError):
        settings = spec.settings.parse(spec.settings.model_dump() | {dial: value}, "")
        check_settings(plan.models[spec.model].checkpoint, settings, bool(plan.task.similarity), "")
        return replace(spec, settings=settings)
    return None


def count_of(row: Row, unit: str = "flops") -> float:
    return row.get(unit) or 0


def _ladder(plan: Plan, start: CellSpec, dial: str) -> Ladder | None:
    listed, length = _listed_values(plan, start.model, dial), _length(plan, start.model)
    values = dials.rungs(type(start.settings), dial, listed, length)
    valid = {value: spec for value in values if (spec := with_dial(plan, start, dial, value))}
    return Ladder(next(iter(valid.values())), dial, tuple(valid), plan) if valid else None


def _listed_values(plan: Plan, model: str, dial: str) -> list[float]:
    values = (getattr(spec.settings, dial) for spec in plan.specs if spec.model == model)
    return [value for value in values if value is not None]


def _length(plan: Plan, model: str) -> int:
    return plan.models[model].codec.layout.length


def _cheaper(one: Row, other: Row) -> bool:
    changes = [count_of(other, unit) - count_of(one, unit) for unit in COUNTS]
    return min(changes) >= 0 and max(changes) > 0


def _near_in_cost(one: Row, other: Row) -> bool:
    pairs = (sorted((count_of(one, unit), count_of(other, unit))) for unit in COUNTS)
    return all(low >= _NEAR_IN_COST * high for low, high in pairs)
