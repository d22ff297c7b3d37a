"""Workers that train one model together, in step."""

from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

from harness.execution.station import Station


class Team:
    def __init__(self, stations: list[Station]) -> None:
        self.stations, self.first = stations, stations[0]
        if len(stations) > 1:
            ip = self.first.hardware["ip"]
            port = self.first.call("listen", ip)
            self._together("join", [(rank, len(stations), ip, port) for rank in range(len(stations))])

    def call(self, method: str, *arguments: Any) -> Any:
        """On every worker at once. The result is the first's."""
        if len(self.stations) == 1:
            return self.first.call(method, *arguments)
        return self._together(method, [arguments] * len(self.stations))

    def _together(self, method: str, arguments: list[tuple[Any, ...]]) -> Any:
        """An error is raised at once, because the other workers would wait for the one that had it."""
        pool = ThreadPoolExecutor(len(self.stations))
        calls = [pool.submit(each.call, method, *own) for each, own in zip(self.stations, arguments, strict=True)]
        pool.shutdown(wait=False)
        for finished in wait(calls, return_when=FIRST_EXCEPTION).done:
            finished.result()
        return calls[0].result()
