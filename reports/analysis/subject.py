"""The model whose speed-ups lead a report."""

from dataclasses import replace

from harness.errors import InputError
from harness.schema import unknown
from harness.store.folder import Run


def subject_of(run: Run) -> str:
    """A run that stores none leads with its first model."""
    return run.info.get("subject") or next(iter(run.info["models"]), "")


def with_subject(runs: list[Run], name: str | None) -> list[Run]:
    """A run without that model keeps its own subject."""
    known = list(dict.fromkeys(model for run in runs for model in run.info["models"]))
    if name is not None and name not in known:
        raise InputError(f"--subject: {unknown('model', name, known)}")
    return [replace(run, info=run.info | {"subject": name}) if name in run.info["models"] else run for run in runs]
