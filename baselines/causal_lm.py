"""Any causal language model of the transformers library, with its own key-value cache, under our AR loop."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from baselines.ar import LeftToRight
from baselines.parts.left_to_right import check_context
from harness.data.text import Layout
from harness.errors import InputError
from harness.method import PenalisedSettings, Stage
from harness.nn.marks import GENERATOR, network
from harness.nn.prompt import Guidance, Prompt
from harness.schema import Schema

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # it differs by architecture and by release


class CausalLMConfig(Schema):
    architecture: dict[str, Any]  # the keys of a transformers config.json, `model_type` among them
    # So that a suite's shared `network` applies. A size that `architecture` gives comes first.
    depth: PositiveInt | None = None
    width: PositiveInt | None = None
    heads: PositiveInt | None = None
    other_eos_ids: tuple[NonNegativeInt, ...] = ()  # tokens that end an output as the layout's EOS does


class Stepper(nn.Module):
    """One calling convention for every architecture."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.accepted = frozenset(inspect.signature(model.forward).parameters)
        self.cache_name = next((name for name in _CACHE_NAMES if name in self.accepted), "")
        self.recurrent = "mamba" in model.config.model_type  # with no attention, it masks new tokens only
        if not self.cache_name:
            raise InputError(f"model_type {model.config.model_type} keeps no key-value cache; name another model")

    @network(GENERATOR)  # the pass over the prompt predicts the first token, so it counts
    def forward(self, tokens: Tensor, seen: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """Logits [batch, vocabulary] after `tokens` [batch, new]. `seen` [batch, all so far] is 0 at padding."""
        positions = (seen.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1}
        options = {name: each for name, each in optional.items() if name in self.accepted} | {self.cache_name: cache}
        mask = seen[:, -tokens.shape[1] :] if self.recurrent else seen
        outputs = self.model(input_ids=tokens, attention_mask=mask, use_cache=True, return_dict=True, **options)
        return outputs.logits[:, -1].contiguous(), getattr(outputs, self.cache_name)


@dataclass
class _State:
    prompt: Tensor  # [rows, width], padded on the left
    seen: Tensor
    cache: Any = None


class CausalLM(LeftToRight):
    config_type = CausalLMConfig
    caveat = "runs on transformers' own cache, with no CUDA graphs, so a speed-up over it is overstated"
    steps: Tensor
    other_eos_ids: Tensor

    def __init__(self, config: CausalLMConfig, layout: Layout) -> None:
        from transformers import AutoModelForCausalLM  # it takes seconds to import

        super().__init__(config, layout)
        architecture = _architecture(config, layout)
        text = architecture.get_text_config()
        if text.vocab_size != layout.vocab_size:
            raise InputError(f"architecture.vocab_size is {text.vocab_size}, but the task has {layout.vocab_size}")
        check_context(layout, context_of(text), architecture.model_type)
        model = ask_transformers(AutoModelForCausalLM.from_config, "architecture", architecture, dtype=torch.float32)
        self.stepper = Stepper(model)
        bos_id = getattr(text, "bos_token_id", None)
        self.opening_id: int = bos_id if bos_id is not None and bos_id < layout.vocab_size else layout.eos_id or 0
        self.register_buffer("steps", torch.arange(layout.length), persistent=False)
        self.register_buffer("other_eos_ids", torch.tensor(config.other_eos_ids, dtype=torch.long), persistent=False)

    def stages(self) -> list[Stage]:
        raise InputError("causal_lm is not trained here; give it `weights`, or train the method ar")

    def begin(self, prompt: Prompt, guidance: Guidance) -> _State:
        prompt = guidance.prompts(prompt, self.layout)
        if not prompt.tokens.shape[1]:
            prompt = Prompt(prompt.tokens.new_full((len(prompt.tokens), 1), self.opening_id))
        width = prompt.tokens.shape[1]
        sources = torch.arange(-width, 0, device=prompt.tokens.device) + prompt.lengths[:, None]
        return _State(prompt.tokens.gather(1, sources % width), (sources >= 0).long())

    def advance(self, state: _State, tokens: Tensor, step: int, noise: Tensor, settings: PenalisedSettings) -> Tensor:
        guidance, new = Guidance(settings.guidance), state.prompt
        if step:
            new, state.seen = guidance.rows(tokens[:, step - 1, None].clone()), F.pad(state.seen, (0, 1), value=1)
        logits, state.cache = self.stepper(new, state.seen, state.cache)
        picked = self.pick(guidance.mix(logits), tokens, self.steps[step : step + 1], noise, settings)
        if self.config.other_eos_ids:
            picked = picked.masked_fill(torch.isin(picked, self.other_eos_ids), self.layout.eos_id or 0)
        return picked


def causal_config_type(options: dict[str, Any], where: str) -> Any:
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING

    name = str(options.get("model_type"))
    if name not in CONFIG_MAPPING:
        raise InputError(f"{where}: transformers has no model_type {name}, and a checkpoint's own code is never run")
    if CONFIG_MAPPING[name] not in MODEL_FOR_CAUSAL_LM_MAPPING or options.get("is_encoder_decoder"):
        raise InputError(f"{where}: model_type {name} is not a causal language model")
    if options.get("quantization_config"):
        raise InputError(f"{where}: quantization_config is not implemented; name the unquantized model")
    return CONFIG_MAPPING[name]


def _architecture(config: CausalLMConfig, layout: Layout) -> Any:
    kind = causal_config_type(config.architecture, "architecture")
    sizes = {"num_hidden_layers": config.depth, "hidden_size": config.width, "num_attention_heads": config.heads}
    ours: dict[str, int | None] = {name: size for name, size in sizes.items() if size}
    ours |= {"vocab_size": layout.vocab_size, "pad_token_id": None}
    ours |= dict.fromkeys(("bos_token_id", "eos_token_id"), layout.eos_id)
    # One size can go by two names, such as GPT-2's `n_embd` and `hidden_size`.
    options = {kind.attribute_map.get(name, name): each for name, each in (*ours.items(), *config.architecture.items())}
    return ask_transformers(kind.from_dict, "architecture", options)


def context_of(text_config: Any) -> int | None:
    return getattr(text_config, "max_position_embeddings", None)


def ask_transformers(function: Callable[..., Any], where: str, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except Exception as error:  # for a bad config or file, the type depends on the architecture and the format
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{where}: transformers gives {type(error).__name__}: {cause}") from None
