"""A report with every kind of figure and table: in a browser, and in the files that go into a paper."""

import csv
import shutil

import pytest
from stored_runs import NAME, full_run, saved

from reports.page.report import render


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
    latex = (folder / "tables/budgets-batch-8.tex").read_text("utf-8").replace(r"\allowbreak{}", "")
    assert r"=1+1 \textless{}script\textgreater{}" in latex and r"\$x\textasciicircum{}\$ 5\%" in latex
    assert len({line.count(" & ") for line in latex.splitlines() if line.endswith(r"\\")}) == 1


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
