"""Naming a model by folder or on the hub, and our own checkpoint format."""

import json
import shutil
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
import pytest
import torch
from commands import write_suite
from safetensors.torch import load_file
from tokenizers import Tokenizer, models

import ncm
from harness.data.text import Layout
from harness.errors import InputError
from harness.suite.file import load_suite
from harness.suite.schema import HubFolder
from harness.weights.checkpoint import Checkpoint, write_checkpoint
from harness.weights.opening import on_hub, open_checkpoint

NCM_CONFIG = {
    "depth": 1,
    "width": 16,
    "heads": 2,
    "tokenizer": {"levels": [1, 2, 4], "latent_width": 8, "codebook_size": 4, "decoder_heads": 2},
}


def write_model(folder, seed=0):
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate("abcdef")}, "a"))
    empty = Checkpoint("ncm", NCM_CONFIG, Layout(6, 3, 4, 0, 1), None, lambda: words)
    checkpoint = replace(empty, tensors=empty.build(seed).state_dict())
    folder.mkdir(parents=True, exist_ok=True)
    write_checkpoint(folder, checkpoint)
    return checkpoint


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


class FakeHub:
    """One repository. A commit is a folder under `remote`, and `main` names the one that is the default."""

    def __init__(self, root):
        self.remote, self.cache, self.main, self.revisions = root / "remote", root / "cache", "new", []

    def __call__(self, repository, revision, allow_patterns):
        self.revisions.append(revision)
        commit = self.remote / (revision or self.main)
        if repository != "lab/models" or not commit.exists():
            raise OSError("404 Client Error\nRequest ID: 1")
        for file in filter(Path.is_file, commit.rglob("*")):
            if any(fnmatch(str(file.relative_to(commit)), pattern) for pattern in allow_patterns):
                (local := self.cache / file.relative_to(self.remote)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, local)
        return str(self.cache / commit.name)

    def put(self, name, content):
        (path := self.remote / self.main / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def fetched(self):
        return {str(file.relative_to(self.cache / self.main)) for file in self.cache.rglob("*") if file.is_file()}


@pytest.fixture(autouse=True)
def fake_hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", fake := FakeHub(tmp_path))
    monkeypatch.chdir(tmp_path)
    return fake


@pytest.mark.parametrize(("version", "words"), [(2, "badcfe"), (1, "abcdefg"), (1, "abc")])
def test_another_models_text_tokenizer_is_refused(tmp_path, version, words):
    written, path = write_model(tmp_path / "m"), tmp_path / "m/tokenizer.json"
    written.tensors["picker.unigram"].fill_(1 / 6)
    write_checkpoint(tmp_path / "m", written)
    if version == 1:
        edit(tmp_path / "m/config.json", format_version=1, tokenizer_sha256=None)
    path.write_bytes(json.dumps(json.loads(path.read_text()), indent=2).replace("\n", "\r\n").encode())
    assert open_checkpoint("m", None, None).codec().decode([[2]]) == ["c"]
    Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "a")).save(str(path))
    with pytest.raises(InputError, match="not the text tokenizer that this model was trained with"):
        open_checkpoint("m", None, None)


def test_our_format_comes_back_whole(tmp_path):
    written, read = write_model(tmp_path / "m"), open_checkpoint("m", None, None)
    assert (read.method, read.config, read.layout) == ("ncm", NCM_CONFIG, written.layout)
    torch.testing.assert_close(read.tensors, written.tensors, rtol=0, atol=0)
    assert read.codec().decode([[2, 5]]) == ["c f"]


def test_the_python_api_opens_our_format(tmp_path):
    network = write_model(tmp_path / "m").build()
    model, tokens = ncm.load("m"), torch.tensor([[2, 3, 4, 5]])
    assert torch.equal(model.encode(tokens), torch.cat(network.tokenizer.encode(tokens), dim=1))
    assert model.prefix(["d"]).tolist() == [[3, 1, 1]]
    generation = model.generate(model.prefix(["d"]), temperature=0)
    assert torch.equal(generation.tokens, model.decode(generation.codes).argmax(-1))
    assert ncm.load("m", eos_id=5, pad_id=4).text(torch.tensor([[0, 4, 2, 5]])) == ["a c"]
    with pytest.raises(InputError, match="eos_id 6"):
        ncm.load("m", eos_id=6)


def flip_last_byte(path):
    whole = path.read_bytes()
    path.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit(folder / "config.json", format_version=3), "format 3"),
        (lambda folder: edit(folder / "config.json", method="own.py:Method"), "plug-in own.py:Method"),
        (lambda folder: edit(folder / "config.json", config=NCM_CONFIG | {"depth": 2}), "blocks.1"),
        (lambda folder: (folder / "config.json").write_text('{"format": "ncm'), "config.json: truncated"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b""), "model.safetensors: truncated"),
        (lambda folder: (folder / "model.safetensors").unlink(), "missing"),
        (lambda folder: flip_last_byte(folder / "model.safetensors"), "damaged"),
        (lambda folder: (folder / "tokenizer.json").write_text("{}"), "tokenizer.json"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, damage, message):
    write_model(tmp_path / "m")
    damage(tmp_path / "m")
    with pytest.raises(InputError, match=message):
        checkpoint = open_checkpoint("m", None, None)
        checkpoint.build(), checkpoint.codec()


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("all/m", "ar", "method ncm, not ar"),
        ("all", None, "subfolders: m"),
        ("all/m/config.json", None, "is a file"),
        ("all/typo", None, "no such folder"),
        ("checkpoints/demo", None, "no such folder"),
    ],
)
def test_a_wrong_path_is_explained_and_stays_on_this_machine(tmp_path, fake_hub, name, method, message):
    write_model(tmp_path / "all/m")
    with pytest.raises(InputError, match=message):
        open_checkpoint(name, method, None)
    assert not fake_hub.revisions


def test_a_revision_picks_the_weights_and_all_files_come_from_one_commit(fake_hub):
    old, new = write_model(fake_hub.remote / "old", seed=1), write_model(fake_hub.remote / "new", seed=2)
    latest = open_checkpoint("lab/models", None, None)
    assert (latest.source, latest.digest(), fake_hub.revisions) == ("lab/models@new", new.digest(), [None, "new"])
    assert open_checkpoint(HubFolder(hub="lab/models", revision="old"), None, None).digest() == old.digest()
    assert old.digest() != new.digest()


def test_a_subfolder_fetches_only_its_own_files_and_those_it_points_to(shared, fake_hub):
    fixture = shared / "fixtures/ncm/lm1b"
    config = (fixture / "config.yaml").read_bytes().replace(b"tokenizer.pt", b"../tokenizer.pt")
    fake_hub.put("lm1b/tokenizer.pt", (fixture / "tokenizer.pt").read_bytes())
    for size in "small", "large":
        fake_hub.put(f"lm1b/{size}/config.yaml", config)
        fake_hub.put(f"lm1b/{size}/generator.pt", (fixture / "generator.pt").read_bytes())
    checkpoint = open_checkpoint(HubFolder(hub="lab/models", subfolder="lm1b/small/"), None, None)
    assert checkpoint.source == "lab/models/lm1b/small@new"
    assert checkpoint.digest() == open_checkpoint(str(fixture), None, None).digest()
    assert fake_hub.fetched() == {"lm1b/tokenizer.pt", "lm1b/small/config.yaml", "lm1b/small/generator.pt"}


@pytest.mark.parametrize("preferred", [True, False])
def test_a_pickle_is_fetched_only_where_there_are_no_safetensors(shared, fake_hub, preferred):
    fixture = shared / "fixtures/dit"
    fake_hub.put("config.json", (fixture / "config.json").read_bytes())
    fake_hub.put("modeling.py", b"")
    torch.save({"state_dict": load_file(fixture / "model.safetensors")}, fake_hub.put("last.ckpt", b""))
    if preferred:
        fake_hub.put("model.safetensors", (fixture / "model.safetensors").read_bytes())
    assert open_checkpoint("lab/models", "duo", None).digest() == open_checkpoint(str(fixture), "duo", None).digest()
    assert fake_hub.fetched() == {"config.json", "model.safetensors" if preferred else "last.ckpt"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (HubFolder(hub="lab/other"), r"lab/other.*\(404 Client Error\)"),
        (HubFolder(hub="lab/models", revision="typo"), "revision typo.*404"),
        (HubFolder(hub="lab/models", subfolder="typo"), "lab/models/typo.*no config"),
        (HubFolder(hub="lab/models", subfolder="../old"), "outside the repository"),
    ],
)
def test_what_the_hub_lacks_is_explained(fake_hub, source, message):
    write_model(fake_hub.remote / "new")
    with pytest.raises(InputError, match=message):
        open_checkpoint(source, None, None)


def test_an_error_of_the_http_client_becomes_a_message(monkeypatch):
    class ProxyError(Exception): ...

    def fail(*_, **__):
        raise ProxyError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    with pytest.raises(InputError, match="ProxyError"):
        open_checkpoint("lab/models", None, None)


def test_a_suite_file_tells_hub_ids_from_paths_beside_it(tmp_path, monkeypatch):
    for folder in ("suite/mine", "elsewhere/google"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "elsewhere")
    names = {"owner/name": True, "google/t5": True, "mine/typo": False, "./owner/name": False, "checkpoints/ar": False}
    for name, remote in names.items():
        model = load_suite(str(write_suite(tmp_path / "suite", {"m": {"weights": name, "draft": name}}))).models["m"]
        assert model.weights == model.draft
        assert on_hub(model.weights) == (HubFolder(hub=name) if remote else None)
