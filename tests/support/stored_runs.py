"""Runs made up row by row, and a reader of the pages that report on them."""

import json
from html.parser import HTMLParser

from harness.store.folder import make_run, write_run

SOLUTION = "123456456123231564564231312645645312"
PUZZLE = "103050050103201060060201302040040302"


def cell(model, nfe, seconds, settings=None, **columns):
    row = {"model": model, "method": model, "settings": json.dumps(settings or {}), "batch_size": 8, "samples": 200}
    row |= {"engine": "eager", "precision": "float32", "device": "cpu", "trained": True, "status": "ok", "nfe": nfe}
    if seconds:
        row |= {"seconds": seconds, "seconds_low": seconds * 0.9, "seconds_high": seconds * 1.2}
    for name in {"solved", "bleu", "gen_ppl", "entropy", "repetition"} & set(columns):
        row |= {f"{name}_low": columns[name] * 0.97, f"{name}_high": columns[name] * 1.02}
    return row | columns


def run_of(cells, metric="solved", power=(), outputs=None, **info):
    """`outputs` gives a cell's one output by its number."""
    cells = [{"cell": number, **row} for number, row in enumerate(cells)]
    prompt, reference = {"solved": (PUZZLE, SOLUTION), "gen_ppl": ("", None)}.get(metric, ("Ein Hund.", "A dog."))
    samples = [
        {"cell": row["cell"], "index": 0, "input": prompt, "reference": reference}
        | {"output": (outputs or {}).get(row["cell"], reference)}
        for row in cells
        if row["status"] != "failed"
    ]
    task = {"name": "toy", "metric": metric, "conditional": metric != "gen_ppl", "split": "test", "data_hash": "d47a"}
    training = {"positions": 36_000_000, "flops": 1.5e14, "seconds": 612.3, "stages": {}}
    models = {
        row["model"]: {"method": row["method"], "weights": "w", "weights_hash": "c0ffee", "trained": row["trained"]}
        | {"parameters": 412_345, "training": training if row["trained"] else None}
        for row in cells
    }
    info = {
        **{"name": "demo", "started": "2026-03-01T10:00:00+00:00", "suite": {"seed": 0}, "task": task},
        **{"commit": None, "dirty": False, "versions": {"torch": "2.13.0"}, "executor": "local", "models": models},
        **{"hardware": [{"device": "cpu", "threads": 1, "uuid": None}], "signatures": {}, "real_text": {}, "notes": []},
        **info,
    }
    return make_run(info, cells, [], samples, power)


def claimed(measure, published, rival=False, **terms):
    row = {
        "measure": measure,
        "published": published,
        "nfe": 12,
        "note": "",
        "cell": 0,
        "rival_cell": 1 if rival else None,
    }
    row |= {"of": {"model": "ncm", "settings": {}}, "over": {"model": "duo", "settings": {}} if rival else None}
    usual = {
        "source": "a paper",
        "device": "H100",
        "batch_size": 8,
        "samples": 200,
        "departures": [],
        "undertrained": [],
    }
    return usual | terms | {"rows": [row]}


def saved(folder, run):
    write_run(folder, run)
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.pieces.append(data)
