"""Reading another project's weights onto our modules, so that no option and no tensor goes unaccounted for."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor

from harness.data.text import Layout, TaskCodec
from harness.errors import InputError
from harness.schema import Schema
from harness.weights.checkpoint import Checkpoint

Convert = Callable[[Tensor], Tensor]
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Importer:
    """Reads the folders that another project wrote for one method. It is registered under that method's name."""

    recognises: Callable[[Path], bool]  # only the folder's `config.*` files are sure to be there
    files: Callable[[Path], list[str]]  # what to fetch from the hub, as patterns relative to the folder
    read: Callable[[Path, TaskCodec | None], Checkpoint]  # a task's codec fills in what is left open
    general: bool = False  # unless its method is named, it yields a folder to any other that takes it
    obstacle: Callable[[Path], str] = lambda _: ""  # why a folder that it recognises must go to a general importer
    pair: Callable[[Checkpoint, Checkpoint], Checkpoint] | None = None  # joins a target and its `draft`


class ForeignOptions(Schema):
    """A block of another project's config. Fields are the options that we implement at any value."""

    fixed: ClassVar[dict[str, Any]] = {}  # options that we implement at one value
    idle: ClassVar[tuple[str, ...]] = ()  # options that cannot change what a trained model computes

    @classmethod
    def parse_known(cls, data: dict[str, Any], where: str) -> Self:
        """For a config in which no key but our fields and fixed options is read by its authors' network."""
        return cls.parse({key: each for key, each in data.items() if key in (*cls.model_fields, *cls.fixed)}, where)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key, value in data.items():
            if key in cls.fixed and value != cls.fixed[key]:
                raise ValueError(f"{key}: {value} is not implemented; only {cls.fixed[key]} is")
            if key not in (*cls.model_fields, *cls.fixed, *cls.idle):
                raise ValueError(f"the option {key} is not implemented, and may change what the model computes")
        return {key: value for key, value in data.items() if key in cls.model_fields}


class _Skipped:
    """Stands in for any class or function that a file names. It keeps nothing and does nothing."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _SkippedMapping:
    """Likewise for a mapping, whose items torch sets only on a real one."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def load_torch_file(path: Path, skip_objects: bool = False) -> dict[str, Any]:
    """A dictionary that `torch.save` wrote. Nothing in the file can run code.

    Objects other than tensors and plain containers, such as a trainer's settings, are refused unless they are skipped.
    """
    if not path.is_file():
        raise InputError(f"{path}: the weights file is missing; fetch or copy it")
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if skip_objects else []
        # torch files each stand-in under its own identity, so every name needs a class of its own.
        bases = {name: _SkippedMapping if name.lower().endswith("dict") else _Skipped for name in named}
        with torch.serialization.safe_globals([(type("Skipped", (base,), {}), name) for name, base in bases.items()]):
            data = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive or pickle can raise almost any type
        cause = type(error).__name__
        raise InputError(f"{path}: truncated, damaged, or more than tensors ({cause}); fetch it again") from None
    if not isinstance(data, dict):
        raise InputError(f"{path}: holds a {type(data).__name__}, not a dictionary of weights")
    return data


def tensors_in(path: Path, stored: dict[str, Any], key: str | None = None) -> dict[str, Tensor]:
    """The named tensors that the file at `path` holds, at its top or under `key`."""
    tensors = stored if key is None else stored.get(key)
    if not isinstance(tensors, dict) or not all(isinstance(each, Tensor) for each in tensors.values()):
        where = "" if key is None else f" under the key '{key}'"
        raise InputError(f"{path}: holds no dictionary of tensors{where}; give the released file")
    return tensors


def empty_unigram(layout: Layout) -> dict[str, Tensor]:
    """For a model whose training text is unknown: the frequency penalty then allows no token a free use."""
    return {"picker.unigram": torch.zeros(layout.vocab_size, dtype=torch.float64)}


def wanted_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The shape and type of every tensor in the model of a checkpoint that has none yet."""
    with torch.device("meta"):
        return checkpoint.build().state_dict()


class Transfer:
    """Moves the tensors of one file to our names. Its messages use the file's names."""

    def __init__(self, path: Path, tensors: dict[str, Tensor], wanted: dict[str, Tensor]) -> None:
        self.path, self.wanted = path, wanted
        self.left = dict(tensors)
        self.moved: dict[str, Tensor] = {}
        self.missing: list[str] = []

    def take(self, theirs: str) -> Tensor | None:
        """A tensor that the file must hold. If it does not, `finish` says so."""
        if theirs not in self.left:
            self.missing.append(theirs)
        return self.left.pop(theirs, None)

    def tensor(self, theirs: str, ours: str, convert: Convert | None = None) -> None:
        """Does nothing where our model's config leaves `ours` out."""
        if ours not in self.wanted or (found := self.take(theirs)) is None:
            return
        try:
            converted = found if convert is None else convert(found)
        except (RuntimeError, IndexError):
            converted = torch.empty(0)
        if converted.shape != self.wanted[ours].shape:
            raise InputError(f"{self.path}: the shape of {theirs}, {list(found.shape)}, does not fit the config")
        self.moved[ours] = converted.detach().to(self.wanted[ours].dtype).contiguous()

    def layer(self, theirs: str, ours: str, convert_weight: Convert | None = None) -> None:
        self.tensor(f"{theirs}.weight", f"{ours}.weight", convert_weight)
        self.tensor(f"{theirs}.bias", f"{ours}.bias")

    def ignore(self, *patterns: str) -> None:
        """Tensors that the file may hold and inference does not need."""
        self.left = {name: each for name, each in self.left.items() if not any(fnmatchcase(name, p) for p in patterns)}

    def finish(self) -> dict[str, Tensor]:
        refuse_misfits(self.path, self.missing, list(self.left))
        return self.moved


def refuse_misfits(path: Path, missing: list[str], unexpected: list[str]) -> None:
    problems = [
        f"{kind} tensors: {', '.join(names[:_NAMES_SHOWN])}"
        + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
        for kind, names in (("missing", missing), ("unexpected", unexpected))
        if names
    ]
    if problems:
        raise InputError(f"{path}: the weights do not fit the config: {'; '.join(problems)}")
