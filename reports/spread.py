"""How far the devices of a run, and its heats, differed in speed on the fixed reference workload."""

from collections.abc import Iterator

from harness.store.folder import Run


def spread(run: Run) -> Iterator[str]:
    timings = run.timings.dropna(subset="reference").merge(run.results[["cell", "heat"]], on="cell")
    by_worker = timings.groupby("worker")["reference"].median()
    if len(by_worker) > 1:
        quick, slow = (_name(run, worker) for worker in (by_worker.idxmin(), by_worker.idxmax()))
        yield (
            f"{len(by_worker)} workers shared the timing. On a fixed workload the slowest, {slow}, took "
            f"{by_worker.max() / by_worker.min() - 1:.1%} longer than the quickest, {quick}."
        )
    by_heat = timings.groupby(["batch_size", "heat"])["reference"].median().groupby("batch_size")
    if run.results["repeats"].gt(1).any() and by_heat.size().gt(1).any():
        yield (
            "The cells were timed in several heats, and took turns only within each. A fixed workload's time differed "
            f"by up to {(by_heat.max() / by_heat.min()).max() - 1:.1%} between heats. A speed-up across heats has no "
            "interval."
        )


def _name(run: Run, worker: int) -> str:
    node = run.info["hardware"][worker].get("node")
    return f"worker {worker}" + f" on {node}" * bool(node)
