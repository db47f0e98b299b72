"""Claims about whose turn it is among the calls of a reply, and about timeouts."""

from collections.abc import Sequence

from safepoint._engine import commands
from safepoint._engine.requests import Mode
from safepoint._journal.records import Record
from safepoint._verify.engine.bodies import is_a_timeout
from safepoint._verify.engine.claims.declaring import BODY_BEGINS, claim, given, goal
from safepoint._verify.engine.claims.ends import USERS_CODE, has_failed
from safepoint._verify.engine.scenario import TIMEOUT_SECONDS, TOOLS, Ending
from safepoint._verify.engine.stored import Call
from safepoint._verify.engine.world import Job, World


def _has_a_body(call: Call) -> bool:
    return call.name in TOOLS and not call.malformed


def _is_sequential(call: Call) -> bool:
    return _has_a_body(call) and TOOLS[call.name].rules.sequential


def is_held_back(calls: Sequence[Call], slot: int) -> bool:
    """By an open call before it, if one of the two is sequential."""
    earlier = [call for call in calls[:slot] if call.phase != "done"]
    return bool(earlier) and any(map(_is_sequential, [*earlier, calls[slot]]))


def in_line(world: World, number: int) -> list[Call]:
    """A waiting call that a loop has dropped, left or had put off holds no other back (X1)."""
    return [
        call._replace(phase="done")
        if call.phase == "waiting" and f"{call.id} is out of line" in world.facts
        else call
        for call in world.stored.conversations[number].calls
    ]


def _has_its_turn(world: World, number: int, slot: int) -> bool:
    calls, limit = in_line(world, number), world.role(number).rules.max_parallel
    if limit is not None and _has_a_body(calls[slot]):
        taken = sum(call.phase == "marked" and _has_a_body(call) for call in calls)
        if taken >= limit or any(c.phase == "waiting" and _has_a_body(c) for c in calls[:slot]):
            return False
    return not is_held_back(calls, slot)


def _is_wanted(world: World, number: int, call: Call) -> bool:
    """A loop that is not ours has to ask for it first (X1)."""
    loop = world.loop(number)
    return world.role(number).manner is None or (loop is not None and call.id in loop.waits_for)


def _takes_turns(world: World, number: int) -> bool:
    calls = world.stored.conversations[number].calls
    return world.role(number).rules.max_parallel is not None or any(map(_is_sequential, calls))


def _is_recalled(world: World, number: int) -> bool:
    """A parent that has nothing more to do stops its background children after the model (T7)."""
    conversations = world.stored.conversations
    at_work = {job.command.agent for job in world.running}
    at_work |= {n for n, call in world.stored.open_calls() if call.phase == "marked"}
    return any(
        conversations[n].background and conversations[n].parent not in at_work
        for n in world.stored.lineage(number)
    )


@claim("E1", "start", "ask")
def marked_only_in_its_turn(world: World, record: Record) -> bool | None:
    """A call is marked only when a slot is free, after the earlier ones, and never beside a
    sequential one. So a crash leaves the others not run.
    """
    number, slot = record.get("n", 0), record["i"]
    if not _takes_turns(world, number):
        return None
    if record["k"] == "ask":
        return not is_held_back(in_line(world, number), slot)
    return _has_its_turn(world, number, slot)


@claim("E1", "each step")
def free_slot_is_taken(world: World) -> bool | None:
    """A call whose turn has come does not wait for the bodies that still run."""
    if world.pending or world.write is not None or not world.running:
        return None
    if world.requests or world.failed or world.unsaved or "cut" in world.facts or has_failed(world):
        return None
    busy = {job.command.agent for job in world.running if job.kind != "RunTool" or job.aborted}
    agents = {job.command.agent for job in world.running} - busy
    waiting = [
        (number, slot)
        for number in agents
        if _takes_turns(world, number) and not _is_recalled(world, number)
        for slot, call in enumerate(world.stored.conversations[number].calls)
        if call.phase == "waiting" and _has_a_body(call) and _is_wanted(world, number, call)
    ]
    return given(waiting, not any(_has_its_turn(world, *each) for each in waiting))


@claim("E1", BODY_BEGINS)
def after_model_stops_those_that_waited(world: World, offer: commands.RunTool) -> bool | None:
    """Once after-model is asked for, no call begins that has had to wait for its turn."""
    if not _takes_turns(world, offer.agent):
        return None
    calls = world.stored.conversations[offer.agent].calls
    world.facts |= {f"{call.id} has waited" for call in calls if call.phase == "waiting"}
    is_asked = any(Mode.AFTER_MODEL in each.mode for each in world.requests_for(offer.agent))
    return given(f"{offer.call.id} has waited" in world.facts, not is_asked)


# Timeouts


def meets_a_thread(world: World, number: int, call: Call) -> bool:
    return _is_sequential(call) and f"agent {number} has met its thread" in world.facts


@claim("E2", BODY_BEGINS)
def nothing_runs_alone_beside_a_thread(world: World, offer: commands.RunTool) -> bool | None:
    """No sequential call begins while a thread lives that its agent has abandoned."""
    return given(offer.agent in world.threads, not TOOLS[offer.call.name].rules.sequential)


@claim("E2", "result")
def timeout_is_no_failure(world: World, result: Record) -> bool | None:
    """A call that was cut for its timeout may have acted, so only a read-only one fails."""
    call = world.stored.call_of(result)
    if world.deed(result.get("n", 0), call).ending is not Ending.TIMES_OUT:
        return None
    return given(
        not TOOLS[call.name].rules.read_only, result.get("outcome", "ok") in ("unknown", "ok")
    )


@claim("E2", commands.SetTimer)
def each_attempt_has_the_whole_time(world: World, set_: commands.SetTimer) -> bool | None:
    """A timeout is set as its body begins, and not while the call waits for its turn."""
    if not is_a_timeout(world, set_.timer):
        return None
    agent, slot = set_.timer
    is_running = any(job.command[:2] == (agent, slot) for job in world.running)
    is_a_child = world.stored.conversations[agent].calls[slot or 0].name not in TOOLS
    return set_.seconds == TIMEOUT_SECONDS and (is_running or is_a_child)


def _has_a_timeout(world: World, job: Job) -> bool:
    if job.kind == "RunTool" and TOOLS[job.command.call.name].rules.timeout is not None:
        return True
    conversations = world.stored.conversations
    for number in world.stored.lineage(job.command.agent):
        parent, tool = conversations[number][:2]
        if parent is not None and world.role(parent).rules.tools[tool].timeout is not None:
            return True
    return False


@goal("E2", *USERS_CODE)
def timeout_ends_the_call(world: World) -> bool:
    """A call or a sub-agent that has a timeout ends, though its work stalls."""
    jobs = (job for job in world.running if job.command.agent < len(world.stored.conversations))
    return any(_has_a_timeout(world, job) for job in jobs)
