"""`run` on a collection: every part is planned first, and then they are measured one after another."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from rich.console import Console

from harness.commands.dry_run import dry_run
from harness.errors import InputError
from harness.runner.job import run_plan
from harness.runner.plan import Plan, make_plan
from harness.store.collection import Contents, part_folder, write_contents
from harness.store.folder import Run
from harness.suite.collection import Collection
from harness.suite.schema import Suite
from harness.workers.executor import Executor

_DOWNLOADS = "It would download"


def contents_of(collection: Collection, parts: dict[str, Suite], shrunk: bool) -> Contents:
    note = f"This run was shrunk, because it has random weights and no GPU. {collection.shrunk_note}".strip()
    return Contents(name=collection.name, description=collection.description, parts=list(parts), notes=[note] * shrunk)


def dry_run_parts(contents: Contents, parts: dict[str, Suite], weights: Path | None) -> Iterator[str]:
    """Each part's cells, and then one list of downloads."""
    downloads: dict[str, list[str]] = {}
    for name, suite in parts.items():
        lines = dry_run(suite, None, weights)
        yield from takewhile(lambda line: not line.startswith(_DOWNLOADS), lines)
        for line in lines:
            downloads.setdefault(line, []).append(name)
    yield from contents.notes
    yield f"{_DOWNLOADS}, where they are not cached:" if downloads else f"{_DOWNLOADS} nothing."
    yield from (f"{line} (for {', '.join(names)})" for line, names in downloads.items())


def run_parts(
    contents: Contents,
    parts: dict[str, Suite],
    weights: Path | None,
    out: Path,
    executor: Executor,
    console: Console,
    profile: bool,
    resume: bool,
) -> Iterator[tuple[Run, Path]]:
    """Each part's run and folder, as it ends."""
    plans = {name: _plan(name, suite, weights) for name, suite in parts.items()}
    write_contents(out, contents)
    for number, name in enumerate(parts, 1):
        plan, folder = plans.pop(name), part_folder(out, name)  # its weights are freed when it ends
        console.print(f"\nPart {number} of {len(parts)}, {name}: {len(plan.cells)} cells, {len(plan.examples)} samples")
        yield run_plan(plan, folder, executor, console, profile, resume), folder


def _plan(name: str, suite: Suite, weights: Path | None) -> Plan:
    try:
        return make_plan(suite, None, weights)
    except InputError as error:
        advice = f"A --set for this part starts with its name: --set {name}.KEY=VALUE. --set suites=[A,B] picks parts."
        raise InputError(f"part {name}: {error}\n{advice}") from None
