"""All that the adapter needs of agents, runs and stores beyond their public methods."""

import uuid
from collections.abc import Callable
from typing import Any

from safepoint._api import following
from safepoint._api.agent import Agent
from safepoint._api.owning import now, owning, status_write
from safepoint._api.prompts import GivenAnswers, Prompt, opening_with, read_answers
from safepoint._api.queueing import enqueue
from safepoint._api.remote import glance
from safepoint._api.run import Run
from safepoint._api.seam import definition_of, driver_of
from safepoint._engine import giving_up, outside, serving
from safepoint._engine.inputs import Edited, Opening
from safepoint._engine.ledger import load
from safepoint._engine.requests import hand_over_request
from safepoint._errors import Refused, UnknownRun
from safepoint.machines import lifecycle, schedule
from safepoint.machines.lifecycle import Status
from safepoint.stores import Letter, Snapshot, Store
from safepoint.stores._protocol import whole_journal
from safepoint.stores._serving import ServedInfo, must_serve, schedule_of, served


def shared_store(agent: Agent) -> Store:
    """The agent's store, which it must have been given."""
    if definition_of(agent).store_is_implicit:
        raise Refused("workers share their runs through the store; give the agent a PostgresStore")
    return definition_of(agent).store


async def queue_run(
    store: Store,
    run_id: str,
    prompt: Prompt | None,
    answers: GivenAnswers | None,
    agent: Agent | None,
) -> None:
    """Save the prompt or the answers, and mark the run as waiting for a worker.

    A prompt creates the run if the store lacks it.
    """
    if agent is not None and not isinstance(agent, Agent):
        raise TypeError(f"agent must be an Agent, not {type(agent).__name__}")
    given = read_answers(answers)
    if agent is None and any(isinstance(answer, Edited) for answer in given.values()):
        raise Refused("an edit is validated before it is saved; give the workers' agent as agent=")
    opening = opening_with(prompt)._replace(answers=given)
    try:
        await glance(store, run_id)
    except UnknownRun:
        if prompt is None:
            raise
        opening = opening._replace(is_start=True)
    await enqueue(store, run_id, opening, None if agent is None else definition_of(agent))


def resume_if_due(agent: Agent, run_id: str, deps: Any) -> Run:
    """A resume that raises `NotDue` if the run is at rest, and nothing has woken it.

    An error leaves the run in the queue, until the next attempt or `give_up`.
    """
    run = agent.resume(run_id, deps=deps)
    driver_of(run).opening = Opening(only_if_due=True, requeues=True)
    return run


def hand_over(run: Run, timeout: float) -> None:
    """Pause the run at its next safe points, and leave it waiting for another worker."""
    driver_of(run).request(hand_over_request(timeout), ())


def was_handed_over(run: Run) -> bool:
    return driver_of(run).engine.run.hands_over


async def is_due(store: Store, run_id: str) -> bool:
    """Whether an activation would open the run, if it has no owner."""
    return _is_due(await store.read(run_id))


def _is_due(stored: Snapshot) -> bool:
    info = stored.info
    state = load(whole_journal(stored), info.run_id).state
    return serving.is_due(info.status, state, schedule_of(info), now().wall)


async def is_queued(store: Store, run_id: str) -> bool:
    """Whether the run was left for a worker, or has been sent or submitted again."""
    try:
        info = (await glance(store, run_id)).info
    except UnknownRun:
        return False
    return info.status == Status.IDLE and not outside.is_still_stopped(schedule_of(info))


async def is_at_rest(store: Store, run_id: str) -> bool:
    return following.is_at_rest((await glance(store, run_id)).info)


async def was_sent(store: Store, run_id: str) -> bool:
    return isinstance((await glance(store, run_id)).info, ServedInfo)


async def requeue(store: Store, run_id: str) -> None:
    """Give a failed run that is due the status idle. One that was sent needs none, to be due."""
    if await was_sent(store, run_id) or await is_queued(store, run_id):
        return
    async with owning(store, run_id) as (claim, stored):
        if lifecycle.is_due(Status(stored.info.status)) and _is_due(stored):
            unless_sent = schedule.Resume(expected=schedule.Phase.UNSERVED)
            await store.append(claim, served(status_write(stored, Status.IDLE), unless_sent))


async def give_up(store: Store, run_id: str, *, is_damaged: bool) -> None:
    """Take the run out of the queue, as failed."""
    info = (await glance(store, run_id)).info
    steps = giving_up.dequeue(info.status, info.owner, schedule_of(info), now().wall, is_damaged)
    if steps.stops:
        nothing = Letter(uuid.uuid4().hex, "control", b"")
        await must_serve(store, "send()").stop_run(run_id, nothing, pauses=False)
    if steps.fails:
        await _set_status(store, run_id, Status.FAILED, lambda old: old is Status.IDLE)


async def cancel_unfinished(store: Store, run_id: str) -> Status:
    """Mark an unowned run as cancelled, unless it has come to rest. Returns its status then."""
    return await _set_status(store, run_id, Status.CANCELLED, lifecycle.is_due)


async def _set_status(
    store: Store, run_id: str, status: Status, replaces: Callable[[Status], bool]
) -> Status:
    async with owning(store, run_id) as (claim, snapshot):
        info = snapshot.info
        if not replaces(Status(info.status)):
            return Status(info.status)
        await store.append(claim, status_write(snapshot, status))
        return status
