"""The shipped engine and fold as pure functions, on states that are known by number.

Many worlds share one state of the engine, so each of its steps is computed once.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from safepoint._engine import fold
from safepoint._engine.commands import Command, Offer
from safepoint._engine.engine import Engine
from safepoint._engine.inputs import Input, Now, Open
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import State
from safepoint._engine.writes import Batch
from safepoint._verify.engine import snapshots
from safepoint.machines import call, lifecycle

T = TypeVar("T")


class Numbering(Generic[T]):
    def __init__(self) -> None:
        self.values: list[T] = []
        self._numbers: dict[Hashable, int] = {}

    def number(self, value: T, key: Hashable = None) -> int:
        number = self._numbers.setdefault(value if key is None else key, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number


class Forks:
    def __init__(self) -> None:
        self._engines: Numbering[Any] = Numbering()
        self._states: Numbering[Any] = Numbering()
        self._batches: Numbering[Batch] = Numbering()
        self._steps: dict[Any, Any] = {}
        self._live_states: dict[int, int] = {}
        self.empty = self._keep_state(State())

    def new_engine(self, rules: AgentRules) -> int:
        return self._keep(Engine.new(rules))

    def handle(self, number: int, event: Input, now: Now) -> tuple[int, Sequence[Command]]:
        """The state in an `Open` is given by its number."""
        key = (number, type(event), event, now)
        step: tuple[int, Sequence[Command]] | None = self._steps.get(key)
        if step is None:
            engine = self._engine(number)
            if isinstance(event, Open):
                event = event._replace(state=self.state(event.state))
            commands = engine.handle(event, now)
            step = self._steps[key] = self._keep(engine), commands
        return step

    def begin(self, number: int, offer: Offer, now: Now) -> tuple[int, bool, Sequence[Command]]:
        key = (number, type(offer), offer, now)
        step: tuple[int, bool, Sequence[Command]] | None = self._steps.get(key)
        if step is None:
            engine = self._engine(number)
            begins, commands = engine.begin(offer, now)
            step = self._steps[key] = self._keep(engine), begins, commands
        return step

    def begun_batch(self, number: int) -> int:
        if number not in self._steps:
            self._steps[number] = self.keep_batch(self._engine(number).batch())
        batch: int = self._steps[number]
        return batch

    def keep_batch(self, batch: Batch) -> int:
        return self._batches.number(batch, repr(batch))

    def batch(self, number: int) -> Batch:
        return self._batches.values[number]

    def fold(self, state: int, batch: int) -> int:
        if (state, batch) not in self._steps:
            folded = self.state(state)
            for record in self.batch(batch).records:
                fold.apply(folded, record)
            self._steps[state, batch] = self._keep_state(folded)
        after: int = self._steps[state, batch]
        return after

    def state(self, number: Any) -> State:
        state: State = snapshots.thaw_state(self._states.values[number])
        return state

    def live_state(self, engine: int) -> int:
        """Only for the claim that the journal folds to it."""
        if engine not in self._live_states:
            self._live_states[engine] = self._keep_state(self._engine(engine).run.state)
        return self._live_states[engine]

    def _engine(self, number: int) -> Engine:
        return Engine(snapshots.thaw_activation(self._engines.values[number]))

    def _keep(self, engine: Engine) -> int:
        return self._engines.number(snapshots.freeze_activation(engine.run))

    def _keep_state(self, state: State) -> int:
        # How many activations there have been decides nothing, and would tell equal states apart.
        # Nor does how often a call was tried before its present mark, if it was at all.
        for conversation in state.conversations.values():
            for each in conversation.calls:
                each.attempts = min(each.attempts, 1 + (each.state.phase is call.Phase.MARKED))
        counted = lifecycle.State(state.status, opened=int(state.status in lifecycle.ACTIVE))
        return self._states.number(snapshots.freeze_state(replace(state, lifecycle=counted)))
