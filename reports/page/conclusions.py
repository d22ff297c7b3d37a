"""What a report concludes, for MLflow's pages: a description, and metrics with steps."""

import math
from collections import Counter
from collections.abc import Iterator

from harness.metrics.score import Score
from harness.store.folder import Run
from harness.store.mlflow.conclusions import Conclusions, Curve, Series
from reports.analysis.findings import findings
from reports.analysis.remarks import remarks
from reports.analysis.speed_ups import SpeedUp, of_first_model
from reports.analysis.study import Study
from reports.cells import NamedCell, comparisons, group
from reports.figures.series import make_series, method_looks


def conclusions(run: Run) -> Conclusions:
    study = Study.of(run)
    caveats = [f"{remark.kind.capitalize()}: {remark.text}" for remark in remarks(run, study.cells)]
    return Conclusions([*findings(study), *caveats], _speed_ups(study) | _sweeps(study), list(_curves(study)))


def _speed_ups(study: Study) -> dict[str, dict[int, float]]:
    """Of the cell that the findings name, against each rival, under each set of conditions."""
    metrics: dict[str, float] = {}
    sizes = Counter(found[0].cell["batch_size"] for found in study.speed_ups.values())
    for conditions, found in study.speed_ups.items():
        own = of_first_model(found)
        cell = max((each.cell for each in own), key=lambda cell: cell["seconds"])
        where = f"batch_{cell['batch_size']}" if sizes[cell["batch_size"]] == 1 else conditions
        for speed_up in (each for each in own if each.cell is cell):
            if ratio := speed_up.ratio:
                key = f"{_kind(speed_up)}/{_pair(speed_up)}/{where}"
                metrics |= _with_interval(key, ratio)
                if speed_up.kind != "time only":
                    scores = cell[study.quality.metric], speed_up.rival[study.quality.metric]
                    metrics |= dict(zip((f"{key}.score", f"{key}.rival_score"), scores, strict=True))
    return {key: {0: value} for key, value in metrics.items()}


def _kind(speed_up: SpeedUp) -> str:
    """A bound is part of the key, so that nobody reads one as the speed-up itself."""
    return "time_ratio" if speed_up.kind == "time only" else "_".join(["speed_up", *speed_up.bound.split()])


def _pair(speed_up: SpeedUp) -> str:
    """Without quality, each of a rival's settings has a ratio of its own."""
    cells = speed_up.cell, speed_up.rival
    return "_over_".join(_with_settings(cell) if speed_up.kind == "time only" else cell["model"] for cell in cells)


def _with_settings(cell: NamedCell) -> str:
    return "_".join([cell["model"], *(f"{key}_{value}" for key, value in cell.swept.items())])


def _with_interval(key: str, ratio: Score) -> dict[str, float]:
    ends = {key: ratio.value, f"{key}.low": ratio.low, f"{key}.high": ratio.high}
    return {name: value for name, value in ends.items() if value is not None}


def _sweeps(study: Study) -> dict[str, dict[int, float]]:
    return {
        f"time_ratio_by_batch_size/{'_over_'.join(map(_with_settings, sweep.pairs[0]))}": {
            size: ratio.value for size, ratio in sweep.ratios.items() if ratio.value is not None
        }
        for sweep in study.sweeps
    }


def _curves(study: Study) -> Iterator[Curve]:
    """The lines of the report's plots, each at its model's smallest batch size."""
    scored = (cell for cell in study.quality.scored(study.cells) if cell.has("nfe"))
    for model, cells in group(scored, lambda cell: cell["model"]).items():
        alike = next(iter(comparisons(cells).values()))
        tags = {"model": model, "task": alike[0]["task"], "batch_size": str(alike[0]["batch_size"])}
        for line in make_series(alike, method_looks([alike[0]["method"]])):
            yield Curve(f"curve {line.label}", tags, _by_nfe(study, line.cells))


def _by_nfe(study: Study, line: list[NamedCell]) -> Series:
    """Steps are whole, so an NFE is rounded up, and the best cell within a step stands for it."""
    steps = group(line, lambda cell: math.ceil(round(cell["nfe"], 6)))
    best = {step: study.quality.best(cells) for step, cells in sorted(steps.items())}
    metric = study.quality.metric
    keys = {f"{column}_by_nfe": column for column in (metric, *["entropy"] * (metric == "gen_ppl"))}
    keys |= {"exact_nfe": "nfe"} if any(step != cell["nfe"] for step, cell in best.items()) else {}
    return {key: {step: cell[own] for step, cell in best.items() if cell.has(own)} for key, own in keys.items()}
