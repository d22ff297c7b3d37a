"""From a suite to its cells. Whatever can be refused is refused here, before any long work."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.text import Codec
from harness.errors import InputError
from harness.measure.pipeline import Request
from harness.method import Settings
from harness.suite import registry
from harness.suite.questions import Budgets
from harness.suite.schema import MOST_CELLS, RANDOM, Suite
from harness.task import Example, Task
from harness.weights.checkpoint import Checkpoint
from harness.weights.choice import open_weights, weights_of
from harness.weights.seen import seen_by, too_many
from harness.workers.executor import Shared
from harness.workers.shipping import Code, held_code

MOST_OUTPUTS = 10_000_000  # of all cells together


@dataclass(frozen=True)
class Entrant(Shared):
    """A model of the suite, opened."""

    checkpoint: Checkpoint
    codec: Codec
    parameters: int

    @property
    def trained(self) -> bool:
        return self.checkpoint.tensors is not None


@dataclass(frozen=True)
class Trial:
    """What makes a cell."""

    model: str
    settings: Settings
    batch_size: int


@dataclass(frozen=True)
class Cell:
    number: int
    model: str
    settings: dict[str, Any]  # those that differ from the method's defaults
    batch_size: int
    inputs: range  # of its model's workload; a shard has some of the cell's, from the start of a batch

    @property
    def label(self) -> str:
        return describe_cell(self.model, self.settings, self.batch_size)

    @property
    def keys(self) -> dict[str, Any]:
        """The columns that name this cell in every table."""
        settings = json.dumps(self.settings, sort_keys=True)
        return {"cell": self.number, "model": self.model, "settings": settings, "batch_size": self.batch_size}


def describe_cell(model: str, settings: dict[str, Any], batch_size: int) -> str:
    return f"{model}{''.join(f' {key}={value}' for key, value in settings.items())}, batch {batch_size}"


@dataclass(frozen=True)
class Workload(Shared):
    task: Task
    examples: list[Example]
    seed: int
    seeds: int

    def examples_of(self, cell: Cell) -> list[Example]:
        return self.examples[cell.inputs.start : cell.inputs.stop]

    def request(self, cell: Cell, entrant: Entrant) -> Request:
        examples, first_batch = self.examples_of(cell), cell.inputs.start // cell.batch_size
        inputs, stops = [example.input for example in examples], _stop_lengths(entrant, examples)
        return Request(inputs, cell.batch_size, self.seed, self.task.similarity, stops, self.seeds, first_batch)


@dataclass(frozen=True)
class Plan:
    suite: Suite
    task: Task
    examples: list[Example]
    entrants: dict[str, Entrant]
    workloads: dict[str, Workload]  # by model: the task and examples above, unless it has its own
    trials: list[Trial]  # one for each cell
    cells: list[Cell]
    code: Code
    seen: dict[str, np.ndarray]  # for each model whose training inputs are on record, a flag for each example


@registry.faults_reported("a plug-in fails", wherever_raised=False)
def make_plan(suite: Suite, input_file: str | None = None, weights: Path | None = None) -> Plan:
    """`weights` replaces the weights that the suite names."""
    registry.forget_edited_files()
    task = suite.make_task()
    if input_file is not None:
        claims = suite.claims and suite.claims.model_copy(update={"departures": [*suite.claims.departures, "--input"]})
        task, suite = task.with_input(input_file), suite.model_copy(update={"split": "test", "claims": claims})
    tasks = {name: suite.make_task(name) if model.task else task for name, model in suite.models.items()}
    entrants = {name: open_entrant(suite, tasks[name], name, weights) for name in suite.models}
    code = held_code(suite, [each.checkpoint.method for each in entrants.values()])
    grids = {name: _settings_grid(suite, tasks[name], name, entrant) for name, entrant in entrants.items()}
    batch_sizes = list(dict.fromkeys(suite.batch_sizes))
    if (count := len(batch_sizes) * sum(map(len, grids.values()))) > MOST_CELLS:
        raise InputError(f"suite {suite.name} has {count:,} cells, and a run takes {MOST_CELLS:,} at most; split it")
    if suite.samples and not suite.batches:  # before the inputs are made, which can take minutes
        _check_outputs(suite, count * suite.samples)
    shared = _workload(suite, task)
    workloads = {name: shared if own is task else _workload(suite, own) for name, own in tasks.items()}
    if any(entrant.trained for entrant in entrants.values()):
        task.check_scoring()
        task.real_text(suite.split, len(shared.examples))
    trials = [Trial(name, settings, size) for size in batch_sizes for name, grid in grids.items() for settings in grid]
    seen = _seen(entrants, task, shared.examples)
    plan = with_cells(Plan(suite, task, shared.examples, entrants, workloads, [], [], code, seen), trials)
    if suite.budgets:
        _check_validation(plan, on_validation(plan, suite.budgets).examples)
    return plan


def _seen(entrants: dict[str, Entrant], task: Task, examples: list[Example]) -> dict[str, np.ndarray]:
    return seen_by({name: each.checkpoint for name, each in entrants.items()}, task, examples)


def _check_validation(plan: Plan, examples: list[Example]) -> None:
    """Settings that are chosen on a model's training rows would not be its best, and its cells would still be `ok`."""
    if any(entrant.trained for entrant in plan.entrants.values()):
        plan.task.real_text("validation", len(examples))
    for name, seen in _seen(plan.entrants, plan.task, examples).items():
        if too_many(seen) and not (name in plan.seen and too_many(plan.seen[name])):
            raise InputError(
                f"suite {plan.suite.name}: {name} was trained on {seen.sum():,} of the {len(seen):,} validation inputs "
                "that budgets choose settings on; give the data as it was in training, or --set budgets=null"
            )


def with_cells(plan: Plan, trials: list[Trial]) -> Plan:
    """With a cell for each distinct trial, ordered by batch size and then by model, as the suite orders those."""
    suite, models = plan.suite, list(plan.entrants)
    trials = sorted(dict.fromkeys(trials), key=lambda t: (suite.batch_sizes.index(t.batch_size), models.index(t.model)))
    cells = []
    for number, trial in enumerate(trials):
        inputs = range(len(plan.workloads[trial.model].examples))[: suite.batches and suite.batches * trial.batch_size]
        settings = trial.settings.model_dump(mode="json", exclude_defaults=True)
        cells.append(Cell(number, trial.model, settings, trial.batch_size, inputs))
    _check_outputs(suite, sum(len(cell.inputs) for cell in cells))
    return replace(plan, trials=trials, cells=cells)


def _check_outputs(suite: Suite, inputs: int) -> None:
    if (count := inputs * suite.seeds) > MOST_OUTPUTS:
        raise InputError(f"suite {suite.name} asks for {count:,} outputs, and a run takes {MOST_OUTPUTS:,}; split it")


def on_validation(plan: Plan, budgets: Budgets) -> Plan:
    """The plan, without cells, on which settings are chosen. Counts need one pass, and times a few."""
    samples = max(min(budgets.samples, len(plan.examples)), *plan.suite.batch_sizes)
    repeats = min(plan.suite.repeats, 3) if budgets.seconds else 1
    update = {"split": "validation", "samples": samples, "repeats": repeats, "seeds": 1, "ceiling": False}
    suite = plan.suite.model_copy(update=update)
    workload = _workload(suite, plan.task)
    workloads = dict.fromkeys(plan.entrants, workload)
    return replace(plan, suite=suite, examples=workload.examples, workloads=workloads, trials=[], cells=[], seen={})


def open_entrant(suite: Suite, task: Task, name: str, weights: Path | None = None) -> Entrant:
    where, task_codec = f"suite {suite.name}: models.{name}", cache(task.codec)
    if weights_of(suite, name, weights) == RANDOM:
        checkpoint = untrained(suite, name, task_codec())
    elif suite.models[name].task:
        raise InputError(f"{where}: quality is compared on one task, so a `task` of its own needs `weights: random`")
    else:
        checkpoint = open_weights(suite, task, name, weights, task_codec)
    return Entrant(checkpoint, checkpoint.codec(), checkpoint.count_parameters())


def untrained(suite: Suite, name: str, codec: Codec) -> Checkpoint:
    method, config, where = suite.method_of(name), suite.config_of(name), f"suite {suite.name}: models.{name}"
    return Checkpoint(method, config, codec.layout, None, lambda: codec.tokenizer, source=where)


def resolve_settings(checkpoint: Checkpoint, given: dict[str, Any], can_select: bool, where: str) -> Settings:
    """`given` over the checkpoint's own defaults."""
    settings = checkpoint.method_type.settings_type.parse({**checkpoint.settings, **given}, where)
    check_settings(checkpoint, settings, can_select, where)
    return settings


def check_settings(checkpoint: Checkpoint, settings: Settings, can_select: bool, where: str) -> None:
    """Refuses settings that would spend time for nothing."""
    if settings.candidates > 1 and not can_select:
        raise InputError(f"{where}: `candidates` needs a task with prompts, whose candidates answer the same input")
    if settings.candidates > 1 and settings.deterministic:
        raise InputError(
            f"{where}: these settings are deterministic, so all {settings.candidates} candidates would be the same; "
            "sample them, with a temperature above 0, `top_k: 0` and no soft decisions"
        )
    if settings.guidance and not checkpoint.layout.prompt_length:
        raise InputError(f"{where}: `guidance` needs a model that takes a prompt")
    if settings.guidance and checkpoint.training and not checkpoint.training["recipe"]["prompt_dropout"]:
        raise InputError(f"{where}: `guidance` needs a model trained with train.prompt_dropout above 0")


def _settings_grid(suite: Suite, task: Task, name: str, entrant: Entrant) -> list[Settings]:
    where = f"suite {suite.name}: models.{name}.settings"
    given = suite.models[name].setting_grid(where)
    return [resolve_settings(entrant.checkpoint, each, bool(task.similarity), where) for each in given]


def _workload(suite: Suite, task: Task) -> Workload:
    largest = max(suite.batch_sizes)
    examples = task.examples(suite.split, suite.samples or (suite.batches and suite.batches * largest))
    if not examples:
        raise InputError(f"suite {suite.name}: the {suite.split} split has no examples")
    if largest > len(examples):
        raise InputError(
            f"batch size {largest} is more than the {len(examples)} samples, so no batch would have that size; "
            f"give --batch-size {len(examples)} or more samples"
        )
    return Workload(task, examples, suite.seed, suite.seeds)


def _stop_lengths(entrant: Entrant, examples: list[Example]) -> np.ndarray | None:
    if entrant.trained:
        return None
    lengths = entrant.codec.encode_targets([example.reference or "" for example in examples]).lengths
    return np.where([example.reference is None for example in examples], entrant.codec.layout.length, lengths)
