import math

import pytest
import torch
import transformers
from judges import CONTEXT, EOS, as_texts, random_rows, save_judge
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, processors

from harness.errors import InputError
from harness.metrics.gen_ppl import gen_ppl
from harness.metrics.judge import check_judge
from harness.metrics.scoring import score_files

GROUPED = {"num_key_value_heads": 2, "intermediate_size": 32}
CONFIGS = {
    "gpt2": {},
    "gemma2": GROUPED | {"head_dim": 8, "final_logit_softcapping": 2.0},
    "cohere": GROUPED | {"logit_scale": 0.3},
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return save_judge(tmp_path_factory.mktemp("judge"), "gpt2")


@torch.no_grad()
def token_losses(model, row):
    tokens = torch.tensor(row)
    return -model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]


def perplexity(losses):
    return pytest.approx(math.exp(torch.cat(losses).mean()), rel=1e-5)


@pytest.mark.parametrize("kind", CONFIGS)
def test_pooled_equals_a_plain_loop(tmp_path, kind):
    name, model = save_judge(tmp_path, kind, **CONFIGS[kind])
    rows = [*random_rows([2, 9, 16, 3, 12, 12, 5]), [1, EOS, 2, EOS, 0]]
    score = gen_ppl(as_texts(rows), name)["gen_ppl"]
    assert score.value == perplexity([token_losses(model, row) for row in rows])
    assert score.low < score.value < score.high


@pytest.mark.parametrize("length", [17, 24, 25, 50])
def test_pooled_scores_each_token_of_a_long_text_once(judge, length):
    name, model = judge
    [row] = random_rows([length])
    starts = [0 if place < CONTEXT else (place // 8 - 1) * 8 for place in range(length)]
    losses = [token_losses(model, row[starts[place] : place + 1])[-1:] for place in range(1, length)]
    assert gen_ppl(as_texts([row]), name)["gen_ppl"].value == perplexity(losses)


@pytest.mark.parametrize("protocol", ["pooled", "mdlm"])
def test_batching_changes_nothing(judge, monkeypatch, protocol):
    texts = as_texts(random_rows([7, 0, 30, 2, 11, 1, 16, 4]))
    expected = gen_ppl(texts, judge[0], protocol, 20)["gen_ppl"]
    for limit, value in ("TEXTS_IN_MEMORY", 3), ("CPU_BATCH_TOKENS", 12), ("GPU_BATCH_TOKENS", 12), ("LOSS_ROWS", 5):
        monkeypatch.setattr(f"harness.metrics.{'judge' if 'BATCH' in limit else 'gen_ppl'}.{limit}", value)
    score = gen_ppl(texts, judge[0], protocol, 20)["gen_ppl"]
    assert (score.value, score.low, score.high) == pytest.approx((expected.value, expected.low, expected.high), 1e-5)


@pytest.mark.parametrize("length", [8, 16, 17, 40])
def test_mdlm_equals_scoring_padded_chunks(judge, length):
    name, model = judge
    rows = [*random_rows([0, 1, 7, 8, 15, 16, 17, 45]), [EOS, 1, 2, EOS, 3], [1, EOS, 2, EOS, 3]]
    losses = []
    for row in rows:
        for chunk in torch.tensor((row + [EOS] * length)[:length]).split(CONTEXT):
            counts = (chunk != EOS) | ((chunk == EOS).cumsum(0) == 1)
            losses.append(token_losses(model, chunk.tolist())[counts[1:]])
    assert gen_ppl(as_texts(rows), name, "mdlm", length)["gen_ppl"].value == perplexity(losses)


def test_texts_too_short_to_score_are_counted(judge):
    score = gen_ppl(["", "a", "a b c"], judge[0])["gen_ppl"]
    assert score.value == perplexity([token_losses(judge[1], [0, 1, 2])])
    assert "texts-too-short:2" in score.signature
    assert gen_ppl(["", ""], judge[0])["gen_ppl"].value is None
    assert gen_ppl([], judge[0])["gen_ppl"].value is None


@pytest.mark.parametrize(("protocol", "message"), [("mdlm", "generator's length"), ("mean", "pooled or mdlm")])
def test_bad_protocol(judge, protocol, message):
    with pytest.raises(InputError, match=message):
        gen_ppl(["a b"], judge[0], protocol)


def test_check_judge_names_what_is_missing(judge, tmp_path):
    check_judge(judge[0])
    with pytest.raises(InputError, match="absent"):
        check_judge(str(tmp_path / "absent"))
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        check_judge(str(tmp_path))
    transformers.T5Config().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a causal"):
        check_judge(str(tmp_path))


def test_a_judge_that_sees_ahead_is_refused(tmp_path):
    name, _ = save_judge(tmp_path, "bert", intermediate_size=32)
    with pytest.raises(InputError, match="not a causal"):
        gen_ppl(["a b"], name)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"n_layer": 3}, "lacks the weight"), ({"n_layer": 1}, "h.1.*its config leaves out"), ({"n_embd": 8}, "shape")],
)
def test_a_judge_whose_config_is_not_that_of_its_weights_is_refused(tmp_path, change, message):
    name, model = save_judge(tmp_path, "gpt2")
    model.config.update(change)
    model.config.save_pretrained(tmp_path)
    for use in (check_judge, lambda name: gen_ppl(["a b"], name)):
        with pytest.raises(InputError, match=message):
            use(name)


def test_old_buffers_and_other_heads_do_no_harm(tmp_path):
    name, model = save_judge(tmp_path, "gpt2")
    path = tmp_path / "model.safetensors"
    extra = {"transformer.h.0.attn.masked_bias": torch.ones(()), "v_head.weight": torch.ones(16)}
    save_file({key: each.clone() for key, each in load_file(path).items()} | extra, path)
    assert gen_ppl(["a b c"], name)["gen_ppl"].value == perplexity([token_losses(model, [0, 1, 2])])


@pytest.mark.parametrize("file", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_cut_off_judge_is_refused_before_it_is_needed(tmp_path, file):
    name, _ = save_judge(tmp_path, "gpt2")
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-50])
    with pytest.raises(InputError, match="fetch it again"):
        check_judge(name)


@pytest.mark.parametrize(("template", "row"), [("<eos> $A", [EOS, 0, 1, 2]), ("<eos> $A <eos>", [EOS, 0, 1, 2, EOS])])
def test_a_text_that_has_its_bos_gets_no_second(tmp_path, template, row):
    name, model = save_judge(tmp_path, "gpt2")
    words = Tokenizer.from_file(f"{name}/tokenizer.json")
    words.post_processor = processors.TemplateProcessing(template, special_tokens=[("<eos>", EOS)])
    words.save(f"{name}/tokenizer.json")
    for text in ("a b c", "<eos> a b c", *as_texts([row])):
        assert gen_ppl([text], name)["gen_ppl"].value == perplexity([token_losses(model, row)])


def test_score_puts_diversity_and_real_text_beside_gen_ppl(judge, tmp_path):
    outputs, real = tmp_path / "outputs.txt", tmp_path / "real.txt"
    outputs.write_text("a b a b a b a b\n\n")
    real.write_text("a b c d e f g h\n\n" * 3)
    record = score_files("Gen_PPL", outputs, [real], judge[0])
    assert (record["samples"], record["empty"], record["real_samples"]) == (2, 1, 3)
    assert record["gen_ppl"] == perplexity([token_losses(judge[1], [0, 1] * 4)])
    assert record["real_gen_ppl"] == perplexity([token_losses(judge[1], list(range(8)))])
    assert (record["entropy"], record["real_entropy"]) == pytest.approx((math.log(2) / 2, math.log(8)))
    assert (record["repetition"], record["real_repetition"]) == (60, 0)
    assert "collapse" in record["warning"]
    assert f"tokenizer:{judge[0]}" in record["signatures"]["entropy"]
    assert "gen_ppl" not in score_files("entropy", real, tokenizer=judge[0])


def test_gpt2_equals_its_own_loss():
    name = "openai-community/gpt2"
    try:
        check_judge(name)
    except InputError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    texts = ["The committee meets on Tuesday.", "Rain is likely in the north, with gales at sea by evening."]
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    rows = transformers.AutoTokenizer.from_pretrained(name)(texts)["input_ids"]
    assert gen_ppl(texts, name)["gen_ppl"].value == perplexity([token_losses(model, row) for row in rows])
