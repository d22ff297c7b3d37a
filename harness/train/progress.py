"""An unfinished model as the bytes of a safetensors file: its weights, its optimizer's state and its stages so far."""

import json
from dataclasses import asdict, dataclass, field
from typing import Self

from safetensors.torch import load
from torch import Tensor

from harness.weights.checkpoint import tensor_bytes


@dataclass
class StageRecord:
    steps: int = 0
    positions: int = 0
    flops: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    model: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    records: dict[str, StageRecord]

    def to_bytes(self, fingerprint: str) -> bytes:
        """`fingerprint` is of everything that decides the result."""
        tensors = {f"{part}/{name}": each for part in ("model", "optimizer") for name, each in vars(self)[part].items()}
        records = json.dumps({name: asdict(record) for name, record in self.records.items()})
        return tensor_bytes(tensors, {"fingerprint": fingerprint, "records": records})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        parts: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}}
        for key, tensor in load(data).items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])  # `load` leaves the metadata out
        records = json.loads(header["__metadata__"]["records"])
        return cls(parts["model"], parts["optimizer"], {name: StageRecord(**each) for name, each in records.items()})
