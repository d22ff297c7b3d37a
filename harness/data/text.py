"""Text to token ids and back, in the fixed shapes that a model works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

LONGEST = 65_536  # tokens in a prompt or an output


@dataclass(frozen=True)
class Layout:
    """The token shapes of a model."""

    vocab_size: int
    prompt_length: int  # 0 for unconditional generation
    length: int
    eos_id: int | None = None
    pad_id: int | None = None
    packed: bool = False  # rows are slices of one stream, so EOS separates texts and ends nothing
    continues_prompt: bool = False  # a pretrained causal LM's output goes on from the prompt's last token

    @property
    def ends_at_eos(self) -> bool:
        return self.eos_id is not None and not self.packed


class Encoded(NamedTuple):
    tokens: np.ndarray  # [rows, width] int64, padded on the right
    lengths: np.ndarray  # [rows] int64, without padding
    truncated: int  # rows that were cut to fit


class Codec:
    """A text tokenizer bound to a layout."""

    def __init__(self, tokenizer: Tokenizer, layout: Layout) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self.tokenizer = tokenizer
        self.layout = layout

    def encode_prompts(self, texts: Sequence[str]) -> Encoded:
        """Prompts take the tokenizer's own special tokens. An empty prompt becomes one EOS.

        A long prompt loses its end, unless the model continues it. Then it keeps its BOS and its end.
        """
        encodings, width = self.tokenizer.encode_batch_fast(list(texts)), self.layout.prompt_length
        empty = [self.layout.eos_id or 0]
        if not self.layout.continues_prompt:
            return self._pad([each.ids or empty for each in encodings], width)
        whole = [without_doubled_marks(each.ids, each.special_tokens_mask) for each in encodings]
        rows = [ids[:opening] + ids[opening + max(len(ids) - width, 0) :] for ids, opening in whole]
        cut = sum(len(ids) > width for ids, _ in whole)
        return self._pad([row or empty for row in rows], width)._replace(truncated=cut)

    def encode_targets(self, texts: Sequence[str]) -> Encoded:
        """Targets end with one EOS where it fits."""
        end = [self.layout.eos_id or 0] if self.layout.ends_at_eos else []
        encodings = self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return self._pad([each.ids + end for each in encodings], self.layout.length)

    def trim(self, rows: list[list[int]]) -> list[list[int]]:
        """The ids that make up each output: those before its first EOS, without padding."""
        if not self.layout.ends_at_eos:
            return rows
        eos, pad = self.layout.eos_id, self.layout.pad_id
        ended = (row[: row.index(eos)] if eos in row else row for row in rows)
        return [[token for token in row if token != pad] for row in ended]

    def count_cut(self, trimmed: list[list[int]]) -> int | None:
        """The outputs that reached the length without ending. `None` where every output has that length by design."""
        if self.layout.packed or (self.layout.eos_id is None and not self.layout.continues_prompt):
            return None
        return sum(len(row) >= self.layout.length for row in trimmed)

    def decode(self, trimmed: list[list[int]]) -> list[str]:
        """Packed rows keep their special tokens, because the published protocol scores them as text."""
        return self.tokenizer.decode_batch(trimmed, skip_special_tokens=not self.layout.packed)

    def _pad(self, rows: list[list[int]], width: int) -> Encoded:
        tokens = np.full((len(rows), width), self.layout.pad_id or 0, dtype=np.int64)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row[:width]
        lengths = np.array([len(row) for row in rows], dtype=np.int64)
        return Encoded(tokens, lengths.clip(max=width), int((lengths > width).sum()))


def without_doubled_marks(ids: list[int], added: list[int]) -> tuple[list[int], int]:
    """The ids without a BOS or EOS that the tokenizer added beside the text's own, and how many added ones open them.

    `added` is 1 for each token that the tokenizer put around the text.
    """
    if 0 not in added:
        return ids, len(ids)
    start, stop = added.index(0), len(ids) - added[::-1].index(0)
    opening, text, closing = ids[:start], ids[start:stop], ids[stop:]
    if text[: len(opening)] == opening:
        text = text[len(opening) :]
    if text[len(text) - len(closing) :] == closing:
        closing = []
    return opening + text + closing, len(opening)


def byte_level(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


TaskCodec = Callable[[], Codec]  # a task's codec, which is made only if it is needed
