"""The tables of probes, which show why each setting was chosen."""

from collections.abc import Iterator
from functools import partial

from reports import formats
from reports.analysis.choices import Probe, budget_outcomes, search_outcomes
from reports.analysis.study import Study
from reports.tables.model import Number, Table, Value


def probe_tables(study: Study) -> Iterator[Table]:
    run = study.run
    units = [budget["unit"] for budget in run.info.get("budgets", [])]
    caption = "Every setting that was tried on validation inputs. The best that fits a budget is chosen for it."
    yield _table("probes-for-budgets", "Why each setting was chosen", caption, list(budget_outcomes(run)), units, study)
    caption = "Every setting that the search tried on the run's own inputs, without timing it."
    yield _table("probes-of-the-search", "What the search tried", caption, list(search_outcomes(run)), [], study)


def _table(
    name: str, title: str, caption: str, outcomes: list[tuple[Probe, str]], units: list[str], study: Study
) -> Table:
    units, turned = list(dict.fromkeys(["nfe", *units])), _turned([probe for probe, _ in outcomes])
    rows: list[list[Value]] = [
        [
            _named(probe, turned[probe["model"]]),
            Number(probe["batch_size"], formats.count),
            *(Number(probe[unit], partial(formats.cost, unit=unit)) for unit in units),
            _score(probe),
            outcome,
        ]
        for probe, outcome in outcomes
    ]
    headings = ["Setting", "Batch size", *map(formats.heading, [*units, study.quality.metric]), "Outcome"]
    return Table(name, title, f"{caption} Costs are for one sample.", headings, rows, page_only=True)


def _turned(probes: list[Probe]) -> dict[str, set[str]]:
    """By model, the settings in which its probes differ."""
    firsts = {probe["model"]: probe["settings"] for probe in probes}
    turned: dict[str, set[str]] = {model: set() for model in firsts}
    for probe in probes:
        turned[probe["model"]] |= {key for key, own in probe["settings"].items() if own != firsts[probe["model"]][key]}
    return turned


def _named(probe: Probe, turned: set[str]) -> str:
    number = "" if probe["cell"] is None else f"#{probe['cell']}"
    settings = formats.pairs({key: value for key, value in probe["settings"].items() if key in turned})
    return f"{number} {probe['model']} {settings}".strip()


def _score(probe: Probe) -> Number:
    ends = probe["score_low"], probe["score_high"]
    return Number(probe["score"], interval=None if None in ends else ends)
