"""What a task asks of the text around a model: a chat template for its prompts, and strings that end its outputs."""

import json
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from harness.data.files import read_text
from harness.errors import InputError

PROMPT_MARK = "<the prompt>"


@dataclass(frozen=True)
class Chat:
    template: str  # Jinja, which may come from a stranger's checkpoint
    special_tokens: dict[str, str]  # such as `bos_token`
    where: str

    def render(self, prompt: str) -> str:
        """The prompt as one message of the user's, up to where the answer starts."""
        from transformers.utils.chat_template_utils import render_jinja_template  # it renders in Jinja's sandbox

        options = self.special_tokens | {"chat_template": self.template, "add_generation_prompt": True}
        try:
            return render_jinja_template([[{"role": "user", "content": prompt}]], **options)[0][0]
        except Exception as error:  # a template can raise anything
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            raise InputError(f"{self.where}: its chat template fails ({cause}); give another as `chat`") from None

    @property
    def opening(self) -> str:
        """What stands before a prompt."""
        before, found, _ = self.render(PROMPT_MARK).partition(PROMPT_MARK)
        if not found:
            raise InputError(
                f"{self.where}: its chat template leaves the prompt out; "
                "set `chat` to true, to false, or to a template that has {{ messages[0].content }}"
            )
        return before


def read_chat(folder: Path | None, own_template: str | None, where: str) -> Chat:
    """From the files that transformers saves with a tokenizer. `own_template` replaces theirs."""
    stated = _json_in(folder, "special_tokens_map.json") | _json_in(folder, "tokenizer_config.json")
    template = stated.get("chat_template")
    if folder and (path := folder / "chat_template.jinja").is_file():
        template = read_text(path)
    if isinstance(template, list):
        named = (each for each in template if isinstance(each, dict) and each.get("name") == "default")
        template = next(named, {}).get("template")
    if not isinstance(template := own_template or template, str):
        raise InputError(
            f"{where}: `chat` is on, but these weights have no chat template; give the model `chat: false`"
        )
    tokens = {key: each.get("content") if isinstance(each, dict) else each for key, each in stated.items()}
    chat = Chat(template, {k: v for k, v in tokens.items() if k.endswith("_token") and isinstance(v, str)}, where)
    _ = chat.opening  # a bad template is refused before any long work
    return chat


def _json_in(folder: Path | None, name: str) -> dict[str, Any]:
    if not (folder and (folder / name).is_file()):
        return {}
    try:
        return dict(json.loads(read_text(folder / name)))
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / name}: truncated or damaged ({error}); copy the model again") from None


@dataclass(frozen=True)
class Framing:
    chat: Chat | None = None
    stop: tuple[str, ...] = ()


class Stops:
    """Finds stop strings in token ids. One may span tokens, end inside a token, or be a special token's text."""

    def __init__(self, strings: Sequence[str], tokenizer: Tokenizer) -> None:
        self._strings, self._tokenizer = strings, tokenizer
        self._reach = max(len(each.encode()) for each in strings) + 1  # a token has at least one byte

    def reached(self, ids: list[int], new: int) -> bool:
        """Whether the last `new` ids complete one. Only the end is decoded, until that looks like one."""
        return self._holds_one(ids[-new - self._reach :]) and self._holds_one(ids)

    def cut(self, ids: list[int]) -> tuple[list[int], str]:
        """The text before the first one to be completed, and the ids that it takes to write that text."""
        counts = range(len(ids))
        if self._holds_one(ids):
            ids = ids[: bisect_left(counts, True, key=lambda count: self._holds_one(ids[:count]))]
        elif not self._holds_one(ids, skip_special_tokens=True):
            return ids, self._tokenizer.decode(ids)
        text = self._tokenizer.decode(ids)
        text = text[: min((text.index(each) for each in self._strings if each in text), default=None)]
        needed = bisect_left(counts, True, key=lambda count: self._tokenizer.decode(ids[:count]).startswith(text))
        return ids[:needed], text

    def _holds_one(self, ids: list[int], skip_special_tokens: bool = False) -> bool:
        text = self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)
        return any(each in text for each in self._strings)
