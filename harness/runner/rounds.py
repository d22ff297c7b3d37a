"""One worker's turn at a share: load, warm up, time in rounds, and measure energy."""

from collections.abc import Callable, MutableMapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch

from harness.measure.audit import AuditError
from harness.runner.heats import Share
from harness.runner.measured import Measured
from harness.runner.plan import Cell, Plan
from harness.workers.executor import OverTimeError, Station, WorkerLostError

OUT_OF_MEMORY = "out of memory"
_CELLS_BETWEEN_RELEASES = 64  # each leaves its graphs on the device
_LEAST_UPKEEP_SECONDS = 60


@dataclass
class Bench:
    """A station, and what its worker holds from earlier turns."""

    station: Station
    models: set[str] = field(default_factory=set)
    cells: int = 0
    idle_watts: float | None = None


@dataclass
class Turn:
    plan: Plan
    bench: Bench
    share: Share
    failures: MutableMapping[int, str]  # by cell
    announce: Callable[[str], None]
    energy: bool
    profile: bool
    working_on: list[Cell] = field(default_factory=list)  # who is to blame if the worker is lost

    def warm_up(self) -> dict[int, Measured]:
        """This and `time` raise `WorkerLostError` if the share must be measured again, from its start."""
        measured = {cell.number: Measured([self.bench.station.hardware]) for cell in self.share.cells}
        self._load()
        for cell in self.share.cells:
            self.announce(f"warming up {cell.label}")
            measured[cell.number].preparation = self._attempt([cell], "prepare", cell)
        return measured

    def time(self, measured: dict[int, Measured]) -> None:
        cells, repeats = self.share.cells, self.share.repeats
        for repeat in repeats:
            ceiling = self._attempt(cells, "ceiling") if self.plan.suite.ceiling else None
            # Every other round runs backwards, so that steady drift favours no cell.
            for cell in cells[:: -1 if repeat % 2 else 1]:
                self.announce(f"round {repeat + 1}: {cell.label}")
                reference = self._attempt([cell], "reference")
                if timing := self._attempt([cell], "time", cell.number):
                    measured[cell.number].add(timing, repeat, reference)
                    measured[cell.number].ceilings += [ceiling] if ceiling else []
        for cell in cells if self.energy and 0 in repeats and self.bench.station.hardware["uuid"] else ():
            if result := self._attempt([cell], "energy", cell.number):
                record = measured[cell.number]
                record.energy, record.idle_watts = result[0], self.bench.idle_watts
                record.problems += result[1]
        for cell in cells if self.profile and 0 in repeats else ():  # last: the profiler leaves hooks behind
            if not cell.inputs.start:
                measured[cell.number].profile = self._attempt([cell], "profile", cell.number)

    def _load(self) -> None:
        bench, cells = self.bench, self.share.cells
        self._upkeep("check")
        if bench.models != {cell.model for cell in cells} or bench.cells >= _CELLS_BETWEEN_RELEASES:
            self._upkeep("release")
            bench.models, bench.cells = set(), 0
            bench.idle_watts = self._attempt(cells, "idle_watts") if self.energy else None
            for model, own in groupby(cells, lambda cell: cell.model):
                entrant, workload = self.plan.entrants[model], self.plan.workloads[model]
                if self._attempt(list(own), "load", model, entrant, workload):
                    bench.models.add(model)
        bench.cells += len(cells)

    def _attempt(self, cells: list[Cell], method: str, *arguments: Any) -> Any:
        """What goes wrong in a method fails its cells, and the rest of the run goes on."""
        self.working_on = [cell for cell in cells if cell.number not in self.failures]
        if not self.working_on:
            return None
        limit = self.plan.suite.time_limit
        try:
            return self.bench.station.call(method, *arguments, limit=limit)
        except WorkerLostError:
            raise
        except Exception as error:
            self.failures.update({cell.number: reason_for(error, limit) for cell in self.working_on})
        self._upkeep("check")
        return None

    def _upkeep(self, method: str) -> None:
        """A worker that fails at this is lost, and no cell is to blame."""
        self.working_on = []
        try:
            self.bench.station.call(method, limit=max(self.plan.suite.time_limit, _LEAST_UPKEEP_SECONDS))
        except Exception as error:
            raise WorkerLostError(str(error)) from None


def reason_for(error: Exception, limit: float) -> str:
    if isinstance(error, OverTimeError):
        return f"a step took more than the suite's time_limit of {limit:g} s"
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return OUT_OF_MEMORY
    lines = str(error).strip().splitlines()
    return lines[0] if isinstance(error, AuditError) else ": ".join([type(error).__name__, *lines[:1]])
