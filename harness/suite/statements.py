"""Which keys each file of a suite states, and which the command line. A key is a path through nested mappings."""

from collections.abc import Iterable
from typing import Any, NamedTuple

Key = tuple[str, ...]


class Statements(NamedTuple):
    """What a suite says around the place where it names a model's weights."""

    beside: frozenset[Key]  # in the same file
    after: frozenset[Key]  # in the files that extend that one, and on the command line
    overridden: bool  # whether a later place than theirs changes what `train` would make


def leaves(value: Any, key: Key = ()) -> dict[Key, Any]:
    if not isinstance(value, dict) or (key and not value):
        return {key: value}
    return {path: leaf for name, each in value.items() for path, leaf in leaves(each, (*key, str(name))).items()}


def states(keys: Iterable[Key], key: Key) -> bool:
    """Whether one of `keys` is `key`, or lies inside it."""
    return any(each[: len(key)] == key for each in keys)


def merged(base: dict[str, Any], own: dict[str, Any], replacing: tuple[str, ...] = ()) -> dict[str, Any]:
    """Mappings merge, but for those whose name is in `replacing`. Any other value replaces the base's."""
    both = [key for key in own if isinstance(own[key], dict) and isinstance(base.get(key), dict)]
    return base | own | {key: merged(base[key], own[key], replacing) for key in both if key not in replacing}
