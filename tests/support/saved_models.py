"""Tiny random models, as transformers saves them."""

import json

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from harness.data.text import Codec, Layout
from harness.method import Batch, PenalisedSettings
from harness.nn.prompt import make_prompt

GREEDY, CPU = PenalisedSettings(temperature=0), torch.device("cpu")
SIZES = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2}
YARN = {"rope_type": "yarn", "factor": 4.0, "rope_theta": 100.0, "original_max_position_embeddings": 8}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
PROMPTS = torch.randint(3, 50, (3, 8), generator=torch.Generator().manual_seed(0))
LENGTHS = torch.tensor([8, 1, 5])


def save(folder, model_type, shard="1GB", kind=AutoModelForCausalLM, **options):
    torch.manual_seed(0)
    common = {"max_position_embeddings": 32, "eos_token_id": 1, "bos_token_id": 2, "initializer_range": 0.3}
    model = kind.from_config(AutoConfig.for_model(model_type, **SIZES | common | options))
    for vector in (each for each in model.parameters() if each.ndim == 1):  # at 0 and 1, a mix-up would not show
        vector.data += 0.2 * torch.randn_like(vector)
    model.save_pretrained(folder, max_shard_size=shard)
    return model.eval()


def task(prompt_length=8, length=12, packed=False):
    return lambda: Codec(Tokenizer(models.BPE()), Layout(64, prompt_length, length, 0, 1, packed))


@torch.inference_mode()
def sample(model, settings=GREEDY, stops=None):
    prompt = make_prompt(PROMPTS[:, : model.layout.prompt_length], LENGTHS, model.layout)
    return model.sample(Batch(prompt, reference_lengths=stops), settings)


def assert_same_as_transformers(ours, theirs, **options):
    for row, prompt, length in zip(ours, PROMPTS, LENGTHS, strict=True):
        alone = theirs.generate(prompt[None, :length], do_sample=False, max_new_tokens=12, **options)[0, length:]
        assert row[: len(alone)].tolist() == alone.tolist()


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_words(folder, size=50, **special):
    """A tokenizer whose words are the numbers below `size`."""
    words = Tokenizer(models.WordLevel({str(each): each for each in range(size)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)
