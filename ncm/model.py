"""Next-Concept Modeling: a tokenizer and a generator, their two training stages, and the sampler."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.data.text import Layout
from harness.errors import InputError
from harness.kernels.categorical import draw
from harness.method import RATES, Batch, Method, SearchSpace, Stage
from harness.nn.cache import Cache
from harness.nn.marks import constant, graphed
from harness.nn.prompt import Guidance, Prompt
from harness.train import parallel
from ncm.config import NCMConfig, NCMSettings
from ncm.draft import Draft, training_draft
from ncm.generator import Generator
from ncm.tokenizer import Tokenizer

_UNSCORED = -100  # the target that cross_entropy passes over


class Decision(NamedTuple):
    """One level, decided."""

    logits: Tensor | None  # None where the codes were given or drawn from the unigram
    codes: Tensor | None  # None for a soft decision
    latent: Tensor  # the sum of the levels so far


class NCM(Method):
    config_type = NCMConfig
    settings_type = NCMSettings
    search_space: ClassVar[SearchSpace] = {
        "train.stages.generator.learning_rate": RATES,
        "config.corruption": {"among": ((0.3, 0.3), (0.5, 0.5), (0.6, 0.3))},
    }

    def __init__(self, config: NCMConfig, layout: Layout) -> None:
        super().__init__(config, layout)
        self.lengths = config.tokenizer.lengths
        if self.lengths[-1] != layout.length:
            raise InputError(f"tokenizer.levels ends at {self.lengths[-1]}, but outputs have {layout.length} tokens")
        self.tokenizer = Tokenizer(config.tokenizer, layout.vocab_size)
        self.generator = Generator(config, layout)

    def stages(self) -> list[Stage]:
        share, tokenizer, identity = self.config.tokenizer.budget_share, self.tokenizer, self.config.tokenizer
        return [
            Stage("tokenizer", share, tokenizer, lambda _, rows: tokenizer.loss(rows), tokenizer.summary, identity),
            Stage("generator", 1 - share, self.generator, self.loss),
        ]

    def loss(self, prompt: Prompt, targets: Tensor) -> Tensor:
        with torch.no_grad():
            codes = self.tokenizer.encode(targets)
            given = [self._corrupt(own, level) for level, own in enumerate(codes[:-1])]
            if self.generator.level0 == "unigram":
                first = parallel.all_rows(codes[0]).flatten()
                self.generator.level0_counts.index_add_(0, first, torch.ones_like(first, dtype=torch.float64))
            draft = training_draft(self.tokenizer.embed(targets), self.config.drafts) if self.config.drafts else None
        if self.config.own_outputs:
            logits = self.logits_on_own_outputs(prompt, given, draft)
        else:
            *coarse, latest = self.tokenizer.latents(given)
            logits = self.logits_in_one_pass(prompt, [*coarse, draft.over(latest) if draft else latest])
        if draft:
            codes[-1] = codes[-1].masked_fill(draft.shown, _UNSCORED)
        weights = {level: self.lengths[level] ** -self.config.level_weighting for level in logits}
        losses = [
            weights[level] * F.cross_entropy(own.flatten(0, 1).float(), codes[level].flatten(), reduction="sum")
            for level, own in logits.items()
        ]
        return torch.stack(losses).sum() / (len(targets) * sum(weights[each] * self.lengths[each] for each in logits))

    def logits_in_one_pass(self, prompt: Prompt, latents: list[Tensor]) -> dict[int, Tensor]:
        """The logits of every predicted level, given the latent after each level but the last."""
        levels = self.generator.levels
        cache, from_prompt = self._read(prompt, room=sum(self.lengths[levels.start :]))
        inputs = [self._embed_level(level, latents[max(level - 1, 0)]) for level in levels]
        hidden = self.generator.hidden_for_all(inputs, cache)
        logits = {level: self._head(own, level) for level, own in zip(levels, hidden, strict=True)}
        return logits if from_prompt is None else {0: from_prompt, **logits}

    def logits_on_own_outputs(self, prompt: Prompt, given: list[Tensor], draft: Draft | None) -> dict[int, Tensor]:
        """Like that, but level by level, with some of the `given` codes swapped for the generator's soft decisions."""
        cache, from_prompt = self._read(prompt, room=self.generator.room)
        logits = {} if from_prompt is None else {0: from_prompt}
        lowest, highest = max(2 * self.config.own_outputs - 1, 0), min(2 * self.config.own_outputs, 1)
        rates = lowest + (highest - lowest) * parallel.uniform(len(given[0]), 1, device=given[0].device)
        latent = self._empty_latent(given[0])
        for index, level in enumerate(self.tokenizer.levels):
            if index in self.generator.levels:
                cache = cache.fork(slice(None))
                seen = draft.over(latent) if draft and index == len(given) else latent
                hidden = self.generator.hidden_for_level(self._embed_level(index, seen), index, cache)
                logits[index] = self._head(hidden, index)
            if index < len(given):
                entries = level.entries(given[index])
                if index in logits:
                    swapped = parallel.uniform(*given[index].shape, device=rates.device) < rates
                    entries = torch.where(
                        swapped[..., None], level.expected_entries(logits[index].detach(), 1), entries
                    )
                latent = level.added(latent, entries)
        return logits

    def sample(self, batch: Batch, settings: NCMSettings) -> Tensor:
        noise = batch.uniform(sum(self.lengths))
        if batch.trace is None:
            return self._generate(batch.prompt, noise, settings)
        for decision in self.decide_levels(batch.prompt, noise, settings):
            batch.trace(tokens := self.read_out(decision.latent, settings))
        return tokens

    @graphed
    def _generate(self, prompt: Prompt, noise: Tensor, settings: NCMSettings) -> Tensor:
        for decision in self.decide_levels(prompt, noise, settings):
            latent = decision.latent
        return self.read_out(latent, settings)

    def decide_levels(
        self, prompt: Prompt, noise: Tensor, settings: NCMSettings, level0: Tensor | None = None
    ) -> Iterator[Decision]:
        """Coarse to fine, one generator call a level. `noise` [batch, codes] has a uniform for each code."""
        guidance, last = Guidance(settings.guidance), len(self.lengths) - 1
        noises = noise.split(self.lengths, dim=1)
        cache, from_prompt = self._read(guidance.prompts(prompt, self.layout), room=self.generator.room)
        if level0 is None and self.generator.level0 == "unigram":
            level0 = draw(self.generator.level0_counts.expand(*noises[0].shape, -1), noises[0])
        latent = self._empty_latent(noise)

        def decide(index: int, before: Tensor, seen: Tensor) -> Decision:
            """The level is predicted from the latent `seen`, and added to the latent `before` it."""
            level = self.tokenizer.levels[index]
            if index == 0 and level0 is not None:
                return Decision(None, level0, level.added(before, level.entries(level0)))
            if index == 0 and from_prompt is not None:
                logits = guidance.mix(from_prompt, share=0)
            else:
                hidden = self.generator.hidden_for_level(guidance.rows(self._embed_level(index, seen)), index, cache)
                logits = self._head(guidance.mix(hidden, share=index / last), index)
            codes = None if settings.soft else self.picker.pick(logits, noises[index], settings.shaping)
            entries = (
                level.expected_entries(logits, settings.soft_temperature) if codes is None else level.entries(codes)
            )
            return Decision(logits, codes, level.added(before, entries))

        for index in range(len(self.lengths)):
            decision = decide(index, latent, latent)
            for _ in range(settings.revisions if index == last else 0):
                decision = decide(index, latent, decision.latent)
            latent = decision.latent
            yield decision

    def reconstruct(self, tokens: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.tokenizer.reconstruct(tokens)

    def read_out(self, latent: Tensor, settings: NCMSettings) -> Tensor:
        return self.picker.pick_in_order(self.tokenizer.logits(latent), settings.penalties)

    def _read(self, prompt: Prompt, room: int) -> tuple[Cache, Tensor | None]:
        """The cached prompt, and level 0's logits where they are read off it. No prompt stands as one EOS."""
        if not prompt.tokens.shape[1]:
            if not self.generator.training and self.generator.level0 != "prompt":
                return self._cache_of_no_prompt().repeated(len(prompt.tokens), room), None
            prompt = self._no_prompt(len(prompt.tokens))
        x = self.generator.embed_prompt(prompt.tokens, self.tokenizer.embedding)
        if self.generator.level0 == "prompt":
            return self.generator.read_prompt_and_predict(x, prompt, room)
        return self.generator.read_prompt(x, prompt, room), None

    @constant
    def _cache_of_no_prompt(self) -> Cache:
        return self._read(self._no_prompt(1), room=1)[0]

    def _no_prompt(self, rows: int) -> Prompt:
        return Prompt(self.generator.positions.new_full((rows, 1), self.layout.eos_id or 0))

    def _empty_latent(self, rows: Tensor) -> Tensor:
        return rows.new_zeros(len(rows), self.layout.length, self.tokenizer.output.in_features, dtype=torch.float32)

    def _embed_level(self, level: int, latent: Tensor) -> Tensor:
        queries = self.generator.queries
        if level == 0 and queries is not None:
            return self.generator.embed_level(0, queries).expand(len(latent), -1, -1).contiguous()
        return self.generator.embed_level(level, self.tokenizer.levels[level].fixed.down(latent))

    def _head(self, hidden: Tensor, level: int) -> Tensor:
        return self.generator.heads(hidden, level, self.tokenizer.levels[level].codebook)

    def _corrupt(self, codes: Tensor, level: int) -> Tensor:
        first, last = self.config.corruption
        rate = first + (last - first) * level / max(len(self.lengths) - 2, 1)
        swapped = parallel.uniform(*codes.shape, device=codes.device) < rate
        return torch.where(swapped, parallel.integers(codes, 0, self.config.tokenizer.codebook_sizes[level]), codes)
