"""Exact match of an answer that a pattern finds in free text, as reasoning benchmarks score."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import field_validator, model_validator

from harness.metrics.intervals import paired_success_rate
from harness.metrics.score import Score
from harness.schema import Schema


class Answer(Schema):
    """Where the answer stands in a text. A suite may give the pattern alone."""

    pattern: str | None = None  # by default, the answer is the whole text
    match: Literal["first", "last"] = "last"
    ignore: tuple[str, ...] = ()  # patterns that are removed from an answer, in this order

    @model_validator(mode="before")
    @classmethod
    def _from_a_pattern(cls, data: Any) -> Any:
        return {"pattern": data} if isinstance(data, str) else data

    @field_validator("pattern", "ignore")
    @classmethod
    def _compiles(cls, value: Any) -> Any:
        for each in [value] if isinstance(value, str) else value or ():
            try:
                re.compile(each)
            except re.error as error:
                raise ValueError(f"'{each}' is not a regular expression ({error})") from None
            if "\b" in each:
                raise ValueError("in double quotes, YAML reads \\b as a backspace; use single quotes")
        return value

    def find(self, text: str) -> str | None:
        """The match's first group that has any text, or the match itself if the pattern has no group."""
        if self.pattern is None:
            return text.strip()
        if not (matches := list(re.finditer(self.pattern, text))):
            return None
        found = matches[0 if self.match == "first" else -1]
        return next(filter(None, found.groups() or [found[0]]), "").strip()

    def of_output(self, text: str) -> str:
        """Empty where there is none."""
        return self._cleaned(self.find(text) or "")

    def of_reference(self, text: str) -> str:
        """A reference may be a worked solution, or the bare answer."""
        return self._cleaned(self.find(text) or text.strip())

    def _cleaned(self, answer: str) -> str:
        for pattern in self.ignore:
            answer = re.sub(pattern, "", answer)
        return answer


def exact(outputs: Sequence[str], *references: Sequence[str], answer: Answer) -> dict[str, Score]:
    """The percentage of outputs whose answer is a reference's. An output without one is wrong."""
    rows = zip(map(answer.of_output, outputs), *references, strict=True)
    hits = [bool(found) and found in map(answer.of_reference, own) for found, *own in rows]
    settings = "|".join(f"{key}:{json.dumps(value, ensure_ascii=False)}" for key, value in answer if value)
    return {"exact": paired_success_rate(hits, f"exact|nrefs:{len(references)}|{settings}")}
