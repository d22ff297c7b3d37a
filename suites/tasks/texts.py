"""Unconditional generation, scored by a judge's perplexity: TinyStories, LM1B, OpenWebText."""

from collections.abc import Hashable
from itertools import islice
from pathlib import Path
from typing import Literal

from pydantic import PrivateAttr

from harness.metrics.score import Score
from harness.task import Example, Split
from harness.train.corpus import encode
from suites.tasks.sources import Columns
from suites.tasks.text_task import TextTask

DEFAULT_SAMPLES = 256


class Texts(TextTask):
    prompt_length: Literal[0] = 0
    column: str = "text"
    packed: bool = False
    judge: str = "openai-community/gpt2-large"
    protocol: Literal["pooled", "mdlm"] = "pooled"

    _read_so_far: dict[Hashable, tuple[list[str], list[list[int]]]] = PrivateAttr(default_factory=dict)

    @property
    def metric(self) -> str:
        return "gen_ppl"

    @property
    def similarity(self) -> None:
        return None

    @property
    def conditional(self) -> bool:
        return False

    @property
    def fills_rows(self) -> bool:
        return self.packed

    @property
    def columns(self) -> Columns:
        return Columns(None, (self.column,))

    def examples(self, split: Split, count: int | None) -> list[Example]:
        if split == "test" and self.test:
            next(self.held_out_rows(split))  # a bad file fails now, not after the outputs are generated
        return [Example("", None)] * (DEFAULT_SAMPLES if count is None else count)

    def downloads(self, split: Split, scored: bool) -> list[str]:
        return super().downloads(split, scored) + [f"judge: {self.judge}"] * (scored and not Path(self.judge).exists())

    def check_scoring(self) -> None:
        from harness.metrics.judge import check_judge

        check_judge(self.judge)

    def score(self, examples: list[Example], outputs: list[str], ids: list[list[int]]) -> dict[str, Score]:
        from harness.metrics.diversity import diversity
        from harness.metrics.gen_ppl import gen_ppl

        length = self.length if self.protocol == "mdlm" else None
        return gen_ppl(outputs, self.judge, protocol=self.protocol, length=length) | diversity(ids)

    def real_text(self, split: Split, count: int) -> list[str]:
        return self._real_rows(split, count)[0]

    def real_text_scores(self, split: Split, count: int) -> dict[str, Score]:
        texts, ids = self._real_rows(split, count)
        return self.score([], texts, ids) if ids else {}

    def _real_rows(self, split: Split, count: int) -> tuple[list[str], list[list[int]]]:
        """Held-out text goes the way of an output: cut or packed to rows, trimmed and decoded."""
        if (key := (split, count, self.test)) not in self._read_so_far:
            codec = self.codec()
            chunks = encode((("", text) for _, text in self.held_out_rows(split) if text), codec)
            ids = codec.trim(list(islice((row for chunk in chunks for row in chunk.targets.tolist()), count)))
            self._read_so_far[key] = codec.decode(ids), ids
        return self._read_so_far[key]
