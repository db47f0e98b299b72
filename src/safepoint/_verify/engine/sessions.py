"""A loop that is not ours. It has a manner, from which it may stray in every way that it can.

Whether a replay has diverged is worked out here from X2, and never asked of the engine.
"""

from collections.abc import Iterator
from typing import Any

from safepoint._engine import commands, inputs
from safepoint._messages import ToolCall
from safepoint._verify.engine import events, models, process
from safepoint._verify.engine.scenario import TOOLS, Manner
from safepoint._verify.engine.turns import Loop
from safepoint._verify.engine.world import Job, World

LOOP_ERROR = LookupError("the loop raises")
MADE_UP = ToolCall("made up", "pay", "{}")
DIVERGED = "a replay has diverged"


def manner_of(world: World, agent: int) -> Manner:
    manner = world.role(agent).manner
    assert manner is not None
    return manner


def last_calls(world: World, loop: Loop) -> tuple[ToolCall, ...]:
    return world.turn(loop.agent).rounds[loop.replies - 1] if loop.replies else ()


def answers_on_their_way(world: World, agent: int) -> list[commands.AnswerSession]:
    jobs = (job for job in world.pending if job.kind == "AnswerSession")
    return [job.command for job in jobs if job.command.agent == agent]


def moves(world: World, loop: Loop) -> Iterator[Any]:
    """What it does sooner or later, if it keeps to its manner."""
    agent, manner, calls = loop.agent, manner_of(world, loop.agent), last_calls(world, loop)
    if loop.is_aborted:
        yield events.LoopGivesWay(agent)
        return
    if loop.wants_a_reply or answers_on_their_way(world, agent):
        return
    left = [x for x in calls if x.id not in loop.asked and x.name not in manner.passes_over]
    if left and (manner.at_once or not loop.waits_for):
        for call in left if manner.in_any_order else left[:1]:
            yield events.LoopMoves(agent, "asks for", call)
    elif not loop.waits_for:
        rounds = world.turn(agent).rounds
        is_done = manner.ends_after_calls if calls else rounds.count(()) > manner.rejects
        is_done &= loop.replies == len(rounds)  # where it has gone on before, it does so again
        yield events.LoopMoves(agent, "returns" if is_done else "asks for the model")


def strays(world: World, loop: Loop, how: str) -> list[events.LoopStrays]:
    """Only an ask can be dropped while its answer is on the way."""
    calls: list[ToolCall | None] = [None]
    given = last_calls(world, loop)
    if how == "drops":
        calls *= loop.wants_a_reply
        calls += (each for each in (*given, MADE_UP) if each.id in loop.waits_for)
    elif answers_on_their_way(world, loop.agent):
        calls = []
    elif how == "asks for":
        calls = [each for each in given if each.id not in loop.waits_for]
    elif how == "asks amiss for":
        calls = [MADE_UP]
        for each in (each for each in given[:1] if each.id not in loop.waits_for):
            calls += [
                ToolCall(each.id, "other", each.arguments),
                ToolCall(each.id, each.name, "{}"),
            ]
    elif how == "asks for the model" and loop.wants_a_reply:
        calls = []
    return [events.LoopStrays(how, loop.agent, call) for call in calls]


def move(world: World, agent: int, how: str, call: ToolCall | None) -> None:
    loop = world.loop(agent)
    assert loop is not None
    if how == "drops":
        _drop(world, loop, call)
    elif call is not None:
        _ask_for(world, loop, call)
    elif how == "asks for the model":
        _move_on(world, loop)
        world.set_loop(loop._replace(wants_a_reply=True))
        process.tell(world, inputs.ModelAsked(agent))
    else:
        _end(world, loop, raises=how == "raises")


def _ask_for(world: World, loop: Loop, call: ToolCall) -> None:
    if call in (given := last_calls(world, loop)):
        earlier = (each.id for each in given[: given.index(call)] if each.id not in loop.asked)
        world.facts |= {f"{each} is out of line" for each in earlier}
    else:
        _diverge(world, loop)
    world.set_loop(
        loop._replace(
            asked=loop.asked | {call.id},
            waits_for=loop.waits_for | {call.id},
            put_off=loop.put_off - {call.id},
        )
    )
    needs_approval = call.name in manner_of(world, loop.agent).asks_approval
    # A framework parses a call's arguments, and may write them anew.
    respelled = ToolCall(call.id, call.name, call.arguments.replace(": ", ":"))
    process.tell(world, inputs.ToolAsked(loop.agent, respelled, needs_approval))


def _drop(world: World, loop: Loop, call: ToolCall | None) -> None:
    call_id = None if call is None else call.id
    world.pending = tuple(
        job
        for job in world.pending
        if job.kind != "AnswerSession" or job.command[:2] != (loop.agent, call_id)
    )
    _stop_waiting(world, loop, call_id)
    if call_id is None:
        world.set_loop(loop._replace(wants_a_reply=False))
    else:
        world.set_loop(loop._replace(waits_for=loop.waits_for - {call_id}))
        world.note(f"{call_id} is out of line")
        if loop.wants_a_reply:
            world.note(f"{call_id} was passed over")
    process.tell(world, inputs.AskDropped(loop.agent, call_id))


def _stop_waiting(world: World, loop: Loop, call_id: str | None) -> None:
    """For the work that it had asked for, that is as if a timeout had passed."""

    def is_cut(job: Job) -> bool:
        if job.command.agent != loop.agent or job.aborted or loop.is_aborted:
            return False
        if job.kind != "RunTool":
            return job.kind == "CallModel" and call_id is None
        return job.command.call.id == call_id and not TOOLS[job.command.call.name].rules.shield

    world.running = tuple(x._replace(overdue=True) if is_cut(x) else x for x in world.running)


def _move_on(world: World, loop: Loop) -> None:
    turn = world.turn(loop.agent)
    if loop.is_aborted:
        return
    for call in last_calls(world, loop):
        if call.id not in loop.asked and call.id in turn.marks:
            _diverge(world, loop)
        elif call.id not in loop.waits_for | loop.put_off | turn.results:
            world.note(f"{call.id} was passed over")


def _end(world: World, loop: Loop, raises: bool) -> None:
    for call_id in (None, *loop.waits_for):
        _stop_waiting(world, loop, call_id)
    if raises and not loop.is_aborted:
        models.fail(world, loop.agent)
    elif loop.replies < len(world.turn(loop.agent).rounds):
        _diverge(world, loop)
    else:
        _move_on(world, loop._replace(waits_for=frozenset()))
    _leave(world, loop.agent)
    returned = inputs.SessionEnded(loop.agent, "Mine.", "[1]", "[2]")
    process.tell(world, inputs.SessionEnded(loop.agent, error=LOOP_ERROR) if raises else returned)


def _diverge(world: World, loop: Loop) -> None:
    if not loop.is_aborted:
        world.note(DIVERGED)
        world.failed |= {0}


def _leave(world: World, agent: int) -> None:
    world.loops = tuple(each for each in world.loops if each.agent != agent)
    world.pending = tuple(
        job for job in world.pending if job.kind != "AnswerSession" or job.command.agent != agent
    )


def give_way(world: World, agent: int) -> None:
    _leave(world, agent)
    process.tell(world, inputs.SessionEnded(agent))


def hear(world: World, job: Job) -> None:
    world.pending = tuple(each for each in world.pending if each != job)
    agent, call_id, _, is_put_off = job.command
    loop = world.loop(agent)
    assert loop is not None
    if call_id is None:
        loop = loop._replace(replies=loop.replies + 1, wants_a_reply=False)
    elif is_put_off:
        world.note(f"{call_id} is out of line")
        loop = loop._replace(put_off=loop.put_off | {call_id})
    else:
        loop = loop._replace(heard=loop.heard | {call_id})
    world.set_loop(loop._replace(waits_for=loop.waits_for - {call_id}))
