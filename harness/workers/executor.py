"""A device with a worker on it, as the driver sees it, and the places where such workers can be had."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from harness.suite.file import has_gpu_here
from harness.suite.schema import Suite

if TYPE_CHECKING:
    from harness.workers.shipping import Code
    from harness.workers.worker import Setup


class WorkerLostError(Exception):
    """The worker is gone, with all that it had loaded."""


class OverTimeError(Exception):
    """A call ran past its limit."""


class Shared:
    """A large argument that many calls take. It reaches each node once."""


class Station(ABC):
    hardware: dict[str, Any]  # as the worker describes itself

    @abstractmethod
    def call(self, method: str, *arguments: Any, limit: float | None = None) -> Any:
        """Run a method of the worker, for `limit` seconds at most, and return its result or raise its error."""

    @abstractmethod
    def revive(self) -> bool:
        """Put a new worker in the place of a lost one, if the same kind of device can still be had."""


class Place(ABC):
    executor: str  # its name in `run.json`

    def has_gpu(self) -> bool:
        return has_gpu_here()

    @abstractmethod
    def capacity(self, suite: Suite) -> int:
        """The most workers that it could give the suite now."""

    @abstractmethod
    def setups(self, suite: Suite) -> list["Setup"]:
        """One for each worker that the suite gets. A request that can't be met is refused, with what there is."""

    @abstractmethod
    def stations(
        self, worker_type: Callable[["Setup"], Any], setups: list["Setup"], suite: Suite, code: "Code"
    ) -> AbstractContextManager[list[Station]]: ...


def side_by_side(jobs: Sequence[Callable[[], Any]]) -> Any:
    """The first job's result. An error is raised at once, since the others may be waiting for its job."""
    if len(jobs) == 1:
        return jobs[0]()  # in this thread, where a signal lands
    pool = ThreadPoolExecutor(len(jobs))
    running = [pool.submit(job) for job in jobs]
    pool.shutdown(wait=False)
    for finished in wait(running, return_when=FIRST_EXCEPTION).done:
        finished.result()
    return running[0].result()
