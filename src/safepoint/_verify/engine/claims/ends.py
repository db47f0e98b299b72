"""Claims about stopping, failing and ending."""

from typing import Any

from safepoint._engine import commands
from safepoint._engine.requests import Mode
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import events, models
from safepoint._verify.engine.claims.declaring import (
    BODY_BEGINS,
    COMPACT_BEGINS,
    MODEL_BEGINS,
    claim,
    given,
    goal,
    situation,
)
from safepoint._verify.engine.scenario import TOOLS
from safepoint._verify.engine.stored import Stored
from safepoint._verify.engine.world import Job, World

USERS_CODE = (
    events.ModelReplies,
    events.ModelFailsAsScripted,
    events.ToolEnds,
    events.HooksAnswer,
    events.PoliciesAnswer,
    events.StepEnds,
    events.Compacts,
    events.LoopMoves,
)
OTHERS_WORK = (*USERS_CODE, events.LeaseRunsOut, events.TimeoutPasses, events.BackoffEnds)


def is_shielded(job: Job) -> bool:
    return job.kind == "RunTool" and TOOLS[job.command.call.name].rules.shield


def _place_of(job: Job) -> tuple[int, int | None]:
    return job.command.agent, job.command.slot if job.kind == "RunTool" else None


def has_failed(world: World) -> bool:
    return 0 in world.failed or "damaged letter" in world.facts


@claim("C11", MODEL_BEGINS, COMPACT_BEGINS, BODY_BEGINS)
def nothing_starts_after_the_interrupt(world: World, offer: Any) -> bool | None:
    """No model call or tool begins beneath an agent that is interrupted."""
    return given(world.requests, not world.is_beneath(offer.agent, world.interrupted))


@claim("C11", "each step")
def interrupt_aborts_all_work_beneath(world: World) -> bool | None:
    """The interrupt aborts each stream, hook and tool at any depth, recursive or not, but a
    shield.
    """
    if not world.interrupted:
        return None
    jobs = [job for job in world.running if world.is_beneath(job.command.agent, world.interrupted)]
    return given(jobs, all(job.aborted != is_shielded(job) for job in jobs))


@claim("H13", commands.Abort)
def work_is_aborted_only_with_cause(world: World, abort: commands.Abort) -> bool | None:
    """It takes an interrupt, a cut or its own timeout to abort a tool. An error aborts only
    streams, hooks and policies. A loop that stops waiting is as a timeout.
    """
    if abort.slot == commands.SESSION:
        return None
    lineage = [world.stored.conversations[n] for n in world.stored.lineage(abort.agent)]
    is_spared = any(each.background and each.parent == 0 for each in lineage)
    return (
        world.is_beneath(abort.agent, world.interrupted | world.out_of_grace)
        or ("cut" in world.facts and not is_spared)
        or any(job.overdue and _place_of(job) == abort for job in world.running)
        or (
            abort.slot is None
            and (has_failed(world) or world.is_beneath(abort.agent, world.failed))
        )
    )


@claim("H13", "each step")
def error_closes_the_streams(world: World) -> bool | None:
    """After an error, no model stream goes on in the part of the tree that has failed."""
    if not world.failed:
        return None
    streams = [job for job in world.running if job.kind in models.STREAMS]
    failed = [job for job in streams if world.is_beneath(job.command.agent, world.failed)]
    return given(failed, all(job.aborted for job in failed))


@claim("H9", MODEL_BEGINS, COMPACT_BEGINS, BODY_BEGINS)
def nothing_starts_after_an_error(world: World, offer: Any) -> bool:
    """After a failed save or a model's error, nothing begins in the part of the tree that
    has failed.
    """
    return not ("damaged letter" in world.facts or world.is_beneath(offer.agent, world.failed))


@claim("C9", MODEL_BEGINS, COMPACT_BEGINS, BODY_BEGINS)
def stops_at_its_safe_point(world: World, offer: Any) -> bool | None:
    """No work begins from a safe point that the agent's request, or an inherited one, has named."""
    modes, place = (
        [request.mode for request in world.requests_for(offer.agent)],
        world.place(offer.agent),
    )
    if isinstance(offer, commands.RunTool):
        return given(
            modes, not (place == "after_model" and any(Mode.AFTER_MODEL in m for m in modes))
        )
    is_named = place == "boundary" or any(Mode.AFTER_TOOLS in mode for mode in modes)
    return given(modes, place == "start" or not is_named)


@claim("C9", "end")
def ends_only_with_cause(world: World, end: Record) -> bool:
    """An activation ends for a reason that holds. Its start is no safe point, so work
    precedes a stop.
    """
    requests = [request for agent, request in world.requests if agent == 0]
    root = world.stored.conversations[0]
    at_the_start = world.place(0) == "start" and root.tail == "input" and not world.places
    has_worked = (
        not at_the_start or world.votes or world.facts & {"results", "cut", "loop", "finish"}
    )
    may_stop = 0 in world.interrupted or has_worked
    has_cause = {
        "completed": True,
        "cancelled": any(request.cancels for request in requests) and may_stop,
        "pause": bool(requests) and may_stop,
        "question": bool(world.stored.questions()),
        "wait": bool(world.stored.parked()) and not world.stored.questions(),
        "hook": 0 in world.votes,
        "max_rounds": world.calls_made.count(0) == world.role(0).rules.max_rounds,
        "error": has_failed(world),
        "owner_lost": "opened" not in world.facts,
    }
    return bool(has_cause.get(end.get("reason") or end["status"]))


@claim("C13", "end")
def first_cause_wins(world: World, end: Record) -> bool | None:
    """Of the causes that came while work was under way, the end names the first: error,
    cancel, pause.
    """
    ranks = {"error": 0, "cancelled": 1, "cancel": 1, "pause": 2}
    rank, first = (
        ranks.get(end.get("reason") or end["status"], 3),
        min(map(ranks.__getitem__, world.firm), default=3),
    )
    completes = end["status"] == "completed" and first > 0
    return given(world.firm, completes or rank <= first)


@claim("Q4", "write has landed")
def completes_with_nothing_left(world: World, batch: Batch, before: Stored) -> bool | None:
    """A run completes only with an empty inbox, no open question or wait, and no reply owed."""
    is_answered = world.stored.conversations[0].tail == "answer"
    has_more = world.messages_in(world.inbox) or world.stored.questions() or world.stored.parked()
    return given(batch.status == "completed", is_answered and not has_more)


@claim("C12", commands.Release)
def lets_go_with_nothing_under_way(world: World, release: commands.Release) -> bool:
    """The run is released when no work and no write is left, and no mark whose body never began."""
    is_idle = not world.running and all(job.kind == "DropLetter" for job in world.pending)
    return is_idle and world.write is None


@claim("C12", commands.End)
def leaves_nobody_waiting(world: World, end: commands.End) -> bool:
    """At the end each handle has its outcome, each call of the host its answer, and no
    timer is set.
    """
    return "released" in world.facts and not (world.handles or world.tickets or world.timers)


@claim("C6", commands.End)
def callbacks_run_on_the_interrupt(world: World, end: commands.End) -> bool | None:
    """The callbacks run if an immediate request came, and not unless a request or a loss did."""
    is_immediate = any(
        agent == 0 and asked.mode is Mode.IMMEDIATE for agent, asked in world.requests
    )
    ran = "callback ran" in world.facts
    must = is_immediate and "remote" not in world.facts
    return given(must or ran, ran and 0 in world.interrupted)


@claim("C8", commands.Resolve)
def handles_tell_the_saved_outcome(world: World, resolved: commands.Resolve) -> bool | None:
    """The root's handles resolve after the release, with the outcome that the saved end has."""
    if resolved.agent or has_failed(world) or "opened" not in world.facts:
        return None
    end = world.stored.end
    return "released" in world.facts and end is not None and end[2] == resolved.outcome


@claim("T5", commands.End)
def error_reaches_as_far_as_it_should(world: World, end: commands.End) -> bool | None:
    """The caller gets each error but that of a background child, which only its parent hears of."""
    if "opened" not in world.facts or "late error" in world.facts:
        return None
    return given(world.failed or end.error, (end.error is not None) == has_failed(world))


@situation("each step")
def failure_with_steering_waiting(world: World) -> bool | None:
    return given(0 in world.failed and world.messages_in(world.heard, "steer"), True)


@goal("C4", *OTHERS_WORK)
def deadline_ends_the_run(world: World) -> bool:
    """An interrupt or a deadline ends the activation, though the model, the tools and the
    hooks stall.
    """
    return 0 in world.interrupted or any(not n and asked.timeout for n, asked in world.requests)


@goal("H3")
def resumes_complete_the_run(world: World) -> bool:
    """Once the disturbances stop and questions are answered, the run completes all its work."""
    if world.engine is not None or world.status != "completed":
        return True
    children = world.stored.conversations[1:]
    return bool(world.inbox.letters) or any(child.end is None for child in children)
