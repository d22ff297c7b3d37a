"""What the methods share that run a network of the transformers library. It is imported late, as that takes seconds."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from harness.data.text import Layout
from harness.errors import InputError

CAVEAT = (
    "runs on transformers' own network, with none of our kernels or CUDA graphs, so a speed-up over it is overstated"
)

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # it differs by architecture and by release
_KINDS = {
    "AutoModelForCausalLM": ("MODEL_FOR_CAUSAL_LM_MAPPING", "a causal language model"),
    "AutoModelForMaskedLM": ("MODEL_FOR_MASKED_LM_MAPPING", "a masked language model"),
    "AutoModelForSeq2SeqLM": ("MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING", "an encoder-decoder model of text"),
}
CAUSAL, MASKED, ENCODER_DECODER = _KINDS


def config_type(options: dict[str, Any], where: str, kind: str = CAUSAL) -> Any:
    """The class that reads `options`, which are the keys of a config.json."""
    import transformers

    name, (mapping, words) = str(options.get("model_type")), _KINDS[kind]
    if name not in transformers.CONFIG_MAPPING:
        raise InputError(f"{where}: transformers has no model_type {name}, and a checkpoint's own code is never run")
    found = transformers.CONFIG_MAPPING[name]
    if found not in getattr(transformers, mapping) or (options.get("is_encoder_decoder") and kind != ENCODER_DECODER):
        raise InputError(f"{where}: model_type {name} is not {words}")
    if options.get("quantization_config"):
        raise InputError(f"{where}: quantization_config is not implemented; name the unquantized model")
    return found


def new_model(kind: str, options: dict[str, Any], layout: Layout) -> Any:
    """With random weights. Where `options` leave the vocabulary open, it is the layout's."""
    import transformers

    reader = config_type(options, "architecture", kind)
    config = ask_transformers(reader.from_dict, "architecture", {"vocab_size": layout.vocab_size} | options)
    if (size := vocab_size_of(config)) != layout.vocab_size:
        raise InputError(f"architecture.vocab_size is {size}, but the task has {layout.vocab_size}")
    build = getattr(transformers, kind).from_config
    return ask_transformers(build, "architecture", config, dtype=torch.float32, trust_remote_code=False)


def cache_name_of(model: Any) -> str:
    accepted = inspect.signature(model.forward).parameters
    if name := next((each for each in _CACHE_NAMES if each in accepted), None):
        return name
    raise InputError(f"model_type {model.config.model_type} keeps no key-value cache; name another model")


def vocab_size_of(config: Any) -> int:
    return (config if config.is_encoder_decoder else config.get_text_config()).vocab_size


def context_of(text_config: Any) -> int | None:
    return getattr(text_config, "max_position_embeddings", None)


def ask_transformers(function: Callable[..., Any], where: str, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:  # for a bad config or file, the type depends on the architecture and the format
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{where}: transformers gives {type(error).__name__}: {cause}") from None
