"""Decides an agent's next act (C9-C13, H1-H5, Q2, Q3, T3, T5, S1).

A runner repeats `state, act = advance(state, world)`, performs the act to its end, and reports
what happened through the functions under "What happened". The journal's fold calls those same
functions, which raise `IllegalEvent` on a history that could not have come about. The state is
counts and flags; each open call's `call.State` is kept by the caller.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from safepoint.machines import call, cancel, tree
from safepoint.machines._chart import IllegalEvent

__all__: list[str] = []


class Tail(StrEnum):
    """What the history ends with."""

    ANSWER = "answer"  # or nothing at all: the model is owed no call
    INPUT = "input"  # a user message, or a whole batch of results
    CALLS = "calls"
    PARTIAL = "partial"


class Point(StrEnum):
    """The safe point at which the agent stands."""

    START = "start"  # none: nothing has happened in this activation
    NONE = "none"
    AFTER_MODEL = "after_model"
    AFTER_TOOLS = "after_tools"
    BOUNDARY = "boundary"  # for every mode: after a final answer or a cut reply


class Act(StrEnum):
    SAVE = "save"
    CALL_MODEL = "call_model"  # reserve the call on every latch, then report `replied` or `cut_off`
    JUDGE = "judge"  # give each waiting call the event of `call.judge`
    RUN = "run"  # give each marked call the event of `launch`; run and save them concurrently
    WITHDRAW = "withdraw"  # each marked call
    CLOSE = "close"  # give each open call the event of `call.close`
    POLL_HOOKS = "poll_hooks"
    DELIVER_STEERING = "deliver_steering"
    DELIVER_FOLLOW_UPS = "deliver_follow_ups"
    NUDGE = "nudge"  # add the synthetic user message
    CHARGE_ROUND = "charge_round"  # ask the managed loop, then report `charged`
    APPLY_COMMANDS = "apply_commands"  # a supervisor's
    START_CHILDREN = "start_children"
    JOIN_CHILDREN = "join_children"  # sleep until the world changes
    STOP_CHILDREN = "stop_children"  # at their next safe points
    HURRY_CHILDREN = "hurry_children"  # the same, with the grace period as timeout
    COMPLETE = "complete"  # declined if a message has arrived; then advance again
    STOP = "stop"  # for the `cause`


class Cause(StrEnum):
    """Why an agent stopped early, in order of precedence (C13)."""

    ERROR = "error"
    CANCEL = "cancel"
    PAUSE = "pause"
    QUESTION = "question"
    HOOK = "hook"
    MAX_ROUNDS = "max_rounds"
    ANCESTOR = "ancestor"  # a child, torn down or held by an ancestor's hook


class State(NamedTuple):
    tail: Tail = Tail.ANSWER
    open: int = 0  # calls of the last reply that have no result; above zero exactly in CALLS
    waiting: int = 0  # of those, the ones in that phase
    marked: int = 0
    # The rest holds for one activation.
    point: Point = Point.START
    rounds: int = 0
    stalled: bool = False  # a call was cut off, and stays open
    cut: bool = False  # steering has cut this round
    steered: bool = False  # steering was delivered for the coming model call
    charged: bool = False  # the loop has admitted the coming model call
    poll_owed: bool = False  # the hooks have not seen the last reply
    polled: bool = False  # the last act was a poll, so its verdict is fresh


class World(Protocol):
    """What an agent sees around it when it decides. `advance` only reads it."""

    control: tree.Node
    failed: bool  # an error has ended the activation, or this agent's background subtree
    max_rounds: int
    has_hooks: bool  # its own or an ancestor's
    hooks_may_wait: bool  # one of them is async
    steering: bool  # a steering message is waiting
    cutting: bool  # and one of them asks for the round to be cut
    steers_singly: bool
    follow_ups: bool
    commands: bool  # a supervisor's command is waiting
    counts_rounds: bool  # a managed loop is running, or may yet start
    loop_goes_on: bool  # a managed loop has work after a final answer

    @property
    def saved(self) -> bool:
        """All of this agent's records are durable."""

    @property
    def cancel_asked(self) -> bool:
        """A cancel, and not only a pause, was addressed to this very agent."""

    @property
    def asking(self) -> bool:
        """A question is open in its subtree."""

    @property
    def latched(self) -> bool:
        """One of its own hooks has voted to stop."""

    @property
    def held(self) -> bool:
        """One of an ancestor's hooks has voted to stop."""

    @property
    def children_open(self) -> bool:
        """A background child has not ended."""

    @property
    def children_dormant(self) -> bool:
        """A background child is to be started."""

    @property
    def children_live(self) -> bool:
        """A background child is running."""


initial = State()

# Looking a member up on its enum costs more than the comparison that follows.
_ANSWER, _INPUT, _CALLS, _PARTIAL = Tail
_START, _NONE, _AFTER_MODEL, _AFTER_TOOLS, _BOUNDARY = Point
_WAITING, _MARKED, _RUNNING, _ASKING, _DONE = call.Phase
_UNCANCELLED = cancel.Phase.RUNNING
_make = tuple.__new__


# What to do


def advance(state: State, world: World) -> tuple[State, Act]:
    """The next act. No call is running, and no other act is under way."""
    act = _with_open_calls(state, world) if state.tail is _CALLS else _between_rounds(state, world)
    if act is Act.CALL_MODEL:
        return State(_INPUT, 0, 0, 0, _NONE, state.rounds + 1), act
    if world.has_hooks:
        polls = act is Act.POLL_HOOKS
        state = state._replace(polled=polls, poll_owed=state.poll_owed and not polls)
    return state, act


def _with_open_calls(state: State, world: World) -> Act:
    if _halts(state, world):
        return Act.WITHDRAW if state.marked else _stop(world)
    if (state.cut or world.cutting) and not _is_cancelling(world):
        return Act.WITHDRAW if state.marked else Act.CLOSE
    if state.stalled or state.cut:
        return Act.WITHDRAW if state.marked else _stop(world)
    if state.poll_owed and world.has_hooks:
        return _poll_after_reply(world)
    if state.waiting:
        return Act.JUDGE
    if not state.marked:
        return _stop(world)
    if not world.saved:
        return Act.SAVE
    return Act.START_CHILDREN if world.children_dormant else Act.RUN


def _between_rounds(state: State, world: World) -> Act:
    if world.failed:
        return _stop(world)
    if not tree.is_aborted(world.control):
        if state.poll_owed and world.has_hooks:
            return _poll_after_reply(world)
        if world.commands and not state.charged:
            return Act.APPLY_COMMANDS
    if state.tail is _ANSWER and not (world.steering or world.follow_ups or world.loop_goes_on):
        return _with_nothing_to_do(state, world)
    if _halts(state, world) or world.latched or world.held or state.rounds >= world.max_rounds:
        return _stop(world)
    if world.children_dormant:
        return Act.START_CHILDREN
    needs_poll = world.has_hooks and not state.polled
    if (
        world.counts_rounds
        and not state.charged
        and (state.tail is not _ANSWER or world.loop_goes_on)
    ):
        return _poll_after_reply(world) if needs_poll else Act.CHARGE_ROUND
    if world.steering and _takes_steering(state, world):
        return Act.DELIVER_STEERING
    if state.tail is _ANSWER:
        return Act.DELIVER_FOLLOW_UPS
    if state.tail is _PARTIAL:
        return Act.NUDGE
    if not world.saved:
        return Act.SAVE
    return Act.POLL_HOOKS if needs_poll else Act.CALL_MODEL


def _with_nothing_to_do(state: State, world: World) -> Act:
    if state.point is _START and world.children_open:
        # The run was resumed for its background children's sake.
        if not tree.is_aborted(world.control):
            if world.children_dormant:
                return Act.START_CHILDREN
            if world.children_live:
                return Act.JOIN_CHILDREN
        return _stop(world)
    if world.children_live:
        return Act.HURRY_CHILDREN if world.saved else Act.SAVE
    return Act.STOP if world.asking else Act.COMPLETE


def _halts(state: State, world: World) -> bool:
    if world.failed:
        return True
    if world.control is tree.initial:
        return False
    point = state.point
    return tree.stops_at(
        world.control,
        point is _AFTER_MODEL or point is _BOUNDARY,
        point is _AFTER_TOOLS or point is _BOUNDARY,
    )


def _stop(world: World) -> Act:
    if not world.children_live:
        return Act.STOP
    if not (world.saved or world.failed):
        return Act.SAVE
    # A request that is not recursive does not wait for descendants' safe points (T1).
    hurried = _is_cancelling(world) and not world.control.asked.recursive
    return Act.HURRY_CHILDREN if hurried else Act.STOP_CHILDREN


def _poll_after_reply(world: World) -> Act:
    return Act.SAVE if world.hooks_may_wait and not world.saved else Act.POLL_HOOKS


def _is_cancelling(world: World) -> bool:
    return world.control.asked.phase is not _UNCANCELLED


def _takes_steering(state: State, world: World) -> bool:
    if state.tail is _ANSWER:
        return True
    if world.cutting:
        return not _is_cancelling(world)
    return not (state.steered and world.steers_singly)


def cuts(world: World) -> bool:
    """Whether the model call or the tools under way are to be cut now. If so, report `was_cut`."""
    return world.cutting and not _is_cancelling(world)


def tears_down_children(world: World) -> bool:
    """Whether the sub-agents go down with this agent's calls, with or without recursion (T1)."""
    return tree.is_aborted(world.control)


def launch(state: State, world: World) -> call.Begin | call.Withdraw:
    """The event for a marked call whose turn has come. Nothing starts after the interrupt."""
    if world.failed or state.cut or tree.is_aborted(world.control):
        return call.Withdraw()
    return call.Begin()


def due(cutting: Sequence[bool], singly: bool) -> int:
    """How many messages leave the head of a queue, given which of them ask for a cut."""
    if not singly:
        return len(cutting)
    return max((position + 1 for position, cuts in enumerate(cutting) if cuts), default=1)


def cause(state: State, world: World, is_root: bool) -> Cause:
    """Why the act was `STOP`."""
    if world.failed:
        return Cause.ERROR
    if world.cancel_asked:
        return Cause.CANCEL
    if _is_cancelling(world) or world.control.torn_down:
        return Cause.PAUSE if is_root else Cause.ANCESTOR
    if world.asking:
        return Cause.QUESTION
    if world.latched:
        return Cause.HOOK
    at_limit = state.rounds >= world.max_rounds and state.tail is not _CALLS
    return Cause.MAX_ROUNDS if at_limit else Cause.ANCESTOR


def gives_result(stopped_by: Cause) -> bool:
    """Whether a child's stop is its parent's tool result (T5), or leaves the call open (T3)."""
    return stopped_by in (Cause.CANCEL, Cause.HOOK, Cause.MAX_ROUNDS)


def tries_again(stopped_by: Cause | None, call_was_freed: bool) -> bool:
    """Whether a root goes on after all: only a child held it up, and that has been cancelled."""
    return stopped_by is Cause.ANCESTOR and call_was_freed


# What happened


def activated(state: State) -> State:
    """An activation begins. Before this, `recovered` has been called for each open call."""
    return State(state.tail, state.open, state.waiting, state.marked)


def recovered(state: State, one: call.State) -> tuple[State, call.State]:
    """A call that the last activation left marked may have begun."""
    if one.phase is _MARKED or one.phase is _RUNNING:
        return stepped(state, one, call.Abort())
    return state, one


def received(state: State, steering: bool = False) -> State:
    """A user message joins the history."""
    if state.tail is _CALLS:
        raise IllegalEvent("turn: a message cannot come between a call and its result")
    return state._replace(tail=_INPUT, steered=state.steered or steering)


def replied(state: State, calls: int) -> State:
    """A whole reply joins the history. Each of its calls starts as `call.initial`."""
    _expect_reply(state)
    if calls:
        return State(_CALLS, calls, calls, 0, _AFTER_MODEL, state.rounds, poll_owed=True)
    return State(_ANSWER, 0, 0, 0, _BOUNDARY, state.rounds, poll_owed=True)


def cut_off(state: State, kept_text: bool) -> State:
    """A reply was cut off."""
    _expect_reply(state)
    return State(_PARTIAL if kept_text else _INPUT, 0, 0, 0, _BOUNDARY, state.rounds)


def _expect_reply(state: State) -> None:
    if state.tail is not _INPUT:
        raise IllegalEvent(f"turn: a reply cannot follow a history that ends in {state.tail}")


def unstalled(state: State) -> State:
    """A child that had stopped was cancelled, so the calls that it held up can go on."""
    return state._replace(stalled=False)


def was_cut(state: State) -> State:
    """Steering has cut the work under way."""
    return state._replace(cut=True)


def charged(state: State, admitted: bool) -> State:
    """The managed loop has answered. A refused round ends its work, as a final answer does."""
    if state.tail is _CALLS:
        raise IllegalEvent("turn: a round cannot start while calls are open")
    if admitted:
        return state._replace(charged=True)
    return state._replace(tail=_ANSWER, point=_BOUNDARY)


def stepped(state: State, one: call.State, event: Any) -> tuple[State, call.State]:
    """One of the open calls takes an event."""
    after = call.step(one, event)[0]
    was, now = one.phase, after.phase
    tail, open_calls, waiting, marked, point, rounds, stalled, *flags = state
    if now is _DONE:
        open_calls -= 1
        if not open_calls:
            return State(_INPUT, 0, 0, 0, _AFTER_TOOLS, rounds), after
    elif now is _RUNNING:
        point = _NONE
    elif was is _RUNNING and now is _WAITING:
        stalled = True
    waiting += (now is _WAITING) - (was is _WAITING)
    marked += (now is _MARKED) - (was is _MARKED)
    return _make(State, (tail, open_calls, waiting, marked, point, rounds, stalled, *flags)), after


def replayed(state: State, one: call.State, event: Any) -> tuple[State, call.State]:
    """As `stepped`, for a journal, in which the beginning of a body leaves no record."""
    if one.phase is _MARKED and isinstance(event, call.Finish | call.Ask):
        state, one = stepped(state, one, call.Begin())
    return stepped(state, one, event)
