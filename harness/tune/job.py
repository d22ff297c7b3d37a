"""The `tune` command: the same search for every model of a suite. Whatever can be refused is, before any trial."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from rich.console import Console

from harness.errors import InputError, require
from harness.suite import registry
from harness.suite.file import name_from, with_paths_from
from harness.suite.schema import RANDOM, Suite
from harness.suite.sources import held_code
from harness.train.job import check_recipe, held_out_targets
from harness.tune.display import Display
from harness.tune.journal import Journal, open_journal
from harness.tune.judging import settings_of, validation_of
from harness.tune.proposals import ROUND
from harness.tune.result import tuned_text
from harness.tune.search import ModelSearch, Search
from harness.tune.space import Axis, Values, axes_of, with_values
from harness.tune.worker import Material, TrialWorker
from harness.weights.checkpoint import holds_checkpoint
from harness.weights.choice import is_only_a_sampler, untrained
from harness.weights.opening import on_hub
from harness.workers.executor import Executor, Setup, TrialJob

_MOST_COMBINATIONS = 50  # that are tried, to show that a value of a space can be used at all


@dataclass(frozen=True)
class Budget:
    """For each model."""

    trials: int
    positions: int | None  # of a trial; by default the suite's
    samples: int  # validation inputs


@registry.faults_reported("a plug-in fails", wherever_raised=False)
def tune_suite(
    whole: Suite, out: Path, budget: Budget, console: Console, mlflow: bool, executor: Executor, workers: int | None
) -> None:
    """Searches for the models that `whole.only` names. Each of the `workers` runs one trial at a time."""
    if budget.trials > ROUND:
        require("optuna", f"give --trials {ROUND} or fewer")
    if out.suffix.lower() not in (".yaml", ".yml") or not name_from(out):
        raise InputError(f"--out {out}: the result is a suite file, so give a name such as tuned.yaml")
    registry.forget_edited_files()
    names = [name for name in whole.only if not is_only_a_sampler(whole, name)]
    if not names:
        raise InputError(f"suite {whole.name}: its models are only samplers, so there is no training to tune")
    suite = whole.model_copy(update={"models": {name: whole.models[name] for name in names}})
    for name in names:
        _refuse_released_weights(suite, name)
    full = suite.recipe_of(names[0]).positions
    if (positions := budget.positions or full) > full:
        raise InputError(
            f"--positions {positions:,} is more than the {full:,} that the models will train on; give fewer"
        )
    _setups(executor, suite, workers)
    with open_journal(out) as journal:
        with console.status("Preparing the training data"):
            material = _material(suite, positions, budget.samples)
            models = {name: _model_search(material, name, budget.trials, journal) for name in names}
        code = held_code(suite, [suite.method_of(name) for name in names])
        search, task = Search(models, journal, Display(console, material, mlflow)), material.validation.task
        each = f"{budget.trials} trials of {positions:,} positions for each model"
        console.print(
            f"{suite.name}: {each}, judged on {len(material.validation.examples):,} validation samples", soft_wrap=True
        )
        if ended := sum(len(model.outcomes) for model in models.values()):
            console.print(f"{ended} trials have ended already, and are kept in {journal.path}", soft_wrap=True)
        if search.left:
            count = min(len(_setups(executor, suite, workers)), search.left)
            executor.run_trials(TrialJob(search, TrialWorker, material, _setups(executor, suite, count), suite, code))
        for model in models.values():
            _check_ending(model, budget.trials, console)
        journal.write_result(tuned_text(whole, task, list(models.values()), positions, out))
        search.display.conclude([(model.best, model.first) for model in models.values()])
    console.print(f"The tuned suite is {out}. Give it to `train` and then to `run`, without --set.", soft_wrap=True)


def _refuse_released_weights(suite: Suite, name: str) -> None:
    """The result names no weights for a tuned model, so a small one of ours would go on under a released one's name."""
    if not (weights := suite.models[name].weights) or weights == RANDOM:
        return
    folder = Path(str(weights))
    if on_hub(weights) or (any(folder.glob("config.*")) and not holds_checkpoint(folder)):
        raise InputError(
            f"suite {suite.name}: {name} runs on the released weights {weights}, and a search would replace them with "
            f"a model trained here; leave it out by --models, or add --set models.{name}.weights=null if you mean that"
        )


def _setups(executor: Executor, suite: Suite, workers: int | None) -> list[Setup]:
    assert suite.train is not None
    return executor.setups(suite.model_copy(update={"engine": suite.train.engine, "workers": workers}))


def _material(suite: Suite, positions: int, samples: int) -> Material:
    task = suite.make_task()
    codec = task.codec()
    for name, model in suite.models.items():
        if model.task:
            raise InputError(f"suite {suite.name}: {name} has a task of its own, so no score; leave it out by --models")
        untrained(suite, name, codec).stages()  # a bad config is refused before the data is made
    data = task.training_set(codec)
    validation = validation_of(suite, task, codec, data, samples)
    return Material(suite, codec, data, held_out_targets(task, codec, data), validation, positions)


def _model_search(material: Material, name: str, trials: int, journal: Journal) -> ModelSearch:
    suite, fault = material.suite, partial(_fault, material, name)
    if found := fault({}):
        raise found
    fresh = untrained(suite, name, material.codec)
    axes, grid = axes_of(suite, name, fresh), settings_of(suite, name, fresh, material.validation.task)
    if suite.models[name].search_space:  # a method's own space is for all suites, so only part of it may fit this one
        _check_space(material, name, axes)
    terms = _terms(material, name, axes) | {"settings": [each.model_dump() for each in grid]}
    outcomes = journal.outcomes(name, json.loads(json.dumps(terms, default=str)), fresh)
    if (most := max((each.trial.number for each in outcomes), default=0)) > trials:
        raise InputError(f"{journal.path} holds trial {most} of {name}; give --trials {most} or more, or another --out")
    return ModelSearch(name, axes, lambda values: not fault(values), len(grid), suite.seed, trials, outcomes)


def _fault(material: Material, name: str, values: Values) -> InputError | None:
    """Why `train` or `run` would refuse the model with these values."""
    suite, task = with_values(material.suite, name, values), material.validation.task
    try:
        fresh = untrained(suite, name, material.codec)
        check_recipe(suite, name, fresh, task)
        settings_of(suite, name, fresh, task)
    except InputError as error:
        return error
    return None


def _check_space(material: Material, name: str, axes: list[Axis]) -> None:
    """Each choice and each end of a range must work, alone or with some values of the other keys."""
    for axis in axes:
        others = [each for each in axes if each is not axis]
        corners = islice(product(*(each.extremes for each in others)), _MOST_COMBINATIONS)
        companions = [dict(zip((each.key for each in others), corner, strict=True)) for corner in corners]
        for value in axis.extremes:
            fault = _fault(material, name, {axis.key: value})
            if fault and all(_fault(material, name, each | {axis.key: value}) for each in companions):
                raise InputError(f"models.{name}.search_space: {axis.key} cannot be {json.dumps(value)}: {fault}")


def _terms(material: Material, name: str, axes: list[Axis]) -> dict[str, Any]:
    """Under the names that a user knows them by. Paths are spelled so that the current folder does not count."""
    suite, validation = material.suite, material.validation
    keys = {"task": suite.task, "models": {name: {"method": suite.method_of(name)}}}
    anchored = with_paths_from(keys, Path(Path.cwd().anchor))
    examples = json.dumps([(each.input, each.reference) for each in validation.examples])
    return {
        "task": {key: value for key, value in anchored["task"].items() if key != "test"},
        "method": anchored["models"][name]["method"],
        "config": suite.config_of(name),
        "train": suite.recipe_of(name).model_dump(exclude={"engine"}),
        "search_space": list(map(asdict, axes)),
        "searched.tune": suite.models[name].searched.tune.model_dump(),
        "seed": suite.seed,
        "precision": suite.precision,
        "--positions": material.positions,
        "the training data": material.data.digest,
        "the validation samples": hashlib.sha256(examples.encode()).hexdigest(),
        "the batch size": validation.batch_size,
    }


def _check_ending(model: ModelSearch, trials: int, console: Console) -> None:
    if model.best.status != "finished":
        endings = " or ".join(sorted({each.status for each in model.outcomes}))
        raise InputError(
            f"no trial of {model.name} finished ({endings}); lower its learning rate or batch size and choose another "
            "--out, or leave it out by --models"
        )
    if model.trials < trials:
        console.print(f"{model.name} had only {model.trials} of {trials} trials, as its space has no other values")
