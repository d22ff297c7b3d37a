"""How far the devices of a run, and its heats, differed in speed on the fixed reference workload."""

from collections.abc import Iterator

from harness.store.folder import Run


def spread(run: Run) -> Iterator[str]:
    workers = {number: each for number, each in enumerate(run.info["hardware"]) if each.get("reference")}
    if len(workers) > 1:
        quick, *_, slow = sorted(workers, key=lambda number: workers[number]["reference"])
        longer = workers[slow]["reference"] / workers[quick]["reference"] - 1
        yield (
            f"{len(workers)} workers shared the timing. On a fixed workload the slowest, {slow} on "
            f"{workers[slow]['node']}, took {longer:.1%} longer than the quickest, {quick} on {workers[quick]['node']}."
        )
    timings = run.timings.dropna(subset="reference").merge(run.results[["cell", "heat"]], on="cell")
    by_heat = timings.groupby(["batch_size", "heat"])["reference"].median().groupby("batch_size")
    if run.results["repeats"].gt(1).any() and by_heat.size().gt(1).any():
        yield (
            "The cells were timed in several heats, and took turns only within each. A fixed workload's time differed "
            f"by up to {(by_heat.max() / by_heat.min()).max() - 1:.1%} between heats. A speed-up across heats has no "
            "interval."
        )
