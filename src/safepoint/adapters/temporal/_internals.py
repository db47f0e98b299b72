"""All that the adapter needs of agents, runs and stores beyond their public methods."""

from typing import Any

from safepoint._api.agent import Agent
from safepoint._api.owning import owning
from safepoint._api.prompts import GivenAnswers, Prompt, opening_with, read_answers
from safepoint._api.queueing import enqueue
from safepoint._api.remote import glance
from safepoint._api.run import Run
from safepoint._api.seam import definition_of, driver_of
from safepoint._engine.inputs import Edited, Opening
from safepoint._engine.opening import NotDue
from safepoint._engine.requests import hand_over_request
from safepoint._errors import Refused, UnknownRun
from safepoint._journal import codec
from safepoint.machines.lifecycle import Status, is_due
from safepoint.stores import Store, Write

__all__ = [
    "NotDue",
    "hand_over",
    "queue_run",
    "resume_if_due",
    "set_status_if_due",
    "shared_store",
    "was_handed_over",
]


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
    """A resume that raises `NotDue` if the run is at rest, and nothing has woken it."""
    run = agent.resume(run_id, deps=deps)
    driver_of(run).opening = Opening(only_if_due=True)
    return run


def hand_over(run: Run, timeout: float) -> None:
    """Pause the run at its next safe points, and leave it waiting for another worker."""
    driver_of(run).request(hand_over_request(timeout), ())


def was_handed_over(run: Run) -> bool:
    return driver_of(run).engine.run.hands_over


async def set_status_if_due(store: Store, run_id: str, status: Status) -> Status:
    """Give an unowned run this status, unless it has come to rest. Returns its status then."""
    async with owning(store, run_id) as (claim, snapshot):
        info = snapshot.info
        if not is_due(Status(info.status)):
            return Status(info.status)
        write = Write(info.length, codec.encode([]), snapshot.inbox.stamp, status.value)
        await store.append(claim, write)
        return status
