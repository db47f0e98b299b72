"""The state and the events of the runner's model."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from safepoint.machines import _old_turn as turn
from safepoint.machines import call, cancel, inbox, tree
from safepoint.machines._old_turn import State as TurnState


@dataclass(slots=True)
class World:
    """A `turn.World` in which nothing is going on, but for what is given."""

    control: tree.Node = tree.initial
    saved: bool = True
    failed: bool = False
    cancel_asked: bool = False
    asking: bool = False
    max_rounds: int = 200
    has_hooks: bool = False
    hooks_may_wait: bool = False
    latched: bool = False
    held: bool = False
    steering: bool = False
    cutting: bool = False
    steers_singly: bool = False
    follow_ups: bool = False
    commands: bool = False
    counts_rounds: bool = False
    loop_goes_on: bool = False
    children_open: bool = False
    children_dormant: bool = False
    children_live: bool = False


class Setup(NamedTuple):
    """How the agent is configured."""

    max_rounds: int = 200
    has_hooks: bool = False
    hooks_may_wait: bool = False
    steers_singly: bool = False
    loop_rounds: int = 0  # zero: no managed loop
    background: bool = False  # it has a background child


class Said(StrEnum):
    """The last message of the history."""

    NOTHING = "nothing"  # that wants a reply
    PROMPT = "prompt"
    CALLS = "calls"
    ANSWER = "answer"
    PARTIAL = "partial"


class Book(NamedTuple):
    """A history, as the machines hold it."""

    turn: TurnState = TurnState()
    calls: tuple[call.State, ...] = ()  # of the last reply
    last: Said = Said.NOTHING
    loop_rounds: int = 0  # that the loop will still admit


class Truth(NamedTuple):
    """What has really happened to a call, whatever was recorded or lost."""

    policy: call.Policy
    attempts: int = 0  # bodies begun, less those that only got as far as a question
    reruns: int = 0  # that a person has allowed
    approved: bool = False
    question: call.QuestionKind = call.QuestionKind.ASK  # the last that it put


class Kind(StrEnum):
    STEER = "steer"
    CUT = "cut"  # steering that asks for the round to be cut
    FOLLOW_UP = "follow_up"


class Letter(NamedTuple):
    kind: Kind
    state: inbox.State
    copies: int = 0  # in the history


class Child(StrEnum):
    """A background child."""

    NONE = "none"  # or ended
    DORMANT = "dormant"
    LIVE = "live"
    STOPPING = "stopping"
    HURRIED = "hurried"
    STOPPED = "stopped"
    ASKING = "asking"


LIVE = (Child.LIVE, Child.STOPPING, Child.HURRIED)


class Place(StrEnum):
    """Where the activation stands, by the words of C9."""

    START = "start"
    WORKING = "working"
    AFTER_MODEL = "after_model"
    AFTER_TOOLS = "after_tools"
    BOUNDARY = "boundary"


class Activation(NamedTuple):
    """All that a crash loses, besides unsaved records."""

    doing: turn.Act | None = None  # an act that takes time is under way
    control: tree.Node = tree.initial
    cancel_asked: bool = False
    failed: bool = False
    latched: bool = False
    commands: bool = False
    # The rest is known to the claims alone.
    place: Place = Place.START
    polled: bool = False  # the last act was a poll
    unseen: bool = False  # the hooks have not seen the last reply
    steered: bool = False  # since the last model call
    charges: int = 0  # since the last model call


class Run(NamedTuple):
    setup: Setup
    disturbances: int  # that may still come
    batches: int  # replies with tool calls that may still come
    live: Book  # in memory
    journal: Book  # the fold of every record, saved or not
    disk: Book  # the fold of the saved records
    saved: bool = True
    now: Activation | None = None
    completed: bool = False
    truths: tuple[Truth, ...] = ()
    letters: tuple[Letter, ...] = ()
    child: Child = Child.NONE


def waiting(run: Run, *kinds: Kind) -> list[int]:
    """The positions of the letters of these kinds that wait."""
    return [
        position
        for position, letter in enumerate(run.letters)
        if letter.kind in kinds and letter.state.phase is inbox.Phase.WAITING
    ]


def is_asking(run: Run) -> bool:
    return run.child is Child.ASKING or call.Phase.ASKING in [one.phase for one in run.live.calls]


def is_cancelling(now: Activation) -> bool:
    return now.control.asked.phase is cancel.Phase.CANCELLING


def world_of(run: Run, now: Activation) -> World:
    setup = run.setup
    world = World(
        now.control,
        run.saved,
        now.failed,
        now.cancel_asked,
        is_asking(run),
        setup.max_rounds,
        setup.has_hooks,
        setup.hooks_may_wait,
        now.latched,
        steers_singly=setup.steers_singly,
        commands=now.commands,
        counts_rounds=setup.loop_rounds > 0,
        loop_goes_on=run.live.loop_rounds > 0,
    )
    if run.letters:
        world.steering = bool(waiting(run, Kind.STEER, Kind.CUT))
        world.cutting = bool(waiting(run, Kind.CUT))
        world.follow_ups = bool(waiting(run, Kind.FOLLOW_UP))
    if run.child is not Child.NONE:
        world.children_open = True
        world.children_dormant = run.child is Child.DORMANT
        world.children_live = run.child in LIVE
    return world


def put(items: tuple[Any, ...], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


# Besides these, each `turn.Act` is an event: the agent chooses it and starts on it.


class ModelAnswers(NamedTuple):
    pass


class ModelCalls(NamedTuple):
    tools: tuple[call.Policy, ...]


class StreamEnds(NamedTuple):
    """The reply under way is closed, after an interrupt, a cut or an error."""

    kept_text: bool = False


class Launch(NamedTuple):
    call: int


class ToolReturns(NamedTuple):
    call: int


class ToolAsks(NamedTuple):
    call: int


class ToolIsCancelled(NamedTuple):
    call: int


class ResultsAreSaved(NamedTuple):
    pass


class RoundIsCut(NamedTuple):
    pass


class WriteLands(NamedTuple):
    """The write of a delivery, or of the run's completion, reaches the store."""


class Cancel(NamedTuple):
    request: cancel.Request
    pause: bool = False


class DeadlinePasses(NamedTuple):
    pass


class Crash(NamedTuple):
    pass


class SaveFails(NamedTuple):
    pass


class ModelFails(NamedTuple):
    pass


class HookVotes(NamedTuple):
    pass


class CommandArrives(NamedTuple):
    pass


class Post(NamedTuple):
    kind: Kind


class TakeBack(NamedTuple):
    letter: int


class ApprovalExpires(NamedTuple):
    call: int


class ChildEnds(NamedTuple):
    pass


class ChildAsks(NamedTuple):
    pass


class ChildReachesSafePoint(NamedTuple):
    pass


class ChildIsInterrupted(NamedTuple):
    pass


class Reply(StrEnum):
    """What a person says to a call's question."""

    NOTHING = "nothing"
    YES = "yes"
    NO = "no"
    RESULT = "result"


class Resume(NamedTuple):
    replies: tuple[Reply, ...] = ()  # one for each open question


class Prompt(NamedTuple):
    """The run is resumed with a new prompt."""
