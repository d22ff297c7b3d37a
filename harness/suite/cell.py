"""A cell: one model, with one choice of settings, at one batch size."""

import json
from dataclasses import dataclass
from typing import Any

from harness.method import Settings


@dataclass(frozen=True)
class CellSpec:
    """A cell before a plan has given it a number and inputs."""

    model: str
    settings: Settings
    batch_size: int


@dataclass(frozen=True)
class Cell:
    number: int
    model: str
    settings: dict[str, Any]  # those that differ from the method's defaults
    batch_size: int
    inputs: range  # of its model's workload; a shard has some of the cell's, from the start of a batch
    beside: int | None = None  # of a cell that the search added: the cell whose heat it joins

    @property
    def searched(self) -> bool:
        return self.beside is not None

    @property
    def label(self) -> str:
        return describe_cell(self.model, self.settings, self.batch_size)

    @property
    def keys(self) -> dict[str, Any]:
        """The columns that name this cell in every table."""
        settings = json.dumps(self.settings, sort_keys=True)
        return {"cell": self.number, "model": self.model, "settings": settings, "batch_size": self.batch_size}


def describe_cell(model: str, settings: dict[str, Any], batch_size: int) -> str:
    return f"{model}{''.join(f' {key}={value}' for key, value in settings.items())}, batch {batch_size}"
