"""A real Ray cluster of several nodes, and a real MLflow server, both on loopback, for tests and the fault script.

Each is a child process, and is stopped by the ids of the processes that it started.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[1]

_KEEPER = """
import json, sys
from ray.cluster_utils import Cluster

small = {"object_store_memory": 100 * 2**20}
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
print(json.dumps(cluster.address), flush=True)
for line in sys.stdin:
    node = cluster.add_node(**json.loads(line), **small)
    print(json.dumps([each.process.pid for own in node.all_processes.values() for each in own]), flush=True)
cluster.shutdown()
"""


def kill_tree(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for each in [(top := psutil.Process(pid)), *top.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


class Cluster:
    """Its head has no resources. `environment` is what a driver needs to join it."""

    def __init__(self, home: Path) -> None:
        (home / ".ray").mkdir(parents=True)
        (home / ".ray" / "auth_token").write_text(os.urandom(16).hex())
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks cloud metadata addresses
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
            "RAY_AUTH_TOKEN_PATH": str(home / ".ray" / "auth_token"),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "none:",  # a head sends one report even when opted out
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "RAY_worker_niceness": "0",
            "RAY_health_check_period_ms": "500",
            "RAY_health_check_initial_delay_ms": "1000",
        }
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        own = self.environment | {"HOME": str(home)}
        self._keeper = subprocess.Popen([sys.executable, "-c", _KEEPER], cwd=home, env=own, text=True, **pipes)
        self.nodes: list[list[int]] = []  # the process ids of each
        self.address: str = self._reply()

    def add_node(self, gpus: int = 0, accelerator: str = "H100") -> None:
        """With one CPU for each GPU that it claims to have, or one in all."""
        resources = {f"accelerator_type:{accelerator}": 1} if gpus else {}
        request = {"num_cpus": gpus or 1, "num_gpus": gpus, "resources": resources}
        print(json.dumps(request), file=self._keeper.stdin, flush=True)
        self.nodes.append(self._reply())

    def kill_node(self, index: int) -> None:
        for pid in self.nodes.pop(index):
            kill_tree(pid)

    def actors(self) -> list[psutil.Process]:
        found = []
        for each in psutil.Process(self._keeper.pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [each] * "".join(each.cmdline()).startswith("ray::Actor")
        return found

    def stop(self) -> None:
        kill_tree(self._keeper.pid)
        self._keeper.wait()

    def _reply(self) -> Any:
        assert self._keeper.stdout is not None
        return json.loads(next(line for line in self._keeper.stdout if line.startswith(('"', "["))))


@contextmanager
def ray_cluster(home: Path) -> Iterator[Cluster]:
    cluster = Cluster(home)
    try:
        yield cluster
    finally:
        cluster.stop()


class MlflowServer:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._folder, self.uri = folder, f"http://127.0.0.1:{self._port}"
        self.start()

    def start(self) -> None:
        quiet = {"DISABLE_TELEMETRY": "true", "SERVER_ENABLE_JOB_EXECUTION": "false", "MODEL_CATALOG_URI": ""}
        where = ["--backend-store-uri", "sqlite:///mlflow.db", "--host", "127.0.0.1", "--port", str(self._port)]
        self._process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *where, "--workers", "1"],
            cwd=self._folder,
            env=os.environ | {f"MLFLOW_{name}": value for name, value in quiet.items()},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def wait(self) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while self._process.poll() is None:
            with suppress(OSError), direct.open(f"{self.uri}/health", timeout=5):
                return
            time.sleep(0.2)
        raise RuntimeError("the MLflow server did not start")

    def kill(self) -> None:
        kill_tree(self._process.pid)
        self._process.wait()
