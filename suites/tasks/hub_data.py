"""One split of a hub data set: from the hub or, where that is out of reach, from the cache of `datasets`."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.schema import unknown
from harness.system.atomic import write_json
from suites.tasks.release import unreachable


def load_split(repository: str, config: str | None, revision: str | None, split: str) -> Any:
    from datasets import load_dataset, load_dataset_builder

    name = {"path": repository, "name": config, "revision": revision}
    # Without the hub, `datasets` finds only what was loaded whole. A label beside a split's files says what they are.
    label = f"ncm-bench-{hashlib.sha256(json.dumps([name, split]).encode()).hexdigest()[:16]}.json"
    try:
        try:
            builder = load_dataset_builder(**name)
        except Exception:
            if (labelled := _labelled(label)) is None:
                raise
            return labelled
        if not (files := builder.config.data_files):  # the builder of a cached copy
            return _labelled(label) or _cached_whole(builder, revision, split)
        if split not in files:
            raise InputError(f"{repository}: {unknown('split', split, list(map(str, files)))}")
        # Asking for a split alone downloads all the others too; naming its files doesn't.
        rows = load_dataset(**name, data_files={split: list(files[split])}, split=split, verification_mode="no_checks")
    except InputError:
        raise
    except Exception as error:  # the errors of `datasets` and of the hub client share no base class
        raise unreachable(repository, error, "data") from None
    if paths := [Path(each["filename"]) for each in rows.cache_files]:
        with suppress(OSError):  # a team's cache may be read-only
            write_json(paths[0].with_name(label), [path.name for path in paths])
    return rows


def _labelled(label: str) -> Any:
    """What the same request gave the last time that it reached the hub."""
    from datasets import Dataset, concatenate_datasets, config

    found = Path(config.HF_DATASETS_CACHE).expanduser().glob(f"*/*/*/*/{label}")
    if (last := max(found, key=lambda path: path.stat().st_mtime, default=None)) is None:
        return None
    return concatenate_datasets([Dataset.from_file(str(last.parent / name)) for name in json.loads(last.read_bytes())])


def _cached_whole(builder: Any, revision: str | None, split: str) -> Any:
    """`datasets` offers its latest copy, whichever revision is asked for."""
    commit = Path(builder.cache_dir).name
    if revision not in (None, "main") and not commit.startswith(str(revision)):
        raise LookupError(f"the cache has commit {commit[:12]}, which is not known to be revision {revision}")
    return builder.as_dataset(split=split)
