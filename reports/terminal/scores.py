"""The record of the `score` command, as lines for a person."""

from collections.abc import Iterator
from typing import Any


def score_lines(record: dict[str, Any]) -> Iterator[str]:
    for name, value in record.items():
        if name in ("signatures", "warning") or name.endswith(("_low", "_high")):
            continue
        low, high = record.get(f"{name}_low"), record.get(f"{name}_high")
        shown = "not available" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
        yield f"{name:<17}{shown}" + ("" if low is None else f"  (95%: {low:.2f} to {high:.2f})")
    for name, signature in record["signatures"].items():
        yield f"signature of {name}: {signature}"
    if "warning" in record:
        yield f"warning: {record['warning']}"
