"""Ratios of time: between two cells, at matched quality, and over batch sizes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, permutations
from typing import Literal

from harness.metrics.intervals import median_interval
from harness.metrics.paired import LEVEL
from harness.metrics.score import Score
from harness.store.fairness import CONDITIONS
from reports.analysis.quality import Quality
from reports.cells import NamedCell, comparisons, group

_MOST_FOR_ALL_PAIRS = 4  # with more models, only the first is set against the rest
_MOST_RIVALS = 12


def time_ratio(cell: NamedCell, rival: NamedCell) -> Score:
    """How many times as fast `cell` is. The interval is from the ratios within each round, where drift cancels.

    Cells of different heats have no rounds in common, and nothing shows how far the machine drifted between them.
    """
    if any(cell[key] != rival[key] for key in CONDITIONS):
        raise ValueError("the cells were not measured under the same conditions")
    ratio = rival["seconds"] / cell["seconds"]
    rounds = median_interval(
        [rival.timings[at] / seconds for at, seconds in cell.timings.items() if at in rival.timings]
    )
    if rounds.low is None or rounds.high is None or cell["heat"] != rival["heat"]:
        return Score(ratio)
    return Score(ratio, min(rounds.low, ratio), max(rounds.high, ratio))


@dataclass(frozen=True)
class SpeedUp:
    cell: NamedCell
    rival: NamedCell
    # matched: the rival's cheapest cell that is as good. bound: it has none, so its best. The last two: no quality.
    kind: Literal["matched", "bound", "other entropy", "time only"]
    close: NamedCell | None = None  # the rival's cheapest cell that is not shown to be worse, if that is another

    @property
    def ratio(self) -> Score | None:
        return None if self.kind == "other entropy" else time_ratio(self.cell, self.rival)

    @property
    def split(self) -> tuple[float, float] | None:
        """Fewer calls and cheaper calls, whose product is the ratio. Other networks' time is in the second."""
        if self.kind == "other entropy" or not (self.cell["nfe"] and self.rival["nfe"]):
            return None
        fewer = self.rival["nfe"] / self.cell["nfe"]
        return fewer, self.rival["seconds"] / self.cell["seconds"] / fewer


def speed_ups(cells: list[NamedCell], quality: Quality) -> dict[str, list[SpeedUp]]:
    """By conditions. Each model stands with its best cell, and the first also with its cheaper ones on the front."""
    found = {}
    for conditions, alike in comparisons(cell for cell in cells if cell.valid and cell.has("seconds")).items():
        models = list(group(quality.scored(alike), lambda cell: cell["model"]).values())[: _MOST_RIVALS + 1]
        pairs = permutations(models, 2) if len(models) <= _MOST_FOR_ALL_PAIRS else ((models[0], m) for m in models[1:])
        own = [
            _matched(cell, rivals, quality)
            for ours, rivals in pairs
            for cell in quality.front(ours, "seconds")[-3 if ours is models[0] else -1 :]
        ]
        if len({cell["model"] for cell in alike if cell.has(quality.metric)}) < 2:
            rivals = [cell for cell in alike if cell["model"] != alike[0]["model"]]
            own = [SpeedUp(alike[0], rival, "time only") for rival in rivals[:_MOST_RIVALS]]
        if own:
            found[conditions] = own
    return found


def of_first_model(found: list[SpeedUp]) -> list[SpeedUp]:
    return [each for each in found if each.cell["model"] == found[0].cell["model"]]


def _matched(cell: NamedCell, rivals: list[NamedCell], quality: Quality) -> SpeedUp:
    def stands_against(rival: NamedCell) -> bool:
        ahead_on_both = quality.of(rival) >= quality.of(cell) and (rival["entropy"] or 0) >= (cell["entropy"] or 0)
        return ahead_on_both or quality.comparable(cell, rival)

    alike = sorted(filter(stands_against, rivals), key=lambda each: each["seconds"])
    if not alike:
        return SpeedUp(cell, quality.best(rivals), "other entropy")
    reaching = next((each for each in alike if quality.of(each) >= quality.of(cell)), None)
    rival = reaching or quality.best(alike)
    below = (each for each in alike if each["seconds"] <= rival["seconds"] and each is not reaching)
    close = next((each for each in below if quality.p_value(cell, each) > LEVEL), None)
    return SpeedUp(cell, rival, "matched" if reaching else "bound", close)


@dataclass(frozen=True)
class Sweep:
    """Two lines of cells, at the batch sizes where both were measured."""

    pairs: list[tuple[NamedCell, NamedCell]]

    @property
    def ratios(self) -> dict[int, Score]:
        return {cell["batch_size"]: time_ratio(cell, rival) for cell, rival in self.pairs}

    @property
    def crossings(self) -> list[tuple[int, float, int]]:
        return self.crossings_in("seconds")

    def crossings_in(self, cost: str) -> list[tuple[int, float, int]]:
        """Where the lead changes: the batch sizes on either side, and between them the point on log scales."""
        pairs = [(cell, rival) for cell, rival in self.pairs if cell[cost] and rival[cost]]
        points = [(cell["batch_size"], math.log(rival[cost] / cell[cost])) for cell, rival in pairs]
        return [
            (small, small * (large / small) ** (before / (before - after)), large)
            for (small, before), (large, after) in pairwise(points)
            if (before > 0) != (after > 0)
        ]


def batch_lines(cells: list[NamedCell]) -> list[list[NamedCell]]:
    """The cells of each model and settings that was timed at several batch sizes, smallest first."""
    timed = (cell for cell in cells if cell.valid and cell.has("seconds"))
    lines = group(timed, lambda cell: (cell["model"], cell["settings"])).values()
    return [sorted(line, key=lambda cell: cell["batch_size"]) for line in lines if len(line) > 1]


def sweeps(cells: list[NamedCell]) -> Iterator[Sweep]:
    """The first line against those of the other models."""
    first, *others = batch_lines(cells) or [[]]
    for line in [each for each in others if each[0]["model"] != first[0]["model"]][:_MOST_RIVALS]:
        pairs = [(alike[0], alike[1]) for alike in comparisons([*first, *line]).values() if len(alike) == 2]
        if len(pairs) > 1:
            yield Sweep(pairs)
