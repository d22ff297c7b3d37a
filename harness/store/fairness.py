"""Which cells may be compared, and what makes a comparison unequal."""

import math
from collections.abc import Collection, Mapping
from typing import Any

# Cells that differ in any of these columns are never set against each other. Each comes with its wording.
CONDITIONS = {
    "task": "{}",
    "batch_size": "batch size {}",
    "samples": "{} samples",
    "engine": "{}",
    "precision": "{}",
    "device": "{}",
}
# Ways of decoding that buy quality, each with the settings that enable it.
TRICKS = {
    "repetition penalties": ("frequency_penalty", "adjacency_penalty"),
    "guidance": ("guidance",),
    "MBR": ("candidates",),
}
_EQUAL_WITHIN = 0.02  # of the larger amount, since training budgets are rounded to whole steps


def unequal(amounts: Collection[float | None]) -> bool:
    """Whether amounts of training or of parameters are not known to be the same."""
    known = [amount for amount in amounts if amount]
    return len(known) < len(amounts) or falls_short(min(known), max(known))


def falls_short(amount: float, of: float) -> bool:
    return amount < of and not math.isclose(amount, of, rel_tol=_EQUAL_WITHIN)


def tricks_of(settings: Mapping[str, Any]) -> list[str]:
    return [trick for trick, keys in TRICKS.items() if any(key in settings for key in keys)]
