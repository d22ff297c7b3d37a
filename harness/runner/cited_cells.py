"""The cells that a suite's claims and ablations speak of, by number, as `run.json` keeps them."""

from collections.abc import Iterator
from typing import Any

from harness.runner.plan import Plan
from harness.runner.provenance import config_differences
from harness.store.fairness import falls_short
from harness.suite.questions import Choice, Claims
from harness.suite.statements import states
from harness.weights.fit import task_differences


def cited_cells(plan: Plan) -> dict[str, Any]:
    ablations = {
        title: {label: cell for label, choice in variants.items() if (cell := _find(plan, choice)) is not None}
        for title, variants in plan.suite.ablations.items()
    }
    return {
        "ablations": {title: cells for title, cells in ablations.items() if len(cells) > 1},
        "claims": plan.suite.claims and _claims(plan, plan.suite.claims),
    }


def _claims(plan: Plan, claims: Claims) -> dict[str, Any]:
    budget = plan.suite.train.positions if plan.suite.train else 0
    sizes = plan.suite.batch_sizes
    size = claims.batch_size if claims.batch_size in sizes else sizes[0]
    rows = [
        claim.model_dump(mode="json")
        | {"cell": _find(plan, claim.of, size), "rival_cell": claim.over and _find(plan, claim.over, size)}
        for claim in claims.rows
    ]
    undertrained = [
        name
        for name, loaded in plan.models.items()
        if loaded.checkpoint.training and falls_short(loaded.checkpoint.training["positions"], budget)
    ]
    departures = [*claims.departures, *(each for name in plan.models for each in _departures(plan, name))]
    return claims.model_dump(mode="json") | {"rows": rows, "undertrained": undertrained, "departures": departures}


def _departures(plan: Plan, name: str) -> Iterator[str]:
    """Another project's weights are held to the suite's sizes only if they were named after its claims were made."""
    checkpoint, asked = plan.models[name].checkpoint, plan.suite.config_of(name)
    if not checkpoint.training:
        named = plan.suite.statements_around_weights(name)
        swapped_in = named and not states(named.beside | named.after, ("claims",))
        asked = {key: asked[key] for key in ("depth", "width", "heads") if swapped_in and key in asked}
    if config_differences(asked, checkpoint.config):
        yield f"the config of {name}"
    if checkpoint.training and task_differences(plan.task.terms().data, checkpoint):
        yield f"the training data of {name}"


def _find(plan: Plan, choice: Choice, batch_size: int | None = None) -> int | None:
    wanted = choice.model, batch_size or plan.suite.batch_sizes[0]
    for number, spec in enumerate(plan.specs):
        if plan.cells[number].searched:
            break
        if (spec.model, spec.batch_size) == wanted and choice.settings.items() <= spec.settings.model_dump().items():
            return number
    return None
