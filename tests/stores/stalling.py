import threading
from contextlib import contextmanager

import anyio

from safepoint.testing._store_probe import together


@contextmanager
def stalled(store):
    """Holds the committer, so that all that is sent meanwhile makes one batch."""
    go = threading.Event()
    store._handle.start()._queue.put(go.wait)
    try:
        yield
    finally:
        go.set()


async def in_one_batch(store, *calls):
    results = []

    async def gather():
        results.extend(await together(*calls))

    async with anyio.create_task_group() as tasks:
        with stalled(store):
            tasks.start_soon(gather)
            await anyio.wait_all_tasks_blocked()
    return results
