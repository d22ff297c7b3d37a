"""YAML 1.2 as plain values, within limits of size and nesting."""

import warnings
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, ReusedAnchorWarning
from ruamel.yaml.nodes import MappingNode

from harness.errors import InputError

MOST_VALUES, MOST_NESTING = 50_000, 20


class _Constructor(SafeConstructor):
    def flatten_mapping(self, node: MappingNode) -> None:
        """Refuses a repeated key. The library lets one pass beside a `<<`."""
        if getattr(node, "merge", None) is None:  # or it was flattened before, and holds the merged keys too
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise MarkedYAMLError(problem=f"key '{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(str(key.value))
        super().flatten_mapping(node)


for _tag in ("timestamp", "value"):  # types of YAML 1.1 that the library keeps; in 1.2 a date is text
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)


def parse_yaml(text: str, where: str) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    try:
        _check_size(text, where)
        with warnings.catch_warnings(action="ignore", category=ReusedAnchorWarning):
            return reader.load(text)
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: not valid YAML: {error.problem}") from None
    except (YAMLError, ValueError, KeyError, TypeError, AssertionError) as error:  # such as for `!!int x`
        raise InputError(f"{where}: not valid YAML: {' '.join(str(error).split())}") from None


def _check_size(text: str, where: str) -> None:
    """Counts values as they would be with every alias written out, without writing any out."""
    count, anchors, opened = 0, dict[str | None, tuple[int, int]](), list[tuple[str | None, int]]()
    deepest = [0]  # the most levels so far inside the document, and inside each collection that is open
    for event in YAML(typ="safe", pure=True).parse(text):
        size, depth = int(isinstance(event, events.NodeEvent)), 0
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            deepest.append(0)
        elif isinstance(event, events.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop() + 1
            anchors[anchor] = count - before, depth
        elif isinstance(event, events.AliasEvent):
            holds_itself = any(event.anchor == anchor for anchor, _ in opened)
            size, depth = (1, MOST_NESTING) if holds_itself else anchors.get(event.anchor, (1, 0))
        elif isinstance(event, events.ScalarEvent):
            event.value.encode()  # an escape such as \ud800 is no character, and could not be saved later
        count, deepest[-1] = count + size, max(deepest[-1], depth)
        if len(opened) + depth > MOST_NESTING:
            raise InputError(f"{where}: a file nests {MOST_NESTING} levels at most")
        if count > MOST_VALUES:
            raise InputError(f"{where}: a file holds {MOST_VALUES:,} values at most, with its aliases written out")
