"""Which cell of one run is which cell of another, when a method's defaults may have changed in between."""

import json
from collections.abc import Sequence
from typing import Any

from harness.store.folder import Run, records

Values = dict[str, Any]


def defaults_of(run: Run) -> dict[str, Values]:
    """Each model's default settings, as far as the run shows them. The `settings` column leaves them out."""
    cells, defaults = records(run.results[["cell", "model", "settings"]]), dict[str, Values]()
    for model in dict.fromkeys(cell["model"] for cell in cells):
        given = {cell["cell"]: json.loads(cell["settings"]) for cell in cells if cell["model"] == model}
        if resolved := run.info.get("cell_settings"):
            values = [each for cell in given for each in resolved[cell].items()]
        else:  # all that is known is what the suite stated
            entries = run.info.get("suite", {}).get("models", {}).get(model, {}).get("settings", [])
            values = [(key, each) for entry in entries for key, own in entry.items() for each in _listed(own)]
        others = {(key, _text(value)) for own in given.values() for key, value in own.items()}
        defaults[model] = {key: value for key, value in values if (key, _text(value)) not in others}
    return defaults


def renamed(olds: Sequence[str], old_defaults: Values, news: Sequence[str], new_defaults: Values) -> dict[str, str]:
    """What each old `settings` text of one model is called under the new defaults.

    That is the new cell with the same resolved settings. Failing that, it is one that differs only in settings that
    both cells left to the default, since users of the default get that change.
    """
    if old_defaults == new_defaults:
        return {old: old for old in olds}
    moved = {key: value for key, value in old_defaults.items() if new_defaults.get(key, value) != value}
    parsed = {text: json.loads(text) for text in (*olds, *news)}

    def agree(old: str, new: str, also: Values) -> bool:
        then, now = old_defaults | parsed[old], new_defaults | parsed[new]
        return all(then.get(key, ...) == now.get(key, ...) for key in parsed[old] | parsed[new] | also)

    names: dict[str, str] = {}
    free, olds = list(news), sorted(olds, key=len, reverse=True)  # what is stated is surer than what is not
    for also in (moved, {}):
        for old in (each for each in olds if each not in names):
            if new := next((each for each in free if agree(old, each, also)), None):
                names[old] = new
                free.remove(new)
    for old in (each for each in olds if each not in names):
        name = json.dumps(moved | parsed[old], sort_keys=True)
        names[old] = json.dumps(parsed[old] | {"defaults": "earlier"}) if name in names.values() else name
    return names


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    """A suite's 0 is a cell's 0.0."""
    return repr(float(value) if isinstance(value, int) else value)
