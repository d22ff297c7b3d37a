"""A run as the user follows it. The bar is drawn between jobs only: a thread would compete with the timed one."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


class ProgressBar:
    def __init__(self, progress: Progress) -> None:
        self._progress, self._task = progress, progress.add_task("", total=None)

    def show(self, text: str) -> None:
        self._progress.update(self._task, description=text, refresh=True)

    def start(self, cells: int, done: int = 0) -> None:
        self._progress.update(self._task, total=cells, completed=done)

    def advance(self, cells: int) -> None:
        self._progress.advance(self._task, cells)


@contextmanager
def progress_bar(console: Console) -> Iterator[ProgressBar]:
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as progress:
        yield ProgressBar(progress)
