"""Hands each share to a free worker, or to another if that one is lost, and passes on each finished heat."""

import threading
from collections import ChainMap, Counter
from collections.abc import Callable

from harness.errors import StoppedError
from harness.runner.heats import Heat, Share, shares_of
from harness.runner.measured import Measured, joined_rounds, joined_shards
from harness.runner.plan import Cell, Plan
from harness.runner.rounds import OUT_OF_MEMORY, Bench, Turn
from harness.workers.executor import OverTimeError, Station, WorkerLostError

MOST_DEATHS = 3  # of workers under one cell, before the cell is taken to be the cause

Finished = Callable[[Heat, dict[int, Measured]], None]


class Schedule:
    def __init__(
        self,
        plan: Plan,
        heats: list[Heat],
        stations: list[Station],
        finished: Finished,
        announce: Callable[[str], None] = lambda _: None,
        energy: bool = True,
        profile: bool = False,
        failures: dict[int, str] | None = None,
    ) -> None:
        """`failures`, by cell, are those known beforehand. New ones are added."""
        self.plan, self.stations, self.finished, self.announce = plan, stations, finished, announce
        self.energy, self.profile = energy, profile
        self._waiting = shares_of(heats, plan.suite.repeats, len(stations))
        self._parts: dict[int, dict[Share, dict[int, Measured] | None]] = {heat.number: {} for heat in heats}
        for share in self._waiting:
            self._parts[share.heat.number][share] = None
        self._failures = {} if failures is None else failures
        self._deaths: Counter[tuple[Share, int]] = Counter()
        self._tried: dict[Share, set[Station]] = {}  # those that are to leave a share to others
        self._changed = threading.Condition()
        self._alive = set(stations)
        self._error: BaseException | None = None

    def run(self) -> None:
        if len(self.stations) == 1:
            self._drive(self.stations[0])  # in this thread, where a signal lands
        else:
            for station in self.stations:
                threading.Thread(target=self._drive, args=[station], daemon=True).start()
        with self._changed:
            try:
                self._changed.wait_for(lambda: not self._parts or self._error)
            except BaseException as error:
                self._stop(error)
        if self._error:
            raise self._error

    def _drive(self, station: Station) -> None:
        try:
            bench = Bench(station)
            while share := self._take(station):
                if not self._measure(share, bench):
                    if self._error or not station.revive():
                        self._retire(station)
                        return
                    bench = Bench(station)
        except BaseException as error:
            self._stop(error)

    def _take(self, station: Station) -> Share | None:
        """With nothing waiting, a worker stands by in case another is lost."""
        with self._changed:
            while self._parts and not self._error:
                for share in self._waiting:
                    if station not in (tried := self._tried.get(share, set())) or self._alive <= tried:
                        self._waiting.remove(share)
                        return share
                self._changed.wait()
            return None

    def _measure(self, share: Share, bench: Bench) -> bool:
        """False if the worker was lost."""
        self._end_sweeps(share.cells)
        failed: dict[int, str] = {}
        turn = Turn(self.plan, bench, share, ChainMap(failed, self._failures), self.announce, self.energy, self.profile)
        try:
            part = turn.warm_up()
            if failed and self._ask_another(share, bench.station):
                return True
            turn.time(part)
        except WorkerLostError as error:
            self._failures.update(failed)
            self._put_back(share, turn.working_on, str(error))
            return False
        self._failures.update(failed)
        with self._changed:
            parts = self._parts[share.heat.number]
            parts[share] = part
            whole = [each for each in parts.values() if each is not None]
            if len(whole) < len(parts):
                return True
        measured = {cell.number: self._joined(cell, [each[cell.number] for each in whole]) for cell in share.heat.cells}
        survived = self._score(share.heat, measured, bench)
        with self._changed:
            if not self._error:  # or a cell might be blamed for the end of the run
                self.finished(share.heat, measured)
                del self._parts[share.heat.number]
                self._changed.notify_all()
        return survived

    def _joined(self, cell: Cell, parts: list[Measured]) -> Measured:
        if failure := self._failures.get(cell.number):
            return Measured([each for part in parts for each in part.workers], failure=failure)
        return joined_rounds(parts) if self.plan.suite.repeats > 1 else joined_shards(parts, self.plan.suite.seeds)

    def _score(self, heat: Heat, measured: dict[int, Measured], bench: Bench) -> bool:
        """What this worker can't score, for want of a judge's files perhaps, is left to the driver."""
        for cell in heat.cells:
            own = measured[cell.number]
            if self.plan.entrants[cell.model].trained and not own.failure:
                arguments = self.plan.workloads[cell.model], cell, own.outputs
                try:
                    own.scores = bench.station.call("score", *arguments, limit=self.plan.suite.time_limit)
                except (WorkerLostError, OverTimeError):
                    return False
                except Exception:
                    continue
        return True

    def _ask_another(self, share: Share, station: Station) -> bool:
        """A node that lacks a file, or whose GPU another job has filled, would fail cell after cell, and quickly.

        So a failure in warm-up stands only after a second try, on another node if there is one.
        """
        with self._changed:
            if share in self._tried or len(self._alive) < 2:
                return False
            same_node = {each for each in self._alive if each.hardware["node"] == station.hardware["node"]}
            self._tried[share] = same_node if same_node < self._alive else {station}
            self._put_back(share, [], "")
            return True

    def _put_back(self, share: Share, suspects: list[Cell], cause: str) -> None:
        """Deaths are counted by share, since one node can take many shares of a cell with it."""
        with self._changed:
            for cell in suspects:
                self._deaths[share, cell.number] += 1
                if self._deaths[share, cell.number] >= MOST_DEATHS:
                    self._failures[cell.number] = f"its worker died {MOST_DEATHS} times, the last time as {cause}"
            self._waiting.insert(0, share)
            self._changed.notify_all()

    def _retire(self, station: Station) -> None:
        with self._changed:
            self._alive.remove(station)
            if not self._alive and self._parts:
                self._stop(StoppedError("every worker was lost, and none could be replaced"))
            self._changed.notify_all()

    def _stop(self, error: BaseException) -> None:
        with self._changed:
            self._error = self._error or error
            self._changed.notify_all()

    def _end_sweeps(self, cells: list[Cell]) -> None:
        """Settings that ran out of memory are not tried at a larger batch size."""
        full = [self.plan.cells[number] for number, why in list(self._failures.items()) if why == OUT_OF_MEMORY]
        for cell in cells:
            for other in full:
                if (cell.model, cell.settings) == (other.model, other.settings) and cell.batch_size > other.batch_size:
                    self._failures[cell.number] = f"not run, since batch size {other.batch_size} ran {OUT_OF_MEMORY}"
