"""From the cells that a suite lists to all that its run measures."""

from typing import Any

from harness.runner.plan import Plan, on_own_inputs, on_validation, with_cells, with_searched_cells
from harness.runner.search.budgets import spend_budgets
from harness.runner.search.curves import curve_ladders, curve_points
from harness.runner.search.matches import find_matches, rival_ladders, searched_dials
from harness.runner.search.probes import Measure, Probes
from harness.suite.cell import CellSpec
from harness.suite.dials import dials_of, may_hide_a_dial


def may_add_cells(plan: Plan) -> bool:
    return bool(plan.suite.budgets or rival_ladders(plan) or curve_ladders(plan))


def settle_cells(listed: Plan, measure: Measure) -> tuple[Plan, dict[str, Any]]:
    """The plan with the cells that the budgets choose and the search finds, and what `run.json` says of them."""
    plan, choices, stored = listed, [], []
    if budgets := listed.suite.budgets:
        tuning = Probes(on_validation(listed, budgets), measure, timed=bool(budgets.seconds or budgets.joules))
        choices = spend_budgets(listed, budgets, tuning)
        plan = with_cells(listed, [*listed.specs, *(spec for choice in choices for spec in choice.specs)])
    chosen = sorted(plan.numbers[spec] for spec in set(plan.specs) - set(listed.specs))

    probes = Probes(on_own_inputs(plan), measure)
    matches = find_matches(listed, [spec for spec in plan.specs if spec.model == plan.subject], probes)
    beside: dict[CellSpec, CellSpec] = {}
    for match in matches:
        beside = dict.fromkeys(match.found, match.target) | beside
    firsts = {(spec.model, spec.batch_size): spec for spec in reversed(listed.specs)}
    beside = {spec: firsts[spec.model, spec.batch_size] for spec in curve_points(listed, probes)} | beside
    plan = with_searched_cells(plan, {spec: plan.numbers[other] for spec, other in beside.items()})

    if budgets:
        stored = tuning.stored("budgets", plan)
    return plan, {
        "subject": plan.subject,
        "dials": {model: _dials(listed, model) for model in plan.models},
        "budgets": [choice.stored(plan.numbers) for choice in choices],
        "chosen_cells": chosen,
        "matches": [match.stored(plan.numbers) for match in matches],
        "probes": stored + probes.stored("search", plan),
    }


def _dials(plan: Plan, model: str) -> list[str] | None:
    """Empty if there is nothing to search, and None if that is not known."""
    own = [spec.settings for spec in plan.specs if spec.model == model]
    found = list(dict.fromkeys(dial for settings in own for dial in dials_of(settings, searched_dials(plan))))
    return found or (None if may_hide_a_dial(type(own[0])) else [])
