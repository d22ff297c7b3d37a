"""A run as the user follows it. The bar is drawn between jobs only: a thread would compete with the timed one."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


class ProgressBar(Progress):
    def __init__(self, console: Console) -> None:
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        super().__init__(*columns, console=console, auto_refresh=False, transient=True)
        self._task = self.add_task("starting the workers", total=None)

    def show(self, text: str) -> None:
        self.update(self._task, description=text, refresh=True)

    def expect(self, cells: int, done: int) -> None:
        self.update(self._task, total=cells, completed=done)

    def count(self, cells: int) -> None:
        self.advance(self._task, cells)
