"""What a Ray cluster can give a suite, worked out from its nodes' resources."""

from collections import Counter
from dataclasses import dataclass

from harness.errors import InputError
from harness.suite.schema import Suite
from harness.workers.executor import Setup

ACCELERATOR = "accelerator_type:"
_MOST_THREADS_BESIDE_A_GPU = 8


@dataclass(frozen=True)
class Cluster:
    nodes: list[dict[str, float]]  # the resources of each
    free: list[dict[str, float]]  # what is not in use of them

    @property
    def has_gpu(self) -> bool:
        return any(node.get("GPU") for node in self.nodes)

    def capacity(self, accelerator: str | None) -> int:
        unit = "GPU" if self.has_gpu else "CPU"
        return sum(int(node[unit]) for node in self._fitting(accelerator))

    def setups(self, suite: Suite) -> list[Setup]:
        """By default a worker for each free GPU. Without GPUs, one for each node."""
        fitting, most = self._fitting(suite.accelerator), self.capacity(suite.accelerator)
        count = suite.workers or (most if self.has_gpu else min(len(fitting), most))
        if not 0 < count <= most:
            wanted = f"{count or ''} {suite.accelerator or ('GPU' if self.has_gpu else 'CPU')} workers".lstrip()
            fix = "--set workers=N for fewer" if most else "--set accelerator=null for another kind, or wait"
            raise InputError(f"suite {suite.name} asks for {wanted}, but the cluster has {self}; add {fix}")
        if self.has_gpu:
            threads = min(_MOST_THREADS_BESIDE_A_GPU, *(int(node["CPU"] // node["GPU"]) for node in fitting))
        else:
            sizes = range(1, int(max(node["CPU"] for node in fitting)) + 1)
            threads = max(size for size in sizes if sum(node["CPU"] // size for node in fitting) >= count)
        return [Setup("cuda" if self.has_gpu else "cpu", suite.engine, suite.precision, suite.seed, threads)] * count

    def __str__(self) -> str:
        kinds = Counter(map(_described, self.nodes))
        nodes = ", ".join(f"{count} node{'s' * (count > 1)} with {kind}" for kind, count in kinds.items())
        gpus, cpus = (sum(node.get(unit, 0) for node in self.free) for unit in ("GPU", "CPU"))
        return f"{nodes} (free now: {gpus:g} GPUs, {cpus:g} CPUs)"

    def _fitting(self, accelerator: str | None) -> list[dict[str, float]]:
        """The whole CPUs and GPUs that are free on each node of that kind. A GPU needs a CPU beside it."""
        found = []
        for node, free in zip(self.nodes, self.free, strict=True):
            cpus = int(free.get("CPU", 0))
            gpus = min(int(free.get("GPU", 0)), cpus)
            if (gpus if self.has_gpu else cpus) and (not accelerator or ACCELERATOR + accelerator.upper() in node):
                found.append({"CPU": float(cpus), "GPU": float(gpus)})
        return found


def _described(node: dict[str, float]) -> str:
    kind = next((key.removeprefix(ACCELERATOR) for key in node if key.startswith(ACCELERATOR)), "GPU")
    cpus = f"{node.get('CPU', 0):g} CPUs"
    return f"{node['GPU']:g} {kind} and {cpus}" if node.get("GPU") else cpus
