"""Released weights from the hub, in float32, against transformers."""

import pytest
import torch
import transformers
from commands import measure, write_suite
from saved_models import task

from harness.errors import InputError
from harness.method import Batch, Settings
from harness.nn.prompt import Prompt
from harness.weights import hub
from harness.weights.opening import open_checkpoint

pytestmark = pytest.mark.slow

GPT2, SMOL, T5 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
PROMPTS = ["What is the capital of France?", "I", "Translate to German: Alan Turing was born in London in 1912."]
LENGTH = 24


def need(name):
    try:
        hub.download(name, ["config.json"])
    except InputError as error:
        pytest.skip(f"the hub is out of reach: {error}")


def generated(name, chat):
    kind = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    model, tokenizer = kind.from_pretrained(name, dtype=torch.float32), transformers.AutoTokenizer.from_pretrained(name)
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        if chat:
            messages = [{"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = model.generate(**inputs, do_sample=False, max_new_tokens=LENGTH)[0]
        yield tokenizer.decode(ids[1 if name == T5 else inputs["input_ids"].shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize(
    ("method", "model"),
    [
        ("ar", {"weights": GPT2}),
        ("ar", {"weights": SMOL, "chat": True}),
        ("encoder_decoder", {"weights": T5}),
        ("speculative", {"method": "speculative", "weights": GPT2, "draft": "distilbert/distilgpt2"}),
    ],
)
def test_a_run_gives_the_greedy_text_of_generate(tmp_path, method, model):
    need(model["weights"])
    (tmp_path / "pairs.tsv").write_text("q\ta\n" + "".join(f"{each}\tParis\n" for each in PROMPTS))
    pairs = {"kind": "pairs", "test": "pairs.tsv", "source": "q", "target": "a", "prompt_length": 64, "length": LENGTH}
    models = {"real": model | {"settings": {"temperature": 0}}}
    suite = write_suite(tmp_path, models, task=pairs, samples=3, batch_sizes=[1, 3], repeats=1)
    run = measure(suite, tmp_path / "run")
    assert list(run.results["method"]) == [method] * 2
    assert list(run.samples["output"]) == list(generated(model["weights"], model.get("chat"))) * 2


@torch.inference_mode()
def test_distilbert_gives_its_own_logits():
    need(name := "distilbert/distilbert-base-uncased")
    checkpoint = open_checkpoint(name, None, task(8, 3))
    model, prompt = checkpoint.build(), checkpoint.codec().encode_prompts(["Paris is"]).tokens[:, :4]
    assert (model.mask_id, model.layout.eos_id) == (103, 102)
    batch = Batch(Prompt(torch.tensor(prompt)))
    ours = model.denoiser(batch, Settings())(model.masks(batch))
    text = torch.cat([batch.prompt.tokens, model.masks(batch)], dim=1)
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(name)(text).logits[:, 4:]
    torch.testing.assert_close(ours[..., 104:], theirs[..., 104:], atol=1e-4, rtol=0)
