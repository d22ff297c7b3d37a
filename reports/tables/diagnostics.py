"""The tables of what a run works out off the clock: its tokenizers' fidelity, and Gen PPL under other judges."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from statistics import fmean
from typing import Any

from reports import formats
from reports.analysis.claims import CODEBOOK_USE, EXACT_RECOVERY, OTHER_JUDGES
from reports.analysis.standings import Standings
from reports.cells import NamedCell, model_labels, setup
from reports.tables.model import Number, Table, Value


def diagnostic_tables(every: list[Standings]) -> Iterator[Table]:
    tables = (*_tokenizers(every), *(table for each in every for table in _judges(each, len(every) > 1)))
    return (_without_empty_columns(table) for table in tables if table.rows)


def tokenizer_errors(every: list[Standings]) -> list[dict[str, Any]]:
    """For each tokenizer that made any: its name, and the words around the first error of its first faulty texts."""
    return [
        {
            "name": f"{model_labels(each.study.run)[model]} on {each.name}",
            "errors": list(map(_marked, record["errors"])),
        }
        for each in every
        for model, record in _stored(each, "tokenizers").items()
        if record["errors"]
    ]


def _marked(error: dict[str, str]) -> list[list[tuple[str, bool]]]:
    """Both texts in pieces, each with whether it differs. A piece is a word, or a digit."""
    one, other = (re.findall(r"[^\W\d]+|.", error[key], re.DOTALL) for key in ("text", "recovered"))
    blocks = SequenceMatcher(None, one, other, autojunk=False).get_opcodes()
    return [
        [("".join(one[start:stop]), kind != "equal") for kind, start, stop, _, _ in blocks],
        [("".join(other[start:stop]), kind != "equal") for kind, _, _, start, stop in blocks],
    ]


def _stored(standings: Standings, kind: str) -> dict[str, Any]:
    return standings.study.run.info.get("diagnostics", {}).get(kind, {})


def _claimed(standings: Standings, measure: str, key: str) -> dict[Any, float]:
    """The published figures, by model or by cell."""
    claims = (each.claim for each in standings.study.verdicts if each.claim["measure"] == measure)
    return {claim["of"]["model"] if key == "model" else claim["cell"]: claim["published"] for claim in claims}


def _as_given(value: float | None) -> Number:
    return Number(value, "{:g}".format)


def _tokenizers(every: list[Standings]) -> Iterator[Table]:
    rows: list[list[Value]] = []
    for each in every:
        stored, labels = _stored(each, "tokenizers"), model_labels(each.study.run)
        published = {measure: _claimed(each, measure, "model") for measure in (EXACT_RECOVERY, CODEBOOK_USE)}
        for model in (name for name in labels if name in stored or name in published[EXACT_RECOVERY]):
            own = NamedCell(stored.get(model, {}))
            counts = (Number(own[key], formats.count) for key in ("texts", "texts_with_errors"))
            pairs = ((Number.of(own, key), _as_given(figures.get(model))) for key, figures in published.items())
            rows.append([each.name, labels[model], *counts, *(number for pair in pairs for number in pair)])
    caption = (
        "The run's references, or its real text, are encoded and decoded again. Recovery is over their own tokens, "
        "without padding. Codebook use grows with the number of texts, so it compares only at equal numbers."
    )
    scores = [formats.heading(key) + end for key in (EXACT_RECOVERY, CODEBOOK_USE) for end in ("", ", published")]
    headings = ["Task", "Model", "Texts", "With an error", *scores]
    yield Table("tokenizers", "Tokenizers", caption, headings, rows, setup="Nothing here is timed.")


def _judges(standings: Standings, named: bool) -> Iterator[Table]:
    stored, published = _stored(standings, "judges"), _claimed(standings, OTHER_JUDGES, "cell")
    study, metric = standings.study, standings.measure
    real = NamedCell({"cell": "real_text", metric: study.run.info["real_text"].get(metric, {}).get("value")})
    rows: list[list[Value]] = []
    for cell in (*standings.cells, real):
        scores = [NamedCell(own.get(str(cell["cell"]), {}) | _standing(cell)) for own in stored.values()]
        known = bool(scores) and all(each.has(metric) for each in scores)
        if known or cell["cell"] in published:
            mean = NamedCell(
                {metric: fmean(each[metric] for each in scores) if known and len(scores) > 1 else None}
                | _standing(cell)
            )
            numbers = [Number.of(each, metric) for each in (cell, *scores, mean)]
            name = "Real text" if cell is real else cell.short(study.cells)
            rows.append([name, *numbers, _as_given(published.get(cell["cell"])), Number.of(cell, "entropy")])
    judge = study.run.info["suite"].get("task", {}).get("judge") or "The task's judge"
    judges = [judge, *stored]
    short = [name.rstrip("/").rpartition("/")[2] for name in judges]
    headings = short if len(set(short)) == len(short) else judges
    caption = (
        "The same outputs under each judge. Judges differ in their tokens, so compare only within a column. "
        "A published mean is over its source's own judges, which may be others than these."
    )
    yield Table(
        f"{standings.name}-" * named + "judges",
        f"Gen PPL under several judges, on {standings.name}",
        caption,
        ["Model", *headings, "Mean of the others", "Mean, published", "Entropy"],
        rows,
        setup=setup(study.cells),
    )


def _standing(cell: NamedCell) -> dict[str, Any]:
    """What decides whether a score may be marked as the best."""
    return {key: cell[key] for key in ("status", "warning")}


def _without_empty_columns(table: Table) -> Table:
    kept = [at for at, own in enumerate(table.columns) if any(isinstance(v, str) or v.value is not None for v in own)]
    rows = [[row[at] for at in kept] for row in table.rows]
    return Table(table.name, table.title, table.caption, [table.headings[at] for at in kept], rows, setup=table.setup)
