"""What `doctor` says of a GPU that the driver has and torch does not."""

import pynvml
import pytest
import torch
from commands import command


@pytest.mark.parametrize(
    ("built_for", "visible", "cause"),
    [
        ("13.0", None, "driver 550.54 stops at CUDA 12"),
        (None, None, "built for CPUs alone"),
        ("12.8", "", "CUDA_VISIBLE_DEVICES is ''"),
        ("12.8", None, "torch's own reason"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_explained(monkeypatch, built_for, visible, cause):
    answers = {"Init": None, "DeviceGetCount": 1, "DeviceGetHandleByIndex": 0, "DeviceGetName": "NVIDIA H100"}
    answers |= {"SystemGetDriverVersion": "550.54", "SystemGetCudaDriverVersion": 12040}
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    said = command("doctor").out
    assert "NVIDIA H100, but torch can't use it" in said
    assert cause in said
