"""Owns a run for a change that needs no activation."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from safepoint._engine.inputs import Now
from safepoint.stores import Claim, Snapshot, Store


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


def now() -> Now:
    return Now(time.time_ns() // 1_000_000, time.monotonic_ns())
