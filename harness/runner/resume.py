"""Whether a stopped run is the one that is asked for again, and the cells that it had settled on."""

import json
import re
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.runner.plan import Plan, with_cells, with_searched_cells
from harness.store.protocol import DATA_LOCATIONS
from harness.suite.cell import CellSpec
from harness.workers.executor import WORKER_TERMS

_MOST_SHOWN = 6
_FREE_TO_CHANGE = ("description", "workers", "time_limit", "thresholds", "only", "models", "task")


def check_same(before: dict[str, Any], now: dict[str, Any], folder: Path) -> None:
    """Both are a run's `info`. Files may move, since their contents are hashed.

    Devices are compared only once `now` has its workers.
    """
    before, now = _terms(before), _terms({"hardware": before["hardware"]} | json.loads(json.dumps(now)))
    if changed := [name for name in now | before if before.get(name) != now.get(name)]:
        shown = [_change(name, before.get(name), now.get(name)) for name in changed[:_MOST_SHOWN]]
        shown += [f"and {len(changed) - len(shown)} more"] * (len(changed) > len(shown))
        fixes = dict.fromkeys(_fix(name, before.get(name)) for name in changed)
        raise InputError(
            f"{folder} cannot be resumed, because this has changed since it began: {'; '.join(shown)}. "
            f"To go on, {' and '.join(fixes)}. Or start a new run in another --out."
        )


def _change(name: str, before: Any, now: Any) -> str:
    """Of a mapping, only the keys that differ."""
    if isinstance(before, dict) and isinstance(now, dict):
        keys = [key for key in before | now if before.get(key) != now.get(key)]
        before, now = ({key: each.get(key) for key in keys} for each in (before, now))
    return f"{name}, from {_shown(before)} to {_shown(now)}"


def _shown(value: Any) -> str:
    return re.sub(r"\b([0-9a-f]{12})[0-9a-f]{52}\b", r"hash \1", json.dumps(value, ensure_ascii=False))


def _fix(name: str, before: Any) -> str:
    if name == "the device":
        return f"run it on a machine with {_shown(before)}"
    if name in ("the engine", "the precision"):  # the suite's own are compared apart, so `auto` chose these
        return "run it on the kind of machine that it began on"
    if name == "the version of torch":
        return f"install torch {before}"
    if name.startswith(("the code", "the data", "the weights")):
        return f"put back {name} that it began with"
    return "give the suite and options that it began with"


def cells_to_keep(plan: Plan) -> list[dict[str, Any]]:
    return [{key: getattr(cell, key) for key in ("model", "settings", "batch_size", "beside")} for cell in plan.cells]


def with_kept_cells(plan: Plan, cells: list[dict[str, Any]]) -> Plan:
    """Budgets choose by measured times, so choosing again might give other cells."""

    def spec(cell: dict[str, Any]) -> CellSpec:
        settings_type = plan.models[cell["model"]].checkpoint.method_type.settings_type
        return CellSpec(cell["model"], settings_type.parse(cell["settings"], cell["model"]), cell["batch_size"])

    searched = {spec(cell): cell["beside"] for cell in cells if cell.get("beside") is not None}
    return with_searched_cells(with_cells(plan, [each for each in map(spec, cells) if each not in searched]), searched)


def _terms(info: dict[str, Any]) -> dict[str, Any]:
    suite = info["suite"]
    terms = {f"the suite's {key}": value for key, value in suite.items() if key not in _FREE_TO_CHANGE}
    terms |= {f"task.{key}": value for key, value in suite["task"].items() if key not in (*DATA_LOCATIONS, "kind")}
    terms |= {"the data": info["task"]["data_hash"], "the list of models": list(info["models"])}
    for name, model in info["models"].items():
        terms[f"the weights of {name}"] = {"weights": model["weights_hash"], "tokenizer": model["tokenizer_hash"]}
        terms[f"the entry of {name}"] = {key: suite["models"][name][key] for key in ("settings", "task")}
        terms[f"the chat template of {name}"] = model.get("chat")
        terms[f"the config of {name}"] = model["config"]
        terms[f"the method of {name}"] = model["method"].rpartition(":")[2]
    terms |= {"the code": info["code_hash"], "the version of torch": info["versions"]["torch"]}
    return terms | {f"the {key}": info["hardware"][0][key] for key in WORKER_TERMS}
