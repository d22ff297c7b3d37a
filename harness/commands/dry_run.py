"""What a run would do, told without downloading anything."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from harness.runner.plan import make_plan
from harness.suite.cell import describe_cell
from harness.suite.schema import RANDOM, Suite
from harness.weights.choice import shape_giver, weights_of
from harness.weights.opening import on_hub


def dry_run(suite: Suite, input_file: str | None, weights: Path | None) -> Iterator[str]:
    """A suite that needs nothing from the hub is checked in full, weights and data too."""
    sources = {name: weights_of(suite, name, weights) for name in suite.models}
    opened = {name: shape_giver(suite, name) if source == RANDOM else source for name, source in sources.items()}
    downloads = [f"{name}: {hub}" for name, source in opened.items() if source and (hub := on_hub(source))]
    drafts = {name: model.draft and on_hub(model.draft) for name, model in suite.models.items()}
    downloads += [f"{name}'s draft: {hub}" for name, hub in drafts.items() if hub]
    for name, source in sources.items():
        task = suite.make_task(name)
        task = task.with_input(input_file) if input_file and not suite.models[name].task else task
        downloads += task.downloads(suite.split, scored=source != RANDOM)
    if downloads:
        grids = {name: model.setting_grid(f"models.{name}.settings") for name, model in suite.models.items()}
        pairs = product(dict.fromkeys(suite.batch_sizes), grids)
        labels = [describe_cell(name, settings, size) for size, name in pairs for settings in grids[name]]
    else:
        labels = [cell.label for cell in make_plan(suite, input_file, weights).cells]
    yield f"{suite.name}: {len(labels)} cells, {suite.repeats} repeats"
    yield from (f"{number:>3} {label}" for number, label in enumerate(labels))
    if suite.budgets:
        yield "The budgets add the cells that they choose on validation inputs."
    if suite.search and len(suite.models) > 1:
        yield "The search for matched quality may add cells."
    yield "It would download, where they are not cached:" if downloads else "It would download nothing."
    yield from (f"    {each}" for each in dict.fromkeys(downloads))
