"""Tasks whose output answers an input text: translation and summarisation."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from harness.data.files import has_split_accents
from harness.data.text import LONGEST
from harness.errors import InputError
from harness.metrics.score import Score
from harness.task import Example, Split, Terms
from harness.weights.hub import load_tokenizer
from suites.tasks.release import HubRelease, Release, read_release, token_ids
from suites.tasks.sources import Columns, Row
from suites.tasks.text_task import TextTask

RELEASE_FILES = {"passages.pickle": "reference_summaries.pickle", "sources.pickle": "reference_translations.pickle"}
PASSAGE_TOKENS = 512  # in the release's rows, the gold summary follows
GPT2 = "openai-community/gpt2"
GPT2_EOS_ID = 50256
GPT2_PAD_ID = 50257


class Pairs(TextTask):
    source: str
    target: str
    release: Release | None = None
    prompt_length: int = Field(ge=1, le=LONGEST)
    scores: tuple[Literal["bleu", "chrf", "rouge"], ...] = Field(default=("bleu", "chrf"), min_length=1)

    @model_validator(mode="after")
    def _check_sides(self) -> Self:
        if self.source.lower() == self.target.lower():
            raise ValueError(f"source and target are both '{self.source}'; name two different columns or suffixes")
        return self

    @property
    def metric(self) -> str:
        return "rouge_l" if self.scores[0] == "rouge" else self.scores[0]

    @property
    def similarity(self) -> str:
        return "rouge_l" if self.scores[0] == "rouge" else "chrf"

    @property
    def conditional(self) -> bool:
        return True

    @property
    def columns(self) -> Columns:
        inputs = [name for name in ("source", "input") if name not in (self.source, self.target)]
        targets = [name for name in ("target", "reference") if name not in (self.source, self.target)]
        return Columns((self.source, *inputs), (self.target, *targets))

    def examples(self, split: Split, count: int | None) -> list[Example]:
        released = self._release_for(split)
        rows = self._release_rows(released) if released else self.held_out_rows(split)
        return [Example(*row) for row in islice(rows, count)]

    def downloads(self, split: Split, scored: bool) -> list[str]:
        released = self._release_for(split)
        return super().downloads(split, scored) + [f"test set: {released}"] * isinstance(released, HubRelease)

    def _has_own_rows(self, split: Split) -> bool:
        return super()._has_own_rows(split) or bool(self._release_for(split))

    def _release_for(self, split: Split) -> Release | None:
        """The user's own data wins over a release on the hub, as it does over `hub`."""
        release = self.release if isinstance(self.release, str) or not self.data else None
        return release if split == "test" and not self.test else None

    def terms(self) -> Terms:
        terms = super().terms()
        return replace(terms, form={"source": self.source.lower(), "target": self.target.lower()} | terms.form)

    def prepare_prompt(self, text: str) -> str:
        return text.strip()

    def score(self, examples: list[Example], outputs: list[str], ids: list[list[int]]) -> dict[str, Score]:
        from harness.metrics import overlap
        from harness.metrics.diversity import entropy

        scores: dict[str, Score] = {}
        references = [example.reference for example in examples if example.reference is not None]
        if len(references) == len(examples):
            for name in self.scores:
                scores |= getattr(overlap, name)(outputs, references)
        return scores | entropy(ids)

    def caveats(self, examples: list[Example]) -> list[str]:
        total = len(examples)
        counts = {
            "inputs have no reference, so no score against references is given": sum(
                each.reference is None for each in examples
            ),
            "references are empty, which lowers every model's scores": sum(each.reference == "" for each in examples),
            "inputs are empty": sum(not each.input for each in examples),
            "examples are not in Unicode form NFC, which may lower scores": sum(
                has_split_accents(f"{each.input} {each.reference}") for each in examples
            ),
        }
        found = [f"{count} of {total} {what}." for what, count in counts.items() if count]
        if self.tests_on_training_file:
            found.append("The test file is the training file, so a model trained on this task has seen its answers.")
        return found

    def _release_rows(self, release: Release) -> Iterable[Row]:
        path, inputs, references = read_release(release, RELEASE_FILES)
        if path.name == "passages.pickle":
            inputs = self._passages(inputs, str(path))
        if not all(isinstance(text, str) for text in (*inputs, *references)):
            raise InputError(f"{path}: it or its references hold rows that are not text; give the release's own files")
        return zip(inputs, references, strict=True)

    def _passages(self, rows: list[Any], where: str) -> list[str]:
        """The release's GPT-2 ids as text that encodes to the same ids, without the gold summary."""
        own = self.codec().tokenizer if self.tokenizer.hub else None  # may be a local copy, on a machine with no hub
        is_gpt2 = own is not None and own.token_to_id("<|endoftext|>") == GPT2_EOS_ID
        gpt2 = own if own and is_gpt2 else load_tokenizer(GPT2, "<|endoftext|>", "<|pad|>")[0]
        checked = (token_ids(row, f"{where}, row {number}", GPT2_PAD_ID + 1) for number, row in enumerate(rows, 1))
        passages = [[id_ for id_ in row[:PASSAGE_TOKENS] if id_ != GPT2_PAD_ID] for row in checked]
        return gpt2.decode_batch(passages, skip_special_tokens=False)
