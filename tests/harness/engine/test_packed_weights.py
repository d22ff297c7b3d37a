import pytest
import torch
from torch import nn

from harness.engine.packed_weights import use_packed_weights


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="this CPU has no bfloat16 kernels")
@pytest.mark.parametrize("approximate", ["none", "tanh"])
@torch.inference_mode()
def test_packed_maps_with_their_gelu_give_what_plain_ones_do(approximate):
    targets = []

    def backend(module, _):
        use_packed_weights(module)
        targets.extend(node.target for node in module.graph.nodes if node.op == "call_function")
        return module

    torch.manual_seed(0)
    layers, x = nn.Sequential(nn.Linear(32, 64), nn.GELU(approximate), nn.Linear(64, 8)), torch.randn(5, 32)
    expected = layers(x)
    found = torch.compile(layers.bfloat16(), backend=backend)(x.bfloat16())
    torch.testing.assert_close(found.float(), expected, atol=0.01, rtol=0.02)
    assert targets == [torch.ops.ncm_bench.packed_linear.default] * 2
