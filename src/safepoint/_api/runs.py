"""`Runs`: what any process with the store can do to a run, whoever owns it (O4)."""

import builtins
import json
import uuid
from collections.abc import AsyncIterator, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from safepoint._api import listing, remote, restoring
from safepoint._api.checkpoint import Checkpoint, checkpoint_of
from safepoint._api.following import Follower
from safepoint._api.messages import MessageId, WaitingMessage, as_message, post_message
from safepoint._api.owning import owning
from safepoint._api.prompts import Prompt
from safepoint._api.results import Result, Suspension, replace_result, result_of
from safepoint._api.state import RunState, state_of
from safepoint._checks import check_address, check_count, check_labels, check_name, check_text
from safepoint._engine import serving
from safepoint._engine.ledger import Ledger, load, read
from safepoint._engine.requests import SAFE_POINTS, Mode, pause_request, stop_request
from safepoint._errors import DamagedData
from safepoint._events import Event
from safepoint._journal import limits
from safepoint._journal.data import copy_json
from safepoint._journal.letters import messages_in
from safepoint._journal.records import Record
from safepoint._messages import Address
from safepoint.machines import lifecycle, loop_state
from safepoint.machines.cancel import CancelOutcome
from safepoint.machines.lifecycle import Status
from safepoint.stores import RunInfo, Store
from safepoint.stores._ledgers import ledgers_of
from safepoint.stores._protocol import whole_journal
from safepoint.stores._serving import as_serving, schedule_of


@dataclass(frozen=True, slots=True, kw_only=True)
class RunSummary:
    """What is known of a run without reading its journal."""

    run_id: str
    status: Status
    owner_lost: bool
    """Its process died while it was active. The status is then failed, and it can be resumed."""
    updated_at: datetime
    """When it last started, resumed, ended or was restored."""
    labels: dict[str, str] = field(default_factory=dict, hash=False)


def summary_of(info: RunInfo, labels: Mapping[str, str] | None = None) -> RunSummary:
    status = lifecycle.as_seen(Status(info.status), has_owner=info.owner is not None)
    return RunSummary(
        run_id=info.run_id,
        status=status,
        owner_lost=status != info.status,
        updated_at=datetime.fromtimestamp(info.updated_at, UTC),
        labels=dict(labels or {}),
    )


class Runs:
    """The runs and checkpoints in a store. It needs no agent, and never calls a model or a tool.

    An id that the store does not hold raises `UnknownRun`.
    """

    def __init__(self, store: Store, *, message_types: Iterable[type[BaseModel]] = ()) -> None:
        if not hasattr(store, "acquire"):
            raise TypeError(f"store must be a store, such as SqliteStore(path), not {store!r}")
        self._store = store
        self._types = {kind.__name__: kind for kind in message_types}

    # Looking

    async def list(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        status: str | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> builtins.list[RunSummary]:
        """The runs with all these labels and this status, the most recently updated first.

        For the next page of `limit` runs, give the last one's id as `before`.
        """
        found = await listing.page(
            self._store,
            check_labels(labels),
            None if status is None else listing.check_status(status),
            None if limit is None else check_count("limit", limit),
            None if before is None else check_text("before", before),
        )
        return [summary_of(*each) for each in found]

    async def labels(self, run_id: str) -> dict[str, str]:
        """Those that `start` or `send` gave the run."""
        if (store := as_serving(self._store)) is not None:
            return dict(await store.labels_of(_id(run_id)))
        await remote.glance(self._store, _id(run_id))
        return {}

    async def result(self, run_id: str) -> Result:
        """Where the run stands now. Its status may be idle, running or failed too."""
        return stored_result(*await self._ledger(run_id))

    async def state(self, run_id: str) -> RunState:
        """The control-plane record."""
        ledger, info = await self._ledger(run_id)
        state = state_of(ledger, run_id, has_owner=info.owner is not None)
        if _is_outdated(ledger, info):
            return state.model_copy(update={"status": summary_of(info).status, "suspension": None})
        return state

    def events(
        self, run_id: str, *, after: str | None = None, children: bool = False
    ) -> AsyncIterator[tuple[str, Event]]:
        """Each event with its cursor, from the start or `after` a cursor, until the run is at rest.

        Replies come as they are written, in any process. `children` adds the sub-agents' events.
        """
        return Follower(self._store, _id(run_id), self._types, after=after, children=children)

    async def _ledger(self, run_id: str) -> tuple[Ledger, RunInfo]:
        snapshot = await self._store.read(_id(run_id))
        return load(whole_journal(snapshot), run_id, self._types), snapshot.info

    # Stopping

    async def cancel(
        self,
        run_id: str,
        mode: Mode = Mode.IMMEDIATE,
        *,
        timeout: float | None = None,
        recursive: bool = True,
        address: Address = (),
    ) -> CancelOutcome:
        """Cancel the activation that is live now, and wait until the run can be resumed.

        With `address`, that sub-agent alone is cancelled and waited for. A run that is queued
        for a worker leaves the queue, and one that a signal or a time would wake stays at rest.
        """
        request = stop_request(mode, timeout, recursive)
        outcome = await remote.stop(self._store, _id(run_id), request, check_address(address))
        return outcome or CancelOutcome.ALREADY_ENDED

    async def pause(
        self, run_id: str, mode: Mode = SAFE_POINTS, *, timeout: float | None = None
    ) -> Checkpoint | None:
        """Suspend the whole tree, and return its checkpoint. None if the run was not active."""
        request = pause_request(mode, timeout)
        if await remote.stop(self._store, _id(run_id), request, ()) is None:
            return None
        return await self.checkpoint(run_id)

    # Messages

    async def steer(
        self,
        run_id: str,
        message: Prompt | BaseModel,
        *,
        interrupt: bool = False,
        id: str | None = None,
    ) -> MessageId:
        """Queue a message for the next model call. With `interrupt`, cut the current round."""
        return await post_message(self._store, _id(run_id), "steer", message, id, interrupt)

    async def follow_up(
        self, run_id: str, message: Prompt | BaseModel, *, id: str | None = None
    ) -> MessageId:
        """Queue a message for when the run would otherwise complete."""
        return await post_message(self._store, _id(run_id), "follow_up", message, id)

    async def waiting(self, run_id: str) -> builtins.list[WaitingMessage]:
        """The messages that are queued, oldest first."""
        snapshot = await remote.glance(self._store, _id(run_id))
        return [as_message(each, self._types) for each in messages_in(snapshot.inbox.letters)]

    async def withdraw(self, run_id: str, id: str) -> bool:
        """Take a message back. False if it is no longer waiting."""
        return await self._store.withdraw(_id(run_id), str(check_text("an id", id)))

    async def signal(
        self, run_id: str, name: str, value: Any = None, *, id: str | None = None
    ) -> None:
        """Give the JSON `value` to the run's next `ctx.wait_for(name)`. It is durable on return.

        A suspended run that waits for it becomes due. Sending a known `id` again changes nothing.
        """
        text = json.dumps(copy_json(value, "a signal's value"), ensure_ascii=False)
        if (size := len(text.encode(errors="surrogatepass"))) > limits.SIGNAL_BYTES:
            raise ValueError(
                f"a signal's value has {size:,} bytes as JSON, and the limit is "
                f"{limits.SIGNAL_BYTES:,} (256 KiB): send a reference to it"
            )
        signal_id = uuid.uuid4().hex if id is None else check_name("an id", id)
        name = check_name("a signal's name", name)
        await remote.signal(self._store, _id(run_id), signal_id, name, text)

    # The managed loop

    async def loop_status(self, run_id: str) -> dict[str, Any]:
        """The reply that `loop_control` gives to "status". It needs no grant."""
        state = (await self._ledger(run_id))[0].state
        return loop_state.status(state.loop or loop_state.State(), work_open=state.has_open_work)

    async def loop_command(
        self,
        run_id: str,
        action: Literal["start", "update", "stop"],
        *,
        objective: str | None = None,
        max_iterations: int | None = None,
        max_total_rounds: int | None = None,
        operation_id: str | None = None,
        generation: str | None = None,
        expected_revision: int | None = None,
    ) -> dict[str, Any]:
        """Send a supervisor's command, and wait for its receipt, or a refusal with an "error".

        The last three default to a new id, and to the loop as it is now. With no live activation,
        or no grant from its host, this raises `Refused`.
        """
        fields = {
            "action": action,
            "objective": objective,
            "max_iterations": max_iterations,
            "max_total_rounds": max_total_rounds,
            "operation_id": operation_id,
            "expected_generation" if action == "start" else "generation": generation,
            "expected_revision": expected_revision,
        }
        return await remote.command_loop(self._store, _id(run_id), fields)

    # Checkpoints

    async def checkpoint(self, run_id: str, *, before: int | None = None) -> Checkpoint:
        """All that is saved of the run at this moment. An active run goes on.

        With `before`, it ends before that index of `Result.messages`, and each call that has
        begun since is under its repeat guard.
        """
        if isinstance(before, bool) or not isinstance(before, int | None):
            raise TypeError(f"before must be the index of a message, not {before!r:.60}")
        return checkpoint_of(await self._store.read(_id(run_id)), self._types, before)

    async def save_checkpoint(self, name: str, checkpoint: Checkpoint) -> None:
        """Keep it in the store, in place of any with that name."""
        await self._store.save_checkpoint(_name(name), _given(checkpoint).to_json().encode())

    async def load_checkpoint(self, name: str) -> Checkpoint | None:
        """None for an unknown name."""
        document = await self._store.load_checkpoint(_name(name))
        if document is None:
            return None
        return Checkpoint.from_json(document, message_types=self._types.values())

    async def list_checkpoints(self) -> builtins.list[str]:
        """The names, sorted."""
        return [*await self._store.checkpoints()]

    async def delete_checkpoint(self, name: str) -> bool:
        """False for an unknown name."""
        return await self._store.delete_checkpoint(_name(name))

    async def restore(self, checkpoint: Checkpoint, *, rewind: bool = False) -> Result:
        """Make the checkpoint's run stand where it stood, creating it if this store lacks it.

        Without `rewind`, this is refused if the run has since accepted a message or started a
        call that is not read-only. An active run raises `RunBusy`.
        """
        records = await restoring.restore(self._store, _given(checkpoint), rewind)
        return self._result_of(records, checkpoint.run_id)

    async def fork(self, checkpoint: Checkpoint, run_id: str) -> Result:
        """Make a new run from the checkpoint. Its open calls are closed, and never run."""
        records = await restoring.fork(self._store, _given(checkpoint), _id(run_id))
        return self._result_of(records, run_id)

    def _result_of(self, records: Iterable[Record], run_id: str) -> Result:
        return result_of(read(records, "the checkpoint", self._types), run_id)

    async def delete(self, run_id: str, *, checkpoints: bool = False) -> None:
        """Remove the run and its waiting messages for good. An active run raises `RunBusy`.

        With `checkpoints`, those that were saved of it go too.
        """
        async with owning(self._store, _id(run_id)) as (claim, _):
            if checkpoints:  # first, so that a delete which is cut short can be made again
                await delete_checkpoints_of(self._store, {run_id})
            await self._store.delete(claim)
            ledgers_of(self._store).take(run_id)


async def delete_checkpoints_of(store: Store, run_ids: Container[str]) -> None:
    """A store keeps checkpoints by name alone, so each is read. One that is damaged stays."""
    for name in await store.checkpoints():
        with suppress(DamagedData):
            document = await store.load_checkpoint(name)
            if document is not None and Checkpoint.from_json(document).run_id in run_ids:
                await store.delete_checkpoint(name)


def stored_result(ledger: Ledger, info: RunInfo) -> Result:
    summary = summary_of(info)
    result = replace_result(result_of(ledger, info.run_id), status=summary.status)
    if _is_outdated(ledger, info):
        paused = Suspension("pause", None, None) if summary.status is Status.SUSPENDED else None
        result = replace_result(result, cancel=None, suspension=paused, wake_at=None, error=None)
    if serving.is_superseded(schedule_of(info)):
        result = replace_result(result, questions=[], waits=[])
    return replace_result(result, error="owner_lost") if summary.owner_lost else result


def _is_outdated(ledger: Ledger, info: RunInfo) -> bool:
    """Queueing a run for a worker, and cancelling it there, show only in the store's status."""
    return info.status != ledger.state.status and info.status not in lifecycle.ACTIVE


def _id(run_id: str) -> str:
    return check_text("run_id", run_id)


def _name(name: str) -> str:
    return check_text("a checkpoint's name", name)


def _given(checkpoint: Checkpoint) -> Checkpoint:
    if not isinstance(checkpoint, Checkpoint):
        raise TypeError(
            f"a Checkpoint is needed, not {type(checkpoint).__name__}; "
            "read a document with Checkpoint.from_json"
        )
    return checkpoint
