"""Weights that stay in their files, and parameters that are made where they are to live."""

import os
import pickle

import pytest
import torch
from saved_models import CPU, GROUPED, save, task
from torch.utils._python_dispatch import TorchDispatchMode

from harness.data.text import Layout
from harness.errors import InputError
from harness.weights.checkpoint import Checkpoint
from harness.weights.lazy import InFile, sent_as_paths
from harness.weights.opening import open_checkpoint


@pytest.fixture
def llama(tmp_path):
    save(tmp_path, "llama", **GROUPED).bfloat16().save_pretrained(tmp_path)
    return lambda: open_checkpoint(str(tmp_path), None, task())


class Draws(TorchDispatchMode):
    """The types of the tensors that are filled at random."""

    def __init__(self):
        super().__init__()
        self.types = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.ops.aten.uniform_.default and not result.is_meta:
            self.types.add(result.dtype)
        return result


def test_planning_reads_no_tensor_and_loading_draws_none(llama, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(InFile, "read")
        checkpoint = llama()
        checkpoint.count_parameters()
    with Draws() as draws:
        model = checkpoint.build_network(0, CPU, torch.bfloat16)
    assert not draws.types
    assert all(torch.equal(each, checkpoint.tensors[name]) for name, each in model.named_parameters())
    assert {each.dtype for each in model.parameters()} == {torch.bfloat16}


def test_another_machine_gets_the_contents_and_this_one_the_paths(llama, tmp_path):
    tensors, path = llama().tensors, tmp_path / "model.safetensors"
    expected = {name: each.clone() for name, each in tensors.items()}
    contents = pickle.dumps(tensors)
    with sent_as_paths():
        paths = pickle.dumps(tensors)
    assert len(paths) < path.stat().st_size / 4
    torch.testing.assert_close(dict(pickle.loads(paths)), expected)
    os.utime(path, (0, 0))
    with pytest.raises(InputError, match="changed after it was opened"):
        dict(pickle.loads(paths))
    path.unlink()
    torch.testing.assert_close(dict(pickle.loads(contents)), expected)


@pytest.mark.parametrize(("large", "drawn_in"), [(1000, torch.bfloat16), (10**6, torch.float32)])
def test_only_large_random_weights_are_drawn_in_the_runs_precision(monkeypatch, large, drawn_in):
    monkeypatch.setattr("harness.weights.checkpoint._LARGE", large)
    checkpoint = Checkpoint("ar", {"depth": 1, "width": 16, "heads": 2}, Layout(11, 0, 4), None, None)
    with Draws() as draws:
        first, again, other = (checkpoint.build_network(seed, CPU, torch.bfloat16).state_dict() for seed in (1, 1, 2))
    assert draws.types == {drawn_in}
    torch.testing.assert_close(first, again)
    assert not torch.equal(first["backbone.head.weight"], other["backbone.head.weight"])
