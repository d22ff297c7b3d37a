"""What two runs must share, beyond their cells' own columns, for their numbers to be set side by side."""

import re
from typing import Any

from harness.store.folder import Run

DATA_LOCATIONS = ("name", "data", "test", "train", "release", "hub", "files")  # of the data, whose content is hashed
_LEFT_OUT = (*DATA_LOCATIONS, "other_judges")  # those judges score no column
# A count of texts, and the tokenizer that a ROUGE signature means where it names none.
_BESIDE_THE_POINT = r"\|texts-too-short:\d+|\|tok:ascii"
# What a run that does not record one of these keys did.
_SWITCHED_OFF = {
    "task.template": "{source}",
    "task.shots": 0,
    "task.chat": False,
    "task.stop": [],
    "task.answer": {"pattern": None, "match": "last", "ignore": []},
    "task.strict_answer": None,
    "task.scores": ["gen_ppl"],
}


def comparison_terms(run: Run) -> dict[str, Any]:
    """The protocol, with what is switched off and with each model's chat template."""
    chats = {f"the chat template of {name}": model.get("chat") for name, model in run.info["models"].items()}
    return _SWITCHED_OFF | protocol(run) | chats


def protocol(run: Run) -> dict[str, Any]:
    """What all runs of one series in a history share. A key that is switched off is as good as absent."""
    return {key: value for key, value in _stated(run).items() if _SWITCHED_OFF.get(key, ...) != value}


def _stated(run: Run) -> dict[str, Any]:
    info, suite = run.info, run.info.get("suite", {})
    signatures = {name: re.sub(_BESIDE_THE_POINT, "", text) for name, text in info["signatures"].items()}
    signatures.pop("duplication", None)  # it has no options, and runs that lack it are no less comparable
    return {
        "data": info["task"]["data_hash"][:12],
        **{key: suite.get(key) for key in ("seed", "seeds")},
        **{f"task.{key}": value for key, value in suite.get("task", {}).items() if key not in _LEFT_OUT},
        **{f"the scoring of {name}": text for name, text in signatures.items()},
        "the version of the calibration": info.get("reference_version"),
    }


def hashes_its_data(run: Run) -> bool:
    """A task without prompts has only its real text to hash, which a run reads if it scores a model.

    Runs that store no `cell_settings` left that text out of the hash.
    """
    scored = any(model["trained"] for model in run.info["models"].values())
    return run.info["task"]["conditional"] or (scored and "cell_settings" in run.info)
