"""The activities that watch a run at rest. None of them holds a worker for longer than a read."""

from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import activity
from temporalio.client import Client

from safepoint._api import outlook
from safepoint.adapters.temporal import _internals as internals
from safepoint.adapters.temporal import _retries as retries
from safepoint.adapters.temporal._starting import start_alarm, start_run
from safepoint.adapters.temporal._workflow import IS_QUEUED, LOOK, POLL, SET_ALARM, START_IF_DUE
from safepoint.stores import Store

_LONGEST_PAUSE = 60


class Waking:
    def __init__(self, client: Client, store: Store, task_queue: str) -> None:
        self._client = client
        self._store = store
        self._task_queue = task_queue

    @activity.defn(name=IS_QUEUED)
    async def is_queued(self, run_id: str) -> bool:
        with _as_failure():
            return await internals.is_queued(self._store, run_id)

    @activity.defn(name=LOOK)
    async def look(self, run_id: str) -> outlook.Outlook:
        with _as_failure():
            return await outlook.look(self._store, run_id)

    @activity.defn(name=POLL)
    async def poll(self, run_id: str, version: str | None) -> None:
        """Succeeds once the run has changed: those who have only the store cannot tell Temporal."""
        with _as_failure():
            if await outlook.has_changed(self._store, run_id, version):
                return
        raise retries.try_again("the run is waiting", seconds=pause_after(activity.info().attempt))

    @activity.defn(name=SET_ALARM)
    async def set_alarm(self, run_id: str) -> bool:
        with _as_failure():
            await start_alarm(self._client, run_id, self._task_queue)
        return True

    @activity.defn(name=START_IF_DUE)
    async def start_if_due(self, run_id: str) -> bool:
        with _as_failure():
            return await start_if_due(self._client, self._store, run_id, self._task_queue)


async def start_if_due(client: Client, store: Store, run_id: str, task_queue: str) -> bool:
    """Whether a wait is over or an approval has expired, so that the run's workflow was told."""
    if is_due := (await outlook.look(store, run_id)).seconds == 0:
        await start_run(client, run_id, task_queue)
    return is_due


def pause_after(polls: int) -> float:
    return min(2.0 ** min(polls - 1, 10), _LONGEST_PAUSE)


@contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its message may quote a password
        raise retries.failure(error) from None
