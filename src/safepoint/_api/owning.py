"""Owns a run for a change that needs no activation."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from safepoint._engine.inputs import Now
from safepoint._journal import codec
from safepoint.machines.lifecycle import Status
from safepoint.stores import Claim, Snapshot, Store, Write


@asynccontextmanager
async def owning(
    store: Store, run_id: str, *, create: bool = False
) -> AsyncIterator[tuple[Claim, Snapshot]]:
    """Own the run for a block that no cancel can cut in two."""
    with anyio.CancelScope(shield=True):
        claim, snapshot = await store.acquire(run_id, lambda inbox: None, create=create)
        try:
            yield claim, snapshot
        finally:
            await store.release(claim)


def status_write(stored: Snapshot, status: Status) -> Write:
    """For a run with no activation to end. Its entry holds no record."""
    return Write(stored.info.length, codec.encode([]), stored.inbox.stamp, status.value)


def now() -> Now:
    return Now(time.time_ns() // 1_000_000, time.monotonic_ns())
