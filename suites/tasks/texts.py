"""Unconditional generation, scored by a judge's perplexity: TinyStories, LM1B, OpenWebText."""

from itertools import islice
from pathlib import Path
from typing import Literal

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
        from harness.metrics.diversity import entropy, repetition
        from harness.metrics.gen_ppl import gen_ppl

        length = self.length if self.protocol == "mdlm" else None
        return gen_ppl(outputs, self.judge, protocol=self.protocol, length=length) | entropy(ids) | repetition(ids)

    def real_text_scores(self, split: Split, count: int) -> dict[str, Score]:
        """Held-out text goes the way of an output: cut or packed to rows, trimmed, decoded and scored."""
        codec = self.codec()
        chunks = encode((("", text) for _, text in self.held_out_rows(split) if text), codec)
        ids = codec.trim(list(islice((row for chunk in chunks for row in chunk.targets.tolist()), count)))
        return self.score([], codec.decode(ids), ids) if ids else {}
