"""Released NCM checkpoints through the Python API: files written in their layout, and the authors' outputs."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import yaml
from released_arithmetic import PlainNCM
from released_layouts import NCM_FAMILIES, write_ncm
from safetensors.torch import load_file
from toy import picked_in_order

import ncm
from harness.engine.engine import Engine
from harness.errors import InputError
from harness.method import Batch
from harness.nn.prompt import make_prompt
from harness.system.device import default_device
from harness.weights import hub
from harness.weights.opening import open_checkpoint
from ncm.config import NCMSettings
from ncm.released_text import read_bpe

FAMILIES = list(NCM_FAMILIES)
SOFT = {"soft_decisions": True, "soft_temperature": 0.7}
DECODINGS = {
    "hard": {"temperature": 0, "soft": False},
    "soft": {"soft": True},
    "guided": {"soft": True, "guidance": 1.0},
}


@pytest.fixture(autouse=True)
def no_hub(monkeypatch):
    monkeypatch.setattr(hub, "download", lambda name, *_: pytest.fail(f"asked the hub for {name}"))


@pytest.fixture
def written(tmp_path):
    return lambda family: write_ncm(tmp_path / family, family)


def load(folder):
    return ncm.load(folder, **yaml.safe_load((folder / "config.yaml").read_text()).get("fixture", {}))


def expected(folder):
    return load_file(folder / "expected.safetensors")


def set_option(folder, dotted, value):
    block = config = yaml.safe_load((folder / "config.yaml").read_text())
    *outer, last = dotted.split(".")
    for key in outer:
        block = block[key]
    block[last] = value
    (folder / "config.yaml").write_text(yaml.safe_dump(config))


def assert_matches(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def random_ids(*shape, below=24):
    return torch.randint(below, shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_written_checkpoint_computes_what_its_tensors_say(written, family):
    set_option(folder := written(family), "generation", NCM_FAMILIES[family].get("generation", {}) | SOFT)
    model, plain = ncm.load(folder), PlainNCM(folder)
    codes = model.encode(tokens := random_ids(3, 24, below=64))
    assert torch.equal(codes, plain.encode(tokens))
    assert_matches(model.decode(codes), plain.decode(codes))

    prefix = random_ids(3, plain.model["prefix_len"])
    if "prefix_pad_token_id" in plain.model:
        prefix[0, 6:] = plain.model["prefix_pad_token_id"]
    level0 = codes[:, :4] if plain.model["prefix_len"] == 1 else None
    assert_matches(model.generate(prefix, level0).latent, plain.soft_latent(prefix, level0, SOFT["soft_temperature"]))


def test_the_written_decoding_and_unigram_reach_the_sampler(written):
    stored = torch.load((folder := written("xsum")) / "generator.pt")
    stored["inference"]["token_unigram"] = unigram = torch.linspace(-2, 2, 64).softmax(0)
    torch.save(stored, folder / "generator.pt")
    decoding = {"top_k": 1, "top_p": 0.0, "frequency_penalty": 2.0, "frequency_deficit": 1.0}
    decoding |= {"adjacency_penalty": "5,4,0.5", "frequency_allowance": "generator.pt:inference.token_unigram"}
    set_option(folder, "generation", decoding)
    model, prefix = ncm.load(folder), random_ids(3, 20)
    generation = model.generate(prefix)
    assert torch.equal(generation.codes, model.generate(prefix, temperature=0).codes)
    penalties = SimpleNamespace(frequency=2, deficit=1, adjacency=5, window=4, decay=0.5)
    logits = PlainNCM(folder).decode(generation.codes)
    assert generation.tokens.tolist() == [picked_in_order(row, unigram, penalties) for row in logits]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_plain_arithmetic_is_the_authors(shared, family):
    folder = shared / "fixtures/ncm" / family
    plain, entries = PlainNCM(folder), expected(folder)
    assert torch.equal(plain.encode(entries["tokens"]), entries["codes"])
    assert_matches(plain.decode(entries["codes"]), entries["reconstruction_logits"])
    temperature = yaml.safe_load((folder / "config.yaml").read_text())["generation"].get("soft_temperature", 1)
    assert_matches(plain.soft_latent(entries["prefix"], entries.get("level0"), temperature), entries["soft.latent"])


@pytest.mark.parametrize("family", FAMILIES)
def test_every_entry_of_the_fixture_matches(shared, family):
    folder = shared / "fixtures/ncm" / family
    model, entries = load(folder), expected(folder)
    prefix, level0, tokens = entries.pop("prefix"), entries.pop("level0", None), entries.pop("tokens")
    ours = {"codes": model.encode(tokens), "reconstruction_logits": model.decode(entries["codes"])}
    for name, settings in DECODINGS.items():
        if f"{name}.latent" in entries:
            generation = model.generate(prefix, level0, **settings)
            ours |= {f"{name}.{part}": each for part, each in generation._asdict().items()}
    for name, theirs in entries.items():
        torch.testing.assert_close(ours[name], theirs, rtol=0, atol=1e-4, msg=lambda text, name=name: f"{name}: {text}")


@pytest.mark.parametrize("family", ["sudoku", "xsum", "wmt14"])
def test_defaults_come_from_the_checkpoint(shared, family):
    folder = shared / "fixtures/ncm" / family
    entries = expected(folder)
    assert torch.equal(load(folder).generate(entries["prefix"]).tokens, entries["soft.tokens"])


@pytest.mark.parametrize("family", ["sudoku", "xsum", "wmt14"])
def test_the_timed_sampler_gives_the_same_tokens(shared, family):
    folder = shared / "fixtures/ncm" / family
    checkpoint, entries = open_checkpoint(str(folder), None, None), expected(folder)
    prefix, pad_id = entries["prefix"], checkpoint.layout.pad_id
    prompt = make_prompt(prefix, (prefix != (-1 if pad_id is None else pad_id)).sum(1), checkpoint.layout)
    tokens = checkpoint.build().sample(Batch(prompt), NCMSettings(**checkpoint.settings))
    assert torch.equal(tokens, entries["soft.tokens"])


def test_penalties_can_be_turned_off(shared):
    folder = shared / "fixtures/ncm/lm1b"
    model, entries = load(folder), expected(folder)
    plain = model.generate(entries["prefix"], entries["level0"], 0, frequency_penalty=0, adjacency_penalty=0)
    assert torch.equal(plain.tokens, model.decode(entries["hard.codes"]).argmax(-1))
    assert not torch.equal(plain.tokens, entries["hard.tokens"])


def test_level_0_follows_the_stored_unigram_and_the_seed(written):
    folder = written("tinystories")
    stored = torch.load(folder / "generator.pt")
    stored["inference"]["level0_unigram"] = torch.zeros(24).index_put(
        (torch.tensor([3, 17]),), torch.tensor([0.8, 0.2])
    )
    torch.save(stored, folder / "generator.pt")
    model, prefix = load(folder), torch.full((400, 1), 62)
    codes = model.generate(prefix, seed=1).codes
    assert set(codes[:, 0].tolist()) == {3, 17}
    assert (codes[:, 0] == 3).float().mean() == pytest.approx(0.8, abs=0.07)
    assert torch.equal(model.generate(prefix[:4], seed=2).codes, model.generate(prefix[:4], seed=2).codes)
    assert not torch.equal(model.generate(prefix[:4], seed=2).codes, codes[:4])


def test_the_tokenizer_may_lie_in_the_parent_folder(written):
    folder = written("lm1b")
    plain, tokens = PlainNCM(folder), random_ids(3, 24)
    (folder / "tokenizer.pt").rename(folder.parent / "tokenizer.pt")
    set_option(folder, "checkpoints.tokenizer", "../tokenizer.pt")
    assert torch.equal(load(folder).encode(tokens), plain.encode(tokens))


def test_ids_default_to_the_text_tokenizers(written):
    layouts = {family: ncm.load(written(family)).layout for family in FAMILIES}
    eos_ids = {family: layout.eos_id for family, layout in layouts.items()}
    assert eos_ids == {"sudoku": None, "xsum": 50256, "wmt14": 151645, "tinystories": 0, "lm1b": 101}
    assert [family for family, layout in layouts.items() if layout.packed] == ["lm1b"]


def test_half_precision_files_load_as_float32(written):
    folder = written("wmt14")
    weights = torch.load(folder / "generator.pt")["model"]
    torch.save({"model": {name: each.bfloat16() for name, each in weights.items()}}, folder / "generator.pt")
    assert {each.dtype for each in load(folder).parameters()} == {torch.float32}


def write_bpe(folder, pieces, merges):
    paths = folder / "bpe_vocab_8192.pickle", folder / "bpe_merges_8192.pickle"
    for path, data in zip(paths, (dict(enumerate(pieces)), merges), strict=True):
        path.write_bytes(pickle.dumps(data))
    return paths


def test_the_pickled_bpe_merges_in_rank_order_within_words(tmp_path):
    merges = [(b"h", b"e"), (b"t", b"h"), (b" ", b"t"), (b" t", b"he"), (b"e", b" "), (b"\xc3", b"\xa9")]
    pieces = [b"<|endoftext|>", b"<|pad|>", *(bytes([byte]) for byte in range(256)), *map(b"".join, merges)]
    tokenizer = read_bpe(*write_bpe(tmp_path, pieces, merges), [0, 1])
    text = "the the é\n\u2603"
    ids = tokenizer.encode(text).ids
    assert [pieces[each] for each in ids] == [b"t", b"he", b" the", b" ", b"\xc3\xa9", b"\n", b"\xe2", b"\x98", b"\x83"]
    assert tokenizer.decode([*ids, 0, 1]) == text


def test_text_needs_the_bpe_only_when_it_is_asked_for(written):
    folder, tokens = written("tinystories"), torch.tensor([[4, 2, 0, 3]])
    model = ncm.load(folder)
    with pytest.raises(InputError, match=r"bpe_vocab_8192\.pickle"):
        model.text(tokens)
    write_bpe(folder, [b"<|endoftext|>", b"<|pad|>", b"a", b"b", b"ab"], [(b"a", b"b")])
    assert model.text(tokens) == ["aba"]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("model.attn_pattern", "block_causal"),
        ("model.use_rope", False),
        ("model.ctx_encoder.enabled", True),
        ("model.tie_heads_learn_scale", False),
        ("model.logit_softcap", 30),
        ("tokenizer.vqvae.compression_factor", 2),
        ("tokenizer.vqvae.vector_quantizer_config.learned_all_sampling", True),
        ("tokenizer.vqvae.vector_quantizer_config.quant_resi.share_mode", 1),
        ("generation.min_p", 0.1),
    ],
)
def test_an_unimplemented_option_is_refused_by_name(written, option, value):
    set_option(folder := written("xsum"), option, value)
    with pytest.raises(InputError, match=option.rpartition(".")[2]):
        load(folder)


@pytest.mark.parametrize(
    ("file", "name", "tensor", "problem"),
    [
        ("generator.pt", "transformer.blocks.1.mlp.c_fc.bias", None, "missing"),
        ("generator.pt", "lm_heads.biases.0", None, "missing"),
        ("generator.pt", "lm_heads.biases.5", torch.zeros(24), "unexpected"),
        ("generator.pt", "post_upsample_convs.2.weight", torch.zeros(32, 32), "shape"),
        ("tokenizer.pt", "decoder.wpe.weight", None, "missing"),
        ("tokenizer.pt", "encoder.wpe.weight", torch.zeros(24, 32), "unexpected"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused_by_name(written, file, name, tensor, problem):
    stored = torch.load((folder := written("lm1b")) / file)
    stored["model"] = {key: each for key, each in (stored["model"] | {name: tensor}).items() if each is not None}
    torch.save(stored, folder / file)
    with pytest.raises(InputError, match=f"{file}.*{problem}.*{name}"):
        load(folder)


@pytest.mark.parametrize("file", ["generator.pt", "tokenizer.pt", "config.yaml"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_file_is_named(written, file, kept):
    whole = ((folder := written("wmt14")) / file).read_bytes()
    (folder / file).write_bytes(whole[: int(len(whole) * kept)])
    with pytest.raises(InputError, match=file):
        ncm.load(folder)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_pickle_runs_code(written, tmp_path):
    folder, payload = written("tinystories"), Touch(tmp_path / "ran")
    write_bpe(folder, [b"a"], payload)
    with pytest.raises(InputError, match="bpe_merges"):
        ncm.load(folder).text(torch.tensor([[2]]))
    torch.save({"model": payload}, folder / "generator.pt")
    with pytest.raises(InputError, match=r"generator\.pt"):
        ncm.load(folder)
    assert not payload.path.exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.encode([[1, 2]]), r"\[batch, 24\]"),
        (lambda model: model.encode([[1] * 24, [1]]), "tokens must be integers"),
        (lambda model: model.decode([[24] * 61]), "from 0 to 23"),
        (lambda model: model.generate("an article"), "prefix must be integers"),
        (lambda model: model.generate([[1] * 21]), "at most 20"),
        (lambda model: model.generate([[61, 5]]), "pad on the right"),
        (lambda model: model.generate([[5]], level0=[[1] * 4] * 2), "2 rows"),
        (lambda model: model.generate([[5]], temperature=-1), "temperature"),
        (lambda model: model.generate([[5]], topk=2), "top_k"),
    ],
)
def test_bad_arguments_are_explained(written, call, message):
    with pytest.raises(InputError, match=message):
        call(load(written("xsum")))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@torch.inference_mode()
def test_the_tuned_engine_gives_the_fixtures_ids(shared, family):
    folder = shared / "fixtures/ncm" / family
    model, entries = load(folder), expected(folder)
    engine = Engine(model.network, "tuned", "float32", default_device())
    for name in (name for name in DECODINGS if f"{name}.latent" in entries):
        generation = model.generate(entries["prefix"], entries.get("level0"), **DECODINGS[name])
        for part in {"codes", "tokens"} & {key.partition(".")[2] for key in entries if key.startswith(name)}:
            assert torch.equal(getattr(generation, part).cpu(), entries[f"{name}.{part}"]), f"{name}.{part}"
    assert engine.builds
