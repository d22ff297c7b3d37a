"""The contract that a generation method fulfils: a network, a loss and a sampler, or only a sampler.

A method never times or counts itself. It marks its functions (`harness.nn.marks`) and the harness does the rest.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from harness.data.text import Layout
from harness.errors import InputError
from harness.kernels.categorical import Shaping
from harness.kernels.penalties import Penalties
from harness.nn.picker import Picker
from harness.nn.prompt import Guidance, Prompt
from harness.schema import Schema

UNDECIDED = -1  # in a traced step, a position that holds no token yet
RATES = {"times": (0.25, 4)}  # the usual range of a learning rate in a search, as multiples of the suite's
SearchSpace = Mapping[str, Mapping[str, Any]]


class Settings(Schema):
    """How to sample. A method's subclass adds its own keys."""

    temperature: NonNegativeFloat = 1.0
    top_k: NonNegativeInt = 0
    top_p: float = Field(1.0, ge=0, le=1)
    guidance: NonNegativeFloat = 0.0
    candidates: int = Field(1, ge=1, le=1024)  # drawn and selected among by the harness

    # The numeric settings that trade cost for quality, which a run searches. A field's own bounds are its range.
    # None stands for `steps`, if there is such a setting. An empty tuple says that no setting changes the cost.
    dials: ClassVar[tuple[str, ...] | None] = None

    @property
    def shaping(self) -> Shaping:
        return Shaping(self.temperature, self.top_k, self.top_p)

    @property
    def deterministic(self) -> bool:
        """Whether a prompt always gives the same output."""
        return self.shaping.greedy

    @property
    def caveat(self) -> str:
        """What a reader of results with these settings must know. Like a method's, it follows the model's name."""
        return ""

    def sampled(self, temperature: float) -> Self:
        """These settings, but drawing, as MBR needs."""
        return self.model_copy(update={"temperature": temperature, "top_k": 0, "top_p": 1.0})


class PenalisedSettings(Settings):
    """For samplers that can pick tokens from left to right."""

    frequency_penalty: NonNegativeFloat = 0.0
    frequency_deficit: NonNegativeFloat = 0.0
    adjacency_penalty: NonNegativeFloat = 0.0
    adjacency_window: PositiveInt = 4
    adjacency_decay: NonNegativeFloat = 0.5

    @property
    def penalties(self) -> Penalties:
        return Penalties(
            self.frequency_penalty,
            self.frequency_deficit,
            self.adjacency_penalty,
            self.adjacency_window,
            self.adjacency_decay,
        )


@dataclass(frozen=True)
class Batch:
    """One request to a sampler."""

    prompt: Prompt
    random: torch.Generator | None = None
    # With random weights an EOS means nothing, so a sampler that can stop early stops at these lengths [batch].
    reference_lengths: Tensor | None = None
    trace: Callable[[Tensor], None] | None = None  # wants the tokens [batch, length] after each step
    # Set in the untimed pass. It wants a rate's name, its hits and its tries; the run reports their totals' ratio.
    tally: Callable[[str, Tensor, Tensor], None] | None = None
    # Told a row's ids so far and how many of them are new, it says whether one of the task's `stop` strings ends it.
    stops_at: Callable[[list[int], int], bool] | None = None

    def __len__(self) -> int:
        return len(self.prompt.tokens)

    def uniform(self, *size: int) -> Tensor:
        """Float64 noise [batch, *size]: a sampler's only source of chance, the same on every engine."""
        device = self.prompt.tokens.device
        return torch.rand(len(self), *size, dtype=torch.float64, device=device, generator=self.random)

    def normal(self, *size: int) -> Tensor:
        """Float32 Gaussian noise [batch, *size], from the same source."""
        # In their own order, the draws of a first batch would repeat the initial weights of a model with that seed.
        return torch.randn(len(self), *size, device=self.prompt.tokens.device, generator=self.random).flip(-1)


@dataclass(frozen=True)
class Stage:
    """One part of training. Only `module` learns in it; the rest of the method is frozen."""

    name: str
    share: float  # of the training budget
    module: nn.Module
    loss: Callable[[Prompt, Tensor], Tensor]
    summary: Callable[[Tensor], dict[str, float]] | None = None  # figures on target rows, once it ends
    identity: Hashable = None  # of a first stage: a suite's models with the same one train it once between them
    before_step: Callable[[int, int], None] | None = None  # told the steps done and the steps in all; no gradients


class Method(nn.Module, ABC):
    config_type: ClassVar[type[Schema]] = Schema
    settings_type: ClassVar[type[Settings]] = Settings
    fixed_config: ClassVar[Mapping[str, Any]] = {}  # keys that it sets itself, so that no suite may
    earlier_config: ClassVar[Mapping[str, Any]] = {}  # what holds for a checkpoint that is older than these keys
    caveat: ClassVar[str] = ""  # what a reader of its times must know; every run that has the method notes it
    learns_guidance: ClassVar[bool] = False  # its own loss drops what it is given, so guidance needs no prompt dropout
    # Where `tune` looks: dotted keys under `train` and `config`, each with a range as a suite would give it.
    # Only the score judges a trial, so a key that buys quality with sampling time has no business here.
    search_space: ClassVar[SearchSpace] = {"train.learning_rate": RATES}

    def __init__(self, config: Any, layout: Layout) -> None:
        super().__init__()
        self.config = config
        self.layout = layout
        self.picker = Picker(layout.vocab_size)

    @abstractmethod
    def sample(self, batch: Batch, settings: Any) -> Tensor:
        """Tokens [batch, length]."""

    @classmethod
    def misfit(cls, settings: Any, layout: Layout) -> str | None:
        """Why `settings` cannot run on `layout`, and what to change. It is asked before any work."""
        return None

    def with_one_eos(self, tokens: Tensor) -> Tensor:
        """Finished `tokens`, with the layout's EOS for any other token that ends a text."""
        return tokens

    def loss(self, prompt: Prompt, targets: Tensor) -> Tensor:
        """The training loss on `targets` [batch, length]."""
        raise NotImplementedError(f"{type(self).__name__} has no training loss")

    def stages(self) -> list[Stage]:
        return [Stage("model", 1.0, self, self.loss)]


class MaskedDenoiser(Method):
    """The kind of network that predicts every position of an output in which some tokens are masks."""

    mask_id: int

    @abstractmethod
    def denoiser(self, batch: Batch, settings: Settings) -> Callable[[Tensor], Tensor]:
        """Reads the prompts. The result takes tokens [batch, length] to logits [batch, length, vocab_size].

        Each use of it is one network call. The logits have the guidance of `settings`, and rule the mask out.
        """

    def masks(self, batch: Batch) -> Tensor:
        """Outputs [batch, length] with nothing revealed."""
        return batch.prompt.tokens.new_full((len(batch), self.layout.length), self.mask_id)

    def trace(self, batch: Batch, tokens: Tensor) -> None:
        """Show `tokens` as a step, to whoever asked for a trajectory."""
        if batch.trace:
            batch.trace(tokens.masked_fill(tokens == self.mask_id, UNDECIDED))


class CausalModel(Method):
    """The kind of network that predicts the next token."""

    @abstractmethod
    def begin(self, prompt: Prompt, guidance: Guidance) -> Any:
        """Reads the prompts, and gives the state that `next_logits` works on."""

    @abstractmethod
    def next_logits(self, state: Any, tokens: Tensor, step: int, guidance: Guidance) -> Tensor:
        """[batch, vocab_size], given the first `step` of `tokens` [batch, length]. Call it for each step in order."""


class Sampler(Method):
    """A method with no weights of its own. A subclass annotates `network` with the kind that it runs over."""

    network: Method

    def __init__(self, network: Method) -> None:
        super().__init__(network.config, network.layout)
        self.network, self.picker = network, network.picker

    @classmethod
    def kind(cls) -> type[Method]:
        annotations = (inspect.get_annotations(each, eval_str=True) for each in cls.__mro__)
        return next(each["network"] for each in annotations if "network" in each)

    @classmethod
    def demand_kind(cls, network_type: type[Method], where: str) -> None:
        if not issubclass(network_type, cls.kind()):
            raise InputError(
                f"{where} samples from a {cls.kind().__name__}, and {network_type.__name__} is not one; "
                "name weights of that kind"
            )

    def with_one_eos(self, tokens: Tensor) -> Tensor:
        return self.network.with_one_eos(tokens)

    def stages(self) -> list[Stage]:
        raise InputError(f"{type(self).__name__} is only a sampler, so it has nothing to train; give it `weights`")
