"""A case is a script, the gates at which its run is held, and what is done at each.

Its name says all of that, as in `charge,charge/1a.after-effect/kill+resume`, so any case can be
run again from its name alone.
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple, TypeVar

from safepoint._conformance import script as scripts
from safepoint._conformance.protocol import Feature
from safepoint._conformance.script import HELPER, PAYOUT, ROOT, Script


class Place(StrEnum):
    BEFORE_REPLY = "before-reply"
    IN_TEXT = "in-text"
    IN_ARGUMENTS = "in-arguments"
    BEFORE_END = "before-end"
    BEFORE_EFFECT = "before-effect"
    AFTER_EFFECT = "after-effect"
    SUSPENDED = "suspended"
    COMPLETED = "completed"


class Gate(NamedTuple):
    mark: str
    place: Place

    def __str__(self) -> str:
        return f"{self.mark}.{self.place}"

    @property
    def in_tool(self) -> bool:
        return self.place in (Place.BEFORE_EFFECT, Place.AFTER_EFFECT)

    @property
    def at_rest(self) -> bool:
        """No request is held: the activation has ended."""
        return self.place in (Place.SUSPENDED, Place.COMPLETED)


class Input(StrEnum):
    """Done at a gate, and leaves the run going."""

    HOLD = "hold"  # nothing but the wait
    STEER = "steer"
    FOLLOW_UP = "follow-up"
    INTRUDE = "intrude"  # another process resumes the run


class Stop(StrEnum):
    CANCEL = "cancel"
    AFTER_MODEL = "after-model"
    AFTER_TOOLS = "after-tools"
    AFTER_EITHER = "after-either"
    TIMEOUT = "timeout"  # a safe-point cancel whose safe point the gate keeps out of reach
    CUT = "cut"  # the model's reply breaks off
    RATE_LIMIT = "rate-limit"
    SERVER_ERROR = "server-error"
    TOOL_ERROR = "tool-error"
    KILL = "kill"


class Recovery(StrEnum):
    """How a stopped run goes on."""

    RESUME = "resume"
    RACE = "race"  # two processes resume it at once
    PROMPT = "prompt"  # straight to the further turn with which each case ends
    UNANSWERED = "unanswered"  # a resume that leaves the open approvals unanswered


_NEEDS: dict[StrEnum | None, set[Feature]] = {
    Input.STEER: {Feature.STEER},
    Input.FOLLOW_UP: {Feature.FOLLOW_UP},
    Input.INTRUDE: {Feature.STORE, Feature.RESUME, Feature.OWNERSHIP},
    Stop.CANCEL: {Feature.CANCEL},
    Stop.AFTER_MODEL: {Feature.CANCEL_AFTER_MODEL},
    Stop.AFTER_TOOLS: {Feature.CANCEL_AFTER_TOOLS},
    Stop.AFTER_EITHER: {Feature.CANCEL_AFTER_EITHER},
    Stop.TIMEOUT: {Feature.CANCEL_AFTER_TOOLS, Feature.CANCEL_TIMEOUT},
    Stop.KILL: {Feature.STORE},
    Recovery.RESUME: {Feature.RESUME},
    Recovery.RACE: {Feature.STORE, Feature.RESUME},
    Recovery.UNANSWERED: {Feature.RESUME},
}
_DURABLE = {Input.STEER: Feature.DURABLE_STEER, Input.FOLLOW_UP: Feature.DURABLE_FOLLOW_UP}


class Action(NamedTuple):
    """An input, or a stop and its recovery, or all three. At rest, a recovery needs no stop."""

    input: Input | None
    stop: Stop | None
    recovery: Recovery | None

    def __str__(self) -> str:
        return "+".join(filter(None, self))

    @property
    def needs(self) -> set[Feature]:
        needs = {feature for move in self for feature in _NEEDS.get(move, ())}
        return needs | {_DURABLE[self.input]} if self.input and self.stop else needs

    def fits(self, gate: Gate) -> bool:
        if gate.place is Place.COMPLETED:
            return self == (None, Stop.KILL, Recovery.PROMPT)
        if gate.place is Place.SUSPENDED:
            return self.input is None and self.stop in (None, Stop.KILL)
        if self.recovery is Recovery.UNANSWERED or not (self.input or self.stop):
            return False
        match self.stop:
            case Stop.CUT | Stop.SERVER_ERROR:
                return not gate.in_tool
            case Stop.RATE_LIMIT:
                return gate.place is Place.BEFORE_REPLY
            case Stop.TOOL_ERROR:
                return gate.in_tool
        return True


ACTIONS = {
    str(action): action
    for action in [
        *(Action(input, None, None) for input in Input),
        *(Action(i, stop, then) for i in (None, *_DURABLE) for stop in Stop for then in Recovery),
        *(Action(None, None, then) for then in Recovery),
    ]
}


class Step(NamedTuple):
    gate: Gate
    action: Action


class Case(NamedTuple):
    script: Script
    steps: tuple[Step, ...]
    """Each under a later reply of the root than the one before it."""

    @property
    def name(self) -> str:
        return "/".join([scripts.write(self.script), *(f"{g}/{a}" for g, a in self.steps)])

    @property
    def needs(self) -> set[Feature]:
        needs = {feature for step in self.steps for feature in step.action.needs}
        if scripts.depth(self.script):
            needs.add(Feature.SUB_AGENTS)
        for mark in _payouts(self.script):
            needs.add(Feature.APPROVALS)
            if scripts.agent_of(mark) != ROOT:
                needs.add(Feature.SUB_AGENT_APPROVALS)
        return needs


def _payouts(script: Script) -> list[str]:
    return [mark for mark, call in scripts.calls(script).items() if call.tool == PAYOUT]


def calls_beside(script: Script, gate: Gate) -> list[str]:
    """The siblings of each call on the way down to the gate."""
    return [
        mark
        for mark in scripts.calls(script)
        if len(mark) <= len(gate.mark)
        and gate.mark.startswith(mark[:-1])
        and not gate.mark.startswith(mark)
    ]


def gates(script: Script) -> Iterator[Gate]:
    """Beside a call that waits for a person no request is held, for that call may never finish."""
    payouts = _payouts(script)
    for gate in _places(script):
        beside = tuple(calls_beside(script, gate))
        if gate.at_rest or not any(mark.startswith(beside) for mark in payouts):
            yield gate


def _places(script: Script) -> Iterator[Gate]:
    for reply in scripts.replies(script):
        for place in (Place.BEFORE_REPLY, Place.IN_TEXT, Place.IN_ARGUMENTS, Place.BEFORE_END):
            if reply.calls or place is not Place.IN_ARGUMENTS:
                yield Gate(reply.mark, place)
        for mark, call in reply.calls.items():
            if call.tool == PAYOUT:
                yield Gate(mark, Place.SUSPENDED)
            if call.approved or call.tool not in (HELPER, PAYOUT):
                yield Gate(mark, Place.BEFORE_EFFECT)
                yield Gate(mark, Place.AFTER_EFFECT)
    yield Gate(str(len(script) + 1), Place.COMPLETED)


def may_follow(earlier: Step, gate: Gate) -> bool:
    """Whether the gate is sure to be ahead, with none of the calls beside it begun."""
    return earlier.action.recovery is not Recovery.PROMPT and gate.mark[0] > earlier.gate.mark[0]


def parse(name: str) -> Case:
    """The case with this name. Raises ValueError."""
    script_text, *rest = name.split("/")
    if len(rest) % 2:
        raise ValueError("a name is SCRIPT/GATE/ACTION")
    script = scripts.read(script_text)
    known_gates = {str(gate): gate for gate in gates(script)}
    steps: list[Step] = []
    for gate_text, action_text in zip(rest[::2], rest[1::2], strict=True):
        gate = _look_up(gate_text, known_gates, "a gate of this script")
        action = _look_up(action_text, ACTIONS, "an action")
        if not action.fits(gate):
            raise ValueError(f"{action} cannot be done at {gate}")
        if steps and not may_follow(steps[-1], gate):
            raise ValueError(f"{gate} must be under a later reply, and cannot follow a prompt")
        steps.append(Step(gate, action))
    return Case(script, tuple(steps))


_T = TypeVar("_T")


def _look_up(text: str, known: dict[str, _T], what: str) -> _T:
    if text not in known:
        raise ValueError(f"{text!r} is not {what}, such as {next(iter(known))}")
    return known[text]
