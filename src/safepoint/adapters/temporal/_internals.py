"""All that the adapter needs of agents, runs and stores beyond their public methods."""

from safepoint._api.agent import Agent
from safepoint._api.owning import owning
from safepoint._api.queueing import enqueue
from safepoint._api.remote import glance
from safepoint._api.run import Run
from safepoint._api.seam import definition_of, driver_of
from safepoint._engine.inputs import Answers, Opening
from safepoint._engine.opening import NotDue
from safepoint._engine.requests import SAFE_POINTS, pause_request
from safepoint._errors import Refused, UnknownRun
from safepoint._journal import codec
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
    if definition_of(agent).store_is_implicit:
        raise Refused("workers share their runs through the store; give the agent a PostgresStore")
    return definition_of(agent).store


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
    driver_of(run).opening = Opening(only_if_due=True)
    return run


def hand_over(run: Run, timeout: float) -> None:
    """Pause the run at its next safe points, and leave it waiting for another worker."""
    driver_of(run).request(pause_request(SAFE_POINTS, timeout)._replace(hands_over=True), ())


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
