"""The store of a served run. Each of its transactions is one call of the shipped `RunRecord`."""

from typing import Any

from safepoint._engine import outside
from safepoint._engine.writes import Batch
from safepoint._verify.engine.served import Answerer, Served
from safepoint._verify.engine.world import Inbox, Letter, World
from safepoint.machines import inbox, ownership
from safepoint.stores._protocol import Claim, Write
from safepoint.stores._record import RunRecord
from safepoint.stores._serving import Sending, ServedWrite

RUN, AGENT, LEASE = "run", "agent", 1


def served(world: World) -> Served:
    assert world.served is not None
    return world.served


def change(world: World, **fields: Any) -> None:
    world.served = served(world)._replace(**fields)


def load(world: World) -> RunRecord:
    kept, record = served(world), RunRecord(RUN)
    record.owner_state, record.schedule, record.agent = kept.owner, kept.schedule, kept.agent
    record.status, record.length = world.status or "", int(world.status is not None)
    record.stamp = world.inbox.stamp
    record.waiting = {letter.id: _as_stored(letter) for letter in world.inbox.letters}
    record.gone = dict.fromkeys(world.stored.delivered, inbox.Phase.DELIVERED)
    return record


def _as_stored(letter: Letter) -> Any:
    """A world's letter has all the fields of a store's."""
    return letter


def _save(world: World, record: RunRecord) -> None:
    owner, state, stamp = record.owner_state, record.schedule, record.stamp
    if ownership.owner(owner) is None:  # numbers that nobody holds would tell equal states apart
        owner = ownership.State(token=served(world).former_token)
        state, stamp = state._replace(sent=min(state.sent, 1)), 1
    change(world, owner=owner, schedule=state, agent=record.agent)
    letters: Any = tuple(record.waiting.values())
    world.status, world.inbox = record.status or None, Inbox(stamp, letters)


def live_token(world: World) -> int | None:
    return outside.live_token(world.status or "", served(world).token)


def acquire(world: World, *, create: bool = False) -> int:
    record = load(world)
    claim = record.acquire(create=create, floor=0, lease=LEASE)
    _save(world, record)
    return claim.token


def disown(world: World, event: ownership.Release | ownership.Tick) -> None:
    """Whoever has waited for that owner sees that it has gone."""
    record = load(world)
    if not record.disown(event):
        return
    _save(world, record)
    stopper, answerers = served(world).stopper, served(world).answerers
    if stopper is not None and stopper.phase == "follows":
        stopper = stopper._replace(phase="looks")
    change(world, stopper=stopper, answerers=tuple(Answerer(x.answers) for x in answerers))


def release(world: World) -> None:
    disown(world, ownership.Release(served(world).owner.token))


def run_out_lease(world: World) -> None:
    disown(world, ownership.Tick(LEASE))


def try_append(world: World, batch: Batch, token: int | None = None) -> RunRecord | None:
    """The record as the write would leave it, or None if that is declined."""
    record = load(world)
    fields = (record.length, b"", batch.stamp, batch.status, batch.take, batch.must_drain)
    if batch.event is None:
        write = Write(*fields)
    else:
        agent = AGENT if getattr(batch.event, "serves", False) else None
        write = ServedWrite(*fields, event=batch.event, labels={}, agent=agent)
    claim = Claim(RUN, token or served(world).owner.token)
    return record if record.append(claim, write).accepted else None


def append(world: World, batch: Batch) -> None:
    record = try_append(world, batch)
    assert record is not None
    _save(world, record)


def send(world: World, letter: Letter) -> None:
    record = load(world)
    record.send(Sending(_as_stored(letter), AGENT, {}, b""), floor=0, now=world.wall)
    _save(world, record)


def stop(world: World, letter: Letter, *, pauses: bool) -> bool:
    record = load(world)
    reaches = record.stop(_as_stored(letter), pauses=pauses)
    _save(world, record)
    return reaches


def post(world: World, letter: Letter) -> None:
    record = load(world)
    record.post(_as_stored(letter._replace(token=served(world).token)))
    _save(world, record)


def withdraw(world: World, letter_id: str) -> None:
    record = load(world)
    record.withdraw(letter_id)
    _save(world, record)
