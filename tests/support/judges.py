"""A tiny transformers model to judge texts with, and texts in its words."""

import random

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = list("abcdefghijklmnopqrs")
EOS = len(WORDS)
CONTEXT = 16
SHAPE = {
    "vocab_size": EOS + 1,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.5,
    "bos_token_id": EOS,
    "eos_token_id": EOS,
}


def save_judge(folder, kind, **options):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SHAPE, **options))
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate([*WORDS, "<eos>"])}, unk_token="a"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<eos>").save_pretrained(folder)
    return str(folder), model.eval()


def random_rows(lengths):
    rng = random.Random(0)
    return [rng.choices(range(EOS), k=length) for length in lengths]


def as_texts(rows):
    return [" ".join([*WORDS, "<eos>"][token] for token in row) for row in rows]
