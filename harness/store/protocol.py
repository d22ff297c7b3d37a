"""What two runs must share, beyond their cells' own columns, for their numbers to be set side by side."""

import re
from typing import Any

from harness.store.folder import Run

DATA_PLACES = ("name", "data", "test", "train", "release", "hub", "files")  # of the data, whose content is hashed


def protocol(run: Run) -> dict[str, Any]:
    info, suite = run.info, run.info.get("suite", {})
    signatures = {name: re.sub(r"\|texts-too-short:\d+", "", text) for name, text in info["signatures"].items()}
    return {
        "data": info["task"]["data_hash"][:12],
        **{key: suite.get(key) for key in ("seed", "seeds")},
        **{f"task.{key}": value for key, value in suite.get("task", {}).items() if key not in DATA_PLACES},
        **{f"the scoring of {name}": text for name, text in signatures.items()},
        "the version of the reference workload": info.get("reference_version"),
    }
