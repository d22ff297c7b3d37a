"""The `train` command: every model of a suite, on the same data and budget."""

import difflib
import queue
import threading
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock, Timeout
from rich.console import Console

from harness.data.text import Codec
from harness.errors import InputError, StoppedError
from harness.method import Stage
from harness.runner import plan
from harness.suite import registry
from harness.suite.schema import Suite
from harness.system.atomic import write_bytes
from harness.task import Task, TrainingSet
from harness.train.display import Display
from harness.train.folder import ModelFolder
from harness.train.progress import Progress, StageRecord
from harness.train.team import Team
from harness.train.worker import Material, Trained, TrainingWorker
from harness.weights.checkpoint import (
    PROGRESS,
    Checkpoint,
    read_checkpoint,
    write_checkpoint,
)
from harness.weights.seen import training_inputs
from harness.workers.executor import Place, WorkerLostError, side_by_side
from harness.workers.in_process import InProcess
from harness.workers.shipping import held_code

_SUMMARY_ROWS = 1000
_BUILDING = threading.Lock()  # building a model seeds a generator that all threads share


@registry.faults_reported("a plug-in fails", wherever_raised=False)
def train_suite(
    suite: Suite, out: Path, console: Console, mlflow: bool = True, place: Place | None = None, workers: int = 1
) -> None:
    """Each model goes to a folder of its name under `out`. Finished ones are kept, and unfinished ones resumed.

    `workers` train each model together. As many such teams as `place` has room for work side by side.
    """
    place, recipe = place or InProcess(), suite.train
    if recipe is None:
        raise InputError(f"suite {suite.name} has no `train` block; add one with a budget, as `positions`")
    for size in filter(None, [recipe.batch_size, *(each.batch_size for each in recipe.stages.values())]):
        if size % workers:
            raise InputError(f"suite {suite.name}: a training batch of {size} does not split among {workers} workers")
    placed = suite.model_copy(update={"engine": recipe.engine, "workers": workers})
    place.setups(placed)
    registry.forget_edited_files()
    task = suite.make_task()
    if recipe.prompt_dropout and not task.conditional:
        raise InputError(f"suite {suite.name}: train.prompt_dropout needs a task with prompts")
    codec = task.codec()
    untrained = {name: _trainable(suite, name, codec) for name in suite.models}
    code = held_code(suite, [each.method for each in untrained.values()])
    stages = {stage.name for each in untrained.values() for stage in _stages(each)}
    for name in recipe.stages.keys() - stages:
        if near := difflib.get_close_matches(name, stages, 1, 0.8):  # any other may be of a model that is left out
            raise InputError(f"suite {suite.name}: train.stages.{name}: no model has that stage; is it {near[0]}?")
    with console.status("Preparing the training data"):
        data, terms = task.training_set(codec), task.terms()
    console.print(f"{len(data.targets):,} training rows; {data.truncated:,} texts were cut to fit")
    models = [ModelFolder(name, each, out / name, recipe, data.digest, suite.seed) for name, each in untrained.items()]
    missing = [each for each in models if not each.is_finished()]
    for model in (each for each in models if each not in missing):
        console.print(f"{model.name}: already trained, in {model.path}")
    if not missing:
        return
    count = workers * max(min(place.capacity(placed) // workers, len(missing)), 1)
    setups = place.setups(placed.model_copy(update={"workers": count}))
    marks = {each.name: each.progress_mark for each in missing}  # a loss that fails does so before any long work
    inputs = training_inputs(task, data) if task.conditional else None
    material = Material(task, data, _held_out_targets(task, codec, data), recipe)
    with place.stations(TrainingWorker, setups, placed, code) as stations, Display(console, suite, mlflow) as display:
        job = _Job(material, terms.form | terms.preparation | terms.data, inputs, marks, models, display)
        try:
            job.run(missing, [Team(stations[first : first + workers]) for first in range(0, count, workers)])
        except WorkerLostError as error:
            raise StoppedError(f"a worker was lost, as {error}") from None


@dataclass(frozen=True)
class _Job:
    material: Material
    terms: dict[str, Any]
    inputs: np.ndarray | None
    marks: dict[str, str]
    models: list[ModelFolder]
    display: Display

    def run(self, missing: list[ModelFolder], teams: list[Team]) -> None:
        waiting: queue.SimpleQueue[ModelFolder] = queue.SimpleQueue()
        for model in missing:
            waiting.put(model)

        def drive(team: Team) -> None:
            with suppress(queue.Empty):
                while True:
                    self._train(waiting.get_nowait(), team)

        side_by_side([partial(drive, team) for team in teams])

    def _train(self, model: ModelFolder, team: Team) -> None:
        folder = model.path
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(folder / ".lock", timeout=0))
            except Timeout:
                raise InputError(f"{folder}: another process is training this model") from None
            except OSError as error:
                raise InputError(f"{folder}: {error.strerror}; choose another --out") from None
            with _BUILDING:
                if model.is_finished():  # by another command, since this one began
                    (folder / ".lock").unlink()
                    self.display.console.print(f"{model.name}: already trained, in {folder}")
                    return
                saved = (
                    (folder / PROGRESS).read_bytes()
                    if (folder / PROGRESS).exists()
                    else self._shared_first_stage(model)
                )
            team.call("begin", self.material, model.untrained, self.marks[model.name], saved)
            with self.display.following(model.name) as show:
                while report := team.call("advance"):
                    if report.progress:
                        write_bytes(folder / PROGRESS, report.progress)
                    show(report)
            trained: Trained = team.first.call("result")
            training = self._described(model, trained, team)
            checkpoint = replace(model.untrained, config=trained.config, tensors=trained.tensors, training=training)
            load_inputs = None if self.inputs is None else self.inputs.view
            write_checkpoint(folder, replace(checkpoint, task=self.terms, load_inputs=load_inputs))
            (folder / PROGRESS).unlink(missing_ok=True)
            (folder / ".lock").unlink()
        done = f"{training['positions']:,} positions in {training['seconds']:.0f} s"
        self.display.console.print(f"{model.name}: {done}, saved in {folder}")

    def _shared_first_stage(self, model: ModelFolder) -> bytes | None:
        """Progress with the stage of a finished model that has the same one. Training it again would give the same."""
        identity = _stages(model.untrained)[0].identity
        for other in self.models if identity is not None else ():
            if _stages(other.untrained)[0].identity == identity and other.is_finished():
                donor, own = read_checkpoint(other.path, other.untrained.method), model.untrained.build(model.seed)
                stage = own.stages()[0]
                stage.module.load_state_dict(donor.build().stages()[0].module.state_dict())
                record = StageRecord(**(donor.training or {})["stages"][stage.name])
                return Progress(own.state_dict(), {}, {stage.name: record}).to_bytes(self.marks[model.name])
        return None

    def _described(self, model: ModelFolder, trained: Trained, team: Team) -> dict[str, Any]:
        stages = {name: asdict(record) for name, record in trained.stages.items()}
        totals = ("positions", "flops", "seconds", "cpu_seconds")
        return {key: sum(each[key] for each in stages.values()) for key in totals} | {
            "stages": stages,
            "task": self.material.task.name,
            "recipe": self.material.recipe.model_dump(mode="json"),
            "seed": model.seed,
            "device": team.first.hardware["device"],
            "workers": len(team.stations),
            "data_hash": self.material.data.digest,
            "objective": model.objective,
        }


def _stages(untrained: Checkpoint) -> list[Stage]:
    """Building the model also shows that its config is valid."""
    with torch.device("meta"):
        return untrained.build().stages()


def _trainable(suite: Suite, name: str, codec: Codec) -> Checkpoint:
    checkpoint = plan.untrained(suite, name, codec)
    if Path(name).name != name or name.startswith("."):
        raise InputError(f"{checkpoint.source}: a model to train needs a name that can be a folder's")
    return checkpoint


def _held_out_targets(task: Task, codec: Codec, data: TrainingSet) -> torch.Tensor:
    """Validation references, or training rows in a task that has none."""
    texts = [each.reference for each in task.examples("validation", _SUMMARY_ROWS) if each.reference is not None]
    return torch.from_numpy(
        codec.encode_targets(texts).tokens if texts else data.targets[:_SUMMARY_ROWS].astype(np.int64)
    )
