"""The loop that trains every stage of every method, and picks up where a killed run stopped."""

import copy
import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from harness.errors import InputError
from harness.measure.flops import FlopCounter
from harness.method import Method, Stage
from harness.nn import compiler
from harness.nn.device import choose_engine, choose_precision
from harness.nn.prompt import Prompt, drop_prompts
from harness.store.checkpoint import read_tensors, write_tensors
from harness.suite import Recipe, StageRecipe
from harness.task import Task, TrainingSet
from harness.train.batches import Batches, token_shares
from harness.train.optimizers import Optimizers

LOG_EVERY_STEPS = 20
SAVE_EVERY_SECONDS = 30.0
_SAVING_SHARE = 0.02  # large models save less often, so that saving takes no more of their time than this

Observer = Callable[[str, int, int, dict[str, float]], None]  # stage, steps done, its steps in all, figures


@dataclass
class StageRecord:
    steps: int = 0
    positions: int = 0
    flops: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)


class _Stopwatch:
    """Adds the time of the steps to a record, without that of compiling, counting, summaries and saves."""

    def __init__(self, record: StageRecord, compiles: bool) -> None:
        self._record, self._compiles = record, compiles
        self._started = self._read()

    @contextmanager
    def paused(self) -> Iterator[None]:
        wall, cpu = (now - then for now, then in zip(self._read(), self._started, strict=True))
        self._record.seconds += wall
        self._record.cpu_seconds += cpu
        yield
        self._started = self._read()

    def _read(self) -> tuple[float, float]:
        return time.perf_counter() - (compiler.seconds() if self._compiles else 0), time.process_time()


@dataclass
class Trainer:
    model: Method
    task: Task
    data: TrainingSet
    held_out: Tensor  # target rows for each stage's summary
    recipe: Recipe
    seed: int
    device: torch.device
    progress_file: Path
    fingerprint: str  # of everything that decides the result; saved progress must match it
    records: dict[str, StageRecord] = field(default_factory=dict)

    def train(self, observe: Observer) -> dict[str, StageRecord]:
        self.model.picker.unigram.copy_(token_shares(self.data, self.model.layout.vocab_size))
        optimizer_state = self._resume()
        self.model.to(self.device)
        positions_left = self.recipe.positions
        stages = self.model.stages()
        for index, stage in enumerate(stages):
            own = self.recipe.stages.get(stage.name, StageRecipe())
            batches = Batches(
                self.task, self.data, self.model.layout, own.batch_size or self.recipe.batch_size, self.seed
            )
            budget = positions_left if stage is stages[-1] else stage.share * self.recipe.positions
            steps = max(round(budget / (batches.size * self.model.layout.length)), 1)
            record = self.records.setdefault(stage.name, StageRecord())
            if record.steps < steps:
                optimizers = Optimizers(
                    stage.module, self.recipe, own.learning_rate or self.recipe.learning_rate, steps
                )
                if record.steps:
                    optimizers.restore(optimizer_state)
                self._train_stage(index, stage, batches, optimizers, observe)
            positions_left -= record.positions
        self.model.eval()
        return self.records

    def _train_stage(
        self, index: int, stage: Stage, batches: Batches, optimizers: Optimizers, observe: Observer
    ) -> None:
        record = self.records[stage.name]
        self.model.eval()
        stage.module.train()
        frozen = [each for each in set(self.model.parameters()) - set(optimizers.parameters) if each.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(False)
        loss_of, flops_of = self._loss_function(stage), self._flop_function(index)
        losses: list[Tensor] = []
        clock = _Stopwatch(record, choose_engine(self.recipe.engine, self.device) == "tuned")
        save_at = time.perf_counter() + SAVE_EVERY_SECONDS
        for step in range(record.steps, optimizers.steps):
            torch.manual_seed(hash((self.seed, index, step)) % 2**63)
            if stage.before_step:
                with torch.no_grad():
                    stage.before_step(step, optimizers.steps)
            prompt, targets = batches.at(step, self.device)
            if self.recipe.prompt_dropout:
                prompt = drop_prompts(prompt, self.recipe.prompt_dropout, self.model.layout)
            loss = loss_of(prompt, targets)
            loss.backward()
            optimizers.step(step)
            losses.append(loss.detach())
            record.steps += 1
            record.positions += targets.numel()
            record.flops += flops_of(prompt, targets, clock)
            last = record.steps == optimizers.steps
            if record.steps % LOG_EVERY_STEPS and not last:
                continue
            record.figures = {"loss": float(torch.stack(losses).mean())}
            losses.clear()
            if not math.isfinite(record.figures["loss"]):
                raise InputError(f"the {stage.name} loss diverged by step {record.steps}; lower train.learning_rate")
            with clock.paused():
                if last and stage.summary:
                    with torch.no_grad():
                        stage.module.eval()
                        record.figures |= stage.summary(self.held_out.to(self.device))
                if (now := time.perf_counter()) > save_at or last:
                    self._save(optimizers)
                    save_at = now + max(SAVE_EVERY_SECONDS, (time.perf_counter() - now) / _SAVING_SHARE)
                observe(stage.name, record.steps, optimizers.steps, record.figures | {"rate": optimizers.rate(step)})
        for parameter in frozen:
            parameter.requires_grad_(True)

    def _loss_function(self, stage: Stage) -> Callable[[Prompt, Tensor], Tensor]:
        tuned = choose_engine(self.recipe.engine, self.device) == "tuned"
        loss = torch.compile(stage.loss) if tuned else stage.loss
        reduced = choose_precision(self.recipe.precision, self.device) == "bfloat16"
        return torch.autocast(self.device.type, torch.bfloat16, enabled=reduced)(loss)

    def _flop_function(self, index: int) -> Callable[[Prompt, Tensor, _Stopwatch], int]:
        """Forward and backward FLOPs of a step, counted once for each shape on a copy that holds no data."""
        loss = copy.deepcopy(self.model).to("meta").stages()[index].loss
        known: dict[torch.Size, int] = {}

        def flops(prompt: Prompt, targets: Tensor, clock: _Stopwatch) -> int:
            if prompt.tokens.shape not in known:
                hollow = Prompt(prompt.tokens.to("meta"), None if prompt.mask is None else prompt.mask.to("meta"))
                with clock.paused(), FlopCounter() as counter:
                    loss(hollow, targets.to("meta")).backward()
                known[prompt.tokens.shape] = counter.flops
            return known[prompt.tokens.shape]

        return flops

    def _save(self, optimizers: Optimizers) -> None:
        parts = {"model": self.model.state_dict(), "optimizer": optimizers.state()}
        tensors = {f"{part}/{name}": tensor for part, own in parts.items() for name, tensor in own.items()}
        records = json.dumps({name: asdict(record) for name, record in self.records.items()})
        write_tensors(self.progress_file, tensors, {"fingerprint": self.fingerprint, "records": records})

    def _resume(self) -> dict[str, Tensor]:
        """Restore the model and records from saved progress, if there is any, and return the optimizer's state."""
        if not self.progress_file.exists():
            return {}
        tensors, metadata = read_tensors(self.progress_file)
        parts: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        self.model.load_state_dict(parts["model"])
        self.records = {name: StageRecord(**each) for name, each in json.loads(metadata["records"]).items()}
        return parts["optimizer"]
