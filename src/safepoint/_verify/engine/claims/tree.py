"""Claims about sub-agents, waits and the hooks that they share."""

from typing import Any

from safepoint._engine import commands
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import events
from safepoint._verify.engine.bodies import is_a_timeout
from safepoint._verify.engine.claims.declaring import (
    BODY_BEGINS,
    MODEL_BEGINS,
    SUMMARY_BEGINS,
    claim,
    given,
    goal,
    situation,
)
from safepoint._verify.engine.claims.ends import OTHERS_WORK, has_failed
from safepoint._verify.engine.scenario import TOOLS
from safepoint._verify.engine.stored import Stored
from safepoint._verify.engine.world import World


def _is_addressed(world: World, number: int) -> bool:
    return any(agent == number and asked.cancels for agent, asked in world.requests)


@claim("T5", "write has landed")
def child_ends_only_for_a_cause_of_its_own(
    world: World, batch: Batch, before: Stored
) -> bool | None:
    """An ancestor's request, hook or error leaves a child open. Only a closed call takes it
    along.
    """
    verdicts = []
    for end in (record for record in batch.records if record["k"] == "child_end"):
        number, child = end["n"], world.stored.conversations[end["n"]]
        assert child.parent is not None
        is_closed = not child.background and world.facts & {"prompted", "cut"}
        is_at_its_limit = world.calls_made.count(number) >= world.role(number).rules.max_rounds
        has_cause = {
            "completed": child.tail == "answer",
            "failed": number in world.failed,
            "stopped": number in world.votes or is_at_its_limit,
            "timed_out": _is_addressed(world, number),
            "cancelled": _is_addressed(world, number)
            or is_closed
            or world.stored.conversations[child.parent].end is not None,
        }
        verdicts.append(has_cause[end["status"]])
    return given(verdicts, all(verdicts))


@claim("T5", "child_end")
def end_closes_all_beneath_it(world: World, end: Record) -> bool:
    """A child that ends has no open call, and no descendant that has not ended."""
    beneath = [world.stored.conversations[number] for number in world.stored.subtree(end["n"])]
    return not beneath[0].calls and all(each.end is not None for each in beneath[1:])


@claim("T5", "result")
def childs_end_is_its_parents_result(world: World, result: Record) -> bool | None:
    """The call that runs a sub-agent succeeds exactly if that has completed."""
    number = world.stored.call_of(result).child
    if number is None or (child := world.stored.conversations[number]).background:
        return None
    return child.end is not None and (child.end == "completed") == ("outcome" not in result)


@claim("T6", "child")
def call_has_one_child(world: World, child: Record) -> bool:
    """A resumed call goes on with the sub-agent that it has, so no finished work is done again."""
    return world.stored.call_of(child).child is None


@claim("T1", "abort")
def sub_agent_stops_only_with_cause(world: World, abort: Record) -> bool | None:
    """A request that is not recursive does not stop a sub-agent at its safe points."""
    child = world.stored.call_of(abort).child
    if child is None:
        return None
    lineage = [world.stored.conversations[number] for number in world.stored.lineage(child)]
    return bool(
        any(world.requests_for(child))
        or world.is_beneath(child, world.interrupted | world.failed | world.votes)
        or has_failed(world)
        or "cut" in world.facts
        or world.facts & {"question", "wait"}
        or world.stored.questions()
        or world.stored.parked()
        or any(each.background for each in lineage)
    )


@claim("T5", commands.Resolve)
def childs_handles_tell_its_saved_end(world: World, resolved: commands.Resolve) -> bool | None:
    """A cancel by address ends an open child, running or idle, and is reported once that is
    saved.
    """
    if not resolved.agent:
        return None
    saved = world.stored.conversations  # a timeout may come before the child itself is saved
    end = saved[resolved.agent].end if resolved.agent < len(saved) else None
    if resolved.outcome != "already_ended":
        return end == resolved.outcome
    is_closed = end is not None or ("child_end", resolved.agent) in world.unsaved
    return is_closed or "released" in world.facts or bool(world.failed) or has_failed(world)


@claim("T1", commands.SetTimer)
def children_are_hurried_only_with_cause(world: World, set_: commands.SetTimer) -> bool | None:
    """Background children reach their safe points, unless the parent completes or must not wait."""
    agent, slot = set_.timer
    if (
        slot is not None
        or not agent
        or any(n == agent and asked.timeout for n, asked in world.requests)
    ):
        return None
    parent = world.stored.conversations[agent].parent
    assert parent is not None
    is_cancelling = any(n == parent and not asked.recursive for n, asked in world.requests)
    return is_cancelling or world.stored.conversations[parent].tail == "answer"


@claim("T7", commands.SetTimer)
def lease_is_fixed(world: World, set_: commands.SetTimer) -> bool | None:
    """A wait's timer runs to the time that was first saved, in whichever activation it is set."""
    agent, slot = set_.timer
    if slot is None or slot == commands.BACKOFF or is_a_timeout(world, set_.timer):
        return None
    wait = world.stored.conversations[agent].calls[slot].wait
    return wait is not None and world.wall + round(set_.seconds * 1000) == max(wait[2], world.wall)


@claim("T7", "result")
def wait_wakes_with_cause(world: World, result: Record) -> bool | None:
    """A wait ends when its policy is met or its lease is over, and reports each end that
    there is.
    """
    wait = world.stored.call_of(result).wait
    if wait is None or "outcome" in result:
        return None
    until, children, _ = wait
    ends = {number: world.stored.conversations[number].end for number in children}
    ended = [number for number, end in ends.items() if end is not None]
    is_met = (
        len(ended) == len(children)
        or (until == "any" and bool(ended))
        or (until == "first_error" and any(ends[number] != "completed" for number in ended))
    )
    return (is_met or "lease ran out" in world.facts) and result["reports"] == ended


@goal("T3", events.LeaseRunsOut)
def activation_needs_no_lease(world: World) -> bool:
    """A wait whose children have all stopped, or whose agent has, does not hold the
    activation up.
    """
    timers = (timer for timer, _ in world.timers if timer.slot not in (None, commands.BACKOFF))
    return not all(is_a_timeout(world, timer) for timer in timers)


@goal("T1", *OTHERS_WORK)
def completion_does_not_wait_for_children(world: World) -> bool:
    """After the last answer, background children get the grace period and no more."""
    root = world.stored.conversations[0]
    is_done = root.tail == "answer" and world.place(0) == "boundary"
    is_done &= root.turn is None or root.turn.is_finished  # its loop has the last word (X2)
    has_more = (
        world.messages_in(world.inbox) or world.messages_in(world.heard) or "loop" in world.facts
    )
    return is_done and not (has_more or world.requests or world.failed or world.role(0).cap)


# Hooks


def _hook_owners(world: World, agent: int) -> list[int]:
    return [number for number in world.stored.lineage(agent) if world.role(number).cap is not None]


@claim("S4", MODEL_BEGINS, SUMMARY_BEGINS)
def cap_is_never_passed(world: World, offer: commands.CallModel) -> bool | None:
    """However its sub-agents race, a subtree makes no more model calls than its hook allows."""
    owners = _hook_owners(world, offer.agent)
    calls = world.calls_made + world.summaries_made
    made = [sum(map(calls.count, world.stored.subtree(owner))) for owner in owners]
    return given(
        owners, all(n < (world.role(o).cap or 0) for n, o in zip(made, owners, strict=True))
    )


@claim("S1", MODEL_BEGINS, SUMMARY_BEGINS)
def vote_binds_the_whole_subtree(world: World, offer: commands.CallModel) -> bool | None:
    """Once a hook has voted to stop, neither its agent nor one beneath it calls a model."""
    return given(world.votes, not world.is_beneath(offer.agent, world.votes))


@claim("S1", MODEL_BEGINS, SUMMARY_BEGINS, BODY_BEGINS)
def hooks_see_every_call(world: World, offer: Any) -> bool | None:
    """The hooks run after each reply and before its tools, and again before the next model call."""
    if not _hook_owners(world, offer.agent):
        return None
    if isinstance(offer, commands.CallModel | commands.Compact):
        return offer.agent in world.cleared
    return offer.agent not in world.unpolled or world.place(offer.agent) == "start"


@claim("S4", MODEL_BEGINS)
def rounds_stay_within_the_limit(world: World, offer: commands.CallModel) -> bool:
    """An agent makes no more than `max_rounds` model calls in one activation."""
    return world.calls_made.count(offer.agent) < world.role(offer.agent).rules.max_rounds


def _has_a_live_background_child(world: World) -> bool:
    return any(world.stored.conversations[job.command.agent].background for job in world.running)


@situation("crash")
def crash_with_a_sub_agent_at_work(world: World) -> bool | None:
    jobs = [job for job in world.running if job.kind == "RunTool" and job.command.agent]
    return given(any(job.command.call.name in TOOLS for job in jobs), True)


@situation("each step")
def deadline_with_a_live_background_child(world: World) -> bool | None:
    has_deadline = any(timer == (0, None) for timer, _ in world.timers)
    return given(has_deadline and _has_a_live_background_child(world), True)


@situation("each step")
def plain_cancel_with_a_live_background_child(world: World) -> bool | None:
    is_plain = (0, events.AFTER_TOOLS.request) in world.requests
    return given(is_plain and _has_a_live_background_child(world), True)
