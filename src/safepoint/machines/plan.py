"""Plan mode (R3, R4): the model may only look until a person approves its plan.

The model's events are never illegal. One that does not fit has the effect `REFUSE`, and changes
nothing.
"""

from enum import StrEnum
from typing import Any, NamedTuple

from statemachine import State as Place
from statemachine import StateChart

from safepoint.machines._chart import Machine, StepInvariant, stay

__all__ = [
    "Approve",
    "Effect",
    "Enter",
    "Move",
    "Phase",
    "Reject",
    "Submit",
    "initial",
    "observe",
    "step",
]


class Phase(StrEnum):
    OFF = "off"
    EXPLORING = "exploring"
    DESIGNING = "designing"
    REVIEWING = "reviewing"
    FINALIZING = "finalizing"
    AWAITING_APPROVAL = "awaiting_approval"


WORKING = (Phase.EXPLORING, Phase.DESIGNING, Phase.REVIEWING, Phase.FINALIZING)


class State(NamedTuple):
    phase: Phase = Phase.OFF


class Enter(NamedTuple):
    """The model or the host turns plan mode on."""


class Move(NamedTuple):
    """The model skips ahead or goes back."""

    to: Phase


class Submit(NamedTuple):
    """The model hands in a plan."""

    blank: bool = False


class Approve(NamedTuple):
    """A person accepts the plan."""


class Reject(NamedTuple):
    """A person refuses the plan, or moves on without answering."""


class Effect(StrEnum):
    REFUSE = "refuse"
    ASK = "ask"


def to_exploring(state: State, event: Move) -> bool:
    return event.to is Phase.EXPLORING


def to_designing(state: State, event: Move) -> bool:
    return event.to is Phase.DESIGNING


def to_reviewing(state: State, event: Move) -> bool:
    return event.to is Phase.REVIEWING


def to_finalizing(state: State, event: Move) -> bool:
    return event.to is Phase.FINALIZING


def is_blank(state: State, event: Submit) -> bool:
    return event.blank


def refuse(state: State, event: Any) -> tuple[State, tuple[Effect]]:
    return state, (Effect.REFUSE,)


def ask(state: State, event: Submit) -> tuple[State, tuple[Effect]]:
    return state, (Effect.ASK,)


class Chart(StateChart[Any]):
    off = Place(value=Phase.OFF, initial=True)
    exploring = Place(value=Phase.EXPLORING)
    designing = Place(value=Phase.DESIGNING)
    reviewing = Place(value=Phase.REVIEWING)
    finalizing = Place(value=Phase.FINALIZING)
    awaiting_approval = Place(value=Phase.AWAITING_APPROVAL)

    enter = off.to(exploring) | stay(
        exploring, designing, reviewing, finalizing, awaiting_approval, on=refuse
    )
    move = (
        exploring.from_(exploring, designing, reviewing, finalizing, cond=to_exploring)
        | designing.from_(exploring, designing, reviewing, finalizing, cond=to_designing)
        | reviewing.from_(exploring, designing, reviewing, finalizing, cond=to_reviewing)
        | finalizing.from_(exploring, designing, reviewing, finalizing, cond=to_finalizing)
        | stay(off, exploring, designing, reviewing, finalizing, awaiting_approval, on=refuse)
    )
    submit = awaiting_approval.from_(
        exploring, designing, reviewing, finalizing, unless=is_blank, on=ask
    ) | stay(off, exploring, designing, reviewing, finalizing, awaiting_approval, on=refuse)
    approve = awaiting_approval.to(off)
    reject = awaiting_approval.to(designing)


def gates(state: State, harmless: bool) -> bool:
    """Whether a call is refused. Read-only tools, built-in ones and sub-agents are harmless."""
    return not harmless and state.phase is not Phase.OFF


def observe(state: State) -> dict[str, Any]:
    """The observable fields, as JSON."""
    return {"phase": state.phase.value}


def only_approval_opens_the_gate(before: State, event: Any, after: State, effects: Any) -> bool:
    """Plan mode ends only when a submitted plan is approved."""
    if gates(after, False) or not gates(before, False):
        return True
    return isinstance(event, Approve) and before.phase is Phase.AWAITING_APPROVAL


def a_real_plan_asks(before: State, event: Any, after: State, effects: Any) -> bool:
    """A person is asked exactly when a plan that is not blank starts to await approval."""
    submitted = isinstance(event, Submit) and not event.blank and before.phase in WORKING
    entered = after.phase is Phase.AWAITING_APPROVAL and before.phase is not after.phase
    return entered == submitted and (Effect.ASK in effects) == submitted


def refusals_change_nothing(before: State, event: Any, after: State, effects: Any) -> bool:
    """A refused event leaves the phase as it was."""
    return Effect.REFUSE not in effects or after == before


MACHINE = Machine(
    "plan",
    Chart,
    State(),
    (Enter, Move, Submit, Approve, Reject),
    (
        StepInvariant("R4", only_approval_opens_the_gate),
        StepInvariant("R3", a_real_plan_asks),
        StepInvariant("R3", refusals_change_nothing),
    ),
)
initial = MACHINE.initial
step = MACHINE.step
