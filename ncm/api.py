"""NCM from Python: `ncm.load` and the model that it returns."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from harness.data.text import Codec
from harness.errors import InputError
from harness.method import Batch
from harness.nn.prompt import Prompt
from harness.weights.checkpoint import Checkpoint, holds_checkpoint, read_checkpoint
from harness.weights.opening import local_folder
from ncm.config import NCMSettings
from ncm.model import NCM
from ncm.released import import_release
from ncm.released_config import holds_release


class Generation(NamedTuple):
    codes: Tensor  # [batch, sum of the levels], coarsest first; for a soft decision, the likeliest code
    latent: Tensor  # [batch, length, latent width], the decoder's input
    tokens: Tensor  # [batch, length], after penalties


class Model(nn.Module):
    """A trained NCM. Inputs may be tensors on any device, arrays or nested lists."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.checkpoint, self.layout = checkpoint, checkpoint.layout
        self.network = cast(NCM, checkpoint.build())
        self.levels = self.network.lengths
        self.requires_grad_(False).eval()

    @cached_property
    def codec(self) -> Codec:
        """The text tokenizer, loaded on first use."""
        return self.checkpoint.codec()

    def encode(self, tokens: Any) -> Tensor:
        """Codes [batch, sum of the levels] for `tokens` [batch, length]."""
        tokens = self._ids(tokens, "tokens", self.layout.length, self.layout.vocab_size)
        return torch.cat(self.network.tokenizer.encode(tokens), dim=1)

    def decode(self, codes: Any) -> Tensor:
        """Logits [batch, length, vocabulary] for `codes` [batch, sum of the levels]."""
        sizes = self.network.config.tokenizer.codebook_sizes
        levels = self._ids(codes, "codes", sum(self.levels), max(sizes)).split(self.levels, dim=1)
        checked = [self._ids(own, "codes", None, size) for own, size in zip(levels, sizes, strict=True)]
        return self.network.tokenizer.logits(self.network.tokenizer.latents(checked)[-1])

    def generate(
        self,
        prefix: Any,
        level0: Any = None,
        temperature: float | None = None,
        soft: bool | None = None,
        guidance: float | None = None,
        *,
        seed: int | None = None,
        **settings: Any,
    ) -> Generation:
        """One output for each row of `prefix`: prompts padded on the right, or one EOS if the model takes none.

        `level0` [batch, first level] fixes the first level's codes. Any other key of `NCMSettings` may follow.
        What is left out comes from the checkpoint, and without a `seed` chance comes from torch's generator.
        """
        named = {"temperature": temperature, "soft": soft, "guidance": guidance, **settings}
        given = {key: value for key, value in named.items() if value is not None}
        chosen = NCMSettings.parse(self.checkpoint.settings | given, "generate")
        if chosen.candidates > 1:
            raise InputError("generate: it makes one candidate for each row; repeat the rows to have more")
        prompt = self._prompt(prefix, chosen)
        if level0 is not None:
            level0 = self._ids(level0, "level0", self.levels[0], self.network.config.tokenizer.codebook_sizes[0])
            if len(level0) != len(prompt.tokens):
                raise InputError(f"level0 has {len(level0)} rows, but prefix has {len(prompt.tokens)}")
        random = None if seed is None else torch.Generator(prompt.tokens.device).manual_seed(seed)
        noise = Batch(prompt, random).uniform(sum(self.levels))
        codes = []
        for decision in self.network.decide_levels(prompt, noise, chosen, level0):
            codes.append(cast(Tensor, decision.logits).argmax(-1) if decision.codes is None else decision.codes)
        return Generation(torch.cat(codes, dim=1), decision.latent, self.network.read_out(decision.latent, chosen))

    def prefix(self, texts: list[str]) -> Tensor:
        """The `prefix` for these prompts. For a model that takes none, give as many empty strings as outputs."""
        if self.layout.prompt_length:
            return torch.from_numpy(self.codec.encode_prompts(texts).tokens)
        if any(texts):
            raise InputError(f"{self.checkpoint.source} takes no prompt; give empty strings")
        return torch.full((len(texts), 1), self.layout.eos_id or 0)

    def text(self, tokens: Tensor) -> list[str]:
        return self.codec.decode(self.codec.trim(tokens.tolist()))

    def _prompt(self, prefix: Any, settings: NCMSettings) -> Prompt:
        layout = self.layout
        tokens = self._ids(prefix, "prefix", None, layout.vocab_size)
        if tokens.shape[1] > (widest := max(layout.prompt_length, 1)):
            raise InputError(f"prefix has {tokens.shape[1]} tokens in a row, but the model takes at most {widest}")
        if settings.guidance and max(layout.eos_id or 0, layout.pad_id or 0) >= layout.vocab_size:
            raise InputError(f"guidance needs EOS and pad ids below {layout.vocab_size}; give them to `ncm.load`")
        if layout.pad_id is None or not layout.prompt_length:
            return Prompt(tokens)
        mask = tokens != layout.pad_id
        if layout.pad_id != layout.eos_id and not mask[:, 0].all():
            raise InputError("prefix has a row that starts with padding; pad on the right, after at least one token")
        mask[:, 0] = True
        return Prompt(tokens, mask)

    def _ids(self, given: Any, name: str, width: int | None, choices: int) -> Tensor:
        required = f"{name} must be integers of shape [batch, {width or 'length'}]"
        try:
            ids = torch.as_tensor(given, device=self.network.picker.unigram.device)
        except (TypeError, ValueError) as error:
            raise InputError(f"{required} ({error})") from None
        if ids.is_floating_point() or ids.ndim != 2 or not ids.numel() or width not in (None, ids.shape[1]):
            raise InputError(f"{required}, not {ids.dtype} of shape {list(ids.shape)}")
        ids = ids.long()
        if ids.min() < 0 or ids.max() >= choices:
            raise InputError(f"{name} must lie from 0 to {choices - 1}, but span {int(ids.min())} to {int(ids.max())}")
        return ids


def open_model(folder: str | Path, eos_id: int | None, pad_id: int | None) -> Model:
    folder = local_folder(folder)
    given = {name: id_ for name, id_ in {"eos_id": eos_id, "pad_id": pad_id}.items() if id_ is not None}
    if holds_checkpoint(folder):
        checkpoint = read_checkpoint(folder, "ncm")
        checkpoint = replace(checkpoint, layout=replace(checkpoint.layout, **cast(dict[str, Any], given)))
    elif holds_release(folder):
        checkpoint = import_release(folder, None, eos_id, pad_id)
    else:
        raise InputError(
            f"{folder}: no NCM model here; give a folder with the release's config.yaml or our config.json"
        )
    for name, id_ in given.items():
        if not 0 <= id_ < checkpoint.layout.vocab_size:
            raise InputError(f"{name} {id_} is not among the model's {checkpoint.layout.vocab_size} tokens")
    return Model(checkpoint)
