"""The tables of results, with a row for each cell."""

from harness.store.folder import Run, quality_columns
from reports import formats
from reports.cells import NamedCell, comparisons, real_text
from reports.tables.model import Number, Table, Value

COST_COLUMNS = ["nfe", "seconds", "joules", "ceiling_share", "rates"]
DETAIL_COLUMNS = ["flops", "ceiling", "other_calls", "repeats", "compile_seconds", "watts", "idle_watts", "peak_memory"]
# Gen PPL rewards dull, repetitive text, so it is never shown without these.
BESIDE_GEN_PPL = ["entropy", "repetition", "duplication"]
_QUALIFIERS = ["empty", "truncated", "truncated_outputs"]


def headline_scores(run: Run) -> list[str]:
    """The score that ranks outputs, with those needed to read it."""
    metric = run.info["task"]["metric"]
    return [metric, *(BESIDE_GEN_PPL if metric == "gen_ppl" else [])]


def result_columns(run: Run) -> list[str]:
    """Cost, the headline, then every other score, and the counts that qualify them."""
    scores = [name for name in quality_columns(run.results) if name not in ("gen_ppl", *BESIDE_GEN_PPL)]
    columns = [*COST_COLUMNS, *headline_scores(run), *scores, "gen_ppl", *BESIDE_GEN_PPL, *_QUALIFIERS]
    return list(dict.fromkeys(columns))


def result_tables(run: Run, cells: list[NamedCell], columns: list[str]) -> list[Table]:
    """A table for each set of comparable cells, without the columns that no cell has."""
    present = {column for column in columns if any(cell[column] is not None for cell in cells)}
    if "gen_ppl" in present:
        present.update(["entropy", "repetition"])
    shown = [column for column in columns if column in present]
    real = real_text(run)
    closing = [real] if real and any(real[column] is not None for column in shown) else []
    headings = ["#", "Model", "Settings", *map(formats.heading, shown), "Status"]
    groups = ((conditions, (*alike, *closing)) for conditions, alike in comparisons(cells).items())
    return [
        Table(f"results-{number}", conditions, "", headings, [_row(cell, shown) for cell in own], cells=own)
        for number, (conditions, own) in enumerate(groups, 1)
    ]


def _row(cell: NamedCell, columns: list[str]) -> list[Value]:
    status = " ".join(filter(None, (cell[key] for key in ("status", "reason", "warning"))))
    numbers = (Number.of(cell, column) for column in columns)
    return [str(cell.row.get("cell", "")), cell.model, formats.pairs(cell.settings), *numbers, status]
