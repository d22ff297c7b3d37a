"""Which cells have measures of their method's own, and what those are worked out from."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from harness.measure.own_measures import own_measures, usable_pairs
from harness.measure.pipeline import Pipeline
from harness.method import Settings
from harness.metrics.score import Score
from harness.metrics.training_seeds import columns_across_seeds
from harness.runner.plan import Plan
from harness.system.device import default_device
from harness.workers.workload import LoadedModel

MOST_INPUTS = 1024

Job = Callable[[], dict[str, Any] | None]


def has_own_measures(loaded: LoadedModel) -> bool:
    return loaded.trained and hasattr(loaded.checkpoint.method_type, "own_measures")


def own_measure_jobs(plan: Plan, cells: Iterable[int], real: list[str]) -> Iterator[tuple[list[int], Job]]:
    """Each job with the cells that it serves. On a task without prompts, `real` text stands for the references."""
    alike: dict[tuple[str, Settings, int], list[int]] = {}
    for cell in (plan.cells[number] for number in sorted(cells)):
        if has_own_measures(plan.models[cell.model]):
            settings = plan.specs[cell.number].settings.model_copy(update={"candidates": 1})
            alike.setdefault((cell.model, settings, min(len(cell.inputs), MOST_INPUTS)), []).append(cell.number)
    seeds = range(plan.suite.seed, plan.suite.seed + plan.suite.seeds)
    for (model, settings, count), numbers in alike.items():
        given = [(each.input, each.reference) for each in plan.examples[:count] if each.reference is not None]
        pairs = given or [("", text) for text in real[:count] if not plan.task.conditional]
        if pairs := usable_pairs(pairs, plan.models[model].codec):
            yield numbers, partial(_record, plan.seeds_of(model), settings, pairs, seeds)


def _record(
    trainings: list[LoadedModel], settings: Settings, pairs: list[tuple[str, str]], seeds: range
) -> dict[str, Any] | None:
    def measured(loaded: LoadedModel) -> dict[str, Score]:
        model = loaded.checkpoint.build(seeds[0]).to(device := default_device())
        return own_measures(Pipeline(model, loaded.codec, settings, device), pairs, seeds)

    if not (scores := columns_across_seeds(list(map(measured, trainings)))):
        return None
    return {
        "inputs": len(pairs),
        "scores": {column: value for name, score in scores.items() for column, value in score.columns(name).items()},
        "signatures": {name: score.signature for name, score in scores.items()},
    }
