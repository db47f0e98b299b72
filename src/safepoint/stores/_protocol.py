"""What a store must do. It keeps bytes, and never looks inside them.

Every method ends in bounded time, and raises `StoreError` if the store itself fails. Ids and
names are any text. A run exists once it has an entry; for any other id the methods that take a
`run_id` raise `UnknownRun`, unless they say otherwise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from safepoint._errors import StoreError

Queue = Literal["steer", "follow_up", "control"]


@dataclass(frozen=True, slots=True)
class Letter:
    """One item of a run's inbox.

    A letter in the "steer" or "follow_up" queue is a message. A "control" letter is for the one
    activation whose fencing token it names, and is dropped when that activation is over.
    """

    id: str
    queue: Queue
    body: bytes
    token: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class LetterWithMedia(Letter):
    """Its files have a limit of their own (M4). A user's store counts them all the same."""

    counted_size: int


@dataclass(frozen=True, slots=True)
class Inbox:
    """The waiting letters, oldest first. `stamp` rises with every change."""

    stamp: int
    letters: Sequence[Letter]


@dataclass(frozen=True, slots=True)
class Claim:
    """Ownership of one run. Each claim on a run has a higher fencing token than the last."""

    run_id: str
    token: int


@dataclass(frozen=True, slots=True)
class RunInfo:
    """What is known of a run without reading its journal."""

    run_id: str
    status: str
    """The last status that a write gave."""
    length: int
    """The number of entries."""
    owner: int | None
    """The live owner's token, if there is one."""
    updated_at: float
    """Seconds since the epoch at the last write that gave a status."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A run as it was at one instant."""

    info: RunInfo
    entries: Sequence[bytes]
    inbox: Inbox


def whole_journal(snapshot: Snapshot, skipped: int = 0) -> Sequence[bytes]:
    """The entries, unless some are missing: a run would repeat the work that those record."""
    given, info = skipped + len(snapshot.entries), snapshot.info
    if given < info.length:
        raise StoreError(
            f"the store gave {given} of the {info.length} entries of the run {info.run_id!r}: "
            "make it return them all, and test it with StoreChecker"
        )
    return snapshot.entries


@dataclass(slots=True)
class Write:
    """One transaction: an entry for the journal, and what changes with it."""

    position: int
    """The number of entries so far. Any other number is a `StoreError`."""
    entry: bytes
    stamp: int
    """The stamp of the inbox that the owner has seen."""
    status: str | None = None
    take: Sequence[str] = ()
    """Letters that leave the inbox. If one is no longer waiting, the write is declined."""
    must_drain: bool = False
    """Decline the write if a message would still be waiting after `take`."""
    put: Sequence[Letter] = ()
    """Messages that then join the inbox, even under ids that it has seen."""


@dataclass(slots=True)
class Written:
    """The answer to a `Write`. A declined write changed nothing."""

    accepted: bool
    inbox: Inbox | None
    """The inbox after the write, unless its stamp is still `Write.stamp`."""


Watcher = Callable[[Inbox | None], None]
"""Given the inbox when it has changed, or None when the claim is lost. Runs on any thread."""


class Store(Protocol):
    """Where runs are kept. `safepoint.testing.StoreChecker` tests an implementation."""

    async def acquire(
        self, run_id: str, watcher: Watcher, *, create: bool = False
    ) -> tuple[Claim, Snapshot]:
        """Become the run's owner, or raise `RunBusy`.

        With `create` the run must not exist, or `RunExists` is raised; `RunBusy` comes first.
        `watcher` is called until `release`. For a change made through this same store object, it
        is called before that change's method returns.
        """

    async def append(self, claim: Claim, write: Write) -> Written:
        """Commit the write durably, or raise `OwnershipLost` if the claim is not the live one."""

    async def release(self, claim: Claim) -> None:
        """Give the run up. Does nothing if the claim is already lost or released."""

    async def read(self, run_id: str, *, after: int = 0) -> Snapshot:
        """The run, without its first `after` entries. Needs no ownership."""

    async def post(self, run_id: str, letter: Letter) -> bool:
        """Durably add a letter, and say whether an activation is there to receive it.

        That means a live owner, and an active last status. A control letter must also name that
        owner's token, and is otherwise not kept. An id that the run has ever seen changes
        nothing. A letter that is too large, or one too many, raises `Refused`.
        """

    async def withdraw(self, run_id: str, letter_id: str) -> bool:
        """Remove a letter, and say whether it was still waiting."""

    async def runs(self) -> Sequence[RunInfo]:
        """Every run, the most recently updated first."""

    async def delete(self, claim: Claim) -> None:
        """Remove the claimed run and its inbox, and release it."""

    async def save_checkpoint(self, name: str, document: bytes) -> None:
        """Keep the document, in place of any with that name."""

    async def load_checkpoint(self, name: str) -> bytes | None:
        """The document, or None for an unknown name."""

    async def checkpoints(self) -> Sequence[str]:
        """The names, sorted."""

    async def delete_checkpoint(self, name: str) -> bool:
        """Remove the document, and say whether there was one."""

    def close(self) -> None:
        """Free threads, connections and claims. A later use opens the store again."""
