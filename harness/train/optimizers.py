"""The optimizers of one stage, their schedule, and their state as plain tensors."""

import torch
from torch import Tensor, nn

from harness.nn.block import Block
from harness.suite.schema import Recipe
from harness.system.device import choose_precision
from harness.train.muon import Muon


class Optimizers:
    """AdamW. With `muon`, the blocks' attention and MLP matrices take Muon's orthogonalised steps at the same rate."""

    def __init__(self, module: nn.Module, recipe: Recipe, learning_rate: float, steps: int) -> None:
        self.recipe, self.learning_rate, self.steps = recipe, learning_rate, steps
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        blocks = [each for each in module.modules() if isinstance(each, Block) and recipe.optimizer == "muon"]
        for_muon = [layer.weight for own in blocks for layer in (own.qkv, own.attention_out, own.mlp_in, own.mlp_out)]
        taken = set(for_muon)
        rest = [each for each in self.parameters if each not in taken]
        groups = [
            {"params": [each for each in rest if each.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [each for each in rest if each.ndim <= 1], "weight_decay": 0.0},
        ]
        self.optimizers: list[torch.optim.Optimizer] = [torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)]
        if for_muon:
            dtype = getattr(torch, choose_precision(recipe.precision, for_muon[0].device))
            self.optimizers.append(Muon(for_muon, recipe.weight_decay, dtype))

    def rate(self, step: int) -> float:
        """A linear rise, a plateau and a linear fall."""
        rise = min(1, (step + 1) / (self.recipe.warmup_steps + 1))
        fall = min(1, (self.steps - step) / (self.recipe.decay_share * self.steps))
        floor = self.recipe.final_rate_share
        return self.learning_rate * rise * (floor + (1 - floor) * fall)

    def step(self, step: int) -> None:
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.rate(step)
            optimizer.step()
            optimizer.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{which}.{parameter}.{name}": tensor
            for which, optimizer in enumerate(self.optimizers)
            for parameter, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = [optimizer.state_dict() for optimizer in self.optimizers]
        for key, tensor in tensors.items():
            which, parameter, name = key.split(".")
            states[int(which)]["state"].setdefault(int(parameter), {})[name] = tensor
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)
