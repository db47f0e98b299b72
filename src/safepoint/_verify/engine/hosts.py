"""The hosts that take a served run up, leave it, fail to open it, or lose it to one another."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from safepoint._engine import giving_up
from safepoint._engine.inputs import Opening
from safepoint._engine.requests import ABANDON, hand_over_request
from safepoint._engine.writes import Batch
from safepoint._errors import OwnershipLost, StoreError
from safepoint._verify.engine import errands, events, keeper, people, process, truth
from safepoint._verify.engine.served import Move
from safepoint._verify.engine.world import Check, Letter, World
from safepoint.machines import ownership, schedule

NOT_DUE, CRASHED = "it is not due", "its last owner was lost"


def is_due(world: World) -> bool:
    """Whether a look for due runs finds this one."""
    kept = keeper.served(world)
    return kept.token is None and schedule.is_due(kept.schedule, world.wall)


def take_up(world: World) -> None:
    facts = {NOT_DUE} if not truth.is_due(world) else set()
    facts |= {CRASHED} if world.status == "running" else set()
    if truth.of(world).is_superseded and not world.messages_in(world.inbox):
        facts.add(truth.WITHDRAWN)
    scenario = world.check.scenario
    asked = Opening(
        only_if_due=True, max_attempts=scenario.max_attempts, requeues=scenario.requeues
    )
    people.open_run(world, asked, truth.AS_A_HOST)
    world.facts |= facts
    if truth.WITHDRAWN in facts:
        process.note_request(world, 0, ABANDON)


def leave(world: World) -> None:
    people.stop(world, events.Stops(hand_over_request(1)))


def fail_to_open(world: World, is_outage: bool) -> None:
    error = StoreError("The disk is full.") if is_outage else process.HOOK_ERROR
    limit, failures, verdicts = world.check.scenario.max_attempts or 0, 0, []
    for _ in range(limit):
        failures, gives_up = giving_up.after_failure(failures, error, limit)
        verdicts.append(gives_up)
    world.judge("openings have failed", is_outage, verdicts)
    if not any(verdicts):
        return
    token, state = keeper.acquire(world), world.check.forks.state(world.disk)
    served = keeper.served(world).schedule
    made = giving_up.failure(world.status or "", state, served, world.now, token, error)
    world.judge("host gives up", bool(made))
    if made:
        _stop(world)
        errands.begin(world, "failure", Batch(made, 0, "failed"))
    else:
        keeper.release(world)
        world.end_process()


def give_up_as_worker(world: World) -> None:
    kept, was_due = keeper.served(world), truth.is_due(world)
    steps = giving_up.dequeue(world.status or "", kept.token, kept.schedule, world.wall, False)
    if steps.stops:
        _stop(world)
    if steps.fails and world.status == "idle":
        keeper.acquire(world)
        errands.begin(world, "failure", Batch((), 0, "failed"))
    world.judge("worker has given up", kept.token is not None, was_due)


def _stop(world: World) -> None:
    """It keeps other hosts from going on trying."""
    truth.note_stop(world, pauses=False)
    keeper.stop(world, Letter("stop", "control", b""), pauses=False)


# Two hosts at once

Owed = Callable[[World], Iterator[Any]]
Happen = Callable[[World, Any], None]


def take_for_dead(world: World, owed: Owed, happen: Happen) -> None:
    """The lease runs out under a host that lives, and has not heard of that.

    Until its write is refused, nothing that others do can alter its course. So that is run to its
    end in a world of its own, and its moves are then made in this one, each at any instant.
    """
    alone = replace(world, served=None, check=Check(world.check.scenario, world.check.forks))
    alone.note("deposed")
    moves = []
    while alone.engine is not None:
        event, running = next(owed(alone)), alone.running
        if isinstance(event, events.WriteArrives) and alone.write is not None:
            batch = world.check.forks.batch(alone.write)
            moves.append(Move("writes", batch._replace(records=(), stamp=0)))
        happen(alone, event)
        if isinstance(event, events.Begins) and event.job.kind == "RunTool":
            moves += [Move("begins", event.job.command)] * (len(alone.running) > len(running))
    world.check.broken |= alone.check.broken
    token = keeper.served(world).owner.token
    keeper.change(world, former=(*moves, Move("lets go")), former_token=token)
    people.crash(world)


def move_as_former_owner(world: World) -> None:
    kept = keeper.served(world)
    move, what = kept.former[0].kind, kept.former[0].what
    keeper.change(world, former=kept.former[1:])
    if move == "begins":
        _begin_tool(world, what)
    elif move == "writes":
        world.judge("former owner has moved", _gets_through(world, what, kept.former_token))
    else:
        record = keeper.load(world)
        world.judge("former owner has moved", record.disown(ownership.Release(kept.former_token)))
        keeper.change(world, former_token=0, owner=kept.owner if kept.token else ownership.initial)


def _begin_tool(world: World, offer: Any) -> None:
    world.judge("former owner's body begins", offer)
    deed = world.deed(offer.agent, offer.call)
    world.set_deed(deed._replace(began=deed.began + 1))


def _gets_through(world: World, batch: Any, token: int) -> bool:
    try:
        return keeper.try_append(world, batch, token) is not None
    except OwnershipLost:
        return False
