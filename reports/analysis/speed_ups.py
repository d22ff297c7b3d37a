"""Ratios of time: between two cells, at matched quality, and over batch sizes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, permutations
from typing import Any, Literal

from harness.metrics.intervals import median_interval
from harness.metrics.paired import LEVEL
from harness.metrics.score import Score
from harness.store.fairness import CONDITIONS
from harness.store.folder import Run
from harness.store.matching import MOST_RIVALS, MOST_TARGETS
from reports.analysis.quality import Quality
from reports.analysis.subject import subject_of
from reports.cells import NamedCell, comparisons, group

_MOST_FOR_ALL_PAIRS = 4  # with more models, only the subject is set against the rest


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
    searched: bool = False  # whether the rival's dial was searched for this score, or it has none

    @property
    def bound(self) -> str:
        """The words before the ratio. Without a search, a setting that did not run may reach the score for less."""
        return "at least" if self.kind == "bound" else "at most" if self.kind == "matched" and not self.searched else ""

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


def speed_ups(run: Run, cells: list[NamedCell], quality: Quality) -> dict[str, list[SpeedUp]]:
    """By conditions. Each model stands with its best cell, and the subject also with its cheaper ones on the front.

    A searched cell stands only as a rival: it was picked on the very inputs that it is scored on.
    """
    found, search = {}, _Search(run, {cell["cell"]: cell for cell in cells}, quality)
    timed = _subject_first([cell for cell in cells if cell.valid and cell.has("seconds")], subject_of(run))
    for conditions, alike in comparisons(timed).items():
        models = list(group(quality.scored(alike), lambda cell: cell["model"]).values())[: MOST_RIVALS + 1]
        pairs = permutations(models, 2) if len(models) <= _MOST_FOR_ALL_PAIRS else ((models[0], m) for m in models[1:])
        own = [
            search.judged(_matched(cell, rivals, quality))
            for ours, rivals in pairs
            for cell in _standing(ours, quality)[-MOST_TARGETS if ours is models[0] else -1 :]
        ]
        if len({cell["model"] for cell in alike if cell.has(quality.metric)}) < 2:
            rivals = [cell for cell in _unsearched(alike) if cell["model"] != alike[0]["model"]]
            own = [SpeedUp(alike[0], rival, "time only") for rival in rivals[:MOST_RIVALS]]
        if own:
            found[conditions] = own
    return found


def of_first_model(found: list[SpeedUp]) -> list[SpeedUp]:
    return [each for each in found if each.cell["model"] == found[0].cell["model"]]


def _subject_first(cells: list[NamedCell], subject: str) -> list[NamedCell]:
    return sorted(cells, key=lambda cell: cell["model"] != subject)


def _unsearched(cells: list[NamedCell]) -> list[NamedCell]:
    return [cell for cell in cells if not cell["searched"]]


def _standing(cells: list[NamedCell], quality: Quality) -> list[NamedCell]:
    """The cells that may stand for their model, cheapest first."""
    return quality.front(quality.worth_matching(_unsearched(cells)), "seconds")


def _matched(cell: NamedCell, rivals: list[NamedCell], quality: Quality) -> SpeedUp:
    alike = [each for each in rivals if quality.reaches(each, cell) or quality.comparable(cell, each)]
    if not alike:
        return SpeedUp(cell, quality.best(rivals), "other entropy")
    alike.sort(key=lambda each: each["seconds"])
    reaching = next((each for each in alike if quality.reaches(each, cell)), None)
    rival = reaching or quality.best(alike)
    below = (each for each in alike if each["seconds"] <= rival["seconds"] and each is not reaching)
    close = next((each for each in below if quality.p_value(cell, each) > LEVEL), None)
    return SpeedUp(cell, rival, "matched" if reaching else "bound", close)


@dataclass(frozen=True)
class _Search:
    """What a run's search settled."""

    run: Run
    cells: dict[int, NamedCell]
    quality: Quality

    def judged(self, speed_up: SpeedUp) -> SpeedUp:
        rival = speed_up.rival["model"]
        has_no_dial = self.run.info.get("dials", {}).get(rival) == []
        matches = (each for each in self.run.info.get("matches", []) if each["rival"] == rival and each["complete"])
        return replace(speed_up, searched=has_no_dial or any(self._settles(each, speed_up) for each in matches))

    def _settles(self, match: dict[str, Any], speed_up: SpeedUp) -> bool:
        """It must have been for this score, and the timed cells must bear out what its probes showed."""
        target, cell = self.cells[match["cell"]], speed_up.cell
        if any(target[key] != cell[key] for key in ("model", "batch_size", self.quality.metric)):
            return False
        if speed_up.kind != "matched":
            return not match["reached"]
        return any(self.quality.reaches(self.cells[number], cell) for number in match["found"])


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
    timed = (cell for cell in _unsearched(cells) if cell.valid and cell.has("seconds"))
    lines = group(timed, lambda cell: (cell["model"], cell["settings"])).values()
    return [sorted(line, key=lambda cell: cell["batch_size"]) for line in lines if len(line) > 1]


def sweeps(cells: list[NamedCell], subject: str) -> Iterator[Sweep]:
    """The subject's first line against those of the other models."""
    first, *others = batch_lines(_subject_first(cells, subject)) or [[]]
    for line in [each for each in others if each[0]["model"] != first[0]["model"]][:MOST_RIVALS]:
        pairs = [(alike[0], alike[1]) for alike in comparisons([*first, *line]).values() if len(alike) == 2]
        if len(pairs) > 1:
            yield Sweep(pairs)
