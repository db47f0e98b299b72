"""What can happen in the environment. The names are those that a transcript shows."""

from typing import NamedTuple

from safepoint._engine.commands import Timer
from safepoint._engine.inputs import Answer
from safepoint._engine.requests import SAFE_POINTS, Mode, StopRequest
from safepoint._messages import ToolCall
from safepoint._verify.engine.attempts import Fault
from safepoint._verify.engine.scenario import Ending, Reply
from safepoint._verify.engine.served import Move
from safepoint._verify.engine.world import Job, Task

# What is sure to happen, sooner or later


class Begins(NamedTuple):
    """The driver asks whether an offer still stands, or does something else that was pending."""

    job: Job


class WriteArrives(NamedTuple):
    """The store accepts or declines the write."""


class ModelReplies(NamedTuple):
    agent: int
    reply: Reply


class ModelFailsAsScripted(NamedTuple):
    agent: int
    how: Fault


class BackoffEnds(NamedTuple):
    timer: Timer


class Compacts(NamedTuple):
    """A summary is finished, or the user's function returns."""

    job: Job
    shortens: bool = True


class ToolEnds(NamedTuple):
    job: Job
    ending: Ending


class ShieldedToolEnds(ToolEnds):
    __slots__ = ()


class HooksAnswer(NamedTuple):
    job: Job


class PoliciesAnswer(NamedTuple):
    job: Job


class StepEnds(NamedTuple):
    task: Task
    ending: Ending


class GivesWay(NamedTuple):
    """An aborted job ends."""

    job: Job
    with_something: bool = False  # a stream's text, a policy's error, a tool's question or wait


class LoopMoves(NamedTuple):
    """A loop that is not ours keeps to its manner."""

    agent: int
    how: str  # "asks for" a call, "asks for the model" or "returns"
    call: ToolCall | None = None


class LoopGivesWay(NamedTuple):
    agent: int


class DeadlinePasses(NamedTuple):
    timer: Timer


class LeaseRunsOut(NamedTuple):
    timer: Timer


class TimeoutPasses(NamedTuple):
    timer: Timer


class WakeTimeComes(NamedTuple):
    """For a run that has nothing else to wait for."""


class AwaitedSignalComes(NamedTuple):
    """Likewise."""


class SenderTriesAgain(NamedTuple):
    """The owner has left, or another has come, and the signal is not saved yet."""

    id: str


class OwnerHears(NamedTuple):
    """The store's watcher tells of an earlier change to the inbox."""


class Resumes(NamedTuple):
    """The run is started or resumed, with an answer to each open question."""

    answers: tuple[tuple[str, Answer], ...] = ()


class HostTakesItUp(NamedTuple):
    """It has found the run among those that are due."""


class FirstMessageComes(NamedTuple):
    pass


class AnswersAtRest(NamedTuple):
    """Each open question is answered through a host."""

    answers: tuple[tuple[str, Answer], ...]


class AnswererTriesAgain(NamedTuple):
    answers: tuple[tuple[str, Answer], ...]


class StopperGoesOn(NamedTuple):
    phase: str


class ErrandEnds(NamedTuple):
    """A process that owns the run for one write makes it, and lets go."""

    kind: str


class FormerOwnerMoves(NamedTuple):
    move: Move


# Disturbances, of which a scenario allows a few


class Stops(NamedTuple):
    """A request, for the root or for every open child in turn."""

    request: StopRequest
    agent: int = 0
    remotely: bool = False

    def __str__(self) -> str:
        mode, timeout, recursive, cancels, hands_over = self.request
        words = [
            mode.name or "",
            *["recursive"] * recursive,
            *["with a timeout"] * (timeout is not None),
        ]
        verb = "Cancels" if cancels else "Hands over" if hands_over else "Pauses"
        return (
            f"{verb} agent {self.agent}{' remotely' * self.remotely} ({', '.join(words).lower()})"
        )


ANY_CHILD = -1

IMMEDIATE = Stops(StopRequest())
RECURSIVE = Stops(StopRequest(recursive=True))
AFTER_MODEL = Stops(StopRequest(Mode.AFTER_MODEL))
AFTER_TOOLS = Stops(StopRequest(Mode.AFTER_TOOLS))
WITH_DEADLINE = Stops(StopRequest(Mode.AFTER_TOOLS, timeout=1))
PAUSE = Stops(StopRequest(SAFE_POINTS, recursive=True, cancels=False))
CANCEL_CHILD = Stops(StopRequest(), ANY_CHILD)


class Sends(NamedTuple):
    queue: str  # "steer" or "follow_up"; "control" for a supervisor's command
    cuts: bool = False
    heard_late: bool = False
    body: str = "text"  # "picture", "custom", "damaged", "seen before", an action, or "garbled"


STEER, CUT, FOLLOW_UP = Sends("steer"), Sends("steer", cuts=True), Sends("follow_up")


class Withdraws(NamedTuple):
    """The sender of the oldest letter takes it back."""

    heard_late: bool = False


class Crashes(NamedTuple):
    pass


class WriteFails(NamedTuple):
    lands: str = "never"  # or "at once", or "late"
    by_cancel: bool = False


class LateWriteLands(NamedTuple):
    pass


class StoreIsUnreadable(NamedTuple):
    """The failed write cannot be read back, or the run cannot be acquired."""


class LosesOwnership(NamedTuple):
    told: bool = True


class ModelFails(NamedTuple):
    agent: int = ANY_CHILD  # whichever is streaming. The user's compaction function raises
    how: str = "at once"  # a `Fault`


class LoopStrays(NamedTuple):
    """A loop that is not ours does something against its manner."""

    how: str  # a move; or it "asks amiss for" a call, "drops" an ask or "raises"
    agent: int = 0  # each loop in turn
    call: ToolCall | None = None  # each that it can


class HookRaises(NamedTuple):
    job: Job | None = None  # whichever poll is under way


class PolicyRaises(NamedTuple):
    job: Job | None = None  # whichever call is before the policies


class ThreadEnds(NamedTuple):
    agent: int


class Signals(NamedTuple):
    again: bool = False  # under the id of the last one


class HostAsks(NamedTuple):
    what: str  # "save", "set state", "stop loop", "grant", "bad grant" or "revoke"


class HostEditsData(NamedTuple):
    pass


class TimePasses(NamedTuple):
    """Long enough for an approval to expire. A wait's time is up after two of these."""


class Prompts(NamedTuple):
    """A resume with a new prompt."""

    iterations: int | None = None
    with_picture: bool = False


class ResumesOtherwise(NamedTuple):
    """A resume that may have to be refused."""

    how: str  # see `people.otherwise`


class Enqueues(NamedTuple):
    """A prompt is saved for a worker."""


class TakesCheckpoint(NamedTuple):
    pass


class Restores(NamedTuple):
    how: str  # "restore", "rewind" or "fork"


class GoesBack(NamedTuple):
    """A checkpoint is taken from before a message, and used at once."""

    how: str  # "rewind" or "fork"
    before: int = 0  # each index in turn


# Disturbances of a run that hosts serve


class SendsThroughHost(NamedTuple):
    queue: str = "follow_up"
    cuts: bool = False
    heard_late: bool = False
    again: bool = False  # under an id that has been delivered


class StopsThroughStore(NamedTuple):
    request: StopRequest
    dies: bool = False  # its sender, just after the first transaction
    is_stale: bool = False  # it looked before the present owner came

    def __str__(self) -> str:
        verb = "Cancels" if self.request.cancels else "Pauses"
        late = ", unaware of its owner" * self.is_stale
        return f"{verb} through the store{late}{', and dies' * self.dies}"


class AnswersThroughHost(NamedTuple):
    answers: tuple[tuple[str, Answer], ...] = ()  # each answer to each open question in turn


class HostLeaves(NamedTuple):
    """It hands the run over."""


class HostComesLate(NamedTuple):
    """It takes up a run that was due when it looked, and is not now."""


class HostCannotOpen(NamedTuple):
    """It tries `max_attempts` times."""

    is_outage: bool = False  # the store is at fault
    is_late: bool = False  # the run has come to rest since the last try


class WorkerGivesUp(NamedTuple):
    """Its last attempt has failed. Another process may have taken the run up since."""


class HostIsTakenForDead(NamedTuple):
    """Its lease runs out, and it goes on working beside the next owner."""


SEND, CANCEL = SendsThroughHost(), StopsThroughStore(IMMEDIATE.request)
FAILED_WRITES = (WriteFails(), WriteFails("at once"))
