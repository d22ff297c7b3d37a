"""A collection: several suites that run as one, and have one report. Each of them is a part."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness.data.files import read_text
from harness.data.yaml_reader import parse_yaml
from harness.errors import InputError
from harness.schema import Schema, one_or_many, unknown
from harness.suite import registry
from harness.suite.file import MOST_BYTES, built_in_suites, load_suite
from harness.suite.schema import RANDOM, Suite

Overrides = list[tuple[str, Any]]


class Collection(Schema):
    name: str = Field(pattern=r"^\w[\w. -]*$")
    description: str = ""
    suites: Annotated[list[str], one_or_many] = Field(min_length=1, max_length=50)
    time_untrained: bool = False  # a model that `train` has not made yet gets random weights
    shrunk: dict[str, Any] = Field(default_factory=dict)  # dotted keys, for `--weights random` without a GPU
    shrunk_note: str = ""  # what the report then says


def built_in_collections() -> dict[str, Path]:
    return {path.stem: path for path in sorted(registry.catalog().SUITE_FOLDER.glob("collections/*.yaml"))}


def load_collection(name_or_path: str, overrides: Iterable[tuple[str, Any]] = ()) -> Collection | None:
    """`None` where the name is not a collection's. Of `overrides` it takes `suites`; the rest are for the parts."""
    name = name_or_path.lower()
    path = built_in_collections().get(name, Path(name_or_path))
    if name in built_in_suites() or not path.is_file() or path.stat().st_size > MOST_BYTES:
        return None
    data = parse_yaml(read_text(path), str(path))
    if not isinstance(data, dict) or "suites" not in data:
        return None
    collection = Collection.parse({"name": path.stem, **data}, str(path))
    found = [each if each.lower() in built_in_suites() else str(path.parent / each) for each in collection.suites]
    by_name = {Path(each).stem: each for each in found}
    if len(by_name) < len(found):
        raise InputError(f"{path}: two of its suites have one name; list each once, or rename a file")
    chosen = dict(overrides).get("suites", list(by_name))
    chosen = Collection.parse({"name": collection.name, "suites": chosen}, "--set").suites
    for each in chosen:
        if each not in by_name:
            raise InputError(f"--set suites: {unknown('suite', each, list(by_name))}")
    left_out = tuple(f"{each}." for each in by_name if each not in chosen)
    shrunk = {key: value for key, value in collection.shrunk.items() if not key.startswith(left_out)}
    return collection.model_copy(update={"suites": [by_name[each] for each in dict.fromkeys(chosen)], "shrunk": shrunk})


def is_shrunk(collection: Collection, weights: Path | None, has_gpu: Callable[[], bool]) -> bool:
    """Random weights on a CPU can test no claim, so nothing is lost by making them quick."""
    return bool(collection.shrunk) and str(weights).lower() == RANDOM and not has_gpu()


def parts_of(
    collection: Collection, overrides: Overrides, models: str | None, weights: Path | None, has_gpu: Callable[[], bool]
) -> dict[str, Suite]:
    """An override is for one part if it starts with that part's name, and else for every part that it fits."""
    if weights and str(weights).lower() != RANDOM:
        advice = "name a model's weights with --set SUITE.models.NAME.weights=FOLDER"
        raise InputError(
            f"--weights {weights}: {collection.name} has several suites, and that is one's folder; {advice}"
        )
    sources = {Path(each).stem: each for each in collection.suites}
    listed = {name: list(load_suite(source, has_gpu=has_gpu).models) for name, source in sources.items()}
    overrides = [(key, value) for key, value in overrides if key != "suites"]
    wanted = None if models is None else [each.strip() for each in models.split(",")]
    known = list(dict.fromkeys(model for own in listed.values() for model in own))
    for model in [*(wanted or ()), *filter(None, (_model_in(key) for key, _ in overrides))]:
        if model not in known:
            raise InputError(f"{collection.name}: {unknown('model', model, known)}")
    shrinking = list(collection.shrunk.items()) if is_shrunk(collection, weights, has_gpu) else []
    parts = {}
    for name, source in sources.items():
        if chosen := [model for model in listed[name] if wanted is None or model in wanted]:
            smaller, own = (_for_part(name, listed, each) for each in (shrinking, overrides))
            suite = load_suite(source, [*smaller, *own], ",".join(chosen), has_gpu)
            suite = suite.model_copy(update={"on_cpu": suite.on_cpu | dict(smaller)})
            parts[name] = _timing_untrained(suite) if collection.time_untrained else suite
    return parts


def _model_in(key: str) -> str | None:
    return key.split(".")[1] if key.startswith("models.") else None


def _for_part(name: str, models: dict[str, list[str]], overrides: Overrides) -> Overrides:
    prefixes = tuple(f"{each}." for each in models)
    return [
        (key.removeprefix(f"{name}."), value)
        for key, value in overrides
        if key.startswith(f"{name}.") or (not key.startswith(prefixes) and _model_in(key) in (None, *models[name]))
    ]


def _timing_untrained(suite: Suite) -> Suite:
    untrained = {
        name: model.model_copy(update={"weights": RANDOM})
        for name, model in suite.models.items()
        if not model.weights and not (suite.default_weights_folder() / name).exists()
    }
    return suite.model_copy(update={"models": suite.models | untrained})
