"""Weights in the layout that a CPU's bfloat16 matrix kernels read, so that no product has to rearrange them.

Inductor's freezing does the same, but compiles once for each set of weights. This way all blocks share one compilation.
"""

import torch
from torch import Tensor, nn

_library = torch.library.Library("ncm_bench", "DEF")
_library.define("packed_linear(Tensor x, Tensor weight, Tensor? bias=None, str? gelu=None) -> Tensor")


def _packed_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    kept = vars(weight)  # so the copy lives exactly as long as the weight
    if "packed" not in kept:
        kept["packed"] = torch.ops.mkldnn._reorder_linear_weight(weight, None)
    return torch.ops.mkldnn._linear_pointwise(
        x.contiguous(), kept["packed"], bias, "gelu" if gelu else "none", [], gelu or ""
    )


def _empty_result(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0])


_library.impl("packed_linear", _packed_linear, "CPU")
torch.library.register_fake("ncm_bench::packed_linear", _empty_result, lib=_library)


def use_packed_weights(module: torch.fx.GraphModule) -> None:
    """Redirect each linear map of a traced graph whose weight is a frozen bfloat16 parameter on a CPU."""
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return
    for node in module.graph.find_nodes(op="call_function", target=torch.nn.functional.linear):
        if len(node.args) < 2 or node.args[1].op != "placeholder":
            continue
        weight = node.args[1].meta["grapharg"].example
        if isinstance(weight, nn.Parameter) and weight.is_cpu and weight.dtype == torch.bfloat16:
            node.target = torch.ops.ncm_bench.packed_linear.default
            _absorb_gelu(node)
    module.recompile()


def _absorb_gelu(linear: torch.fx.Node) -> None:
    """The matrix kernel applies it while its results are still in registers."""
    user, *others = linear.users or [None]
    if user is not None and not others and user.target is torch.nn.functional.gelu:
        linear.update_kwarg("gelu", user.kwargs.get("approximate", "none"))
        user.replace_all_uses_with(linear)
        linear.graph.erase_node(user)
