"""A model's way to one output, step by step, for the report and for `sample`. It is drawn off the clock."""

from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from harness.data.text import Codec
from harness.measure.pipeline import Outputs, Pipeline, Request
from harness.method import UNDECIDED, Settings
from harness.runner.plan import Plan
from harness.store.columns import Row, rank
from harness.system.device import default_device
from harness.weights.checkpoint import Checkpoint

_MOST_MODELS, _MOST_STEPS = 6, 6


def trajectories(plan: Plan, results: list[Row]) -> list[dict[str, Any]]:
    """Of the first input, under each model's best settings that draw one candidate."""
    metric, best = plan.task.metric, dict[str, int]()
    scored = [row for row in results if row["status"] == "ok" and row.get(metric) is not None]
    for row in sorted(scored, key=lambda row: rank(row, metric)):
        if plan.specs[row["cell"]].settings.candidates == 1:
            best.setdefault(row["model"], row["cell"])
    found = []
    for number in sorted(best.values())[:_MOST_MODELS]:
        spec, first = plan.specs[number], replace(plan.cells[number], batch_size=1, inputs=range(1))
        request = plan.workloads[spec.model].request(first, plan.models[spec.model])
        with suppress(Exception):  # an illustration is not worth losing a run's measurements for
            tracer = Tracer(plan.models[spec.model].checkpoint, spec.settings, request.seed)
            steps, _ = tracer.run(replace(request, seeds=1), True)
            shown = np.unique(np.linspace(1, len(steps), min(len(steps), _MOST_STEPS)).round().astype(int)).tolist()
            found += [{"cell": number, "steps": {str(step): steps[step - 1] for step in shown}}] * bool(steps)
    return found


class Tracer:
    """A model in float32 on the eager engine."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, seed: int) -> None:
        device = default_device()
        self.pipeline = Pipeline(checkpoint.build(seed).to(device), checkpoint.codec(), settings, device)

    def run(self, request: Request, stepwise: bool) -> tuple[list[str], Outputs]:
        """For one input: the text after each step, if `stepwise`, and the output."""
        steps: list[Any] = []
        outputs = self.pipeline.run(request, steps.append if stepwise else None)
        return [_partial_text(tokens[0].tolist(), self.pipeline.codec) for tokens in steps], outputs


def _partial_text(tokens: list[int], codec: Codec) -> str:
    """With an underscore for each position that is still open."""
    runs = ((is_open, list(run)) for is_open, run in groupby(codec.trim([tokens])[0], lambda token: token == UNDECIDED))
    return "".join("_" * len(run) if is_open else codec.decode([run])[0] for is_open, run in runs)
