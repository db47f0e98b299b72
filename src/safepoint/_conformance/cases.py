"""A case is a script, the gates at which its run is held, and what is done at each.

Its name says all of that, as in `charge,charge/1a.after-effect/kill+resume`, so any case can be
run again from its name alone.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from safepoint._conformance import script as scripts
from safepoint._conformance.protocol import Feature
from safepoint._conformance.script import HELPER, Script
from safepoint._errors import Refused


class Place(StrEnum):
    BEFORE_REPLY = "before-reply"
    IN_TEXT = "in-text"
    IN_ARGUMENTS = "in-arguments"
    BEFORE_END = "before-end"
    BEFORE_EFFECT = "before-effect"
    AFTER_EFFECT = "after-effect"


class Gate(NamedTuple):
    mark: str
    place: Place

    def __str__(self) -> str:
        return f"{self.mark}.{self.place}"

    @property
    def in_tool(self) -> bool:
        return self.place in (Place.BEFORE_EFFECT, Place.AFTER_EFFECT)


class Aside(StrEnum):
    """Done at a gate, and leaves the run going."""

    STEER = "steer"
    INTRUDE = "intrude"  # another process resumes the run


class Stop(StrEnum):
    CANCEL = "cancel"
    AFTER_MODEL = "after-model"
    AFTER_TOOLS = "after-tools"
    AFTER_EITHER = "after-either"
    TIMEOUT = "timeout"  # a safe-point cancel whose safe point the gate keeps out of reach
    CUT = "cut"  # the model's reply breaks off
    KILL = "kill"


class Sequel(StrEnum):
    """How a stopped run goes on."""

    RESUME = "resume"
    RACE = "race"  # two processes resume it at once
    PROMPT = "prompt"  # straight to the further turn with which each case ends


_NEEDS: dict[StrEnum | None, set[Feature]] = {
    Aside.STEER: {Feature.STEER},
    Aside.INTRUDE: {Feature.STORE, Feature.RESUME, Feature.OWNERSHIP},
    Stop.CANCEL: {Feature.CANCEL},
    Stop.AFTER_MODEL: {Feature.CANCEL_AFTER_MODEL},
    Stop.AFTER_TOOLS: {Feature.CANCEL_AFTER_TOOLS},
    Stop.AFTER_EITHER: {Feature.CANCEL_AFTER_EITHER},
    Stop.TIMEOUT: {Feature.CANCEL_AFTER_TOOLS, Feature.CANCEL_TIMEOUT},
    Stop.KILL: {Feature.STORE},
    Sequel.RESUME: {Feature.RESUME},
    Sequel.RACE: {Feature.STORE, Feature.RESUME},
}


class Action(NamedTuple):
    """An aside, or a stop and its sequel, or all three."""

    aside: Aside | None
    stop: Stop | None
    sequel: Sequel | None

    def __str__(self) -> str:
        return "+".join(filter(None, self))

    @property
    def needs(self) -> set[Feature]:
        needs = {feature for move in self for feature in _NEEDS.get(move, ())}
        return needs | {Feature.DURABLE_STEER} if self.aside is Aside.STEER and self.stop else needs

    def fits(self, gate: Gate) -> bool:
        return not (self.stop is Stop.CUT and gate.in_tool)


ACTIONS = {
    str(action): action
    for action in [
        *(Action(aside, None, None) for aside in Aside),
        *(Action(a, stop, then) for a in (None, Aside.STEER) for stop in Stop for then in Sequel),
    ]
}


class Strike(NamedTuple):
    gate: Gate
    action: Action


class Case(NamedTuple):
    script: Script
    strikes: tuple[Strike, ...]
    """Each under a later reply of the root than the one before it."""

    @property
    def name(self) -> str:
        return "/".join([scripts.write(self.script), *(f"{g}/{a}" for g, a in self.strikes)])

    @property
    def needs(self) -> set[Feature]:
        needs = {feature for strike in self.strikes for feature in strike.action.needs}
        if scripts.depth(self.script):
            needs.add(Feature.SUB_AGENTS)
        if any(len(reply.calls) > 1 for reply in scripts.replies(self.script)):
            needs.add(Feature.PARALLEL_TOOLS)
        return needs


def gates(script: Script) -> Iterator[Gate]:
    for reply in scripts.replies(script):
        for place in (Place.BEFORE_REPLY, Place.IN_TEXT, Place.IN_ARGUMENTS, Place.BEFORE_END):
            if reply.calls or place is not Place.IN_ARGUMENTS:
                yield Gate(reply.mark, place)
        for mark, call in reply.calls.items():
            if call.tool != HELPER:
                yield Gate(mark, Place.BEFORE_EFFECT)
                yield Gate(mark, Place.AFTER_EFFECT)


def may_follow(earlier: Strike, gate: Gate) -> bool:
    """Whether the gate is sure to be ahead, with none of the calls beside it begun."""
    return earlier.action.sequel is not Sequel.PROMPT and gate.mark[0] > earlier.gate.mark[0]


def parse(name: str) -> Case:
    """The case with this name. Raises ValueError."""
    script_text, *rest = name.split("/")
    if len(rest) % 2:
        raise ValueError("a name is SCRIPT/GATE/ACTION")
    script = scripts.read(script_text)
    known_gates = {str(gate): gate for gate in gates(script)}
    strikes: list[Strike] = []
    for gate_text, action_text in zip(rest[::2], rest[1::2], strict=True):
        gate = _look_up(gate_text, known_gates, "a gate of this script")
        action = _look_up(action_text, ACTIONS, "an action")
        if not action.fits(gate):
            raise ValueError(f"{action} cannot be done in a tool")
        if strikes and not may_follow(strikes[-1], gate):
            raise ValueError(f"{gate} must be under a later reply, and cannot follow a prompt")
        strikes.append(Strike(gate, action))
    return Case(script, tuple(strikes))


_T = TypeVar("_T")


def _look_up(text: str, known: dict[str, _T], what: str) -> _T:
    if text not in known:
        raise ValueError(f"{text!r} is not {what}, such as {next(iter(known))}")
    return known[text]


_AT_EVERY_GATE = (
    "cancel+resume cancel+prompt after-model+resume after-tools+resume after-either+resume "
    "after-either+prompt timeout+resume cut+resume steer steer+cancel+resume "
    "intrude kill+resume"
)

# Each script's gates, with what is done there besides. A kill costs a new process, so the
# further kills go where they can show something new.
_CATALOGUE = {
    "answer": {
        "1.before-reply": "",
        "1.in-text": "steer+kill+resume steer+after-tools+resume",
        "1.before-end": "",
    },
    "charge,charge": {
        "1.in-text": "",
        "1.in-arguments": "",
        "1.before-end": "after-model+race",
        "1a.before-effect": "kill+race",
        "1a.after-effect": "kill+prompt steer+kill+resume",
        "2.before-reply": "kill+prompt steer+cut+resume",
        "3.in-text": "",
    },
    "upsert": {"1a.after-effect": "kill+prompt cancel+race"},
    "charge+charge": {"1.in-arguments": "", "1a.after-effect": "kill+prompt"},
    "charge+upsert": {"1b.before-effect": ""},
    "helper(charge)": {
        "1a1.before-end": "after-model+race",
        "1a1a.after-effect": "kill+prompt steer+kill+resume",
        "1a2.in-text": "",
    },
    "helper(charge)+helper(upsert)": {"1b1a.before-effect": "kill+race"},
    "charge+helper(helper(charge))": {"1b1a1a.after-effect": ""},
}


def catalogue() -> list[Case]:
    """Each script undisturbed, and then with each action at each of its gates."""
    cases = []
    for script, script_gates in _CATALOGUE.items():
        cases.append(parse(script))
        for gate, further in script_gates.items():
            held = Gate(gate.partition(".")[0], Place(gate.partition(".")[2]))
            actions = [a for a in f"{_AT_EVERY_GATE} {further}".split() if ACTIONS[a].fits(held)]
            cases += [parse(f"{script}/{gate}/{action}") for action in actions]
    return cases


def select(patterns: Sequence[str]) -> list[Case]:
    """The catalogue's cases that match any pattern. A pattern may also spell out any other case."""
    everything = catalogue()
    chosen: list[Case] = []
    for pattern in patterns or ["*"]:
        matches = [case for case in everything if fnmatchcase(case.name, pattern)]
        try:
            chosen += matches or [parse(pattern)]
        except ValueError as error:
            why = "" if set(pattern) & set("*?[") else f": {error}"
            raise Refused(
                f"No case matches {pattern!r}{why}. `safepoint conform --list` names the cases."
            ) from None
    return list(dict.fromkeys(chosen))
