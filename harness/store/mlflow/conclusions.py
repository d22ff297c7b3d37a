"""What a report concludes from a run, as plain values. The store may not import the reports, so it is handed these."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.store.folder import Run

Series = Mapping[str, Mapping[int, float]]  # by a metric's key, then by step


@dataclass(frozen=True)
class Curve:
    """A model's quality along its dial."""

    name: str
    tags: Mapping[str, str]
    series: Series


@dataclass(frozen=True)
class Conclusions:
    description: Sequence[str] = ()  # paragraphs of plain text, the most important first
    speed_ups: Series = field(default_factory=dict)
    curves: Sequence[Curve] = ()


Conclude = Callable[[Run], Conclusions]
