"""What the store checker's tests are written with."""

import threading
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import anyio

from safepoint._eventloop import current_loop
from safepoint.stores import Claim, Inbox, Letter, Snapshot, Store, Write, Written

WAIT_SECONDS = 10.0
TEST_SECONDS = 120.0


def check(body: Callable[[Store, Store], Awaitable[None]]) -> Callable[[Any, str], None]:
    """Make a test of a coroutine function that takes two store objects on the same storage."""

    async def bounded(store: Store, other: Store) -> None:
        with anyio.move_on_after(TEST_SECONDS):
            return await body(store, other)
        raise AssertionError(f"every call ends in bounded time, but {TEST_SECONDS:g} s have passed")

    def test(self: Any, store_backend: str) -> None:
        store, other = self.open_store(), self.open_store()
        try:
            anyio.run(bounded, store, other, backend=store_backend)
        finally:
            store.close()
            other.close()

    return test


def expect(found: object, wanted: object, rule: str) -> None:
    if found != wanted:
        raise AssertionError(f"{rule}: expected {wanted!r:.300}, but found {found!r:.300}")


async def expect_error(kind: type[Exception], call: Awaitable[object], rule: str) -> None:
    try:
        found = await call
    except kind:
        return
    except Exception as error:
        found = error
    raise AssertionError(f"{rule}: expected {kind.__name__}, but found {found!r:.300}")


async def together(*calls: Awaitable[object]) -> list[object]:
    """Each call's result, or its error."""
    results: list[object] = [None] * len(calls)

    async def collect(place: int) -> None:
        try:
            results[place] = await calls[place]
        except Exception as error:
            results[place] = error

    async with anyio.create_task_group() as tasks:
        for place in range(len(calls)):
            tasks.start_soon(collect, place)
    return results


def message(letter_id: str, body: bytes = b"text") -> Letter:
    return Letter(letter_id, "steer", body)


def ids(inbox: Inbox | None) -> list[str] | None:
    return None if inbox is None else [letter.id for letter in inbox.letters]


def contents(snapshot: Snapshot) -> tuple[object, ...]:
    """A copy that compares equal whichever kinds of sequence the store uses."""
    inbox = snapshot.inbox
    return snapshot.info, list(snapshot.entries), inbox.stamp, list(inbox.letters)


class Owner:
    """Holds one run, as the runtime would, and keeps what its watcher is told."""

    claim: Claim

    def __init__(self, store: Store, run_id: str) -> None:
        self.store = store
        self.run_id = run_id
        self.heard: list[Inbox | None] = []
        self._lock = threading.Lock()
        self._wake: Callable[[], None] = lambda: None

    async def acquire(self, *, create: bool = False) -> "Owner":
        self.claim, self.snapshot = await self.store.acquire(self.run_id, self._hear, create=create)
        self.position = self.snapshot.info.length
        self.stamp = self.snapshot.inbox.stamp
        return self

    async def write(self, entry: bytes = b"entry", **options: Any) -> Written:
        written = await self.store.append(
            self.claim, Write(self.position, entry, self.stamp, **options)
        )
        self.position += written.accepted
        if written.inbox is not None:
            self.stamp = written.inbox.stamp
        return written

    async def release(self) -> None:
        await self.store.release(self.claim)

    def control(self, letter_id: str) -> Letter:
        return Letter(letter_id, "control", b"cancel", self.claim.token)

    async def hears(self, wanted: list[str] | None, rule: str) -> None:
        """Wait until the watcher's last call gave an inbox with these ids, or the claim's loss."""
        loop = current_loop()
        with anyio.move_on_after(WAIT_SECONDS):
            while True:
                changed = anyio.Event()
                with self._lock:
                    if self.heard and ids(self.heard[-1]) == wanted:
                        return
                    self._wake = partial(loop.call_soon, changed.set)
                await changed.wait()
        raise AssertionError(f"{rule}: the watcher was told only {list(map(ids, self.heard))}")

    def _hear(self, inbox: Inbox | None) -> None:
        with self._lock:
            self.heard.append(inbox)
            self._wake()


async def start(store: Store, run_id: str = "run", status: str = "running") -> Owner:
    """The owner of a new run with one entry."""
    owner = await Owner(store, run_id).acquire(create=True)
    await owner.write(b"first", status=status)
    return owner


async def waiting(store: Store, run_id: str = "run") -> list[str] | None:
    return ids((await store.read(run_id)).inbox)
