"""A search as the user follows it: a line on the console and a run in MLflow for each trial."""

import json

from rich.console import Console

from harness.errors import InputError
from harness.store.columns import merit
from harness.train.loop import Report
from harness.tune.records import Outcome, Trial, may_lead_by_chance, overall
from harness.tune.space import with_values
from harness.tune.worker import Material, shortened


class Display:
    def __init__(self, console: Console, material: Material, mlflow: bool) -> None:
        self._console, self._material, self._mlflow = console, material, mlflow
        self._metric, self._ui_command = material.validation.task.metric, ""

    def began(self, trial: Trial) -> None:
        self._say(f"{_title(trial)} begins, with {_values(trial)}")

    def ended(self, outcome: Outcome, curve: list[Report]) -> None:
        self._say(
            f"{_title(outcome.trial)} {outcome.status}, after {outcome.positions:,} positions{self._score(outcome)}"
        )
        if self._mlflow:
            try:
                self._log(outcome, curve)
            except InputError as error:
                self._mlflow = False
                self._say(f"warning: the search goes on without MLflow. {error}")

    def conclude(self, best_and_first: list[tuple[Outcome, Outcome]]) -> None:
        self._say("")
        for best, first in best_and_first:
            self._say(f"{_title(best.trial)} is best{self._score(best)}, with {_values(best.trial)}")
            if may_lead_by_chance(best, first):
                self._say("  Its lead may be chance: its score lies within the interval of the suite's own values.")
        if self._ui_command:
            self._say(f"Trials: {self._ui_command}")

    def _score(self, outcome: Outcome) -> str:
        if not (standing := outcome.standing):
            return ""
        remarks = f" (partial credit {standing.partial_credit:.4g})" * bool(standing.partial_credit)
        remarks += ", but its text may have collapsed" * (standing.varied < 1)
        return f": validation {self._metric} {merit(self._metric, standing.merit):.4g}{remarks}"

    def _log(self, outcome: Outcome, curve: list[Report]) -> None:
        from harness.store.mlflow.curves import TrainingLog

        trial, name = outcome.trial, outcome.trial.model
        suite = with_values(self._material.suite, name, trial.values)
        recipe = shortened(suite.recipe_of(name), self._material.positions)
        params, tags = recipe.model_dump(mode="json") | suite.config_of(name), {"outcome": outcome.status}
        with TrainingLog(
            suite.name, name, params, _title(trial), tags | {"kind": "trial", "trial": trial.number}
        ) as log:
            for report in curve:
                log.log(report.step, {f"{report.stage}/{key}": value for key, value in report.figures.items()})
            judged = {f"halfway/{self._metric}": outcome.halfway, f"validation/{self._metric}": outcome.final}
            scores = {key: merit(self._metric, overall(each).merit) for key, each in judged.items() if each}
            log.log(0, scores | {"trained_positions": outcome.positions})
        self._ui_command = log.ui_command

    def _say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)


def _title(trial: Trial) -> str:
    return f"{trial.model} trial {trial.number}"


def _values(trial: Trial) -> str:
    return ", ".join(f"{key}={json.dumps(each)}" for key, each in trial.values.items()) or "the suite's own values"
