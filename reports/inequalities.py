"""How two cells differ in what a budget or a clock does not hold equal."""

from harness.store.columns import EQUAL_WITHIN, tricks_of
from harness.store.folder import Run
from reports import formats
from reports.cells import Cell


def differences(run: Run, cell: Cell, other: Cell) -> str:
    """Parameters, training and decoding tricks, each as `cell`'s against `other`'s."""
    models = [run.info["models"][each["model"]] for each in (cell, other)]
    amounts = {"parameters": [model["parameters"] for model in models]}
    if all(model["trained"] for model in models):
        amounts["training tokens"] = [(model["training"] or {}).get("positions") for model in models]
    parts = [
        f"{name} {' against '.join(formats.scaled(each) if each else 'unknown' for each in (ours, theirs))}"
        for name, (ours, theirs) in amounts.items()
        if not (ours and theirs) or abs(ours - theirs) > EQUAL_WITHIN * max(ours, theirs)
    ]
    tricks = [tricks_of(each.settings) for each in (cell, other)]
    if tricks[0] != tricks[1]:
        parts.append(" against ".join(formats.listed(own) or "plain decoding" for own in tricks))
    text = "; ".join(parts) or "none in parameters, training or decoding"
    return f"{text[0].upper()}{text[1:]}."
