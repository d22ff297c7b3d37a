"""The LaTeX tables and `paper.tex`. Widths are checked by LaTeX itself."""

import re
import shutil
import subprocess

import pytest
from stored_runs import NAME, cell, claimed, full_run, run_of, saved, text_run

from harness.errors import InputError
from reports.analysis.study import Study
from reports.page.attachments import Attachments
from reports.page.report import render
from reports.tables.comparisons import comparison_tables
from reports.tables.latex import as_latex
from reports.tables.results import main_tables, result_columns, result_tables

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")


def tables_of(run):
    study = Study.of(run)
    every = [*main_tables(study), *comparison_tables(study), *result_tables(run, study.cells, result_columns(run))]
    return {table.name: table for table in every}


def latex_of(run, name):
    return as_latex(tables_of(run)[name], name).replace(r"\allowbreak{}", "").replace("~", " ")


def bold(latex):
    return re.findall(r"\\textbf\{(.*?)\}", latex)


def compiled(folder):
    words = ["pdflatex", "-draftmode", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0 and not re.search("Overfull|too large", done.stdout), done.stdout
    return done.stdout


def test_the_main_table_has_each_model_at_its_best_and_a_caption_that_stands_alone():
    cells = [
        cell("ncm", 5, 1.0, {"adjacency_penalty": 2}, bleu=20.0),
        cell("duo", 9, 2.0, {"steps": 8}, bleu=15.0),
        cell("duo", 17, 4.0, {"steps": 16}, bleu=21.0),
        cell("duo", 33, 0.1, {"steps": 32}, bleu=30.0, status="invalid"),
    ]
    run = run_of([each | {"device": "H100"} for each in cells], "bleu", suite={"models": {"duo": {"label": "DUO"}}})
    run.info["models"]["duo"]["parameters"] = 139_000_000
    latex = latex_of(run, "main-1")
    assert latex.startswith(r"\begin{table}") and "DUO (steps=16) & 139 M & 17 &" in latex and "steps=8" not in latex
    assert re.search(r"\\caption\{.*toy on H100; batch size 8.*With repetition penalties: ncm\.", latex)
    assert re.search(r"Params & NFE.*downarrow.* & Time.*downarrow.* & .*BLEU.*uparrow", latex)
    assert bold(latex) == ["5", "1.00", "21.00"]
    assert bold(latex_of(run, "results-1")) == ["5", "1.00", "21.00"]  # never the invalid cell


def test_the_main_table_of_a_text_task_keeps_entropy_beside_gen_ppl_in_one_column():
    cells = [
        cell("ncm", 12, 0.162, gen_ppl=93.1, entropy=4.28, repetition=1.5),
        *(
            cell("duo", n + 1, n / 9, {"steps": n}, gen_ppl=2e4 / n + 90, entropy=4.3, repetition=12.5)
            for n in (8, 1024)
        ),
    ]
    run = run_of(cells, "gen_ppl", suite={"models": {"duo": {"label": "Distilled DUO"}}})
    run.info["models"]["duo"]["parameters"] = 139_000_000
    latex = latex_of(run, "main-1")
    assert latex.count(r"\begin{table}") == 1 and "139 M & 1,025 & 114 & 109.53 & 4.30 & 12.50" in latex


def test_a_collapsed_sampler_is_not_in_bold_and_entropy_has_no_direction():
    latex = latex_of(text_run(), "results-1")
    assert not bold(latex) and "collapse" in latex and "Entropy &" in latex


def test_the_best_is_found_within_each_budget():
    cells = [
        cell(model, nfe, 1.0, {"steps": nfe}, solved=nfe * worth)
        for nfe in (2, 5)
        for model, worth in [("a", 9.0), ("b", 8.0)]
    ]
    terms = {"unit": "nfe", "batch_size": 8, "least": {"a": 2, "b": 2}}
    budgets = [terms | {"limit": nfe, "choices": {"a": [first], "b": [first + 1]}} for nfe, first in [(2, 0), (5, 2)]]
    assert bold(latex_of(run_of(cells, budgets=budgets), "budgets-batch-8")) == ["18.00", "45.00"]


def test_claims_on_different_measures_do_not_compete():
    claims = claimed("bleu", 20.0)
    claims["rows"] += claimed("chrf", 45.0)["rows"]
    latex = latex_of(run_of([cell("ncm", 5, 1.0, bleu=20.0, chrf=44.0)], "bleu", claims=claims), "claims")
    assert "44.00" in latex and not bold(latex) and "arrow" not in latex


def test_a_constant_column_goes_into_the_caption():
    caption, body = latex_of(run_of([cell("a", 5, 1.0), cell("b", 5, 2.0)]), "results-1").split(r"\toprule")
    assert "Parameters 412 k; NFE 5." in caption
    assert body.splitlines()[1] == r"Model & Seconds\,${\downarrow}$ \\"


@pytest.mark.parametrize("name", ["paper.tex", "tables/results-1.tex"])
def test_a_file_that_the_user_edited_is_not_replaced_even_in_the_runs_folder(tmp_path, name):
    saved(tmp_path, run_of([cell("ar", None, None, status="failed", reason="no memory")]))
    render([tmp_path])
    render([tmp_path])
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"would replace .*{name}"):
        render([tmp_path])
    assert (tmp_path / name).read_text() == "mine"


@needs_latex
def test_the_paper_includes_every_table_and_figure_and_has_no_overfull_box(tmp_path):
    render([saved(tmp_path, run_of([cell(NAME, 5, None, solved=9.0), cell("ar", 9, None, solved=5.0)]))])
    compiled(tmp_path)
    included = re.findall(r"\\(?:input|includegraphics)\{(.*)\}", (tmp_path / "paper.tex").read_text())
    files = [*tmp_path.glob("tables/*.tex"), *tmp_path.glob("figures/*.pdf")]
    assert {tmp_path / name for name in included} == set(files) and len(files) == 3


@needs_latex
def test_tables_fit_in_the_widest_common_font_however_many_and_long_their_contents(tmp_path):
    scores = ["gen_ppl", "entropy", "repetition", "duplication", "bleu", "bleu_lower", "chrf", "rouge_1", "joules"]
    names = ["W" * 60, "λ-模型 é \x07 \\input{x} ~^_#&", "A transformer with a label that goes on for very long", NAME]
    cells = [
        cell(name, 1000 + steps, 1234.5 * steps, {"steps": steps, "frequency_penalty": 11.5}, warning=warning)
        | dict.fromkeys(scores, 1000.25 + steps + 7 * number)
        for number, name in enumerate(names)
        for steps, warning in enumerate([None] * 8 + ["the entropy is far under that of real text"], 1)
    ]
    attachments, narrow = Attachments(), []
    for prefix, run in {"a-": run_of(cells, "gen_ppl"), "b-": full_run(), "c-": text_run()}.items():
        attachments.add_section(NAME)
        for table in tables_of(run).values():
            name = attachments.add_table(table, prefix)
            narrow += [name] * table.narrow
    (tmp_path / "tables").mkdir()
    for name, data in attachments.files().items():
        (tmp_path / name).write_bytes(
            data.replace(rb"\usepackage{times}", b"").replace(rb"\usepackage[T1]{fontenc}", b"")
        )
    compiled(tmp_path)  # a table wider than its column, or than the page, would be an overfull box
    assert len(narrow) == 3 and not any("table*" in (tmp_path / f"tables/{name}.tex").read_text() for name in narrow)
    assert "continued" in (tmp_path / "tables/a-results-1.tex").read_text()
