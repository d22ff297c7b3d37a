"""The tables of results: all of them with a row for each cell, and a task's main table with one for each model."""

from collections.abc import Iterator
from typing import Any

from harness.store.folder import Run, quality_columns
from reports import formats
from reports.analysis.study import Study
from reports.cells import NamedCell, comparisons, group, headline_rates, real_text, setup
from reports.tables.model import Number, Table, Value, Words

COST_COLUMNS = ["nfe", "seconds", "joules", "ceiling_share", "rates"]
DETAIL_COLUMNS = [
    "tokens",
    "flops",
    "ceiling",
    "other_calls",
    "repeats",
    "compile_seconds",
    "watts",
    "idle_watts",
    "peak_memory",
]
# Gen PPL rewards dull, repetitive text, so it is never shown without these.
BESIDE_GEN_PPL = ["entropy", "repetition", "duplication"]
_RESULTS_CAPTION = "Seconds and joules are for all samples, and NFE is for one."
_MAIN_HEADINGS = {"parameters": "Params", "seconds": "Time (s)", "repetition": "Rep. %"}
_QUALIFIERS = ["empty", "truncated", "truncated_outputs"]


def headline_scores(run: Run) -> list[str]:
    """The score that ranks outputs, with those needed to read it."""
    metric = run.info["task"]["metric"]
    return [metric, *(BESIDE_GEN_PPL if metric == "gen_ppl" else [])]


def result_columns(run: Run) -> list[str]:
    """Size, cost, the headline, then every other score, and the counts that qualify them."""
    scores = [name for name in quality_columns(run.results) if name not in ("gen_ppl", *BESIDE_GEN_PPL)]
    columns = [
        "parameters",
        *COST_COLUMNS,
        "tokens_per_second",
        *headline_scores(run),
        *scores,
        "gen_ppl",
        *BESIDE_GEN_PPL,
        *_QUALIFIERS,
    ]
    return list(dict.fromkeys(columns))


def result_tables(run: Run, cells: list[NamedCell], columns: list[str]) -> list[Table]:
    """A table for each set of comparable cells, without the columns that no cell has."""
    present = {column for column in columns if any(cell[column] is not None for cell in cells)}
    if "gen_ppl" in present:
        present.update(["entropy", "repetition"])
    shown = [column for column in columns if column in present]
    headings, real = ["#", "Model", "Settings", *map(formats.heading, shown), "Status"], _real_text(run, shown)
    tables = []
    for number, (conditions, alike) in enumerate(comparisons(cells).items(), 1):
        kinds = [own[0] for own in group(alike, lambda cell: cell["trained"]).values()]  # enough to name the rest
        rows = [_row(cell, shown, kinds) for cell in (*alike, *real)]
        about: dict[str, Any] = {"cells": (*alike, *real), "conditions": conditions, "setup": setup(alike)}
        tables.append(Table(f"results-{number}", "Results", _RESULTS_CAPTION, headings, rows, **about))
    return tables


def _real_text(run: Run, columns: list[str]) -> list[NamedCell]:
    real = real_text(run)
    return [real] if real and any(real[column] is not None for column in columns) else []


def _row(cell: NamedCell, columns: list[str], among: list[NamedCell]) -> list[Value]:
    status = " ".join(filter(None, (cell[key] for key in ("status", "reason", "warning"))))
    trouble = [cell["status"], cell["reason"]] if cell["status"] in ("failed", "invalid") else []
    return [
        Words(str(cell.row.get("cell", "")), ""),
        Words(cell.model, cell.short(among, settings="")),
        cell.named_settings,
        *(Number.of(cell, column) for column in columns),
        Words(status, ": ".join(filter(None, [*trouble, cell["warning"]]))),
    ]


def main_tables(study: Study) -> Iterator[Table]:
    """For each task, each model's best cell at the smallest batch size."""
    by_task = group((cell for cell in study.cells if cell.valid), lambda cell: cell["task"])
    for number, cells in enumerate(by_task.values(), 1):
        conditions, alike = next(iter(comparisons(cells).items()))
        best = [study.quality.best(own) for own in group(alike, lambda cell: cell["model"]).values()]
        scores = [column for column in headline_scores(study.run) if column != "duplication"]
        wanted = [
            "parameters",
            "nfe",
            "seconds",
            *(headline_rates(study.run) or ["joules"] * (len(scores) == 1)),
            *scores,
        ]
        columns = [column for column in wanted if any(cell.has(column) for cell in best)]
        rows: list[list[Value]] = [
            [_model(cell, best), *(Number.of(cell, column) for column in columns)]
            for cell in (*best, *_real_text(study.run, columns))
        ]
        metric = study.quality.metric
        chosen = f"setting with the best {formats.heading(metric)} here" if metric in columns else "fastest setting"
        totals = "Time and joules are" if "joules" in columns else "Time is"
        caption = f"Each model stands at its {chosen}. {totals} for all samples, and NFE is for one."
        headings = ["Model", *(_MAIN_HEADINGS.get(column) or formats.heading(column) for column in columns)]
        conditions = f"{alike[0]['task']}, {conditions}"
        about: dict[str, Any] = {"conditions": conditions, "setup": setup(best), "narrow": True}
        yield Table(f"main-{number}", "Main results", caption, headings, rows, **about)


def _model(cell: NamedCell, among: list[NamedCell]) -> Words:
    warning = f" (warning: {cell['warning']})" * bool(cell["warning"])
    return Words(cell.label + warning, cell.short(among) + warning)
