"""The tokens and the calls that the samplers of LLaDA, Dream and Fast-dLLM gave on tiny checkpoints."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from commands import measure
from kernel_cases import on_kernels
from tokenizers import Tokenizer, models, pre_tokenizers

from harness.engine.engine import Engine
from harness.measure.audit import audit
from harness.method import UNDECIDED, Batch
from harness.nn.marks import GENERATOR
from harness.nn.prompt import make_prompt
from harness.system.device import default_device
from harness.weights.opening import open_checkpoint

WIDTH = 16


def fixture(shared, family):
    folder = shared / "fixtures" / family
    expected, checkpoint = json.loads((folder / "expected.json").read_text()), open_checkpoint(str(folder), None, None)
    layout = replace(checkpoint.layout, prompt_length=WIDTH, length=expected["gen_length"])
    return (
        replace(checkpoint, layout=layout).build(),
        expected["prompts"],
        expected["cases"] | expected["further_cases"],
    )


def padded(model, prompts, device="cpu"):
    tokens = torch.stack([F.pad(torch.tensor(each), (0, WIDTH - len(each))) for each in prompts])
    return make_prompt(tokens.to(device), torch.tensor(list(map(len, prompts)), device=device), model.layout)


def settings_of(case):
    theirs = case["settings"]
    same = {key: theirs[key] for key in ("order", "steps", "threshold", "cache", "guidance")}
    return same | {"block": theirs["block_length"], "temperature": 0}


def generate(model, prompt, case, trace=None):
    batch = Batch(prompt, trace=trace)
    return model.sample(batch, model.settings_type(**settings_of(case))).tolist()


def calls_in_a_batch(case):
    """Each block takes as many calls as its slowest row."""
    ends = torch.tensor(case["revealed_at"]).unflatten(1, (-1, case["settings"]["block_length"])).amax(-1)
    return int(ends.diff(prepend=torch.zeros(3, 1)).amax(0).sum())


@pytest.mark.parametrize("engine_name", ["eager", pytest.param("tuned", marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", ["llada", "dream"])
def test_every_case_gives_the_authors_tokens_alone_and_in_a_batch(shared, family, engine_name):
    (model, prompts, cases), device = fixture(shared, family), default_device()
    Engine(model, engine_name, "float32", device)
    with torch.inference_mode():
        for name, case in cases.items():
            for row, prompt in enumerate(prompts):
                trace = []
                assert generate(model, padded(model, [prompt], device), case, trace.append) == [case["tokens"][row]]
                assert len(trace) == case["nfe"][row], name
                assert (1 + torch.cat(trace).eq(UNDECIDED).sum(0)).tolist() == case["revealed_at"][row], name
            trace = []
            assert generate(model, padded(model, prompts, device), case, trace.append) == case["tokens"], name
            assert len(trace) == calls_in_a_batch(case), name


@pytest.mark.parametrize(("name", "rows"), [("blocks_guided", 6), ("threshold_dual_cache", 3)])
def test_the_audit_counts_the_calls_that_a_batch_made(shared, name, rows):
    model, prompts, cases = fixture(shared, "llada")
    engine = Engine(model, "eager", "float32", torch.device("cpu"))
    cost = audit(engine, lambda: generate(model, padded(model, prompts), cases[name]))
    assert cost.calls == {GENERATOR: rows * calls_in_a_batch(cases[name])}


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, the tuned engine runs the real kernels")
@pytest.mark.parametrize(("family", "name"), [("llada", "threshold_prefix_cache"), ("dream", "threshold_dual_cache")])
def test_the_caches_give_the_authors_tokens_on_interpreted_kernels(shared, family, name):
    model, prompts, cases = fixture(shared, family)
    with on_kernels(model) as routes:
        assert generate(model, padded(model, prompts[:1]), cases[name]) == cases[name]["tokens"][:1]
    assert routes["attend"] == {"kernel"}


def test_a_suite_needs_only_the_weights_and_their_tokenizer(shared, tmp_path):
    _, prompts, cases = fixture(shared, "llada")
    folder = shutil.copytree(shared / "fixtures/llada", tmp_path / "llada", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    tokenizer = Tokenizer(models.WordLevel({f"w{index}": index for index in range(128)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    lines = (json.dumps({"q": text, "a": "w1"}) for text in tokenizer.decode_batch(prompts))
    (tmp_path / "questions.jsonl").write_text("\n".join(lines))
    (tmp_path / "suite.yaml").write_text(
        """
task: {kind: pairs, test: questions.jsonl, source: q, target: a, prompt_length: 24, length: 24}
batch_sizes: 3
precision: float32
models:
  fast: {weights: llada, settings: {order: confidence, block: 8, threshold: 0.9, cache: prefix, temperature: 0}}
"""
    )
    run, case = (
        measure(tmp_path / "suite.yaml", tmp_path / "run", overrides=[("repeats", 1)]),
        cases["threshold_prefix_cache"],
    )
    assert list(run.samples["output"]) == tokenizer.decode_batch(case["tokens"])
    assert (list(run.results["status"]), list(run.results["nfe"])) == (["ok"], [calls_in_a_batch(case)])
