"""Runs made up row by row, and a reader of the pages that report on them."""

import json
from html.parser import HTMLParser

from harness.store.folder import make_run, write_run

SOLUTION = "123456456123231564564231312645645312"
PUZZLE = "103050050103201060060201302040040302"
NAME = "=1+1 <script>alert(1)</script> $x^$ 5%"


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


def sudoku_run(**info):
    return run_of(
        [
            cell("mdlm", 12, 1.2, {"steps": 12}, solved=80.0),
            cell("mdlm", 3, 0.3, {"steps": 3}, solved=20.0),
            cell("mdlm", 6, 0.6, solved=50.0),
            cell("mdlm", 6, 0.7, {"order": "confidence"}, solved=90.0, empty=3),
            cell("mdlm", 24, 0.01, {"steps": 24}, solved=97.0, status="invalid", reason="thermal slowdown"),
            cell("mdlm", 6, 0.2, batch_size=64, solved=51.0),
            cell("ar", None, None, status="failed", reason="out of memory", batch_size=128),
            cell("ncm", 5, 0.25, trained=False),
        ],
        outputs={3: "21" + SOLUTION[2:]},
        cell_settings=[{"steps": 6, "order": "random"}] * 8,
        **info,
    )


def text_run():
    real = {"gen_ppl": 53.5, "entropy": 4.31, "repetition": 1.5}
    return run_of(
        [
            cell("duo", 1024, 1234.5, {"steps": 1024}, gen_ppl=101.25, entropy=4.2, repetition=2.0, joules=654321.0),
            cell("duo", 8, 0.0123, {"temperature": 0.1}, gen_ppl=3.0, entropy=1.1, repetition=90.0, warning="collapse"),
        ],
        "gen_ppl",
        cell_settings=[{"steps": 8, "temperature": 1.0}] * 2,
        power=[{"cell": 0, "seconds": second, "watts": 500.0 + second} for second in (1.0, 2.0, 5.0)],
        real_text={name: {"value": value, "low": value - 0.1, "high": value + 0.1} for name, value in real.items()},
    )


def full_run(**info):
    cells = [
        cell("ncm", 5, 1.0, solved=95.0),
        cell(NAME, 9, 2.0, {"steps": 8}, solved=96.0, method="duo"),
        cell("ar", 36, 3.0, solved=80.0),
        cell("ncm", 5, 0.9, batch_size=64, solved=95.0),
        cell("ar", 36, 0.5, batch_size=64, solved=80.0),
    ]
    budget = {"unit": "nfe", "limit": 9, "batch_size": 8, "choices": {"ncm": [0], NAME: [1], "ar": []}}
    return run_of(
        [each | {"device": "AMD EPYC CPU, 2 threads", "precision": "bfloat16"} for each in cells],
        outputs={1: NAME},
        budgets=[budget | {"least": {"ncm": 5, NAME: 2, "ar": 36}}],
        claims=claimed("solved", 99.5),
        trajectories=[{"cell": 0, "steps": {"1": PUZZLE.replace("0", "_"), "2": SOLUTION}}],
        **info,
    )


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
