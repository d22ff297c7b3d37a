"""A run measures the model that its suite describes, or refuses."""

import shutil
from io import StringIO
from pathlib import Path

import pytest
from commands import measure
from rich.console import Console

from harness.commands.sample import from_suite
from harness.errors import InputError
from harness.runner.plan import load_model, make_plan
from harness.suite.file import built_in_suites, load_suite
from harness.train.job import train_suite
from harness.train.optimizers import Optimizers
from harness.weights.checkpoint import read_checkpoint

DEMO = built_in_suites()["demo"].parent / "weights/demo"
SMALL = "task: {train_puzzles: 40}\nnetwork: {depth: 1, width: 8, heads: 2}\ntrain: {positions: 72, batch_size: 2}\n"
PAIRS = """
task: {kind: pairs, data: words.csv, source: de, target: en, tokenizer: {bpe: 258}, prompt_length: 8, length: 6}
network: {depth: 1, width: 8, heads: 2}
train: {positions: 12, batch_size: 2, learning_rate: 0.01}
batch_sizes: 1
models: {ar: }
"""
PLUG_IN = """
from baselines.mdlm import MDLM

class Mine(MDLM):
    def loss(self, prompt, targets):
        return +super().loss(prompt, targets)

    def sample(self, batch, settings):
        return super().sample(batch, settings)
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def suite_of(text, overrides=(), models=None):
    Path("mine.yaml").write_text(text)
    return load_suite("mine.yaml", dict(overrides).items(), models)


def train(suite):
    train_suite(suite, suite.default_weights_folder(), Console(file=(said := StringIO())), mlflow=False)
    return said.getvalue()


def source(suite, model="ar", weights=None):
    return Path(load_model(suite, suite.make_task(), model, weights).checkpoint.source)


def test_a_suite_that_changes_the_recipe_measures_the_model_that_it_trained():
    suite = suite_of(f"extends: demo\nonly: ar\nbudgets: null\nsamples: 32\nrepeats: 1\n{SMALL}")
    with pytest.raises(InputError, match=r"train_puzzles is 40, but the weights have 60000.*ncm-bench train"):
        make_plan(suite)
    train(suite)
    run = measure("mine.yaml", Path("run"))
    assert run.info["models"]["ar"]["weights_hash"] == read_checkpoint(Path("checkpoints/mine/ar")).digest()
    assert run.results[["status", "solved"]].values.tolist() == [["ok", 0]]
    assert source(suite_of("extends: demo\nseed: 3")) == DEMO / "ar"  # the model in checkpoints/mine is not that one


@pytest.mark.parametrize("change", [{"seed": 1}, {"task.clues": 30}])
def test_a_model_trained_with_another_seed_or_on_other_puzzles_is_preferred(change):
    Path("base.yaml").write_text(f"extends: demo\nonly: ar\n{SMALL}models: {{ar: {{weights: checkpoints/base/ar}}}}")
    train(load_suite("base.yaml"))
    suite = suite_of("extends: base.yaml", change)
    assert source(suite).parent.name == "base"
    train(suite)
    assert source(suite).parent.name == "mine"
    assert source(suite_of("extends: base.yaml", {"samples": 8, "task.test": "x"})).parent.name == "base"


def test_rivals_keeps_the_demos_four():
    suite = load_suite("rivals")
    assert [source(suite, name).parent for name in ("ncm", "ar", "mdlm", "duo")] == [DEMO] * 4


@pytest.mark.parametrize(
    ("key", "value", "found"),
    [
        ("train.positions", 900_000, 4_000_000),
        ("train.stages.tokenizer.learning_rate", 0.1, 0.008),
        ("network.depth", 2, 4),
        ("network.dept", 4, "no such key"),
        ("models.ncm.config.tokenizer.codebook_size", 8, 16),
        ("task.size", 9, 6),
    ],
)
def test_an_override_that_the_weights_contradict_is_refused(key, value, found):
    with pytest.raises(InputError, match=f"{key} is {value}, but the weights have {found}"):
        source(load_suite("demo", [("task.clues", 18), (key, value)]), "ncm")


def test_overrides_that_leave_the_model_as_it_is_are_allowed():
    keys = {"train.positions": 4e6, "network.width": "96", "train.engine": "tuned", "train.precision": "float32"}
    keys |= {"train.stages.tokenizer.batch_size": 8, "task.clues": 24, "task.seed": 5, "seed": 7}
    assert source(load_suite("demo", keys.items())) == DEMO / "ar"


def test_named_weights_bring_their_own_recipe_until_it_is_overridden():
    text = f"task: {{kind: sudoku, size: 6}}\ntrain: {{positions: 5}}\nmodels: {{ar: {{weights: '{DEMO}/ar'}}}}\n"
    assert source(suite_of(text)) == DEMO / "ar"
    for suite, weights in (suite_of(text, {"train.positions": 5}), None), (suite_of(text), DEMO):
        with pytest.raises(InputError, match="positions is 5, but the weights have 4000000"):
            source(suite, weights=weights)
    with pytest.raises(InputError, match="depth is 2"):
        source(suite_of(text + "network: {depth: 2}"))
    assert from_suite("ar", "mine.yaml", [], DEMO).checkpoint.source == str(DEMO / "ar")  # nothing is scored


def test_the_direction_length_tokenizer_and_packing_of_a_text_model_are_checked():
    Path("words.csv").write_text("de,en\n" + "".join(f"d{number},e{number}\n" for number in range(20)))
    train(suite_of(PAIRS))
    assert source(suite_of(PAIRS.replace(", learning_rate: 0.01", ""), {"task.source": "DE"})).name == "ar"
    for keys in {"source": "en", "target": "de"}, {"length": 8}, {"prompt_length": 4}, {"tokenizer.bpe": 300}:
        with pytest.raises(InputError, match=f"task.{next(iter(keys))} is"):
            source(suite_of(PAIRS, {f"task.{key}": value for key, value in keys.items()}))
    texts = {"kind": "texts", "data": "words.csv", "column": "en", "tokenizer": {"bpe": 258}, "length": 6}
    train(suite_of(PAIRS, {"name": "texts", "task": texts | {"packed": True}}))
    with pytest.raises(InputError, match=r"task\.packed is false, but the weights have true"):
        source(suite_of(PAIRS, {"name": "texts", "task": texts}))


def test_released_weights_are_checked_as_far_as_their_records_go(shared):
    models = f"{{ncm: {{weights: '{shared}/fixtures/ncm/wmt14'}}}}"
    keys = {"task.source": "en", "task.target": "de", "train.positions": 1, "network.width": 64}
    wrong = "source is en.*target is de.*length is 6, but the weights have 24; network.width is 64[^;]*Give"
    with pytest.raises(InputError, match=wrong):
        source(suite_of(PAIRS.replace("{ar: }", models), keys | {"task.prompt_length": 14}), "ncm")


def test_format_1_runs_and_is_checked_as_far_as_its_records_go(shared):
    shutil.copytree(shared / "fixtures/format-1/checkpoints", "checkpoints/format-1")
    path = str(shared / "fixtures/format-1/suite.yaml")
    assert len(make_plan(load_suite(path)).models) == 9
    with pytest.raises(InputError, match="time_spacing is uniform, but the weights have one_hot"):
        train(load_suite(path))
    as_trained = {"models.fmlm.config.time_spacing": "one_hot", "models.fmlm.config.whole_jumps": 1 / 32}
    assert train(load_suite(path, as_trained.items())).count("already trained") == 9
    for key in "train.positions", "network.depth":
        with pytest.raises(InputError, match=f"{key} is 1,"):
            source(load_suite(path, [(key, 1)]))


def test_weights_outlive_an_edit_to_the_sampler_but_not_one_to_the_loss(monkeypatch):
    suite = suite_of(f"extends: demo\nonly: mine\nbudgets: null\n{SMALL}models: {{mine: {{method: 'mine.py:Mine'}}}}")
    resampled, negated = PLUG_IN.replace("(batch, settings)", "(batch, settings).flip(1)"), PLUG_IN.replace("+", "-")
    Path("mine.py").write_text(PLUG_IN)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("harness.train.schedule.write_checkpoint", interrupt)
        train(suite)
    monkeypatch.setattr(Optimizers, "step", None)  # every step is saved already
    for said in "saved in", "already trained":
        Path("mine.py").write_text(negated)
        with pytest.raises(InputError, match="another loss"):
            train(suite)
        Path("mine.py").write_text(resampled)
        assert said in train(suite)
    make_plan(suite)
    for edited in negated, PLUG_IN.replace("+", "(-1 if self.training else 1) * "):
        Path("mine.py").write_text(edited)
        with pytest.raises(InputError, match="another loss"):
            make_plan(suite)


def interrupt(*_):
    raise KeyboardInterrupt
