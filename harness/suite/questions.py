"""What a suite asks of its cells: matched budgets, published claims and ablations."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from harness.schema import Schema, one_or_many

SPEED_UP = "speed_up"
OWN_DIALS = "default"  # among a suite's dials, it stands for each method's own
UNITS = ("nfe", "flops", "seconds", "joules")

Limits = Annotated[list[PositiveFloat], one_or_many, Field(max_length=20)]


class Budgets(Schema):
    """Every limit is for one sample."""

    nfe: Limits = []
    flops: Limits = []
    seconds: Limits = []
    joules: Limits = []
    samples: PositiveInt = 256  # validation inputs that settings are chosen on
    dials: Annotated[list[str], one_or_many, Field(max_length=20)] = [OWN_DIALS, "candidates"]
    guidance: Limits = [1.0]  # scales to try, on models that can be guided

    @property
    def limits(self) -> list[tuple[str, float]]:
        return [(unit, limit) for unit in UNITS for limit in sorted(set(getattr(self, unit)))]

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not self.limits:
            raise ValueError(f"give a limit in {', '.join(UNITS)}")
        return self


class _Choice(Schema):
    """The first cell of `model` that has these settings."""

    model: str
    settings: dict[str, Any] = {}


Choice = Annotated[_Choice, BeforeValidator(lambda value: {"model": value} if isinstance(value, str) else value)]


class Claim(Schema):
    measure: str  # a quality column, or SPEED_UP
    of: Choice
    over: Choice | None = None
    published: PositiveFloat | None  # None for a comparison that the source leaves out
    nfe: PositiveFloat | None = None  # as the source counts it
    note: str = ""

    @model_validator(mode="after")
    def _a_speed_up_has_a_rival(self) -> Self:
        if (self.measure == SPEED_UP) != (self.over is not None):
            raise ValueError(f"`over` goes with `measure: {SPEED_UP}`, and with no other")
        return self


class Claims(Schema):
    source: str
    device: str = "H100"  # the terms on which the source timed
    batch_size: PositiveInt = 16
    samples: PositiveInt = 1000  # the fewest that can test a quality figure
    departures: list[str] = []  # from the source's task, networks or recipe; overrides add theirs
    rows: list[Claim]


def departures_of(overrides: Iterable[tuple[str, Any]], suite: Mapping[str, Any]) -> list[str]:
    """The overrides that change what the published figures were measured on. `suite` is as its files give it."""
    found = []
    for key, value in overrides:
        path = key.split(".")
        stated: Any = reduce(lambda part, name: part.get(name, ...) if isinstance(part, Mapping) else ..., path, suite)
        # Random weights stand for any of their shape, and the suite leaves it to the user to find real ones.
        stands_in = path[0] == "models" and path[2:] == ["weights"] and "random" in (stated, value)
        harmless = stands_in or (path[0] == "models" and path[2:] == ["label"])
        if path[0] in ("task", "network", "train", "split", "models") and value != stated and not harmless:
            found.append(f"--set {key}")
    return found


Ablations = dict[str, dict[Annotated[str, BeforeValidator(str)], Choice]]  # by title, then by a variant's label
