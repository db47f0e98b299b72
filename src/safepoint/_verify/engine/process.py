"""The process that owns the run. It performs the engine's commands as the driver would."""

import json
from collections import deque
from collections.abc import Sequence
from typing import Any

from safepoint._engine import commands, inputs
from safepoint._engine.commands import Command, Timer
from safepoint._engine.inputs import Input
from safepoint._engine.requests import NANOSECONDS, Mode, StopRequest
from safepoint._errors import OwnershipLost, StoreError
from safepoint._journal.records import Record
from safepoint._messages import ToolCall
from safepoint._verify.engine import contents, events, keeper, models, store, truth, turns
from safepoint._verify.engine.attempts import Fault
from safepoint._verify.engine.scenario import (
    INCOMPARABLE,
    INVALID,
    TOOLS,
    Ending,
    Use,
    meaning,
    roughly,
)
from safepoint._verify.engine.snapshots import Sealed
from safepoint._verify.engine.world import Inbox, Job, Task, World

# Errors are told apart by identity, so there is one of each.
STORE_ERROR = StoreError("the store fails")
OWNERSHIP_LOST, EXIT = OwnershipLost("the run is another's"), SystemExit()
COLLISION, HOOK_ERROR = ValueError("a change collides"), RuntimeError("a hook raises")
QUESTION = (0, "Which one?")

_JOBS = (
    commands.Write,
    commands.CallModel,
    commands.Compact,
    commands.Measure,
    commands.RunTool,
    commands.PollHooks,
    commands.CheckArguments,
    commands.Consult,
    commands.CountThreads,
    commands.RunStep,
    commands.AnswerBody,
    commands.RunSession,
    commands.AnswerSession,
    commands.ReadBack,
    commands.DropLetter,
    commands.Release,
)
_EDIT = inputs.DataChanged((("set", ("notes",), 1),))  # type: ignore[arg-type]


def tell(world: World, event: Input) -> None:
    assert world.engine is not None
    world.engine, given = world.check.forks.handle(world.engine, event, world.now)
    perform(world, given)


def perform(world: World, given: Sequence[Command]) -> None:
    for command in given:
        kind = type(command)
        if isinstance(command, commands.Transcribe):
            _transcribe(world, command.record["k"], command.record.get("n", 0))
            _note_edit(world, command.record)
            if world.turns or command.record["k"] == "session":
                _follow_turn(world, command.record)
            continue
        world.judge(kind, command)
        if kind in _JOBS:
            world.pending += (Job(kind.__name__, command),)
        else:
            world.check.shown.append(command)
            _perform_at_once(world, command)


def _transcribe(world: World, kind: str, number: int) -> None:
    world.data_is_edited &= kind != "data"
    if kind in ("ask", "park") and world.served is not None:
        truth.note_asking(world)
    if world.uncounted[:1] == ((kind, number),):
        world.uncounted = world.uncounted[1:]
    else:
        world.unsaved += ((kind, number),)


def _note_edit(world: World, record: Record) -> None:
    """A person's edit is new to the policies, even if they have seen those very arguments."""
    if record["k"] == "answer" and "arguments" in record:
        call = world.stored.conversations[record.get("n", 0)].calls[record["i"]]
        world.facts -= {f"{call.id} was vetted as {record['arguments']}"}


def _follow_turn(world: World, record: Record) -> None:
    number, known = record.get("n", 0), dict(world.turns)
    if (turn := turns.after(known.get(number), record)) is not None:
        world.judge("is in a turn", record)
        world.turns = tuple(sorted((known | {number: turn}).items()))


def _perform_at_once(world: World, command: Command) -> None:
    match command:
        case commands.Abort(agent, commands.SESSION):
            loop = world.loop(agent)
            assert loop is not None
            world.set_loop(loop._replace(is_aborted=True))
        case commands.Abort(agent, slot):
            world.running = tuple(
                job._replace(aborted=True) if _is_at(job, agent, slot) else job
                for job in world.running
            )
        case commands.SetTimer(timer, seconds):
            due = world.steady + int(seconds * NANOSECONDS) if timer.slot is None else 0
            _set_timers(world, dict(world.timers) | {timer: due})
        case commands.ClearTimer(timer):
            _set_timers(world, {key: due for key, due in world.timers if key != timer})
            if timer.slot == commands.BACKOFF:
                models.note_backoff_over(world, timer.agent)
        case commands.ShowDiscard(_, address):
            models.note_discard(world, world.agent_at(address))
        case commands.ShowStart(_, address):
            world.set_place(world.agent_at(address), "working")
        case commands.ShowResult() | commands.ShowQuestion() | commands.ShowMessage():
            world.unshown -= 1
        case commands.FireCallbacks():
            world.note("callback ran")
        case commands.Resolve(agent):
            world.handles -= {agent}
        case commands.AnswerHost(ticket):
            world.tickets -= {ticket}
        case commands.Opened():
            world.note("opened")
            world.pending += (Job("Go"),)
        case commands.End():
            world.end_process()


def _is_at(job: Job, agent: int, slot: int | None) -> bool:
    own = job.command.slot if job.kind == "RunTool" else None
    return (job.command.agent, own) == (agent, slot)


def _set_timers(world: World, timers: dict[Timer, int]) -> None:
    world.timers = tuple(sorted(timers.items(), key=repr))


# Pending work


def begin(world: World, job: Job) -> None:
    position = world.pending.index(job)
    world.pending = world.pending[:position] + world.pending[position + 1 :]
    command = job.command
    match command:
        case inputs.Open():
            world.opened_at, world.judged_at = world.wall, ()
            tell(world, command._replace(inbox=hear(world, world.inbox)))
        case None:
            tell(world, inputs.Go())
        case commands.CheckArguments():
            if world.wall != world.opened_at:
                times = dict(world.judged_at) | {command.agent: world.wall}
                world.judged_at = tuple(sorted(times.items()))
            may_be_edited = world.check.scenario.edits or world.check.scenario.root.policy
            if may_be_edited or world.policy_owners(command.agent):
                for _, call in command.calls:
                    world.note(f"{call.id} was checked as {call.arguments}")
            tell(world, _checked(command))
        case commands.Measure():
            tell(world, models.on_measure(world, command))
        case commands.CountThreads(agent):
            if agent in world.threads:
                world.note(f"agent {agent} has met its thread")
            tell(world, inputs.ThreadsCounted(agent, int(agent in world.threads)))
        case commands.ReadBack():
            landed = "in doubt, and landed" in world.facts
            world.facts -= {"in doubt", "in doubt, and landed", "out of step"}
            tell(world, inputs.Found(None if "deposed" in world.facts else landed))
        case commands.DropLetter():
            store.withdraw(world, command.id)
            announce(world, late=False)
        case commands.Release():
            world.note("released")
            if world.served is not None:
                keeper.release(world)
            tell(world, inputs.Released())
        case _:
            _begin_offer(world, job)


def _checked(asked: commands.CheckArguments) -> inputs.ArgumentsChecked:
    problems = {slot: "no" if meaning(c.arguments) == INVALID else None for slot, c in asked.calls}
    prints = {signature: _fingerprints(signature[1]) for signature in asked.compare}
    return inputs.ArgumentsChecked(asked.agent, Sealed(problems), Sealed(prints))


def _fingerprints(arguments: str) -> tuple[str, ...]:
    if meaning(arguments) == INCOMPARABLE:
        return INCOMPARABLE, commands.IN_DOUBT
    return meaning(arguments), commands.ROUGH + roughly(arguments)


def tell_of_data(world: World) -> None:
    if world.data_is_edited:
        tell(world, _EDIT)


def _begin_offer(world: World, job: Job) -> None:
    offer, forks = job.command, world.check.forks
    if isinstance(offer, commands.Write):
        tell_of_data(world)
    assert world.engine is not None
    world.engine, begins, given = forks.begin(world.engine, offer, world.now)
    if begins and isinstance(offer, commands.Write):
        batch = forks.begun_batch(world.engine)
        world.judge("write begins", forks.batch(batch))
        world.write = batch
    elif begins and isinstance(offer, commands.RunSession):
        world.check.shown.append(f"{job} begins")
        world.judge("RunSession begins", offer)
        world.set_loop(turns.Loop(offer.agent))
    elif begins:
        world.check.shown.append(f"{job} begins")
        world.judge(f"{job.kind} begins", offer)
        world.running = tuple(sorted([*world.running, job], key=lambda each: each.command[:2]))
        if job.kind in models.STREAMS:
            models.note_beginning(world, job)
        if isinstance(offer, commands.CallModel):
            world.calls_made = tuple(sorted([*world.calls_made, offer.agent]))
            world.cleared -= {offer.agent}
            world.facts -= {"steered"} if offer.agent == 0 else set()
            world.set_place(offer.agent, "working")
        elif isinstance(offer, commands.RunTool):
            deed = world.deed(offer.agent, offer.call)
            world.set_deed(deed._replace(began=deed.began + 1, ending=None))
            for number in range(len(TOOLS[offer.call.name].tasks)):
                world.pending += (Job("Task", Task(offer.agent, offer.slot, number)),)
    perform(world, given)


# The store


def hear(world: World, inbox: Inbox) -> Inbox:
    """The owner learns of the inbox, and so of the requests in it."""
    if inbox.stamp >= world.heard.stamp:
        for letter in inbox.letters:
            if letter.request is not None and letter not in world.heard.letters:
                note_request(world, *letter.request)
                world.note("remote")
        if any(not letter.body for letter in inbox.letters):
            world.note("damaged letter")
        world.heard = inbox
        is_cancelling = any(agent == 0 for agent, _ in world.requests)
        if any(letter.cuts for letter in inbox.letters) and not is_cancelling:
            world.note("cut")
    return inbox


def announce(world: World, late: bool) -> None:
    if world.engine is not None and "released" not in world.facts:
        if late:
            world.notice = world.inbox
        else:
            tell(world, inputs.InboxChanged(hear(world, world.inbox)))


def note_request(world: World, agent: int, request: StopRequest) -> None:
    world.requests |= {(agent, request)}
    if request.mode is Mode.IMMEDIATE or request.timeout == 0:
        world.interrupted |= {agent}


def on_write_arriving(world: World) -> None:
    number, world.write = world.write, None
    assert number is not None
    if world.facts & {"deposed", "out of step"}:
        _fail_write(world, OWNERSHIP_LOST if "deposed" in world.facts else STORE_ERROR)
        return
    accepted = land(world, number)
    world.late_write = None if accepted else world.late_write
    has_changed = world.inbox.stamp != world.check.forks.batch(number).stamp
    tell(world, inputs.Written(accepted, hear(world, world.inbox) if has_changed else None))


def land(world: World, number: int) -> bool:
    batch = world.check.forks.batch(number)
    if store.declines(world, batch):
        world.check.shown.append("is declined")
        world.note("declined")
        return False
    # The records that the engine has made since the write began stay unsaved.
    made = deque(world.unsaved)
    for record in batch.records:
        if made and made[0] == (record["k"], record.get("n", 0)) and not world.uncounted:
            made.popleft()
        else:
            world.uncounted += ((record["k"], record.get("n", 0)),)
    world.unsaved = tuple(made)
    world.unshown += sum(map(_is_shown, batch.records))
    store.commit(world, number)
    if any(record.get("via") == "steer" and "text" in record for record in batch.records):
        world.note("steered")
    return True


def _is_shown(record: Record) -> bool:
    return record["k"] in ("result", "ask") or (
        record["k"] in ("user", "custom") and "id" in record
    )


def on_write_failing(world: World, event: events.WriteFails) -> None:
    number, world.write = world.write, None
    assert number is not None
    may_land = not world.facts & {"deposed", "out of step"}
    if may_land and event.lands == "at once" and land(world, number):
        world.note("in doubt, and landed")
        world.late_write = None
    elif may_land and event.lands == "late":
        world.late_write = number
    _fail_write(world, STORE_ERROR, event.by_cancel)


def on_late_write(world: World) -> None:
    number, world.late_write = world.late_write, None
    assert number is not None
    if "deposed" not in world.facts and land(world, number):
        world.note("in doubt, and landed" if "in doubt" in world.facts else "out of step")


def _fail_write(world: World, error: BaseException, by_cancel: bool = False) -> None:
    world.note("unwritable" if "write failed" in world.facts else "write failed")
    world.note("in doubt")
    if by_cancel and "opened" not in world.facts:
        note_request(world, 0, StopRequest(recursive=True))
    else:
        note_error(world, error)
    tell(world, inputs.WriteFailed(error, by_cancel))


def note_error(world: World, error: BaseException) -> None:
    world.failed |= {0}
    if error is OWNERSHIP_LOST:
        world.interrupted |= {0}


# The model, the tools and the hooks


def finish(world: World, job: Job, event: Input) -> None:
    world.running = tuple(each for each in world.running if each != job)
    causes = {
        "cancel" if request.cancels else "pause" for agent, request in world.requests if not agent
    }
    world.firm = frozenset(causes | ({"error"} if 0 in world.failed else set()))
    tell(world, event)


def _running(world: World, kind: str, agent: int) -> Job:
    return next(job for job in world.running if job.kind == kind and job.command.agent == agent)


def on_reply(world: World, event: events.ModelReplies) -> None:
    agent, reply = event
    stem = f"{world.restores}.{agent}.{world.stored.conversations[agent].replies}"
    parts = tuple(
        _as_call(part, f"{stem}.{slot}") if isinstance(part, Use) else part
        for slot, part in enumerate(reply.parts)
    )
    has_calls = any(isinstance(part, ToolCall) for part in parts)
    world.set_place(agent, "after_model" if has_calls else "boundary")
    world.unpolled |= {agent}
    replied = inputs.Replied(agent, parts, True, reply.usage, reply.finish)
    replied = replied._replace(by=models.named_model(world, agent))
    job = _running(world, "CallModel", agent)
    models.note_whole_reply(world, job.command)
    finish(world, job, replied)


def _as_call(use: Use, label: str) -> ToolCall:
    arguments = use.arguments
    if arguments is None:
        arguments = json.dumps({"order" if use.tool in TOOLS else "task": label})
    return ToolCall(label if use.id is None else use.id, use.tool, arguments)


def on_model_failing(world: World, agent: int, how: str) -> None:
    job = next(x for x in world.running if x.kind in models.STREAMS and x.command.agent == agent)
    finish(world, job, models.on_failure(world, job, Fault(how)))


def on_compacted(world: World, job: Job, shortens: bool) -> None:
    finish(world, job, models.on_compacted(world, job, shortens))


def on_backoff_over(world: World, timer: Timer) -> None:
    _set_timers(world, {key: due for key, due in world.timers if key != timer})
    models.note_backoff_over(world, timer.agent)
    tell(world, inputs.TimerFired(timer))


def endings(world: World, offer: commands.RunTool) -> Sequence[Ending]:
    tool = TOOLS[offer.call.name]
    manner, deed = world.role(offer.agent).manner, world.deed(offer.agent, offer.call)
    if manner is not None and deed.tool in manner.defers and not deed.approved:
        return (Ending.DEFERS,)
    if tool.asks and not offer.answers:
        return (Ending.ASKS,)
    same = [deed for deed in world.deeds if deed.tool == offer.call.name and deed.began]
    by_attempt = {1: tool.first_endings, 2: tool.second_endings}
    return by_attempt.get(sum(deed.began for deed in same), (Ending.RETURNS,))


def on_tool_end(world: World, job: Job, ending: Ending, **more: Any) -> None:
    offer = job.command
    deed = world.deed(offer.agent, offer.call)
    if ending is Ending.IS_CUT and TOOLS[offer.call.name].in_thread:
        world.threads |= {offer.agent}
    if job.overdue and ending not in (Ending.RETURNS, Ending.ASKS, Ending.PARKS):
        ending = Ending.TIMES_OUT
    if ending in (Ending.ASKS, Ending.PARKS, Ending.DEFERS):
        deed = deed._replace(began=deed.began - 1, has_asked=True)
    world.set_deed(deed._replace(ending=ending))
    if ending in (Ending.EXITS, Ending.COLLIDES):
        note_error(world, EXIT)
    facts: dict[Ending, dict[str, Any]] = {
        Ending.RETURNS: contents.returned(offer.call),
        Ending.COLLIDES: {"text": "Done.", "data_error": COLLISION},
        Ending.CANNOT_TELL: {"failure": "OutcomeUnknown", "unknown": ""},
        Ending.ASKS: {"failure": "Asked", "question": QUESTION, "unwinds_question": True},
        Ending.DEFERS: {"failure": "Asked", "defers": "It is a lot."},
        Ending.EXITS: {"failure": "SystemExit", "fatal": EXIT},
    }
    known = facts.get(ending, {"failure": "RuntimeError"}) | more
    if world.role(offer.agent).manner is not None:
        known["native"] = "[3]"
    finish(world, job, inputs.ToolEnded(offer.agent, offer.slot, aborted=job.aborted, **known))


def on_giving_way(world: World, event: events.GivesWay) -> None:
    job, with_something = event
    if job.kind in models.STREAMS:
        finish(world, job, models.on_giving_way(world, job, with_something))
    elif job.kind == "RunTool":
        on_tool_end(world, job, Ending.ASKS if with_something else Ending.IS_CUT)
    else:
        finish(world, job, inputs.Voted(job.command.agent))


def on_hooks(world: World, job: Job) -> None:
    """Each hook caps the model calls of its subtree in this activation, by the count it is
    given.
    """
    agent, _, owners = job.command
    votes = tuple(
        inputs.Vote(owner, "cap", "it is reached")
        for owner, calls in owners
        if calls - calls_before(world, owner) >= (world.role(owner).cap or 0)
    )
    world.votes |= {vote.owner for vote in votes}
    world.unpolled -= {agent}
    world.cleared |= {agent}
    finish(world, job, inputs.Voted(agent, votes))


def on_hook_raising(world: World, job: Job) -> None:
    note_error(world, HOOK_ERROR)
    tell(world, inputs.Failed(HOOK_ERROR))
    finish(world, _running(world, "PollHooks", job.command.agent), inputs.Voted(job.command.agent))


def calls_before(world: World, owner: int) -> int:
    """The model calls of the subtree in earlier activations."""
    beneath = world.stored.subtree(owner)
    return sum(count for number, count in enumerate(world.calls_at_start) if number in beneath)


def on_timer(world: World, timer: Timer) -> None:
    timers = dict(world.timers)
    world.steady = max(world.steady, timers.pop(timer))
    _set_timers(world, timers)
    if timer.slot is not None:
        world.note("lease ran out")
    elif any(agent == timer.agent and asked.timeout for agent, asked in world.requests):
        world.interrupted |= {timer.agent}
    else:
        world.out_of_grace |= {timer.agent}
    tell(world, inputs.TimerFired(timer))
