"""The `speed` suite against each method's best public code.

python -m benchmarks.speed [--models a,b] [--repeats R] [--out FOLDER]

Beside the suite's models there is `generate`, which is transformers' own.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.common import PLUG_INS, Row, measure, print_table
from harness.runner.provenance import versions
from harness.suite.file import load_suite

AR, GENERATE, MDLM, DUO, NCM = "ar-lm1b", "generate", "mdlm-lm1b", "duo-lm1b", "ncm-lm1b"

# Recorded on two cores of an AMD EPYC whose ceiling was this: one batch of 16, bfloat16, not compiled.
RECORDED_CEILING = 884e9
RECORDED_CPU_SECONDS = {"ncm-sudoku": 0.91, "ncm-wmt14": 3.13, "ncm-xsum": 6.26, DUO: 4.68}  # DUO: one step
CPU_TARGETS = {"ncm-sudoku": 1.6, "ncm-wmt14": 2.0, "ncm-xsum": 2.0, DUO: 4.0}
# From the NCM authors' README, for an H100: seconds for 1,024 samples at batch 16, and for one sample alone.
PUBLISHED_H100_SECONDS = {
    "ncm-sudoku": {16: 0.527, 1: 0.00724},
    "ncm-wmt14": {16: 1.271, 1: 0.01282},
    "ncm-xsum": {16: 1.504, 1: 0.01189},
    "ncm-tinystories": {16: 1.311, 1: 0.01304},
    NCM: {16: 1.537, 1: 0.01435},
}
H100_TARGET_SECONDS = {"ncm-sudoku": 0.25, "ncm-wmt14": 0.42, "ncm-xsum": 0.55, "ncm-tinystories": 0.5, NCM: 0.55}
H100_TARGET_SECONDS |= {AR: 3.3, MDLM: 8.0, DUO: 9.8}  # likewise for 1,024 samples
# One sample alone, so that nothing overlaps it, from a prompt of full length, as the authors pad theirs.
ALONE = {"batch_sizes": 1, "samples": 1, "repeats": 5}
ALONE |= {f"models.ncm-{task}.task.prompt_tokens": None for task in ("wmt14", "xsum")}
SAMPLES_OF_SLOW_MODELS = 128  # on a GPU


class Race(NamedTuple):
    subject: str
    rival: str
    ours: float
    theirs: float
    target: float

    def row(self, doubt: str | None) -> list[object]:
        ratio = self.theirs / self.ours
        return [*self[:4], ratio, self.target, doubt or ("met" if ratio >= self.target else "missed")]


def cpu_races(rows: dict[str, Row]) -> Iterator[Race]:
    for name, recorded in RECORDED_CPU_SECONDS.items():
        if row := rows.get(name):
            seconds = _per_step(row) if name == DUO else row["seconds"]
            scaled = recorded * RECORDED_CEILING / row["ceiling"]
            yield Race(name + ", a step" * (name == DUO), "recorded, scaled", seconds, scaled, CPU_TARGETS[name])
    if {MDLM, DUO} <= rows.keys():
        yield Race(f"{MDLM}, a step", f"{DUO}, measured", _per_step(rows[MDLM]), _per_step(rows[DUO]), 1.0)


def gpu_races(rows: dict[str, Row], alone: list[Row]) -> Iterator[Race]:
    for row in (*rows.values(), *alone):
        if published := PUBLISHED_H100_SECONDS.get(row["model"], {}).get(size := row["batch_size"]):
            seconds = row["seconds"] / row["samples"] * (1 if size == 1 else 1024)
            yield Race(f"{row['model']}, batch {size}", "published, H100", seconds, published, 2.0)
    for name, target in H100_TARGET_SECONDS.items():
        if row := rows.get(name):
            yield Race(f"{name}, batch 16", "our target", row["seconds"] / row["samples"] * 1024, target, 1.0)


def _doubt(rows: list[Row]) -> str | None:
    """Why no target can be called met or missed."""
    if torch.cuda.is_available() and "H100" not in rows[0]["device"]:
        return "no verdict: not an H100"
    if torch.cuda.is_available() and any(row["model"] == GENERATE and not row["compile_seconds"] for row in rows):
        return "no verdict: generate did not compile"
    # The rival's calls are not marked, so its NFE alone is unknown.
    broken = (row for row in rows if row["reason"] and (row["model"] != GENERATE or ";" in row["reason"]))
    return "no verdict: a cell is invalid" if any(broken) else None


def _per_step(row: Row) -> float:
    return row["seconds"] / row["nfe"]


def _measure(names: list[str], overrides: dict[str, Any], out: Path | None, folder: str) -> list[Row]:
    if GENERATE in names:
        overrides = overrides | {f"models.{GENERATE}": {"method": f"{PLUG_INS}:Generate", "weights": "random"}}
    return measure("speed", overrides, ",".join(names), out and out / folder) if names else []


def main() -> None:
    on_gpu, everything = torch.cuda.is_available(), [*load_suite("speed").models, GENERATE]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", default=",".join(everything))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, help="where to keep the run folders")
    given = parser.parse_args()
    names = given.models.split(",")
    overrides: dict[str, Any] = {"repeats": given.repeats}
    if not on_gpu:
        overrides[f"models.{DUO}.settings.tail"] = "draw"  # so that every call is a whole step
    fast = [name for name in names if name in PUBLISHED_H100_SECONDS or not on_gpu]
    slow = [name for name in names if name not in fast]
    slow += [NCM] * (NCM in fast and bool(slow))  # a speed-up needs both sides in one run
    measured = _measure(fast, overrides, given.out, "fast")
    measured += _measure(slow, overrides | {"samples": SAMPLES_OF_SLOW_MODELS}, given.out, "slow")
    alone = _measure(fast, overrides | ALONE, given.out, "alone") if on_gpu else []

    rows = {row["model"]: row for row in reversed(measured)}
    races = list(gpu_races(rows, alone) if on_gpu else cpu_races(rows))
    if {AR, GENERATE} <= rows.keys():
        races.append(Race(AR, "transformers, measured", rows[AR]["seconds"], rows[GENERATE]["seconds"], 2.0))
    first = measured[0]
    print(f"{first['device']}, {first['precision']}, ceiling {first['ceiling'] / 1e9:,.0f} GFLOP/s; {versions()}\n")
    columns = ["model", "batch_size", "samples", "nfe", "seconds", "seconds_low", "seconds_high", "ceiling_share"]
    columns += ["joules", "reason"]
    print_table(columns, ([row[column] for column in columns] for row in (*measured, *alone)))
    print_table(
        ["Ours", "Rival", "Seconds", "Rival's", "Speed-up", "Target", ""],
        (race.row(_doubt([*measured, *alone])) for race in races),
    )


if __name__ == "__main__":
    main()
