"""The text tokenizers of the released NCM models: published ones, the pickled BPE, and Sudoku's."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

from harness.data.files import load_plain_pickle
from harness.data.text import Codec, Layout, TaskCodec, byte_level
from harness.errors import InputError
from harness.suite import registry
from harness.weights import hub
from ncm.released_config import Release

# Known here so that a model opens without its text tokenizer.
_PUBLISHED_IDS = {
    "openai-community/gpt2": {"<|endoftext|>": 50256, "<|pad|>": 50257},
    "google-bert/bert-base-uncased": {"[PAD]": 0, "[CLS]": 101, "[SEP]": 102},
    "Qwen/Qwen3-0.6B": {"<|endoftext|>": 151643, "<|im_end|>": 151645},
}
_BPE_EOS, _BPE_PAD = 0, 1


@dataclass(frozen=True)
class ReleasedText:
    folder: Path
    release: Release

    def layout(self, eos_id: int | None, pad_id: int | None) -> Layout:
        """Ids that are given stand in for the text tokenizer's."""
        model, autoencoder = self.release.model, self.release.tokenizer.vqvae
        text = self.release.tokenizer.pre_tokenizer
        if eos_id is None:
            eos_id = self._special_id(text.special_tokens.eos_token, _BPE_EOS)
        if pad_id is None:
            pad_id = model.prefix_pad_token_id
        if pad_id is None:
            pad_id = self._special_id(text.special_tokens.pad_token, _BPE_PAD)
        prompt_length = model.prefix_len if model.prefix_len > 1 else 0  # a prefix of one token is always the EOS
        packed = not prompt_length and text.tokenizer == "hf"  # LM1B and OpenWebText; a TinyStories row is one story
        return Layout(autoencoder.in_vocab_size, prompt_length, autoencoder.context_length, eos_id, pad_id, packed)

    def loader(self, layout: Layout, task_codec: TaskCodec | None) -> Callable[[], Tokenizer]:
        if self.release.tokenizer.pre_tokenizer.tokenizer != "sudoku":
            return lambda: self._load(layout)
        # A Sudoku model has no tokenizer files: it reads the ids of the task of that name.
        return lambda: self._fitting((task_codec or registry.resolve("task", "sudoku")(name="sudoku").codec)(), layout)

    def _special_id(self, token: str | None, in_released_bpe: int) -> int | None:
        text = self.release.tokenizer.pre_tokenizer
        if text.tokenizer == "bpe":
            path = self.folder / self.release.bpe_files[0]
            ids = {piece: index for index, piece in _read_vocabulary(path).items()} if path.exists() else {}
            return ids.get(token.encode(), in_released_bpe) if token else in_released_bpe
        if token is None:
            return None
        known = _PUBLISHED_IDS.get(hub.OLD_NAMES.get(text.model_id, text.model_id), {})
        return known[token] if token in known else self._published().token_to_id(token)

    def _published(self) -> Tokenizer:
        text = self.release.tokenizer.pre_tokenizer
        return hub.load_tokenizer(text.model_id, text.special_tokens.eos_token, text.special_tokens.pad_token)[0]

    def _load(self, layout: Layout) -> Tokenizer:
        if self.release.tokenizer.pre_tokenizer.tokenizer == "hf":
            tokenizer = self._published()
        else:
            vocabulary, merges = (self.folder / name for name in self.release.bpe_files)
            tokenizer = read_bpe(vocabulary, merges, [layout.eos_id, layout.pad_id])
        if (size := tokenizer.get_vocab_size()) > layout.vocab_size:
            raise InputError(f"{self.folder}: its text tokenizer has {size} tokens, but the model {layout.vocab_size}")
        return tokenizer

    def _fitting(self, codec: Codec, layout: Layout) -> Tokenizer:
        own, tasks = ((each.vocab_size, each.prompt_length, each.length) for each in (layout, codec.layout))
        if own != tasks:
            raise InputError(
                f"{self.folder}: a Sudoku model whose vocabulary, prompt and output have sizes {own} "
                f"does not fit a task with {tasks}"
            )
        return codec.tokenizer


def read_bpe(vocabulary_path: Path, merges_path: Path, special_ids: list[int | None]) -> Tokenizer:
    """A byte-level BPE with GPT-2's split, from pickles of ids to bytes and of byte pairs in rank order."""
    vocabulary, merges = _read_vocabulary(vocabulary_path), load_plain_pickle(merges_path)
    pieces = set(vocabulary.values())
    if not isinstance(merges, list | tuple) or not all(_is_merge(pair, pieces) for pair in merges):
        raise InputError(f"{merges_path}: not a list of byte pairs from {vocabulary_path.name}; fetch both again")
    spelling = _byte_spelling()

    def spell(piece: bytes) -> str:
        return piece.decode("latin-1").translate(spelling)

    ids = {spell(piece): index for index, piece in vocabulary.items()}
    tokenizer = byte_level(models.BPE(ids, [(spell(left), spell(right)) for left, right in merges]))
    tokenizer.add_special_tokens([spell(vocabulary[index]) for index in special_ids if index in vocabulary])
    return tokenizer


def _read_vocabulary(path: Path) -> dict[int, bytes]:
    vocabulary = load_plain_pickle(path)
    if not isinstance(vocabulary, dict) or not all(
        isinstance(index, int) and index >= 0 and isinstance(piece, bytes) for index, piece in vocabulary.items()
    ):
        raise InputError(f"{path}: not a dictionary from ids to bytes; fetch it again")
    return vocabulary


def _is_merge(pair: object, pieces: set[bytes]) -> bool:
    match pair:
        case [bytes(left), bytes(right)]:
            return {left, right, left + right} <= pieces
    return False


def _byte_spelling() -> dict[int, int]:
    """The `tokenizers` library spells a visible byte as itself, and the others as the characters from 256 on."""
    visible = set(map(ord, pre_tokenizers.ByteLevel.alphabet()))
    return {byte: 256 + rank for rank, byte in enumerate(byte for byte in range(256) if byte not in visible)}
