"""Decides which trial starts next, and which stops. Whatever runs the trials only asks and tells."""

from collections.abc import Callable
from dataclasses import dataclass, field

from harness.suite.searching import Effort
from harness.tune.display import Display
from harness.tune.journal import Journal
from harness.tune.proposals import propose, round_of
from harness.tune.records import Outcome, Trial, best_few, is_hopeless
from harness.tune.space import Axis, Values
from harness.tune.worker import Update
from harness.workers.executor import Trials


@dataclass
class ModelSearch:
    name: str
    axes: list[Axis]
    is_sound: Callable[[Values], bool]
    settings: int  # in its grid
    seed: int
    trials: int  # it falls if the space has fewer
    outcomes: list[Outcome]
    _waiting: list[Trial] = field(default_factory=list)
    _planned: int = 0

    def waiting(self) -> list[Trial]:
        """The trials of the present round that have not begun. A caller takes out the one that it begins."""
        while self._planned < self.trials and len(self.before(self._planned + 1)) == self._planned:
            numbers = round_of(self._planned + 1)
            planned, ended = self._plan(numbers), {each.trial.number for each in self.outcomes}
            if len(planned) < len(numbers):
                self.trials = min(self.trials, self._planned + len(planned))
            self._waiting = [each for each in planned if each.number <= self.trials and each.number not in ended]
            self._planned = numbers[-1]
        return self._waiting

    def before(self, number: int) -> list[Outcome]:
        """Those of the rounds before a trial's, from worst to best."""
        earlier = (each for each in self.outcomes if each.trial.number < round_of(number).start)
        return sorted(earlier, key=lambda each: each.rank)

    def _plan(self, numbers: range) -> list[Trial]:
        """The first trial is judged at all of the model's settings, and picks the few that the others are judged at."""
        settings, proposed = list(range(self.settings)), [Values()]
        if earlier := self.before(numbers.start):
            settings = sorted(best_few(self.first.final)) or settings
            proposed = propose(self.axes, numbers, [each.trial.values for each in earlier], self.seed, self.is_sound)
        pairs = zip(numbers, proposed, strict=False)
        return [Trial(model=self.name, number=number, values=values, settings=settings) for number, values in pairs]

    @property
    def first(self) -> Outcome:
        return min(self.outcomes, key=lambda each: each.trial.number)

    @property
    def best(self) -> Outcome:
        return max(self.outcomes, key=lambda each: each.rank)

    def effort(self, allowed: int) -> Effort:
        """Each trial was `allowed` so many positions."""
        saved = sum(max(allowed - each.positions, 0) for each in self.outcomes if each.status != "finished")
        return Effort(runs=len(self.outcomes), positions=sum(each.positions for each in self.outcomes), saved=saved)


@dataclass(frozen=True)
class Search(Trials):
    models: dict[str, ModelSearch]
    journal: Journal
    display: Display

    @property
    def left(self) -> int:
        for each in self.models.values():
            each.waiting()  # which may find that a space has no more
        return sum(max(each.trials - len(each.outcomes), 0) for each in self.models.values())

    def ask(self) -> Trial | None:
        """All models go forward together, so that a worker seldom waits for a round to end."""
        queues = [queue for each in self.models.values() if (queue := each.waiting())]
        if not queues:
            return None
        trial = min(queues, key=lambda queue: queue[0].number).pop(0)
        self.display.began(trial)
        return trial

    def tell(self, update: Update) -> bool:
        outcome, model = update.outcome, self.models[update.outcome.trial.model]
        if outcome.status == "running":
            if not is_hopeless(outcome, model.before(outcome.trial.number)):
                return True
            outcome = outcome.model_copy(update={"status": "stopped"})
        self.journal.add(outcome)
        model.outcomes.append(outcome)
        self.display.ended(outcome, update.curve)
        return False
