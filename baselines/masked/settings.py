"""What the masked sampler can be told."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from harness.method import Settings

Order = Literal["ancestral", "confidence", "entropy", "margin"]
RemaskSchedule = Literal["cap", "rescale", "confidence", "loop"]

# Each of these decides what a step commits, and brings its own defaults for other keys.
_RULES: dict[str, dict[str, Any]] = {
    "threshold": {"order": "confidence", "steps": None},
    "entropy_bound": {"order": "confidence", "steps": None},
    "remask": {"order": "ancestral"},
}


class MaskedSettings(Settings):
    steps: int | None = Field(128, ge=1, le=100_000)  # over all blocks; null for one a token
    order: Order = "ancestral"
    block: PositiveInt | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    entropy_bound: float | None = Field(None, ge=0)  # in nats
    remask: float | None = Field(None, ge=0, le=1)  # ReMDM's eta
    remask_schedule: RemaskSchedule = "cap"
    cache: Literal["prefix", "dual"] | None = None

    dials = ("steps", "threshold", "entropy_bound")

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_the_rule(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return next((defaults | data for key, defaults in _RULES.items() if data.get(key) is not None), data)

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        rules = [key for key in _RULES if getattr(self, key) is not None]
        if len(rules) > 1:
            raise ValueError(f"{' and '.join(rules)} each decide what a step commits; give one of them")
        if self.adaptive and self.order == "ancestral":
            raise ValueError(f"{rules[0]} ranks the masks, so it needs the order confidence, entropy or margin")
        if self.remask is not None and self.order != "ancestral":
            raise ValueError("remask reveals masks at random, so it needs the order ancestral")
        if self.remask is None and self.remask_schedule != "cap":
            raise ValueError("remask_schedule has no effect alone; give `remask` too")
        return self

    @property
    def adaptive(self) -> bool:
        """Whether the network's certainty decides how many calls there are."""
        return self.threshold is not None or self.entropy_bound is not None

    @property
    def deterministic(self) -> bool:
        return self.shaping.greedy and (self.order != "ancestral" or self.steps == 1)

    @property
    def caveat(self) -> str:
        if not self.cache:
            return ""
        return f"is approximate with cache: {self.cache}, which reuses keys and values that later tokens would change"
