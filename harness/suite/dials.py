"""Dials: the numeric settings that a search may turn, and the values that it tries first."""

from collections.abc import Iterable
from functools import cache
from itertools import count, takewhile
from typing import Any

from harness.method import PenalisedSettings, Settings
from harness.suite.questions import OWN_DIALS

PROPORTIONAL = ("steps", "candidates")  # their cost grows about in line with their value

_EVERY_WHOLE_UP_TO = 12
_FRACTIONS = (0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 1)  # of a range; a probability acts near its ends
_MULTIPLES = (0, 0.01, 0.1, 0.25, 0.5, 1, 2, 4, 10, 100)  # of the largest listed value, where a range has no end


@cache
def numeric_settings(settings_type: type[Settings]) -> dict[str, dict[str, Any]]:
    """The JSON schema of each, which has its bounds."""
    return {
        name: form
        for name, field in settings_type.model_json_schema(by_alias=False)["properties"].items()
        for form in field.get("anyOf", [field])
        if form.get("type") in ("integer", "number")
    }


def declared_dials(settings_type: type[Settings]) -> tuple[str, ...]:
    if settings_type.dials is None:
        return ("steps",) * ("steps" in numeric_settings(settings_type))
    return tuple(settings_type.dials)


def may_hide_a_dial(settings_type: type[Settings]) -> bool:
    """Whether a method has numeric settings of its own, and does not say what they do to its cost."""
    own = numeric_settings(settings_type).keys() - PenalisedSettings.model_fields.keys()
    return settings_type.dials is None and bool(own)


def dials_of(settings: Settings, named: Iterable[str]) -> list[str]:
    """Those of `named` that a method has. If it uses none of them it gets its own, so that it is not left untuned."""
    named = list(named)
    found = [name for name in named if name in numeric_settings(type(settings))]
    if OWN_DIALS in named or (named and all(getattr(settings, name) is None for name in found)):
        own = declared_dials(type(settings))
        found[:0] = [name for name in own if getattr(settings, name) is not None] or own[:1]
    return list(dict.fromkeys(found))


def is_whole(settings_type: type[Settings], dial: str) -> bool:
    return numeric_settings(settings_type)[dial]["type"] == "integer"


def rungs(settings_type: type[Settings], dial: str, listed: list[float], length: int) -> list[float]:
    """Values across the dial's range, rising. Some may lie on a bound that the method excludes."""
    form = numeric_settings(settings_type)[dial]
    if "enum" in form:
        return sorted(form["enum"])
    low, high = form.get("minimum", form.get("exclusiveMinimum")), form.get("maximum", form.get("exclusiveMaximum"))
    if is_whole(settings_type, dial):
        low = min([1, *listed]) if low is None else low
        top = max([length, low, *listed])
        top = top if high is None else min(top, high)
        sparse = takewhile(lambda value: value < top, (each * 2**power for power in count() for each in (16, 24)))
        return sorted(value for value in {low, *range(_EVERY_WHOLE_UP_TO + 1), *sparse, top} if low <= value <= top)
    low = 2 * min([0, *listed]) if low is None else low
    span, factors = (max([low, *listed]) - low or 1, _MULTIPLES) if high is None else (high - low, _FRACTIONS)
    return list(dict.fromkeys(float(f"{low + factor * span:.6g}") for factor in factors))


def between(one: float, other: float, whole: bool) -> float | None:
    """A value of few digits near the middle, if there is one."""
    low, high = sorted((one, other))
    if whole:
        return (low + high) // 2 if high - low > 1 else None
    middle = (low + high) / 2
    return next((near for digits in range(9) if abs((near := round(middle, digits)) - middle) < (high - low) / 8), None)
