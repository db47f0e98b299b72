"""Follows V1 and V2 through all that happens to a served run, to say when it should be due."""

from typing import Any

from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import keeper
from safepoint._verify.engine.served import Truth
from safepoint._verify.engine.world import World
from safepoint.machines.schedule import Phase

ALL_SENDS_ARE_EARLY, LATER_TURN = "asked after the last send", "a follow-up has begun a turn"
AS_A_HOST, WITHDRAWN = "as a host", "its messages were withdrawn"


def of(world: World) -> Truth:
    return keeper.served(world).truth


def _change(world: World, **fields: Any) -> None:
    keeper.change(world, truth=of(world)._replace(**fields))


def has_open_waits(world: World) -> bool:
    return any(call.phase in ("asking", "parked") for _, call in world.stored.open_calls())


def has_woken(world: World, now: int) -> bool:
    """Whether it has suspended for a wait that can end by then, or an approval that expires."""
    reason = world.stored.end and world.stored.end[1]
    if reason not in ("question", "wait") or world.status not in ("suspended", "idle"):
        return False
    expiries = [
        call.expires
        for _, call in world.stored.questions()
        if call.question and call.question[1] != "ask" and call.expires is not None
    ]
    is_over = any(world.resumables.can_end(wait, now) for wait in world.open_waits())
    return is_over or any(each <= now for each in expiries)


def is_due(world: World) -> bool:
    truth = of(world)
    if keeper.served(world).agent is None or truth.is_stopped:
        return False
    return truth.goes_on or truth.is_superseded or has_woken(world, world.wall)


def has_unsettled_message(world: World) -> bool:
    """One waits, and a crash or a stop has hidden whether it came before the open questions."""
    truth = of(world)
    is_unsettled = (truth.goes_on or truth.is_stopped) and truth.has_had_a_send
    is_idle = keeper.live_token(world) is None
    return is_unsettled and is_idle and bool(world.messages_in(world.inbox))


def note_send(world: World, letter_id: str) -> None:
    """Before the store has it."""
    truth = of(world)
    if keeper.served(world).agent is None:
        is_going = world.status in (None, "idle") or keeper.live_token(world) is not None
    else:
        is_going = is_due(world)
    world.facts -= {ALL_SENDS_ARE_EARLY}
    _change(
        world,
        is_stopped=False,
        goes_on=is_going and not truth.is_superseded,
        is_superseded=truth.is_superseded or not is_going,
        has_had_a_send=True,
        late=truth.late | {letter_id} if has_open_waits(world) else truth.late,
    )


def note_stop(world: World, pauses: bool) -> None:
    if not pauses or of(world).goes_on or of(world).is_superseded:
        _change(world, is_stopped=True, goes_on=False, is_superseded=False)


def note_asking(world: World) -> None:
    """The engine makes the record of a question or a wait."""
    is_first = not (has_open_waits(world) or {"ask", "park"} & {k for k, _ in world.unsaved})
    if is_first and world.heard.stamp == world.inbox.stamp:
        world.note(ALL_SENDS_ARE_EARLY)


def note_record(world: World, record: Record) -> None:
    """Once it is stored."""
    kind, crashes = record["k"], of(world).crashes
    is_progress = (
        kind == "result"
        or (kind == "reply" and "cut" not in record)
        or (kind == "step" and record["event"] == "result")
        or (kind in ("user", "custom") and record["via"] not in ("nudge", "objective", "again"))
    )
    if kind == "end":
        crashes = crashes + 1 if record.get("reason") == "owner_lost" else 0
    late = of(world).late
    _change(
        world,
        crashes=0 if is_progress else crashes,
        late=late if late and has_open_waits(world) else frozenset(),
    )
    if record.get("via") == "follow_up" and 0 in world.calls_made:
        world.note(LATER_TURN)


def note_write(world: World, batch: Batch) -> None:
    """Once it has landed."""
    errand = keeper.served(world).errand
    if batch.status == "running" or (errand is not None and errand.kind == "answers"):
        _change(world, is_stopped=False, goes_on=True, is_superseded=False)
    elif batch.status is not None and not of(world).is_stopped:
        ends = [record for record in batch.records if record["k"] == "end"]
        _note_end(world, ends[-1].get("reason") if ends else None)
    elif batch.take and of(world).is_superseded and not world.messages_in(world.inbox):
        _change(world, goes_on=True, is_superseded=False)


def _note_end(world: World, reason: str | None) -> None:
    truth, waiting = of(world), {letter.id for letter in world.messages_in(world.inbox)}
    supersedes = truth.is_superseded or (WITHDRAWN in world.facts and reason is None)
    goes_on = has_woken(world, 0)
    if reason == "pause":
        goes_on = any(asked.hands_over for _, asked in world.requests)
    elif reason == "error":
        goes_on = AS_A_HOST in world.facts and world.check.scenario.requeues
    elif reason == "max_rounds":
        goes_on = bool(waiting) and LATER_TURN in world.facts
        supersedes |= not goes_on
    elif reason in ("question", "wait"):
        # Where the engine cannot know which came first, the rules leave it the choice.
        may = truth.has_had_a_send and ALL_SENDS_ARE_EARLY not in world.facts
        has_chosen = keeper.served(world).schedule.phase is Phase.SENT
        supersedes |= bool(truth.late & waiting) or (may and has_chosen)
    if waiting and supersedes:
        _change(world, goes_on=False, is_superseded=True)
    elif goes_on:
        _change(world, goes_on=True, is_superseded=False)
    else:
        keeper.change(world, truth=Truth(crashes=truth.crashes))
