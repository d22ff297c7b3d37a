"""The `sample` command: a model's outputs for a person to read, step by step on request. Nothing is timed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.measure.pipeline import Request
from harness.runner.plan import load_model, resolve_settings
from harness.runner.trajectories import Tracer
from harness.suite import registry
from harness.suite.file import load_suite
from harness.suite.schema import RANDOM, HubFolder
from harness.task import Task
from harness.weights.checkpoint import Checkpoint
from harness.weights.choice import weights_of
from harness.weights.opening import open_checkpoint

Overrides = list[tuple[str, Any]]


@dataclass(frozen=True)
class Subject:
    checkpoint: Checkpoint
    task: Task | None  # reads typed prompts, offers examples and draws boards
    settings: dict[str, Any]


def choose_subject(
    model: str | HubFolder, overrides: Overrides, suite: str | None, weights: Path | None, method: str | None
) -> tuple[Subject, dict[str, Any]]:
    """The model that the command's options name, and those of `overrides` that are sampler settings."""
    if isinstance(model, str) and not (method or (not suite and ("/" in model or _holds_weights(Path(model))))):
        suite_keys = [each for each in overrides if "." in each[0]]
        settings = {key: value for key, value in overrides if "." not in key}
        return from_suite(model, suite or "demo", suite_keys, weights), settings
    if suite or weights:
        raise InputError("--suite and --weights go with a suite's model; --method, --subfolder and --revision do not")
    checkpoint = open_checkpoint(model, method, None)
    return Subject(checkpoint, registry.catalog().task_for(checkpoint.layout), {}), dict(overrides)


def from_suite(model: str, suite_name: str, overrides: Overrides, weights: Path | None) -> Subject:
    """With the last settings that the suite lists for the model. `weights` may have been trained under any recipe."""
    suite = load_suite(suite_name, overrides, model)
    if weights and (source := weights_of(suite, model, weights)) != RANDOM:
        entry = suite.models[model].model_copy(update={"weights": source})
        suite = suite.model_copy(update={"models": {model: entry}}).stated_in([frozenset()], frozenset())
        weights = None
    task = suite.make_task(model)
    settings = {key: own[-1] if isinstance(own, list) else own for key, own in suite.models[model].settings[-1].items()}
    return Subject(load_model(suite, task, model, weights).checkpoint, task, settings)


def _holds_weights(folder: Path) -> bool:
    """A checkout has a source folder called `ncm`, which is also a model's name."""
    return any(folder.glob("config.json")) or any(folder.glob("config.yaml"))


def preview(
    subject: Subject, prompts: list[str], given: dict[str, Any], count: int, seed: int, trajectory: bool
) -> Iterator[tuple[str, str]]:
    """Headings, each with its text. Without `prompts`, the task's first `count` test inputs serve."""
    checkpoint, task = subject.checkpoint, subject.task
    conditional = bool(checkpoint.layout.prompt_length)
    settings = resolve_settings(checkpoint, subject.settings | given, conditional, "--set")
    if trajectory and settings.candidates > 1:
        raise InputError("--trajectory follows one candidate; add --set candidates=1")
    if prompts and not conditional:
        raise InputError("this model takes no prompt; leave out --prompt")
    if not conditional:
        inputs = [""] * count
    elif prompts:
        inputs = [task.prepare_prompt(each) if task else each for each in prompts for _ in range(count)]
    elif task:
        inputs = [example.input for example in task.examples("test", count)]
    else:
        raise InputError("this model needs a prompt; give one with --prompt")
    show = task.show if task else str
    tracer = Tracer(checkpoint, settings, seed)
    for index, text in enumerate(inputs):
        steps, outputs = tracer.run(Request([text], 1, seed + index, task.similarity if task else "chrf"), trajectory)
        if conditional:
            yield "Input, cut to fit" if outputs.truncated else "Input", show(text)
        for number, step in enumerate(steps, 1):
            yield f"Step {number}", show(step)
        heading = "Output, cut at the length" if tracer.pipeline.codec.count_cut(outputs.ids) else "Output"
        yield heading if checkpoint.tensors else "Output of random weights", show(outputs.texts[0])
