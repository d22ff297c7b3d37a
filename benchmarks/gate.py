"""How often `compare` cries wolf, and how often it catches a slowdown, on real runs of the demo's NCM and DUO.

    python -m benchmarks.gate [stored] [git] [--comparisons N]

Each run is a process of its own. The slowdown is a wait after each batch, for a share of the time that the batch took.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import harness
from benchmarks.common import print_table
from suites.catalog import SUITE_FOLDER

SAMPLERS = """
import time
from baselines.duo import DUO
from ncm.model import NCM

def slow_down(method):
    plain = method.sample
    def slowed(self, batch, settings):
        start = time.perf_counter()
        tokens = plain(self, batch, settings)
        until = start + (time.perf_counter() - start) * (1 + {share})
        while time.perf_counter() < until:
            pass
        return tokens
    method.sample = slowed

slow_down(NCM)
slow_down(DUO)
"""
SUITE = f"""
task: {{kind: sudoku, name: sudoku-6x6, size: 6}}
samples: 32
repeats: 15
models:
  ncm: {{method: "slowed.py:NCM", weights: {SUITE_FOLDER}/weights/demo/ncm, settings: {{soft: true}}}}
  duo: {{weights: {SUITE_FOLDER}/weights/demo/duo, settings: {{steps: 2}}}}
"""
RUN = """
import sys, pathlib, rich.console
from harness.workers.in_process import InProcess
from harness.runner.job import run_plan
from harness.runner.plan import make_plan
from harness.suite.file import load_suite
run_plan(make_plan(load_suite("suite.yaml")), pathlib.Path(sys.argv[1]), InProcess(), rich.console.Console(quiet=True))
"""


def slow_by(share: float) -> None:
    Path("slowed.py").write_text(SAMPLERS.format(share=share))


def stored(comparisons: int) -> Iterator[list[object]]:
    """Each run of unchanged code is the base of the next one, and of a slowed run between the two."""

    def run(name: str, share: float) -> str:
        slow_by(share)
        subprocess.run([sys.executable, "-c", RUN, name], check=True)
        return name

    base, words = run("0", 0), {0.0: Counter[str](), 0.3: Counter[str]()}
    for number in range(1, comparisons + 1):
        words[0.3][harness.compare(base, run(f"{number}-slow", 0.3)).verdict] += 1
        words[0.0][harness.compare(base, base := run(str(number), 0)).verdict] += 1
    yield from (["stored", f"{share:.0%}", dict(counts), None] for share, counts in words.items())


def revisions(comparisons: int) -> Iterator[list[object]]:
    slow_by(0)
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for words in (["init"], ["add", "slowed.py", "suite.yaml"], [*identity, "commit", "-m", "Add the samplers"]):
        subprocess.run(["git", *words], check=True, capture_output=True)
    for share in (0.0, 0.1):
        slow_by(share)
        counts, longest = Counter[str](), 0.0
        for _ in range(comparisons):
            start = time.monotonic()
            counts[harness.compare_revisions("HEAD", None, "suite.yaml").verdict] += 1
            longest = max(longest, time.monotonic() - start)
            print(share, dict(counts), file=sys.stderr)
        yield ["git", f"{share:.0%}", dict(counts), longest]


def main() -> None:
    modes = {"stored": stored, "git": revisions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modes", nargs="*", default=list(modes))
    parser.add_argument("--comparisons", type=int, default=20)
    given = parser.parse_args()
    os.environ |= {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("suite.yaml").write_text(SUITE)
        rows = [row for mode in given.modes for row in modes[mode](given.comparisons)]
    print_table(["Mode", "Slowdown", "Verdicts", "Longest, seconds"], rows)


if __name__ == "__main__":
    main()
