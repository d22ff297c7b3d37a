"""Text to token ids and back, in the fixed shapes that a model works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from harness.data.framing import Framing, Stops
from harness.errors import InputError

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
    """A text tokenizer bound to a layout. That of a task that names no tokenizer has only its lengths."""

    def __init__(self, tokenizer: Tokenizer | None, layout: Layout, framing: Framing | None = None) -> None:
        if tokenizer:
            tokenizer.no_padding()
            tokenizer.no_truncation()
        self._tokenizer, self.layout = tokenizer, layout
        self.chat = framing.chat if framing else None
        self.stops = Stops(framing.stop, self.tokenizer) if framing and framing.stop else None

    @property
    def tokenizer(self) -> Tokenizer:
        if self._tokenizer is None:
            raise InputError(
                "task.tokenizer is needed to train, for random weights, and for weights that bring no text tokenizer; "
                "give {bpe: SIZE} or {hub: NAME}"
            )
        return self._tokenizer

    def encode_prompts(self, texts: Sequence[str]) -> Encoded:
        """Prompts take the tokenizer's own special tokens. An empty prompt becomes one EOS.

        A long prompt loses its end, unless the model continues it. Then it keeps its end, and its BOS or the opening
        of its chat template.
        """
        width, empty = self.layout.prompt_length, [self.layout.eos_id or 0]
        if self.chat:  # a template writes its own special tokens
            header, *chats = self.encode_plain([self.chat.opening, *map(self.chat.render, texts)])
            whole = [(ids, min(len(header), width // 2)) for ids in chats]
        else:
            encodings = self.tokenizer.encode_batch_fast(list(texts))
            if not self.layout.continues_prompt:
                kept = [_without_its_end(each.ids, each.special_tokens_mask, width) or empty for each in encodings]
                return self._pad(kept, width)._replace(truncated=sum(len(each) > width for each in encodings))
            whole = [without_doubled_marks(each.ids, each.special_tokens_mask) for each in encodings]
        rows = [ids[:opening] + ids[opening + max(len(ids) - width, 0) :] for ids, opening in whole]
        cut = sum(len(ids) > width for ids, _ in whole)
        return self._pad([row or empty for row in rows], width)._replace(truncated=cut)

    def encode_targets(self, texts: Sequence[str]) -> Encoded:
        """Targets end with one EOS where it fits."""
        end = [self.layout.eos_id or 0] if self.layout.ends_at_eos else []
        return self._pad([ids + end for ids in self.encode_plain(texts)], self.layout.length)

    def encode_plain(self, texts: Sequence[str]) -> list[list[int]]:
        """With nothing added or cut."""
        return [each.ids for each in self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]

    def read_outputs(self, rows: list[list[int]]) -> tuple[list[list[int]], list[str]]:
        """The ids and the text of each output, up to its EOS or its first stop string."""
        trimmed = self.trim(rows)
        if not self.stops:
            return trimmed, self.decode(trimmed)
        cut = list(map(self.stops.cut, trimmed))
        return [ids for ids, _ in cut], [text for _, text in cut]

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


def _without_its_end(ids: list[int], added: list[int], width: int) -> list[int]:
    """Cut to `width`, but still closed by what the tokenizer added, as an encoder expects."""
    if len(ids) <= width:
        return ids
    closing = min(added[::-1].index(0) if 0 in added else 0, width - 1)
    return ids[: width - closing] + ids[len(ids) - closing :]


def same_tokens(codecs: Sequence[Codec]) -> bool:
    """Whether they split text into the same tokens. Those added to a vocabulary, such as a mask, are not text."""
    first, *others = [_text_tokens(each.tokenizer) for each in codecs] or [set()]
    return all(each == first for each in others)


def _text_tokens(tokenizer: Tokenizer) -> set[str]:
    return set(tokenizer.get_vocab()) - {each.content for each in tokenizer.get_added_tokens_decoder().values()}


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
