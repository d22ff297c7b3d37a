"""The `gsm8k` suite against lm-evaluation-harness.

`gsm8k_oracle.json` is what its release 0.4.13 gave on the first 50 problems, with the first 8 training problems to draw
shots from. The model was SmolLM2-135M-Instruct, in float32, without a chat template and with 128 new tokens at most.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
from commands import command
from tokenizers import Tokenizer, models

from harness.data.framing import read_chat
from harness.errors import InputError
from harness.runner.cited_cells import cited_cells
from harness.runner.plan import make_plan
from harness.suite.file import load_suite
from harness.task import Example
from harness.weights.hub import download

ORACLE = json.loads(Path(__file__).with_name("gsm8k_oracle.json").read_bytes())


@pytest.fixture
def task(shared):
    return load_suite("gsm8k", [("task.data", str(shared / "data/gsm8k"))]).make_task()


def hashes(texts):
    return [hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts]


def theirs(key):
    return [problem[key] for problem in ORACLE["problems"]]


def test_prompts(task):
    assert hashes(each.input for each in task.examples("test", 50)) == theirs("prompt")


def test_prompts_in_a_chat_template(task):
    try:
        chat = read_chat(download("HuggingFaceTB/SmolLM2-135M-Instruct", ["tokenizer_config.json"]), None, "")
    except InputError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    assert hashes(chat.render(each.input) for each in task.examples("test", 50)) == theirs("chat_prompt")


def test_answers_and_accuracy(task):
    scores = task.score(task.examples("test", 50), theirs("output"), [[]] * 50)
    for column, answer in ("exact", task.answer), ("exact_strict", task.strict_answer):
        assert [answer.find(output) or "[invalid]" for output in theirs("output")] == theirs(column)
        assert scores[column].value == pytest.approx(100 * ORACLE[column])


def test_solutions_get_the_labels_of_the_data_sets_authors(task, shared):
    rows = list(map(json.loads, (shared / "data/gsm8k/solutions.jsonl").read_bytes().splitlines()))
    examples, solutions = task.examples("test", 100), [row["solution"] for row in rows]
    right = [
        task.answer.of_output(a) == task.answer.of_reference(b.reference)
        for a, b in zip(solutions, examples, strict=True)
    ]
    assert right == [row["is_correct"] for row in rows]
    assert task.score(examples, solutions, [[]] * 100)["exact"].value == sum(right) == 42


def test_numbers_are_compared_as_strings(task):
    outputs = ["$1,080.", "1080.00", "#### 1080\n#### 7"]
    scores = [task.score([Example("", "5 * 216\n#### 1,080")], [output], [[]]) for output in outputs]
    assert [(each["exact"].value, each["exact_strict"].value) for each in scores] == [(100, 0), (0, 0), (0, 100)]


def test_a_dry_run_names_the_downloads_and_makes_none(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    monkeypatch.setattr("suites.tasks.sources.load_split", None)
    cells, _, downloads = command("run", "gsm8k", "--dry-run").out.partition("It would download")
    assert "8 cells" in cells
    assert all(each in downloads for each in ("LLaDA-8B-Instruct", "Dream-v0-Base-7B", "openai/gsm8k"))


@pytest.mark.parametrize("name", ["gsm8k", "gsm8k-512"])
def test_each_published_column_has_its_own_cell(shared, tmp_path, name):
    keys = {"task.data": str(shared / "data/gsm8k"), "samples": 1}
    for model in "llada", "dream":
        folder = Path(shutil.copytree(shared / "fixtures" / model, tmp_path / model, copy_function=shutil.copyfile))
        folder.chmod(0o700)
        Tokenizer(models.WordLevel({"?": 0}, "?")).save(str(folder / "tokenizer.json"))
        (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
        keys[f"models.{model}.weights"] = str(folder)
    rows = cited_cells(make_plan(load_suite(name, keys.items())))["claims"]["rows"]
    for measure in "exact", "tokens_per_second":
        assert [row["cell"] for row in rows if row["measure"] == measure] == list(range(8))
    assert [(row["cell"], row["rival_cell"]) for row in rows if row["over"]] == [(3, 0), (7, 4)]
