"""Kills the driver, an actor, a node and the MLflow server at random moments, and checks that nothing is lost.

    python -m benchmarks.faults [--faults 30] [--seed 0]

Runs go to a cluster of two nodes. Each takes up to `--each-run` faults, and is resumed until it is whole. Its folder
and MLflow must then hold every cell exactly once, with the outputs of a run that nothing disturbed.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from unittest import mock

import pandas as pd
import yaml

from benchmarks.cluster import ROOT, Cluster, MlflowServer, ray_cluster
from benchmarks.common import PLUG_INS, run_here
from harness.store.folder import REPORT_FILE, read_run
from harness.store.journal import Journal

KINDS = ("driver", "actor", "node", "mlflow")
_CELLS_FOR_A_FAULT = 5


class FaultyRun:
    """One run, with the faults that it is to meet."""

    def __init__(
        self, folder: Path, cluster: Cluster, server: MlflowServer, chance: random.Random, faults: int
    ) -> None:
        self.cluster, self.server, self.chance = cluster, server, chance
        self.suite, self.out, self.log = folder / f"{folder.name}.yaml", folder / "run", folder / "log.txt"
        self.cells = _CELLS_FOR_A_FAULT * faults
        model = {"method": f"{PLUG_INS}:Dice", "weights": "random", "settings": {"sides": [*range(2, self.cells + 2)]}}
        keys = {"task": {"kind": "sudoku", "size": 6}, "samples": 10, "batch_sizes": 4, "heat_size": 2}
        folder.mkdir()
        self.suite.write_text(yaml.safe_dump(keys | {"repeats": chance.choice([1, 2]), "models": {"dice": model}}))
        self.driver = self._start()

    def meet(self, kind: str) -> bool:
        """Whether the fault landed while the driver was at work."""
        if kind == "mlflow":
            self.server.wait()
            self._until((self.out / REPORT_FILE).exists)
            self._until(lambda: len(self._logged()) > 0)
        else:
            heats = len(Journal(self.out).heats())
            early = kind == "driver" and self.chance.random() < 0.3
            self._until(lambda: early or len(Journal(self.out).heats()) > heats or (self.out / REPORT_FILE).exists())
        time.sleep(self.chance.uniform(0, 0.3 if kind != "driver" or not early else 8))
        actors = self.cluster.actors()
        if self.driver.poll() is not None or (kind in ("actor", "node") and not actors):
            return False
        if kind == "driver":
            self.driver.kill()
            self.driver.wait()
            self.driver = self._start()
        elif kind == "actor":
            self.chance.choice(actors).kill()
        elif kind == "node":
            self.cluster.kill_node(self.chance.randrange(len(self.cluster.nodes)))
            self.cluster.add_node()
        else:
            self.server.kill()
            self.server.start()
        return True

    def finish_and_check(self) -> None:
        if self.driver.wait() != 0:
            raise SystemExit(f"the run failed:\n{self.log.read_text()}")
        self.server.wait()
        from harness.store.mlflow.sink import log_run
        from harness.store.mlflow.source import fetch_run
        from reports.page.conclusions import conclusions

        parent = log_run(self.out, conclusions).run_id
        assert log_run(self.out, conclusions).run_id == parent
        run, undisturbed = read_run(self.out), run_here(str(self.suite), {"repeats": 1, "models.dice.config.delay": 0})
        assert run.results["cell"].tolist() == [*range(self.cells)] and set(run.results["status"]) == {"ok"}
        assert run.timings.groupby("cell").size().tolist() == [run.info["suite"]["repeats"]] * self.cells
        pd.testing.assert_frame_equal(run.samples, undisturbed.samples)
        pd.testing.assert_frame_equal(fetch_run(parent).samples, undisturbed.samples)
        logged = self._logged()
        assert {each.info.status for each in logged} == {"FINISHED"}
        cells = [each.data for each in logged if each.data.tags["kind"] == "cell"]
        found = sorted((int(each.params["cell"]), each.metrics["seconds"]) for each in cells)
        assert found == list(enumerate(run.results["seconds"]))

    def _logged(self) -> list:
        from harness.store.mlflow.client import existing_store

        with existing_store() as client:
            experiment = client.get_experiment_by_name(self.suite.stem)
            return client.search_runs([experiment.experiment_id]) if experiment else []

    def _start(self) -> subprocess.Popen[bytes]:
        words = ["run", self.suite, "--out", self.out, "--address", self.cluster.address, "--resume"]
        while self.cluster.actors():  # Ray ends those of a dead driver
            time.sleep(0.1)
        with self.log.open("a") as log:
            environment = self.cluster.environment | {"MLFLOW_TRACKING_URI": self.server.uri}
            program = [sys.executable, ROOT / "bench.py", *words]
            return subprocess.Popen(list(map(str, program)), env=environment, stdout=log, stderr=log)

    def _until(self, condition: Callable[[], bool]) -> None:
        while self.driver.poll() is None and not condition():
            time.sleep(0.05)


def torment(folder: Path, cluster: Cluster, faults: int, seed: int, each_run: int) -> Counter[str]:
    """The faults that landed, by kind."""
    chance, waiting, landed = random.Random(seed), list(islice(cycle(KINDS), faults)), Counter[str]()
    server = MlflowServer(folder / "mlflow")
    try:
        with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=server.uri):
            for number in range(faults):
                kinds, waiting = waiting[:each_run], waiting[each_run:]
                chance.shuffle(kinds)
                faulty = FaultyRun(folder / f"faults-{number}", cluster, server, chance, len(kinds))
                try:
                    for kind in sorted(kinds, key="mlflow".__eq__):  # the server is used only at the end
                        hit = faulty.meet(kind)
                        landed[kind] += hit
                        waiting += [kind] * (not hit)
                    faulty.finish_and_check()
                finally:
                    faulty.driver.kill()
                print(f"run {number + 1} is whole; faults so far: {dict(landed)}", flush=True)
                if not waiting:
                    break
    finally:
        server.kill()
    assert not waiting, f"these faults never landed: {waiting}"
    return landed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"--faults": 30, "--seed": 0, "--each-run": 8}.items():
        parser.add_argument(name, type=int, default=default)
    with tempfile.TemporaryDirectory() as folder, ray_cluster(Path(folder, "home")) as cluster:
        cluster.add_node()
        cluster.add_node()
        landed = torment(Path(folder), cluster, **vars(parser.parse_args()))
    print(f"{landed.total()} faults, and nothing was lost or doubled")


if __name__ == "__main__":
    main()
