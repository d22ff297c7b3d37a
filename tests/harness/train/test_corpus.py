import random
import tracemalloc

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from harness.data.text import Codec, Layout
from harness.errors import InputError
from harness.train import corpus
from harness.train.corpus import tokenized

EOS, PAD = 0, 1


def number_codec(prompt_length, length, packed=False, words=range(50)):
    """Each word is its own id, so the expected rows can be written down."""
    tokenizer = Tokenizer(models.WordLevel({str(word): word for word in words}, unk_token="0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return Codec(tokenizer, Layout(max(words) + 1, prompt_length, length, EOS, PAD, packed))


def random_rows(count, seed):
    rng = random.Random(seed)
    return [[rng.randrange(2, 50) for _ in range(rng.randint(1, 9))] for _ in range(count)]


def spelt(row):
    return " ".join(map(str, row))


@pytest.fixture(params=[40, 10**6], ids=["many chunks", "one chunk"])
def key(request, monkeypatch, tmp_path):
    monkeypatch.setattr(corpus, "CHUNK_CHARACTERS", request.param)
    return str(tmp_path)


def test_pairs_are_padded_cut_and_counted(key):
    prompts, targets = random_rows(60, 1), random_rows(60, 2)
    rows = tokenized(lambda: zip(map(spelt, prompts), map(spelt, targets), strict=True), number_codec(5, 7), key, "x")
    assert rows.prompts.tolist() == [(row + [PAD] * 5)[:5] for row in prompts]
    assert rows.prompt_lengths.tolist() == [min(len(row), 5) for row in prompts]
    assert rows.targets.tolist() == [(row + [EOS] + [PAD] * 7)[:7] for row in targets]
    assert rows.truncated == sum(len(row) > 5 for row in prompts) + sum(len(row) >= 7 for row in targets)
    assert isinstance(rows.targets.base, np.memmap)


def test_packed_rows_are_slices_of_one_stream(key):
    texts = random_rows(60, 3)
    rows = tokenized(lambda: (("", spelt(row)) for row in texts), number_codec(0, 8, packed=True), key, "x")
    stream = [token for row in texts for token in [*row, EOS]]
    assert rows.targets.tolist() == [[EOS, *stream[at : at + 6], EOS] for at in range(0, len(stream) - 5, 6)]
    assert rows.prompts.shape == (len(rows.targets), 0)
    assert not rows.prompt_lengths.any()
    assert rows.truncated == 0


def test_ids_beyond_sixteen_bits_survive():
    rows = tokenized(lambda: [("", "151643")], number_codec(0, 3, words=[0, 1, 151643]), "wide", "x")
    assert rows.targets.tolist() == [[151643, EOS, PAD]]


def test_the_cache_is_keyed_by_data_tokenizer_and_layout():
    calls = []

    def rows(text="2 3", key="a", length=4, words=range(50)):
        return tokenized(lambda: calls.append(1) or [("", text)], number_codec(0, length, words=words), key, "x")

    first = rows()
    assert rows().digest == first.digest
    assert len(calls) == 1
    others = [rows(text="2 4", key="b"), rows(length=5), rows(words=[0, 1, 2, 49])]
    assert len({each.digest for each in [first, *others]}) == 4
    assert rows(key="c").digest == first.digest


def test_too_little_text_is_refused():
    with pytest.raises(InputError, match=r"notes\.txt: too little text"):
        tokenized(lambda: [("", "2 3")], number_codec(0, 8, packed=True), "short", "notes.txt")


@pytest.mark.parametrize("packed", [False, True])
def test_memory_does_not_grow_with_the_corpus(monkeypatch, packed):
    monkeypatch.setattr(corpus, "CHUNK_CHARACTERS", 20_000)
    codec, text = number_codec(0, 64, packed), spelt(range(2, 50))

    def peak(count):
        tracemalloc.start()
        try:
            tokenized(lambda: (("", f"{text} {row % 40}") for row in range(count)), codec, ["memory", count], "x")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small = peak(500)
    assert peak(8000) < 1.5 * small
