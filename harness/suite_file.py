"""Reading a suite file, with the file that it extends and the command line's overrides."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import yaml

from harness import registry
from harness.errors import InputError
from harness.files import read_text
from harness.schema import unknown
from harness.suite import RANDOM, Suite

MOST_BYTES, MOST_VALUES, MOST_NESTING = 2**20, 50_000, 20

# Keys that change what a published figure was measured on. Where the data lies does not.
_DEPARTURE = re.compile(r"task(?!\.(data|release)\b)|network|train|split|models")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"key '{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def built_in_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted(registry.catalog().SUITE_FOLDER.glob("*.yaml"))}


def has_gpu_here() -> bool:
    import torch  # takes a second, which a suite without `on_cpu` need not wait for

    return torch.cuda.is_available()


def load_suite(
    name_or_path: str,
    overrides: Iterable[tuple[str, Any]] = (),
    models: str | None = None,
    has_gpu: Callable[[], bool] = has_gpu_here,
) -> Suite:
    """`overrides` are dotted keys with their values. `models` is a comma-separated selection."""
    path, overrides = _find(name_or_path, Path()), list(overrides)
    data = _read(path, ())
    if isinstance(data.get("claims"), dict):
        departures = [f"--set {key}" for key, _ in overrides if _DEPARTURE.match(key)]
        own = data["claims"].get("departures") or []
        data["claims"] = data["claims"] | {"departures": [*own, *departures] if isinstance(own, list) else own}
    if isinstance(data.get("on_cpu"), dict):
        overrides = [("on_cpu", {}), *overrides] if has_gpu() else [*data["on_cpu"].items(), *overrides]
    for key, value in overrides:
        if str(key).count(".") >= MOST_NESTING:
            raise InputError(f"{path}: a dotted key nests {MOST_NESTING} levels at most")
        data = _with_value(data, str(key).split("."), value)
    suite = Suite.parse(data, str(path))
    chosen = suite.only or list(suite.models) if models is None else [name.strip() for name in models.split(",")]
    for name in chosen:
        if name not in suite.models:
            raise InputError(f"{path}: {unknown('model', name, list(suite.models))}")
    return suite.model_copy(update={"models": {name: suite.models[name] for name in chosen}})


def _find(name_or_path: str, folder: Path) -> Path:
    path = built_in_suites().get(name_or_path.lower(), folder / name_or_path)
    if not path.suffix and not path.is_file():
        raise InputError(f"{unknown('suite', name_or_path, list(built_in_suites()))} (or give a YAML file)")
    return path


def _read(path: Path, extenders: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in extenders:
        raise InputError(f"{path}: it extends itself; remove an `extends`")
    if len(extenders) > MOST_NESTING:
        raise InputError(f"{extenders[0]}: a chain of `extends` takes {MOST_NESTING} files at most")
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path}: a suite file takes 1 MiB at most; data goes in files that its `task` names")
    data = _parse_yaml(read_text(path), str(path))
    if not isinstance(data, dict) or not isinstance(data.get("models", {}), dict):
        raise InputError(f"{path}: a suite is a YAML mapping with a `task` and a mapping of `models`")
    data.setdefault("name", re.sub(r"[^\w.-]+", "_", path.stem).lstrip(".-"))
    data["models"] = {name: _anchor_paths(entry or {}, path.parent) for name, entry in data.get("models", {}).items()}
    if "task" in data:
        data["task"] = _anchor_task(data["task"], path.parent)
    if "extends" not in data:
        return data
    base = _read(_find(str(data.pop("extends")), path.parent), (*extenders, path.resolve()))
    if isinstance(base.get("task"), dict):
        base["task"].setdefault("name", base["name"])
    if base.get("claims") and "claims" not in data:
        del base["claims"]  # they were made of another suite
    return _merged(base, data)


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge, but for a model's settings and a suite's claims. Any other value replaces the base's."""
    both = [key for key in own if isinstance(own[key], dict) and isinstance(base.get(key), dict)]
    return base | own | {key: _merged(base[key], own[key]) for key in both if key not in ("settings", "claims")}


def parse_assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write it as key=value")
    return key.strip(), _parse_yaml(value, f"--set {text}")


def _parse_yaml(text: str, where: str) -> Any:
    try:
        _check_size(text, where)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{where}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{where}: not valid YAML: {error}") from None


def _check_size(text: str, where: str) -> None:
    """Counts values as they would be with every alias written out, without writing any out."""
    count, anchors, opened = 0, dict[str | None, tuple[int, int]](), list[tuple[str | None, int]]()
    deepest = [0]  # the most levels so far inside the document, and inside each collection that is open
    for event in yaml.parse(text, yaml.SafeLoader):
        size, depth = int(isinstance(event, yaml.NodeEvent)), 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            deepest.append(0)
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop() + 1
            anchors[anchor] = count - before, depth
        elif isinstance(event, yaml.AliasEvent):
            holds_itself = any(event.anchor == anchor for anchor, _ in opened)
            size, depth = (1, MOST_NESTING) if holds_itself else anchors.get(event.anchor, (1, 0))
        count, deepest[-1] = count + size, max(deepest[-1], depth)
        if len(opened) + depth > MOST_NESTING:
            raise InputError(f"{where}: a suite nests {MOST_NESTING} levels at most")
        if count > MOST_VALUES:
            raise InputError(f"{where}: a suite holds {MOST_VALUES:,} values at most, with its aliases written out")


def _with_value(data: Any, keys: list[str], value: Any) -> Any:
    """A copy of `data` with `value` under the nested `keys`, so that YAML aliases of it keep their own values."""
    if not keys:
        return value
    if data and isinstance(data, list):  # a model's settings: the key is set in each entry
        return [_with_value(each, keys, value) for each in data]
    data = data if isinstance(data, dict) else {}
    return {**data, keys[0]: _with_value(data.get(keys[0]), keys[1:], value)}


def _anchored(path: Any, folder: Path) -> Any:
    return str(folder / Path(path).expanduser()) if isinstance(path, str) else path


def _anchor_task(task: Any, folder: Path) -> Any:
    """A judge or a tokenizer may be a hub id, so it is a path only if there is one of its name."""
    if not isinstance(task, dict):
        return task

    def if_there(name: Any) -> Any:
        return _anchored(name, folder) if isinstance(name, str) and (folder / name).exists() else name

    task = task | {key: _anchored(task[key], folder) for key in ("data", "test", "train", "release") if key in task}
    if ".py:" in str(task.get("kind")):
        task["kind"] = _anchored(task["kind"], folder.resolve())
    if "judge" in task:
        task["judge"] = if_there(task["judge"])
    if isinstance(task.get("tokenizer"), dict) and "hub" in task["tokenizer"]:
        task["tokenizer"] = task["tokenizer"] | {"hub": if_there(task["tokenizer"]["hub"])}
    return task


def _anchor_paths(entry: Any, folder: Path) -> Any:
    """Paths in a suite file start from its folder."""
    if not isinstance(entry, dict):
        return entry
    entry = dict(entry)
    if isinstance(weights := entry.get("weights"), str):
        entry["weights"] = RANDOM if weights.lower() == RANDOM else _anchored(weights, folder)
    if ".py:" in str(entry.get("method")):
        entry["method"] = _anchored(entry["method"], folder.resolve())
    return entry | ({"task": _anchor_task(entry["task"], folder)} if "task" in entry else {})
