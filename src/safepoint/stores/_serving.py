"""What the stores that ship do beyond `Store`: schedules, labels, pages and live text (V1-V4).

A store that lacks these methods gets a slower way where there is one, and otherwise a refusal.
They are no public interface, so a store has each under a leading underscore.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import NamedTuple, Protocol, cast

from safepoint._errors import Refused
from safepoint.machines import schedule
from safepoint.stores._protocol import Claim, Letter, RunInfo, Snapshot, Store, Watcher, Write

Labels = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ServedInfo(RunInfo):
    """What a store gives in place of a `RunInfo` once a run has been sent through a host."""

    agent: str
    schedule: schedule.State


def schedule_of(info: RunInfo) -> schedule.State:
    return info.schedule if isinstance(info, ServedInfo) else schedule.initial


def check_agent(run_id: str, serving: str | None, agent: str) -> None:
    if serving not in (None, agent):
        raise Refused(
            f"run {run_id!r} is served by another agent ({serving!r}): use that agent's host"
        )


@dataclass(slots=True, kw_only=True)
class ServedWrite(Write):
    """A write with a status, which also steps the schedule and sets labels."""

    event: schedule.Resume | schedule.End
    labels: Labels
    agent: str | None = None  # with an event that `serves`
    known: Sequence[str] = ()  # ids of messages that its entry holds, which may never come again


def served(
    write: Write, event: schedule.Resume | schedule.End, known: Sequence[str] = ()
) -> ServedWrite:
    fields = (write.position, write.entry, write.stamp, write.status, write.take)
    return ServedWrite(*fields, write.must_drain, write.put, event=event, labels={}, known=known)


class Sending(NamedTuple):
    letter: Letter
    agent: str  # the name under which hosts look for the run
    labels: Labels  # each is set, and the run's others stay
    header: bytes  # the first entry, should the run be new


class Listed(NamedTuple):
    info: RunInfo
    labels: Labels


class Piece(NamedTuple):
    """A part of a live stream, which is a text that only grows. A store keeps any string."""

    stream: str
    offset: int  # in characters
    text: str


class LiveUpdate(NamedTuple):
    pieces: Sequence[Piece]
    dropped: Sequence[str]  # the streams that no reader needs any more


class LiveSource(Protocol):
    def take(self) -> LiveUpdate | None:
        """All that is new since the last call. Quick, and safe from any one thread at a time."""


class Progress(NamedTuple):
    """A run at one instant, less what its reader has already."""

    info: RunInfo
    entries: Sequence[bytes]
    pieces: Sequence[Piece]  # oldest first
    mark: Hashable  # for the next call


class ServingStore(Store, Protocol):
    async def send_letter(self, run_id: str, sending: Sending) -> bool:
        """`post` in one transaction with creating the run, its labels and its schedule's `Send`.

        `RunBusy` if the run is claimed but does not exist yet.
        """

    async def stop_run(self, run_id: str, letter: Letter, *, pauses: bool) -> bool:
        """`post` of a control letter, in one transaction with the schedule's `Stop`."""

    async def due_runs(self, agent: str, now: int, limit: int) -> Sequence[str]:
        """The ids of this agent's runs that are due and have no live owner, oldest first."""

    async def page_of_runs(
        self,
        labels: Labels,
        status: str | None,
        limit: int | None,
        before: tuple[float, str] | None,
    ) -> Sequence[Listed]:
        """The runs with all these labels and this status, by `(updated_at, run_id)` downwards.

        The status is the one that a reader is told (O4). `before` is where the last page ended.
        """

    async def labels_of(self, run_id: str) -> Labels: ...

    async def delete_unchanged(self, claim: Claim, stamp: int) -> bool:
        """`delete`, if the inbox still has this stamp. Otherwise False, and the claim stays."""

    def share_live(self, claim: Claim, source: LiveSource) -> None:
        """Have readers see the source's streams, until the claim ends. It never fails or waits.

        The store takes from it often enough for V3, before each of the claim's appends becomes
        visible, and at the release. Pieces need no flush, and go when the run is deleted.
        """

    async def follow_run(
        self, run_id: str, mark: Hashable | None, *, content: bool = True
    ) -> Progress:
        """What has come since the `Progress` with this mark, or with None all that there is.

        It waits until the info differs or, with `content`, there are pieces; but at most a
        second. Without `content` there are no entries and no pieces, and the length alone is no
        difference. A run that has been deleted since is `UnknownRun`, even if its id is in use.
        """


class LedgerStore(Protocol):
    """What the durable stores do so that a resume need not fold the whole journal."""

    async def acquire_after(
        self, run_id: str, watcher: Watcher, create: bool, after: int
    ) -> tuple[Claim, Snapshot]:
        """`acquire`, without the first `after` entries."""

    def save_ledger(self, claim: Claim, body: bytes) -> None:
        """In place of the run's last, if the claim still holds. It never fails or waits."""

    async def load_ledger(self, run_id: str) -> bytes | None: ...


def _private_names(protocol: type) -> dict[str, str]:
    return {name: f"_{name}" for name in vars(protocol) if not name.startswith("_")}


_SERVING = _private_names(ServingStore)
_METHODS = _SERVING | _private_names(LedgerStore)


class _WithPrivateMethods:
    """A store, with those methods under the names that the protocols here give them."""

    def __init__(self, store: object) -> None:
        self._store = store

    def __getattr__(self, name: str) -> object:
        return getattr(self._store, _METHODS.get(name, name))


def as_serving(store: Store) -> ServingStore | None:
    is_able = all(hasattr(store, name) for name in _SERVING.values())
    return cast(ServingStore, _WithPrivateMethods(store)) if is_able else None


def as_ledger_store(store: Store) -> LedgerStore:
    """The durable store whose `acquire` this one has. A wrapper may pass on no other method."""
    return cast(LedgerStore, _WithPrivateMethods(cast(MethodType, store.acquire).__self__))


def must_serve(store: Store, what: str) -> ServingStore:
    if (serving := as_serving(store)) is None:
        raise Refused(
            f"{what} needs a MemoryStore, a SqliteStore or a PostgresStore, and "
            f"{type(store).__name__} lacks their index of runs"
        )
    return serving
