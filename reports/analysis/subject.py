"""The model whose speed-ups lead a report."""

from dataclasses import replace

from harness.errors import InputError
from harness.schema import unknown
from harness.store.folder import Run


def subject_of(run: Run) -> str:
    """A run that stores none leads with its first model."""
    return run.info.get("subject") or next(iter(run.info["models"]), "")


def with_subject(run: Run, name: str | None) -> Run:
    if name is None:
        return run
    if name not in run.info["models"]:
        raise InputError(f"--subject: {unknown('model', name, list(run.info['models']))}")
    return replace(run, info=run.info | {"subject": name})
