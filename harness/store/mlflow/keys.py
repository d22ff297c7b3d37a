"""Our names as keys that MLflow takes."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

_LONGEST_KEY = 250


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys joined by dots, and nulls left out."""
    flat = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        elif value is not None:
            flat[f"{prefix}{key}"] = value
    return flat


def with_allowed_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """A key that is too long, or that would equal another, ends in a hash of its name."""
    keys = {name: re.sub(r"[^\w .:/-]|(?<!\w)/|/(?!\w)|^\.", "_", name) for name in values}
    uses = Counter(keys.values())
    for name, key in keys.items():
        if len(key) > _LONGEST_KEY or (uses[key] > 1 and key != name):
            ending = f"_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
            keys[name] = key[: _LONGEST_KEY - len(ending)] + ending
    return {keys[name]: value for name, value in values.items()}
