"""All that the adapter needs of agents, runs and stores beyond their public methods."""

from safepoint._api.agent import Agent
from safepoint._api.queueing import enqueue
from safepoint._api.remote import glance
from safepoint._api.restoring import owning
from safepoint._api.run import Run
from safepoint._engine.requests import SAFE_POINTS, demand
from safepoint._errors import Refused, UnknownRun
from safepoint._journal import codec
from safepoint._runtime.answers import Answers
from safepoint._runtime.opening import NotDue, Opening
from safepoint.machines.lifecycle import Status, is_due
from safepoint.stores import Store, Write

__all__ = [
    "Answers",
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
    if agent._store_is_implicit:
        raise Refused("workers share their runs through the store; give the agent a PostgresStore")
    return agent._store


async def queue_run(store: Store, run_id: str, prompt: str | None, answers: Answers | None) -> None:
    """Save the prompt or the answers, and mark the run as waiting for a worker.

    A prompt creates the run if the store lacks it.
    """
    is_new = False
    try:
        await glance(store, run_id)
    except UnknownRun:
        if prompt is None:
            raise
        is_new = True
    await enqueue(store, run_id, Opening(is_start=is_new, prompt=prompt, answers=answers))


def resume_if_due(agent: Agent, run_id: str) -> Run:
    """A resume that raises `NotDue` if the run is completed, suspended or cancelled."""
    run = agent.resume(run_id)
    run._activation.asked.only_if_due = True
    return run


def hand_over(run: Run, timeout: float) -> None:
    """Pause the run at its next safe points, and leave it waiting for another worker."""
    run._activation.asked.hands_over = True
    run._activation.request(demand(SAFE_POINTS, timeout, recursive=True, cancels=False), ())


def was_handed_over(run: Run) -> bool:
    return run._activation.asked.hands_over


async def set_status_if_due(store: Store, run_id: str, status: Status) -> Status:
    """Give an unowned run this status, unless it has come to rest. Returns its status then."""
    async with owning(store, run_id) as (claim, snapshot):
        info = snapshot.info
        if not is_due(Status(info.status)):
            return Status(info.status)
        write = Write(info.length, codec.encode([]), snapshot.inbox.stamp, status.value)
        await store.append(claim, write)
        return status
