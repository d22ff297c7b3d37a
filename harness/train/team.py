"""Workers that train one model together, in step."""

from collections.abc import Callable
from functools import partial

from harness.train.worker import TrainingWorker
from harness.workers.executor import Arguments, Result, WorkerHandle, side_by_side


class Team:
    def __init__(self, handles: list[WorkerHandle[TrainingWorker]]) -> None:
        self.handles, self.first = handles, handles[0]
        if (size := len(handles)) > 1:
            ip = self.first.hardware["ip"]
            port = self.first.call(TrainingWorker.listen, ip)
            ranks = enumerate(handles)
            side_by_side([partial(each.call, TrainingWorker.join, rank, size, ip, port) for rank, each in ranks])

    def call(self, method: Callable[[TrainingWorker, *Arguments], Result], *arguments: *Arguments) -> Result:
        """On every worker at once. The result is the first's."""
        return side_by_side([partial(each.call, method, *arguments) for each in self.handles])
