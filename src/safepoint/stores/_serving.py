"""What the stores that ship do beyond `Store`: schedules, labels, pages and live text (V1-V4).

A store that lacks these methods gets a slower way where there is one, and otherwise a refusal.
They are no public interface, so a store has each under a leading underscore.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

from safepoint._errors import Refused
from safepoint.machines import schedule
from safepoint.stores._protocol import Claim, Letter, RunInfo, Store, Write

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


class LiveNews(NamedTuple):
    pieces: Sequence[Piece]
    dropped: Sequence[str]  # the streams that no reader needs any more


class LiveSource(Protocol):
    def take(self) -> LiveNews | None:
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


_METHODS = {name: f"_{name}" for name in vars(ServingStore) if not name.startswith("_")}


class _Serving:
    """A store, with those methods under the names that `ServingStore` gives them."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> object:
        return getattr(self._store, _METHODS.get(name, name))


def as_serving(store: Store) -> ServingStore | None:
    is_able = all(hasattr(store, name) for name in _METHODS.values())
    return cast(ServingStore, _Serving(store)) if is_able else None


def is_users_own(store: Store, method: str) -> bool:
    """Whether a subclass or a wrapper has its own, which no faster way may go around."""
    return not home_of(store, method).startswith("safepoint.")


def home_of(store: Store, method: str) -> str:
    """The module that defines it, whatever `functools.wraps` makes it say."""
    return str(getattr(getattr(store, method), "__globals__", {}).get("__name__"))


def may_share_live(store: ServingStore) -> bool:
    """A user's own `append` may mask or encrypt, so no text goes to disk around it."""
    return _is_in_memory(store) or not is_users_own(store, "append")


def check_sending(store: ServingStore) -> None:
    """A send saves its letter and a new run's first entry as they are."""
    recodes = is_users_own(store, "append") and is_users_own(store, "acquire")
    if (recodes or is_users_own(store, "post")) and not _is_in_memory(store):
        raise Refused(
            "send would go around this store's own post, or its own append and acquire: "
            "use the store unchanged, or start, resume and follow_up"
        )


def _is_in_memory(store: ServingStore) -> bool:
    return home_of(store, "share_live") == "safepoint.stores._memory"


def must_serve(store: Store, what: str) -> ServingStore:
    if (serving := as_serving(store)) is None:
        raise Refused(
            f"{what} needs a MemoryStore, a SqliteStore or a PostgresStore, and "
            f"{type(store).__name__} lacks their index of runs"
        )
    return serving
