"""The docs as a reader uses them: their files are saved, their commands are run, and their links are followed."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from commands import command
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]

TINY_MODELS = "--set network.depth=1 --set network.width=16 --set train.positions=3000 --set train.batch_size=16"
SMALLER = {
    "check": "--models chunks",
    "train": "--no-mlflow",
    "run": "--local --no-mlflow --samples 8 --batch-size 8 --repeats 1",
    "compare": "--time-limit 1 --json",
}


def parsed(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def follow(page, small_task, skipped_section=None):
    """Saves each block that opens with a file's name, and runs each shell line. Gives each command's last output."""
    printed, section, tokens = {}, None, parsed(ROOT / "docs" / page)
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        if token.type == "heading_open":
            section = following.content
        if token.type != "fence" or section == skipped_section:
            continue
        if named := re.match(r"# (\S+)\n", token.content):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(token.content)
        for line in token.content.splitlines() if token.info == "sh" else ():
            program, *words = shlex.split(line, comments=True)
            if program != "ncm-bench":
                subprocess.run([program, *words], check=True)
                continue
            outcome = command(*words, *f"{TINY_MODELS} --set {small_task} {SMALLER.get(words[0], '')}".split())
            assert outcome.status == int("# exits with status 1" in line), f"{line}\n{outcome.out}{outcome.error}"
            printed[words[0]] = outcome.out
    return printed


@pytest.fixture
def new_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")


def test_the_tutorial_compares_a_new_sampler_and_catches_its_slowdown(new_project):
    printed = follow("tutorial.md", "task.train_puzzles=32", skipped_section="1. Install")

    results = pd.read_parquet("runs/first/results.parquet")
    assert set(results["status"]) == {"ok"}
    own = results.query("model == 'chunks'")
    assert list(own["nfe"]) == [json.loads(settings).get("steps", 4) for settings in own["settings"]]
    assert 2 in set(own["nfe"])  # which no setting of the suite has, so a budget chose it
    verdicts = {row["measure"]: row["verdict"] for row in json.loads(printed["compare"])["measures"]}
    assert (verdicts["flops"], verdicts["nfe"], verdicts["solved"]) == ("regressed", "unchanged", "unchanged")


def test_the_documented_task_trains_and_is_scored(new_project):
    follow("own-task.md", "task.train_rows=256")

    samples = pd.read_parquet("runs/sorting/samples.parquet")
    assert samples["output"].str.fullmatch(r"\d{8}").all()
    right = samples["output"] == samples["input"].map(lambda text: "".join(sorted(text)))
    results = pd.read_parquet("runs/sorting/results.parquet")
    assert list(results["sorted"]) == list(100 * right.groupby(samples["cell"]).mean())


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = parsed(page)
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    for token in (each for block in parsed(page) for each in (block, *(block.children or ()))):
        in_html = re.findall(r'(?:src|href)="([^"]*)"', token.content) if token.type.startswith("html") else ()
        links = filter(None, (token.attrGet("href"), token.attrGet("src"), *in_html))
        yield from (link for link in links if ":" not in link)


def test_every_relative_link_and_anchor_resolves():
    headings = {page: anchors(page) for page in PAGES}
    links = [(page, link) for page in PAGES for link in relative_links(page)]

    def resolves(page, link):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        return target.exists() and (not anchor or anchor in headings.get(target, ()))

    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []
