"""What came of each probe, in words: why a budget chose a setting, and why the search stopped where it did."""

from collections.abc import Iterator
from typing import Any

from harness.store.folder import Run
from harness.store.matching import reaches
from reports import formats

Probe = dict[str, Any]  # as `run.json` keeps it


def budget_outcomes(run: Run) -> Iterator[tuple[Probe, str]]:
    probes = _made_for(run, "budgets")
    by_cell = {probe["cell"]: probe for probe in probes}
    for probe in probes:
        said: dict[str, list[str]] = {}
        for budget in run.info["budgets"]:
            cost, choices = probe[budget["unit"]], budget["choices"].get(probe["model"])
            if choices and budget["batch_size"] == probe["batch_size"] and cost is not None and cost <= budget["limit"]:
                outcome = _against_choice(probe, choices, by_cell[choices[0]])
                said.setdefault(outcome, []).append(formats.cost(budget["limit"], budget["unit"]))
        text = " ".join(f"Within {' or '.join(budgets)}: {outcome}." for outcome, budgets in said.items())
        yield probe, _fault(probe) or text or "Over every budget."


def _against_choice(probe: Probe, choices: list[int], chosen: Probe) -> str:
    if probe is chosen:
        return "chosen"
    if probe["cell"] in choices:
        return "stands by"
    if probe["warning"] and not chosen["warning"]:
        return "passed over for its warning"
    if probe["score"] == chosen["score"]:
        return f"ties with #{chosen['cell']}, which spends no less"
    return f"#{chosen['cell']} scores better"


def search_outcomes(run: Run) -> Iterator[tuple[Probe, str]]:
    probes, metric = _made_for(run, "search"), run.info["task"]["metric"]
    by_cell = {probe["cell"]: probe for probe in probes}
    targets = {match["cell"] for match in run.info.get("matches", [])}
    for probe in probes:
        said = ["The score to reach."] * (probe["cell"] in targets)
        for match in run.info["matches"]:
            target = by_cell[match["cell"]]
            if (match["rival"], target["batch_size"]) == (probe["model"], probe["batch_size"]):
                said.append(_against_target(probe, match, target, metric))
        text = " ".join(said) or "Tried as a point of a curve, or as a score to reach."
        yield probe, _fault(probe) or f"{text} {probe['warning'] or ''}".strip()


def _against_target(probe: Probe, match: dict[str, Any], target: Probe, metric: str) -> str:
    name, found = f"#{match['cell']}", probe["cell"] in match["found"]
    if reaches(probe | {metric: probe["score"]}, target | {metric: target["score"]}, metric):
        return f"The cheapest that reaches {name}." if found else f"Reaches {name}, for no less."
    return f"Falls short of {name}{', but is the best' * found}."


def _made_for(run: Run, purpose: str) -> list[Probe]:
    """By batch size and model, cheapest first."""
    models = list(run.info["models"])
    probes = (probe for probe in run.info.get("probes", []) if probe["purpose"] == purpose)
    return sorted(probes, key=lambda probe: (probe["batch_size"], models.index(probe["model"]), probe["flops"] or 0))


def _fault(probe: Probe) -> str:
    return "" if probe["status"] == "ok" else f"{probe['status'].capitalize()}: {probe['reason']}."
