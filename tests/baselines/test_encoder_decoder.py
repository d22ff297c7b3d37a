"""T5 and BART against transformers' own sampler."""

import pytest
import torch
from saved_models import CPU, LENGTHS, PROMPTS, edit, sample, save, task
from transformers import AutoModelForSeq2SeqLM

from harness.engine.engine import Engine
from harness.errors import InputError
from harness.measure.audit import audit
from harness.weights.opening import open_checkpoint

T5 = {
    "num_layers": 2,
    "num_decoder_layers": 2,
    "d_kv": 8,
    "d_ff": 48,
    "decoder_start_token_id": 0,
    "initializer_factor": 3.0,
}
BART = {"decoder_layers": 1, "decoder_attention_heads": 4, "init_std": 0.5, "forced_eos_token_id": None}
BART |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "pad_token_id": 0}


@pytest.mark.parametrize(
    ("model_type", "options", "forced"), [("t5", T5, None), ("bart", BART, None), ("bart", BART, 7)]
)
def test_a_padded_batch_gives_each_prompts_own_greedy_tokens(tmp_path, model_type, options, forced):
    save(tmp_path, model_type, kind=AutoModelForSeq2SeqLM, **options)
    edit(tmp_path / "generation_config.json", forced_bos_token_id=forced)
    theirs, opening = AutoModelForSeq2SeqLM.from_pretrained(tmp_path), 2 if forced else 1
    ours = sample(open_checkpoint(str(tmp_path), None, task()).build())
    assert len(ours.unique(dim=0)) > 1
    for row, prompt, length in zip(ours, PROMPTS, LENGTHS, strict=True):
        alone = theirs.generate(prompt[None, :length], do_sample=False, max_length=12 + opening)[0, opening:]
        assert row[: len(alone)].tolist() == alone.tolist()


def test_the_encoder_is_counted_apart_and_lengths_are_checked(tmp_path):
    save(tmp_path, "bart", kind=AutoModelForSeq2SeqLM, **BART)
    model = open_checkpoint(str(tmp_path), None, task()).build()
    cost = audit(Engine(model, "eager", "float32", CPU), lambda: sample(model, stops=torch.tensor([2, 5, 3])))
    assert cost.calls == {"encoder": 3, "generator": 3 * 5}
    assert open_checkpoint(str(tmp_path), None, task(32, 32)).count_parameters()
    for lengths, message in [
        ((33, 8), "32 positions"),
        ((8, 33), "32 positions"),
        ((0, 8), "needs a task with prompts"),
    ]:
        with pytest.raises(InputError, match=message):
            open_checkpoint(str(tmp_path), None, task(*lengths)).count_parameters()
