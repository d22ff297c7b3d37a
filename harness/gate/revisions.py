"""Two revisions, each in its own process on one device, timed in alternation until the verdict is clear."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.gate.comparison import Comparison, Key, compare_runs, gate_thresholds, matched_cells
from harness.gate.statistics import INCONCLUSIVE, REGRESSED, Ratio, interleaved, verdict
from harness.metrics.paired import LEVEL
from harness.store.cells import StoredCell
from harness.store.folder import Run, read_run
from harness.system.common_names import PACKAGES, ROOT
from harness.system.git import check_out, commit_of, repository

DEFAULT_SECONDS = 90.0
_ROUNDS_TO_CONFIRM = 3  # a gross slowdown, while there is time
# Our packages are imported from the folder that is given. It does not stay on the path: in a wheel it is
# site-packages, where a project that is installed would hide the revision's copy.
_LAUNCH = f"""
import runpy, sys
sys.path.insert(0, sys.argv.pop())
import {", ".join(PACKAGES)}
del sys.path[0]
runpy.run_module("harness.gate.side", run_name="__main__")
"""


@dataclass(frozen=True)
class _Side:
    name: str
    process: subprocess.Popen[str]
    log: Path
    out: Path

    def send(self, message: Any) -> None:
        assert self.process.stdin is not None
        try:
            print(json.dumps(message), file=self.process.stdin, flush=True)
        except BrokenPipeError:
            raise self._ended() from None

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout is not None
        if not (line := self.process.stdout.readline()):
            raise self._ended()
        if "error" in (reply := json.loads(line)):
            raise InputError(f"{self.name} can't be measured: {reply['error']}")
        return reply

    def ask(self, message: Any) -> dict[str, Any]:
        self.send(message)
        return self.receive()

    def _ended(self) -> InputError:
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return InputError(f"{self.name} can't be measured: its process ended ({last or 'with no message'})")


def compare_revisions(
    base: str,
    new: str | None,
    suite: str,
    overrides: Iterable[tuple[str, Any]] = (),
    models: str | None = None,
    seconds: float = DEFAULT_SECONDS,
    announce: Callable[[str], None] = lambda _: None,
) -> Comparison:
    """Without `new`, the working tree as it stands. `seconds` limits the rounds, and not loading or warming up."""
    root = repository()
    commits = [revision and commit_of(root, revision) for revision in (base, new)]
    if Path(suite).is_absolute() and Path(suite).resolve().is_relative_to(root):
        suite = os.path.relpath(Path(suite).resolve())
    options = {"suite": suite, "overrides": list(overrides), "models": models}
    with tempfile.TemporaryDirectory(prefix="ncm-bench-") as scratch, ExitStack() as stack:
        sides = [
            stack.enter_context(_started(name or "the working tree", root, commit, Path(scratch, role), options))
            for role, name, commit in zip(("base", "new"), (base, new), commits, strict=True)
        ]
        announce("loading both revisions")
        for side in sides:
            side.receive()
        for side in sides:
            announce(f"counting and scoring {side.name}")
            side.ask(None)
        before, after = (read_run(side.out) for side in sides)
        times, rounds = _time_in_rounds(sides, before, after, time.monotonic() + seconds, announce)
    compared = compare_runs(before, after, times)
    return replace(compared, notes=[*compared.notes, f"Timed in {rounds} interleaved rounds."])


@contextmanager
def _started(name: str, root: Path, commit: str | None, folder: Path, options: dict[str, Any]) -> Iterator[_Side]:
    folder.mkdir()
    tree = check_out(root, commit, folder / "tree") if commit else root
    here = tree / Path.cwd().resolve().relative_to(root)
    here.mkdir(parents=True, exist_ok=True)
    given = [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    paths = [here, tree, tree / "src", *(tree / p.relative_to(root) if p.is_relative_to(root) else p for p in given)]
    ours = next((own for own in paths if own.is_relative_to(tree) and (own / "harness/gate/side.py").is_file()), ROOT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONDONTWRITEBYTECODE": "1"}
    how: dict[str, Any] = {"env": environment, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([sys.executable, "-P", "-c", _LAUNCH, ours], cwd=here, stderr=log, **how)
    side = _Side(name, process, folder / "log", folder / "run")
    try:
        side.send(options | {"out": str(side.out), "not_from": commit and str(root)})
        yield side
    finally:
        process.kill()
        process.communicate()


def _time_in_rounds(
    sides: list[_Side], base: Run, new: Run, deadline: float, announce: Callable[[str], None]
) -> tuple[dict[Key, Ratio], int]:
    """A cell is timed until its verdict is clear, and its seconds in each run become the median of these rounds."""
    pairs, threshold = matched_cells(base, new), gate_thresholds(base).seconds
    doomed = compare_runs(base, new, {old.key: Ratio(1.0) for old, _ in pairs}).verdict == REGRESSED
    seconds: dict[Key, list[tuple[float, float]]] = {old.key: [] for old, _ in pairs}
    found: dict[Key, Ratio] = {}
    order, rounds = Random(), 0
    waiting = sorted(pairs, key=lambda pair: pair[0]["seconds"] / pair[1]["seconds"])  # the likeliest regression first
    while waiting and time.monotonic() < deadline:
        rounds += 1
        announce(f"round {rounds}: {len(waiting)} of {len(pairs)} cells are not clear yet")
        for pair in (each for each in waiting if time.monotonic() < deadline):
            if both := _time_pair(sides, pair, order):
                (own := seconds[pair[0].key]).append(both)
                found[pair[0].key] = interleaved([now / then for then, now in own], LEVEL / len(pairs))
        words = {key: verdict(own, threshold) for key, own in found.items() if len(seconds[key]) >= _ROUNDS_TO_CONFIRM}
        waiting = [pair for pair in waiting if words.get(pair[0].key, INCONCLUSIVE) == INCONCLUSIVE]
        bounded = all(found[old.key].low for old, _ in waiting if old.key in found)
        if (doomed or REGRESSED in words.values()) and bounded:
            break
    for pair in (each for each in pairs if seconds[each[0].key]):
        for run, cell, middle in zip((base, new), pair, np.median(seconds[pair[0].key], axis=0), strict=True):
            run.results.loc[run.results["cell"] == cell["cell"], "seconds"] = middle
    return found, rounds


def _time_pair(sides: list[_Side], pair: tuple[StoredCell, StoredCell], order: Random) -> tuple[float, float] | None:
    """In a drawn order, so that no drift can favour a side. None if either timing broke a measurement rule."""
    replies = {index: sides[index].ask(pair[index]["cell"]) for index in order.sample(range(2), 2)}
    return None if replies[0]["problems"] or replies[1]["problems"] else (replies[0]["seconds"], replies[1]["seconds"])
