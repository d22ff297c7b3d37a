import base64
import io
import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console
from stored_runs import PUZZLE, SOLUTION, Page, cell, run_of, saved, sudoku_run, text_run

from harness.errors import InputError
from reports import formats
from reports.cells import NamedCell
from reports.page import destination
from reports.page.boards import answer_board
from reports.page.outputs import side_by_side
from reports.page.report import render
from reports.terminal.results import print_results

HOSTILE = "_<script>alert(1)</script> $x^$ 5% [/bold]"


def printed(run):
    console = Console(file=io.StringIO(), width=80)
    print_results(run, console)
    return console.file.getvalue()


def test_the_page_is_whole_in_itself_and_says_what_went_wrong_first(tmp_path):
    path = render([saved(tmp_path, sudoku_run(notes=["Tuned on the test split."]))])
    page = Page(path)
    links = [value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")]
    assert all(link.startswith("data:") for link in links) and "url(" not in path.read_text(encoding="utf-8")
    embedded = {base64.b64decode(attributes["src"].split(",")[1]) for tag, attributes in page.tags if tag == "img"}
    assert embedded == {file.read_bytes() for file in (tmp_path / "figures").glob("*.png")}
    assert [file.read_bytes()[:4] for file in (tmp_path / "figures").glob("*.pdf")] == [b"%PDF"] * len(embedded)
    opening = page.text[: page.text.index("Solved % against NFE")]
    for fact in ("out of memory", "thermal slowdown", "3 of 200 outputs empty", "random weights", "Tuned on the test"):
        assert fact in opening
    assert "0 mdlm order=random, steps=12 412 k 12 1.20 1.08\N{EN DASH}1.44 80.00 77.60" in page.text
    assert "412,345 36.0 M 150 T 612" in page.text
    assert page.text.count("ncm (random weights)") == 9  # remarks, captions, four tables, the models and the outputs
    assert sum(attributes.get("class") == "wrong" for _, attributes in page.tags) == 2


def test_hostile_names_stay_text(tmp_path):
    row = cell(HOSTILE, 5, 1.0, {HOSTILE: HOSTILE}, bleu=30.0, warning=HOSTILE, device=HOSTILE)
    run = run_of([row], "bleu", outputs={0: HOSTILE}, name=HOSTILE, notes=[HOSTILE], suite={HOSTILE: HOSTILE})
    page = Page(render([saved(tmp_path, run)]))
    assert "script" not in {tag for tag, _ in page.tags}
    assert page.pieces.count(HOSTILE) >= 4
    assert f"note: {HOSTILE}" in printed(run)


def test_a_plug_in_score_is_plotted_and_listed(tmp_path):
    run = run_of([cell("ar", 5, 1.0, passes=0.0042, passes_low=0.005, passes_high=0.006, style=7.5)], "passes")
    text = Page(render([saved(tmp_path, run)])).text
    assert "Passes against time" in text and "0.0042 0.005\N{EN DASH}0.006 7.50" in text


def test_a_report_never_replaces_that_of_another_run(tmp_path):
    failed = [cell("ar", None, None, status="failed", reason="no memory")]
    one, two = (saved(tmp_path / name, run_of(failed, name=name)) for name in ("one", "two"))
    before = render([one], one).read_bytes()
    render([one], tmp_path / "out")
    for folders, out in [([two], one), ([one, two], one), ([two], tmp_path / "out"), ([one, two], None)]:
        with pytest.raises(InputError, match="--out"):
            render(folders, out)
    assert (one / "report.html").read_bytes() == (tmp_path / "out" / "report.html").read_bytes() == before
    assert [tag for tag, _ in Page(render([one, two], tmp_path / "out")).tags].count("section") == 2


def test_a_report_replaces_only_files_that_it_wrote_and_nobody_changed(tmp_path, monkeypatch):
    run = saved(tmp_path / "run", run_of([cell("ar", None, None, status="failed", reason="no memory")]))
    table, notes = tmp_path / "paper/tables/results-1.tex", tmp_path / "paper/tables/notes.tex"
    table.parent.mkdir(parents=True)
    notes.write_text("mine")

    def assert_kept():
        table.write_text("mine")
        before = {path: path.read_bytes() for path in (tmp_path / "paper").rglob("*.*")}
        with pytest.raises(InputError, match=r"would replace .*results-1\.tex.*--out"):
            render([run], tmp_path / "paper")
        assert {path: path.read_bytes() for path in (tmp_path / "paper").rglob("*.*")} == before

    assert_kept()
    table.unlink()
    render([run], tmp_path / "paper")
    monkeypatch.setattr("reports.tables.exports.as_latex", lambda *_: "of a later release")
    render([run], tmp_path / "paper")
    assert (table.read_text(), notes.read_text()) == ("of a later release", "mine")
    assert_kept()


def test_runs_of_one_name_keep_their_own_figures(tmp_path):
    folders = [saved(tmp_path / day, run_of([cell("ar", 5, 1.0, trained=False)], started=day)) for day in "12"]
    render(folders, tmp_path / "out")
    assert len(list((tmp_path / "out" / "figures").glob("*.png"))) == 2


def test_outputs_come_from_the_best_cell_that_can_be_trusted():
    def chosen(run):
        return [card.cell["cell"] for card in side_by_side(run, NamedCell.all_of(run))[0] if card.cell]

    assert chosen(sudoku_run()) == [3, 7]
    assert chosen(text_run()) == [0]
    assert chosen(run_of([cell("ar", 1, 1.0, gen_ppl=90.0), cell("ar", 2, 1.0, gen_ppl=60.0)], "gen_ppl")) == [1]


def test_wrong_squares():
    def wrong(*texts):
        return [at for at, square in enumerate(itertools.chain(*answer_board(*texts).rows)) if square.wrong]

    assert wrong(PUZZLE, "133" + SOLUTION[3:], SOLUTION) == [1]
    assert wrong(PUZZLE, "133" + SOLUTION[3:], None) == [1, 2, 13]
    assert wrong("0" * 36, SOLUTION.translate(str.maketrans("12", "21")), SOLUTION) == []
    assert answer_board(PUZZLE, SOLUTION[1:], SOLUTION) is None
    nine = "/".join(("123456789" * 2)[shift : shift + 9] for shift in (0, 3, 6, 1, 4, 7, 2, 5, 8))
    assert wrong("0" * 81, nine, None) == []
    assert wrong("9" + "0" * 80, nine[:-1] + "0", None) == [0, 80]


def test_the_console_keeps_every_digit_in_80_columns():
    text = printed(text_run())
    assert max(map(len, text.splitlines())) <= 80 and "\N{HORIZONTAL ELLIPSIS}" not in text
    assert re.search(r"duo steps=1024, temperature=1.0 +1,024 +1,234 +1,111.1,481 +654,321", text)
    assert re.search(r"duo steps=1024, +101.25 +98.21.103.28 +4.20 +4.07.4.28 +2.00", text)
    assert re.search(r"Real text +53.50 +53.40.53.60 +4.31 +4.21.4.41 +1.50", text)
    assert "warning: Cell 1, duo steps=8, temperature=0.1: collapse" in text


def test_the_console_marks_what_cannot_be_trusted():
    text = printed(sudoku_run())
    assert re.search(r"steps=24 .*\s+INVALID", text) and "ar FAILED" in text and "ncm (random weights)" in text
    assert "failed: Cell 6, ar: out of memory" in text


@pytest.mark.parametrize(
    ("write", "value", "text"),
    [
        (formats.amount, 0.000512, "0.000512"),
        (formats.amount, 99.96, "100"),
        (formats.count, 100.0, "100"),
        (formats.count, 0, "0"),
        (formats.count, 17.25, "17.25"),
        (formats.scaled, 999_600, "1.00 M"),
        (formats.mebibytes, 3 * 2**29, "1,536 MiB"),
    ],
)
def test_numbers(write, value, text):
    assert write(value) == text


def test_reports_import_nothing_heavy():
    script = "import sys, reports.page.report, reports.terminal.results; "
    script += "assert not {'torch', 'mlflow', 'ray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])


def test_a_new_report_removes_the_files_that_only_the_last_one_had(tmp_path):
    old = {name: name.encode() for name in ("paper.tex", "tables/gone.csv", "tables/edited.csv", "figures/gone.pdf")}
    listed = " ".join(destination.fingerprint(*each) for each in old.items())
    destination.write_report(tmp_path, old, f'<meta name="ncm-bench-files" content="{listed}">')
    for name in ("edited.csv", "mine.csv"):
        (tmp_path / "tables" / name).write_text("the user's")
    destination.write_report(tmp_path, {"paper.tex": b"new"}, "")
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["edited.csv", "mine.csv"]
