"""A GPU's late reading of the stop flag, played on a CPU: the same outputs, for one call more."""

from dataclasses import replace

import pytest
import torch
from toy import PADDED, padded_prompts, sample, toy

from harness.engine.engine import Engine
from harness.measure.audit import audit
from harness.nn.marks import GENERATOR


def outputs_and_calls(method, eos_bias, **config):
    model, outputs = toy(method, replace(PADDED, length=70), **config), []
    for name, parameter in model.named_parameters():
        if name.endswith("head_bias"):
            parameter[0] += eos_bias
    engine = Engine(model, "eager", "float32", torch.device("cpu"))
    cost = audit(engine, lambda: outputs.append(sample(model, padded_prompts())))
    return outputs[0].tolist(), cost.calls[GENERATOR] // len(outputs[0])


@pytest.mark.parametrize(
    ("method", "config", "eos_bias", "extra"),
    [
        ("ar", {}, 1, 1),
        ("ar", {}, -100, 0),  # no row ends, and the last position is known beforehand
        ("speculative", {}, 1, 1),
        ("speculative", {}, -100, 0),  # its rows cross two windows of the cache
        ("e2d2", {"decoder_depth": 1}, 100, 0),  # a further block would cost more than the wait
    ],
)
def test_a_late_stop_changes_no_output_and_its_call_is_counted(monkeypatch, method, config, eos_bias, extra):
    outputs, calls = outputs_and_calls(method, eos_bias, **config)
    monkeypatch.setattr("harness.nn.transfers.runs_ahead", lambda _: True)
    assert outputs_and_calls(method, eos_bias, **config) == (outputs, calls + extra)
