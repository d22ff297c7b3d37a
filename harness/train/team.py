"""Workers that train one model together, in step."""

from functools import partial
from typing import Any

from harness.workers.executor import Station, side_by_side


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
