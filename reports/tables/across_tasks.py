"""Tables that join several runs: the claims of all, and the models' scores on tasks of one kind."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from reports import formats
from reports.analysis.claims import NOT_REPRODUCED, NOT_TESTABLE, REPRODUCED
from reports.analysis.standings import Row, Standings, families, milliseconds
from reports.cells import setup
from reports.tables.comparisons import CLAIM_TERMS, claim_tables
from reports.tables.model import Number, Table, Value

_VERDICTS = (REPRODUCED, NOT_REPRODUCED, NOT_TESTABLE)


def verdict_tables(every: list[Standings]) -> list[Table]:
    """The count of verdicts for each run, and then every claim."""
    tables = [(each, table) for each in every for table in claim_tables(each.study)]
    if not tables:
        return []
    counts: list[list[Value]] = []
    for each, _ in tables:
        verdicts = [verdict for verdict in each.study.verdicts if verdict.claim["published"]]
        words = Counter(verdict.word for verdict in verdicts)
        reasons = Counter(verdict.reason for verdict in verdicts if verdict.word == NOT_TESTABLE).most_common(1)
        counts.append([each.name, *(Number(words[word]) for word in _VERDICTS), reasons[0][0] if reasons else ""])
    headings = ["Task", *map(str.capitalize, _VERDICTS), "Commonest reason for no test"]
    named = list(dict.fromkeys(each.study.run.info["claims"]["source"] for each, _ in tables))
    sources = formats.listed([own for own in named if not any(other.startswith(f"{own},") for other in named)], "; ")
    terms = setup([cell for each, _ in tables for cell in each.study.cells])
    claims = replace(
        tables[0][1],
        caption=f"Published figures are from {sources}. {CLAIM_TERMS}",
        headings=["Task", *tables[0][1].headings],
        rows=[[each.name, *row] for each, table in tables for row in table.rows],
        setup=terms,
        grouped=True,
    )
    return [
        Table("verdicts", "Verdicts", "How many published figures have each.", headings, counts, setup=terms),
        claims,
    ]


def score_tables(every: list[Standings]) -> Iterator[Table]:
    caption = (
        "Published scores stand apart from measured ones, with the NFE that their source counts. NFE and ms are "
        "measured, for one sample. A row has the settings that the source speaks of, or else those that scored best."
    )
    for kind, runs in families(every).items():
        names = list(dict.fromkeys(name for each in runs for name in each.rows))
        models = list(dict.fromkeys(cell["label"] for each in runs for cell in each.cells))
        names.sort(key=lambda name: next((at for at, own in enumerate(models) if f"{name},".startswith(f"{own},")), 0))
        columns = [
            (f"{task} {heading}", values)
            for each, task in zip(runs, _without_common_start([each.name for each in runs]), strict=True)
            for heading, values in _columns(each, names)
        ]
        rows: list[list[Value]] = [[name, *(values[at] for _, values in columns)] for at, name in enumerate(names)]
        shrunk = " The run was shrunk for a CPU, so its times are not the source's." * any(each.shrunk for each in runs)
        yield Table(
            kind.lower().replace(" ", "-"),
            f"{kind[0].upper()}{kind[1:]}: {formats.listed([each.name for each in runs])}",
            caption + shrunk,
            ["Model", *(heading for heading, _ in columns)],
            rows,
            setup=setup([cell for each in runs for cell in each.cells]),
        )


def _without_common_start(names: list[str]) -> list[str]:
    """`sudoku-easy` and `sudoku-hard` become `easy` and `hard`, so that their columns fit a page."""
    starts, _, ends = zip(*(name.partition("-") for name in names), strict=True)
    return list(ends) if len(names) > 1 and len(set(starts)) == 1 and all(ends) else names


def _columns(standings: Standings, names: list[str]) -> Iterator[tuple[str, list[Number]]]:
    """Those that have any value."""
    rows, score = [standings.rows.get(name, Row(None, None)) for name in names], formats.heading(standings.measure)

    def measured(column: str) -> list[Number]:
        return [Number.of(row.cell, column) if row.cell else Number() for row in rows]

    columns = {
        score: measured(standings.measure),
        f"{score}, published": [_published(row, standings.measure) for row in rows],
        "Entropy": measured("entropy") if standings.measure == "gen_ppl" else [],
        "NFE": measured("nfe"),
        "ms": [Number(row.cell and milliseconds(row.cell), formats.amount, better=-1) for row in rows],
    }
    for heading, values in columns.items():
        if any(each.value is not None for each in values):
            yield heading, values


def _published(row: Row, column: str) -> Number:
    if not row.published:
        return Number()
    at = f" at {formats.count(row.published['nfe'])}" if row.published["nfe"] else ""
    return replace(Number.of(row.published, column), write=lambda value: f"{value:g}{at}", competes=True)
