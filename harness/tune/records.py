"""What a trial is and what it showed, and the rules that compare trials. They are the same for every method."""

from statistics import fmean, median
from typing import Any, Literal, NamedTuple

from harness.schema import Schema

BEST_FEW = 3  # sampler settings that a trial is judged at


class Trial(Schema):
    model: str
    number: int  # from 1
    values: dict[str, Any]  # none in the first, which has the suite's own
    settings: list[int]  # to judge it at, as indices into the model's grid


class Standing(NamedTuple):
    """Higher is better in each field, and in their order."""

    varied: float  # 0 for collapsed text, which flatters Gen PPL
    merit: float  # the task's main score, negated if lower is better
    partial_credit: float  # it tells apart trials that all score 0
    at_best: float  # the upper end of the interval of `merit`


Standings = dict[int, Standing]  # by setting


class Outcome(Schema):
    trial: Trial
    status: Literal["running", "finished", "stopped", "diverged", "out of memory"]
    positions: int  # that it really trained on
    halfway: Standings = {}  # noqa: RUF012 (pydantic copies its defaults)
    final: Standings = {}  # noqa: RUF012

    @property
    def standing(self) -> Standing | None:
        """The last that is known."""
        known = {"finished": self.final, "stopped": self.halfway, "running": self.halfway}.get(self.status)
        return overall(known) if known else None

    @property
    def rank(self) -> tuple[Any, ...]:
        """The best trial has the highest. A tie goes to the earlier one, so the present values stay unless beaten."""
        standing = self.standing
        return self.status == "finished", standing[:-1] if standing else (), -self.trial.number


def best_few(standings: Standings) -> list[int]:
    return sorted(standings, key=lambda setting: standings[setting][:-1], reverse=True)[:BEST_FEW]


def overall(standings: Standings) -> Standing:
    """The mean over the best few settings."""
    return Standing(*map(fmean, zip(*(standings[each] for each in best_few(standings)), strict=True)))


def may_lead_by_chance(best: Outcome, first: Outcome) -> bool:
    """Whether the best trial's score lies within the interval of the first, which has the suite's own values."""
    if best is first or not (first.final and best.final):
        return False
    ahead, behind = overall(best.final), overall(first.final)
    return ahead.varied == behind.varied and ahead.merit <= behind.at_best


def is_hopeless(running: Outcome, earlier: list[Outcome]) -> bool:
    """Whether, halfway, its whole interval lies below the median that earlier rounds had then.

    A high learning rate looks worse before its decay than after, so being merely behind stops no trial.
    """
    own = overall(running.halfway)
    rivals = [
        overall({setting: each.halfway[setting] for setting in running.trial.settings})
        for each in earlier
        if each.standing and each.halfway
    ]
    merits = [each.merit for each in rivals if each.varied >= own.varied]  # collapsed text sets no bar
    return bool(merits) and own.at_best < median(merits)
