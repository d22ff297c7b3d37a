"""Loading the language model that judges generated text, and refusing one that would give a wrong number."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer

from harness.errors import InputError
from harness.nn.device import default_device

LONGEST_WINDOW = 4096  # bounds the logits of judges with very long contexts


@dataclass(frozen=True)
class Judge:
    model: Any
    tokenizer: Any
    window: int  # the most tokens read at once

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        """`[batch, length]` to `[batch, length, vocabulary]`. Padding on the right can't reach earlier positions."""
        return self.model(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits


def load_tokenizer(name: str) -> Any:
    tokenizer = _from_pretrained(AutoTokenizer, name)
    # From a folder with a config alone, transformers builds a tokenizer without a vocabulary.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer


def check_judge(judge: str) -> None:
    """Raise `InputError` unless the judge's config and tokenizer can be found. Reads no weights."""
    config = _from_pretrained(AutoConfig, judge)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise _not_causal(judge)
    load_tokenizer(judge)


@lru_cache(maxsize=1)
@torch.inference_mode()
def load_judge(name: str) -> Judge:
    """The judge in float32, so that a score doesn't depend on the hardware's support for shorter floats."""
    check_judge(name)
    model, report = _from_pretrained(AutoModelForCausalLM, name, dtype=torch.float32, output_loading_info=True)
    if report["missing_keys"]:
        raise InputError(f"The judge {name} lacks the weight {min(report['missing_keys'])}. Name a complete causal LM.")
    model.to(default_device()).eval()
    context = getattr(model.config.get_text_config(), "max_position_embeddings", LONGEST_WINDOW)
    judge = Judge(model, load_tokenizer(name), min(context, LONGEST_WINDOW))
    # transformers also loads BERT and its kin as "causal" models, and they see the token they are to predict.
    first, second = judge.logits(torch.tensor([[5, 6], [5, 7]], device=model.device))[:, 0]
    if not torch.allclose(first, second, rtol=1e-4, atol=1e-4):
        raise _not_causal(name)
    return judge


def _from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Can't load {name}: {cause} Name a model on the Hugging Face Hub, or a folder that holds one."
        ) from error


def _not_causal(name: str) -> InputError:
    return InputError(f"The judge {name} is not a causal language model. Name one, such as openai-community/gpt2.")
