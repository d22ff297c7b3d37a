"""What a CPU can tell of CUDA graphs: a captured region must run without its data, and draw no random numbers."""

import copy

import pytest
import torch
from small_methods import CASES
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map
from toy import PADDED, padded_prompts, sample, toy

from baselines.ar import AR
from harness.engine.engine import Engine
from harness.method import Method
from harness.nn.cache import Cache
from harness.nn.marks import marked
from harness.nn.prompt import Guidance, Prompt


class Capture(TorchDispatchMode):
    """The meta device refuses to give a value to the host. This refuses chance, and tensors that live on the host."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_attention = "attention" in func.name()  # tagged as random for its dropout, which is off
        assert is_attention or torch.Tag.nondeterministic_seeded not in func.tags, f"{func} draws random numbers"
        assert not any(isinstance(each, Tensor) and each.is_cpu and each.ndim for each in args), (
            f"{func} reads the host"
        )
        return func(*args, **kwargs or {})


def hollow(value):
    if isinstance(value, Cache):
        return Cache(**tree_map(hollow, vars(value)))
    return value.to("meta") if isinstance(value, Tensor) else value


def regions_run_on_meta(model, prompt, **settings):
    """Samples on the CPU, and repeats each graphed call on a twin without data."""
    twin, names = copy.deepcopy(model).to("meta"), set()
    twins = dict(zip(model.modules(), twin.modules(), strict=True))

    def repeat(function, args, kwargs):
        if function.mark.graphed:
            names.add(name := function.plain.__name__)
            hollow_args, hollow_kwargs = tree_map(hollow, (args, kwargs))
            with Capture():
                getattr(twins[function.plain.__self__], name)(*hollow_args, **hollow_kwargs)
        return function.plain(*args, **kwargs)

    with Engine(model, "eager", "float32", torch.device("cpu")).intercepted(repeat):
        sample(model, prompt, **settings)
        if isinstance(model, AR):  # a user's sampler takes the logits through a region of their own
            guidance, tokens = Guidance(settings.get("guidance", 0)), torch.zeros(3, model.layout.length).long()
            with torch.no_grad():
                model.next_logits(model.begin(prompt, guidance), tokens, 0, guidance)
    return names


@pytest.mark.parametrize("method", sorted({case[0] for case in CASES.values()}))
def test_every_graphed_region_runs_on_the_meta_device(method):
    reached = set()
    for _, layout, config, settings in (case for case in CASES.values() if case[0] == method):
        model = toy(method, layout, **config)
        prompt = padded_prompts()._replace(filled=10) if layout.prompt_length else Prompt(torch.empty(3, 0).long())
        reached |= regions_run_on_meta(model, prompt, **settings)
    parts = [type(each) for each in model.children() if isinstance(each, Method)]  # their own cases cover these
    regions = {name for owner, name, mark in marked(model) if mark.graphed and type(owner) not in parts}
    assert reached and reached >= regions


@pytest.mark.parametrize("fault", [lambda x: x * float(x.sum()), lambda x: x + torch.rand_like(x)])
def test_a_host_read_or_a_random_draw_in_a_region_is_caught(fault):
    model = toy("mdlm", PADDED)
    model.backbone.transformer.final_norm.register_forward_hook(lambda module, args, output: fault(output))
    with pytest.raises((RuntimeError, AssertionError), match=r"meta tensors|random numbers"):
        regions_run_on_meta(model, padded_prompts(), steps=2)
