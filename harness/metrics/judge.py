"""Loading the language model that judges generated text, and refusing one that would give a wrong number."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer

from harness.data.text import without_doubled_marks
from harness.errors import InputError
from harness.system.device import default_device

LONGEST_WINDOW = 4096  # bounds the logits of judges with very long contexts
CPU_BATCH_TOKENS = 512
GPU_BATCH_TOKENS = 4096
# Buffers that older releases of transformers saved with the weights.
_STORED_CONSTANT = re.compile(r"\.(masked_bias|(attn|attention)\.bias|causal_mask|inv_freq|position_ids)$")


@dataclass(frozen=True)
class Judge:
    model: Any
    tokenizer: Any
    window: int  # the most tokens read at once

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """With the tokenizer's own BOS and EOS, unless the text has them already."""
        found = self.tokenizer(list(texts), return_special_tokens_mask=True, verbose=False)
        rows = zip(found["input_ids"], found["special_tokens_mask"], strict=True)
        return [without_doubled_marks(ids, added)[0] for ids, added in rows]

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        """`[batch, length]` to `[batch, length, vocabulary]`. Padding on the right can't reach earlier positions."""
        return self.model(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits

    def hidden(self, tokens: torch.Tensor) -> torch.Tensor:
        """Likewise to the final hidden states, `[batch, length, width]`."""
        return self.model.base_model(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False)[0]

    def batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """The numbers of rows to read together. They are of similar length, so little work goes into padding."""
        queue = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
        budget = CPU_BATCH_TOKENS if self.model.device.type == "cpu" else GPU_BATCH_TOKENS
        while queue:
            count = max(1, budget // lengths[queue[0]])
            yield queue[:count]
            del queue[:count]

    def padded(self, rows: Sequence[list[int]], filler: int) -> torch.Tensor:
        width = max(map(len, rows))
        return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=self.model.device)


def load_auto_tokenizer(name: str) -> Any:
    tokenizer = _from_pretrained(AutoTokenizer, name)
    # From a folder with a config alone, transformers builds a tokenizer without a vocabulary.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    return tokenizer


def check_judge(judge: str) -> None:
    """Raise `InputError` now if scoring would. The weights stay on the CPU, in the type that they are stored in."""
    _load(judge, "auto", torch.device("cpu"))


@lru_cache(maxsize=1)
def load_judge(name: str) -> Judge:
    """The judge in float32, so that a score doesn't depend on the hardware's support for shorter floats."""
    return _load(name, "float32", default_device())


@torch.inference_mode()
def _load(name: str, dtype: str, device: torch.device) -> Judge:
    if type(_from_pretrained(AutoConfig, name)) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise _not_causal(name)
    tokenizer = load_auto_tokenizer(name)
    options = {"dtype": dtype, "output_loading_info": True, "ignore_mismatched_sizes": True}
    model, report = _from_pretrained(AutoModelForCausalLM, name, **options)
    if misfit := next(_misfits(model, tokenizer, report), None):
        raise InputError(f"The judge {name} {misfit}. Give it the config, weights and tokenizer of one causal LM.")
    context = getattr(model.config.get_text_config(), "max_position_embeddings", LONGEST_WINDOW)
    judge = Judge(model.to(device).eval(), tokenizer, min(context, LONGEST_WINDOW))
    # transformers also loads BERT and its kin as "causal" models, and they see the token they are to predict.
    first, second = judge.logits(torch.tensor([[5, 6], [5, 7]], device=device))[:, 0]
    if not first.isfinite().all():
        raise InputError(f"The judge {name} gives logits that are not numbers. Fetch or save its weights again.")
    if not torch.allclose(first, second, rtol=max(1e-4, 4 * torch.finfo(first.dtype).eps), atol=1e-4):
        raise _not_causal(name)
    return judge


def _misfits(model: Any, tokenizer: Any, report: dict[str, Any]) -> Iterator[str]:
    """transformers only logs these, and goes on with another network than the one in the file."""
    yield from (f"lacks the weight {key}" for key in sorted(report["missing_keys"]))
    yield from (f"has a weight {key} of another shape than its config gives" for key, *_ in report["mismatched_keys"])
    parts = {name for module in (model, model.base_model) for name, _ in module.named_children()}
    for key in sorted(report["unexpected_keys"]):  # the head of another task, such as a value head, does no harm
        if key.partition(".")[0] in parts and not _STORED_CONSTANT.search(key):
            yield f"has the weight {key}, which its config leaves out"
    if (size := tokenizer.vocab_size) > (rows := model.get_input_embeddings().num_embeddings):
        yield f"has {rows} tokens, but its tokenizer has {size}"


def _from_pretrained(loader: Any, name: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # each format of weights and of tokenizers has its own errors
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise InputError(
            f"Can't load {name}: {cause}. Name a model on the Hugging Face Hub, or a folder that holds one. "
            "If a file is cut off or damaged, fetch it again."
        ) from error


def _not_causal(name: str) -> InputError:
    return InputError(f"The judge {name} is not a causal language model. Name one, such as openai-community/gpt2.")
