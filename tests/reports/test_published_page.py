"""A report with every kind of figure and table: in a browser, and in the files that go into a paper."""

import csv
import itertools
import shutil

import matplotlib.style
import matplotlib.text
import pytest
from stored_runs import PUZZLE, SOLUTION, cell, claimed, run_of, saved

from reports.analysis.study import Study
from reports.figures.canvas import STYLE
from reports.figures.comparisons import comparison_plots
from reports.figures.measures import plots
from reports.figures.series import method_looks
from reports.page.report import render

NAME = "=1+1 <script>alert(1)</script> $x^$ 5%"


def full_run(**info):
    cells = [
        cell("ncm", 5, 1.0, solved=95.0),
        cell(NAME, 9, 2.0, {"steps": 8}, solved=96.0, method="duo"),
        cell("ar", 36, 3.0, solved=80.0),
        cell("ncm", 5, 0.9, batch_size=64, solved=95.0),
        cell("ar", 36, 0.5, batch_size=64, solved=80.0),
    ]
    budget = {"unit": "nfe", "limit": 9, "batch_size": 8, "choices": {"ncm": [0], NAME: [1], "ar": []}}
    return run_of(
        [each | {"device": "AMD EPYC CPU, 2 threads", "precision": "bfloat16"} for each in cells],
        outputs={1: NAME},
        budgets=[budget | {"least": {"ncm": 5, NAME: 2, "ar": 36}}],
        claims=claimed("solved", 99.5),
        trajectories=[{"cell": 0, "steps": {"1": PUZZLE.replace("0", "_"), "2": SOLUTION}}],
        **info,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return render([saved(tmp_path_factory.mktemp("run"), full_run())]).parent


def test_names_stay_text_in_every_kind_of_table(folder):
    with (folder / "tables/results-1.csv").open(encoding="utf-8-sig", newline="") as file:
        row = list(csv.DictReader(file))[1]
    assert row["Model"] == f"'{NAME}"
    assert [float(row[key]) for key in ("Seconds", "Seconds low", "Solved %")] == [2.0, 1.8, 96.0]
    assert float(row["Solved % low"]) == 96.0 * 0.97  # not rounded as on the page
    assert r"=1+1 \<script\>alert(1)\</script\> \$x^\$ 5%" in (folder / "tables/results-1.md").read_text("utf-8")
    latex = (folder / "tables/budgets-batch-8.tex").read_text("utf-8")
    assert r"\#1 =1+1 \textless{}script\textgreater{}" in latex and r"\$x\textasciicircum{}\$ 5\%" in latex
    assert {line.count(" & ") for line in latex.splitlines() if line.endswith(r"\\")} == {5}


def test_no_label_is_clipped_or_overlaps_and_no_panel_is_empty():
    ablations = {"Kinds": {"block-diagonal": 0, NAME: 1, "block-causal": 2}, "Amounts": {"1": 0, "2": 1}}
    studies = [Study.of(full_run()), Study.of(full_run(ablations=ablations))]
    looks = method_looks(studies[0].run.results["method"])
    with matplotlib.style.context(STYLE, after_reset=True):
        drawn = [*plots(studies[0].run, studies[0].cells, looks), *comparison_plots(studies[0], looks)]
        drawn.append(list(comparison_plots(studies[1], looks))[-1])
        for plot in drawn:
            figure = plot.figure
            figure.draw_without_rendering()
            texts = list(figure.legends[0].texts)
            for panel in figure.axes:
                assert any(len(line.get_xdata()) for line in panel.lines)
                texts += [*panel.texts, panel.title, panel.xaxis.label, panel.yaxis.label]
            boxes = [matplotlib.text.Text.get_window_extent(text) for text in texts if text.get_text()]
            assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes), plot.name
            assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2)), plot.name
    assert [plot.name.partition("-vs")[0] for plot in drawn][2:] == ["speed-ups", "throughput", "latency", "ablations"]
    assert "Published, not measured" in [text.get_text() for text in drawn[0].figure.legends[0].texts]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_the_page_with_no_error_request_or_sideways_scroll(folder):
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    address, events = (folder / "report.html").as_uri(), []
    with api.sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline).new_page(offline=True)
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.goto(address)
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert NAME in page.inner_text(".findings")
        assert page.locator("h2:has-text('Step by step') ~ .cards .board").count() == 2
    assert events == [address]
