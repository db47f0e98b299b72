"""Those who signal a run, wait for its wake time or cancel its wait, from another process."""

from collections.abc import Iterator
from typing import Any

from safepoint._engine import outside
from safepoint._engine.writes import Batch
from safepoint._journal import letters
from safepoint._verify.engine import errands, events, keeper, process, store
from safepoint._verify.engine.scenario import SIGNAL
from safepoint._verify.engine.world import Letter, World


def value_of(signal_id: str) -> str:
    return f'"{signal_id}"'


def is_waiting(world: World) -> bool:
    """Whether the run has suspended for a question or a wait, and nobody has stopped it since."""
    reason = world.stored.end and world.stored.end[1]
    return world.status == "suspended" and reason in ("question", "wait")


def is_due(world: World, now: int) -> bool:
    expiries = [
        call.expires
        for _, call in world.stored.questions()
        if call.question and call.question[1] != "ask"
    ]
    return is_waiting(world) and (
        any(world.resumables.can_end(wait, now) for wait in world.open_waits())
        or any(each is not None and each <= now for each in expiries)
    )


def wake_times(world: World) -> list[int]:
    return [wait.until for wait in world.open_waits() if wait.until is not None]


def awaited(world: World) -> list[Any]:
    """What is sure to come to a run at rest that a resume would not take any further."""
    if not is_waiting(world) or world.stored.questions() or is_due(world, world.wall):
        return []
    waits = world.open_waits()
    has_signal = any(wait.signal for wait in waits)
    return [events.WakeTimeComes()] * bool(wake_times(world)) + [
        events.AwaitedSignalComes()
    ] * has_signal


def send(world: World, again: bool) -> None:
    world.signals_sent += not again
    signal_id = f"s{world.signals_sent}"
    if all(each.id != signal_id for each in world.resumables.signals):
        world.sending = tuple(sorted({*world.sending, signal_id}))
    deliver(world, signal_id)


def retries(world: World) -> Iterator[events.SenderTriesAgain]:
    for signal_id in world.sending:
        if world.is_free or (_takes_letters(world) and not is_posted(world, signal_id)):
            yield events.SenderTriesAgain(signal_id)


def is_posted(world: World, signal_id: str) -> bool:
    return f"{signal_id} is posted" in world.facts


def _takes_letters(world: World) -> bool:
    return "opened" in world.facts and "released" not in world.facts


def deliver(world: World, signal_id: str) -> None:
    if world.is_free:
        _save(world, signal_id)
    elif _takes_letters(world):
        body = letters.signal(signal_id, SIGNAL, value_of(signal_id))
        letter = Letter(f"{signal_id}.{world.inbox.stamp}", "control", body)
        world.note(f"{signal_id} is posted")
        store.post(world, letter)
        process.announce(world, late=False)


def _save(world: World, signal_id: str) -> None:
    assert world.status is not None
    forks, before = world.check.forks, world.status
    state, was_waiting = forks.state(world.disk), is_waiting(world)
    made, status = outside.add_signal(
        before, state, world.now, signal_id, SIGNAL, value_of(signal_id)
    )
    if made and world.served is not None:
        keeper.acquire(world)
        event = outside.WOKEN if status else None
        errands.begin(world, "signal", Batch(made, 0, status, event=event))
    elif made:
        store.commit(world, forks.keep_batch(Batch(made, 0, status)))
        world.judge("is signalled", before, was_waiting)
    world.end_process()


def cancel_at_rest(world: World) -> None:
    assert world.status is not None
    if outside.is_lost(world.status, None):
        if made := outside.end_lost(world.check.forks.state(world.disk), world.now):
            store.commit(world, world.check.forks.keep_batch(Batch(made, 0)))
        world.lasting |= {store.LOST_AND_CANCELLED}
    stops = outside.would_wake(world.status, world.check.forks.state(world.disk))
    world.judge("cancel finds a run at rest", stops)
    if stops:
        world.status = "cancelled"
