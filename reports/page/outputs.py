"""Outputs side by side: every model's best cell on the run's first inputs, so that nothing is picked for its looks."""

from dataclasses import dataclass

from harness.store.columns import rank
from harness.store.folder import Run, records
from reports.cells import NamedCell, group
from reports.page.boards import Board, answer_board, puzzle_board

INPUTS_SHOWN, MODELS_SHOWN = 4, 12


@dataclass(frozen=True)
class Card:
    title: str
    text: str
    board: Board | None
    cell: NamedCell | None = None  # `None` on an input or a reference


def side_by_side(run: Run, cells: list[NamedCell]) -> list[list[Card]]:
    """A row of cards for each input."""
    metric, sudoku = run.info["task"]["metric"], run.info["task"]["metric"] == "solved"
    sampled = set(run.samples["cell"].unique())
    by_model = group((cell for cell in cells if cell["cell"] in sampled), lambda cell: cell["model"])
    best = [min(some, key=lambda cell: rank(cell.row, metric)) for some in by_model.values()][:MODELS_SHOWN]
    samples = run.samples[run.samples["cell"].isin([cell["cell"] for cell in best])].drop_duplicates(["cell", "index"])
    rows = []
    for index in sorted(samples["index"].unique())[:INPUTS_SHOWN]:
        answers = {sample["cell"]: sample for sample in records(samples[samples["index"] == index])}
        first = next(iter(answers.values()))
        prompt, reference = first["input"] or "", first["reference"]
        cards = [Card("Input", prompt, puzzle_board(prompt) if sudoku else None)] if prompt else []
        texts: list[tuple[str, str, NamedCell | None]] = [("Reference", reference, None)] if reference else []
        texts += [(cell.model, answers[cell["cell"]]["output"] or "", cell) for cell in best if cell["cell"] in answers]
        cards += [
            Card(title, text, answer_board(prompt, text, reference) if sudoku else None, cell)
            for title, text, cell in texts
        ]
        rows.append(cards)
    return rows


def trajectories(run: Run, cells: list[NamedCell]) -> list[tuple[NamedCell, list[Card]]]:
    """For each traced cell, a card for each step shown of the first input."""
    by_number, found = {cell["cell"]: cell for cell in cells}, []
    for trace in run.info.get("trajectories", []):
        first = records(run.samples[run.samples["cell"] == trace["cell"]].head(1))[0]
        sudoku = run.info["task"]["metric"] == "solved"
        cards = [
            Card(f"Step {step}", text, answer_board(first["input"], text, first["reference"]) if sudoku else None)
            for step, text in trace["steps"].items()
        ]
        found.append((by_number[trace["cell"]], cards))
    return found
