"""Workers that train one model together, in step."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from harness.execution.station import Station


class Team:
    def __init__(self, stations: list[Station]) -> None:
        self.stations, self.first = stations, stations[0]
        if (size := len(stations)) > 1:
            ip = self.first.hardware["ip"]
            port = self.first.call("listen", ip)
            side_by_side([partial(each.call, "join", rank, size, ip, port) for rank, each in enumerate(stations)])

    def call(self, method: str, *arguments: Any) -> Any:
        """On every worker at once. The result is the first's."""
        return side_by_side([partial(each.call, method, *arguments) for each in self.stations])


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
