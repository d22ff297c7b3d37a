"""Each model's way to one output, step by step, for the report. It is drawn afresh, off the clock."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from harness.measure.tracer import Tracer
from harness.runner.plan import Plan
from harness.store.columns import Row, rank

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
