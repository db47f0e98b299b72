"""Resumable tools, whoever signals them, and what must hold of their steps and waits (D1-D3)."""

import json
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial

import anyio

import safepoint as sp
from safepoint._verify.simulator.records import Journal
from safepoint._verify.simulator.scripted import check_start, in_flight
from safepoint._verify.simulator.world import PROCESS, RUN_ID, Attempt, World

_SIGNAL = "paid"
_NAP = 0.04
_MILLISECOND = 0.001  # a journal's times are whole ones


class _Declined(Exception):
    pass


async def _act(what: str, name: str, ctx: sp.ToolContext) -> str:
    process = PROCESS.get()
    steps = process.world.steps
    is_first = not any((step.what, step.tool) == (what, name) for step in steps)
    step = Attempt(process, name, what, ctx.idempotency_key, f"step <{len(steps)}>")
    if not process.dead:
        steps.append(step)
        check_start(process, f"step {name} of {what}: {step.text}")
    with in_flight(process, step):
        await anyio.sleep(0.002)
    if name == "doubtful" and is_first:
        raise sp.OutcomeUnknown
    if not ctx.interrupted:  # what is raised after the abort is no result
        step.finished_at = process.world.loop.now()
    if name == "declined":
        raise _Declined(step.text)
    return step.text


_IDEMPOTENT = sp.tool(_act, name="act", idempotent=True)


async def _step(ctx: sp.ToolContext, what: str, name: str) -> None:
    try:
        act = _IDEMPOTENT if name == "idempotent" else _act
        text = await ctx.step(name, act, what=what, name=name)
    except _Declined as error:  # an approved repeat may run it again
        text, name = str(error), f"{name} {len(PROCESS.get().world.approved)}"
    _receive(what, name, text)


async def _together(ctx: sp.ToolContext, what: str, *names: str) -> None:
    """The first error cancels the other steps. It is raised here, so that no task ends with it."""
    errors: list[BaseException] = []

    async def take(name: str) -> None:
        try:
            await _step(ctx, what, name)
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:
            errors.append(error)
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for name in names:
            group.start_soon(take, name)
    if errors:
        raise errors[0]


def _receive(what: str, name: str, value: str) -> None:
    """A body has been given this, so each of its reruns must be."""
    process = PROCESS.get()
    world = process.world
    is_saved = any(value.encode() in entry for entry in world.entries())
    world.demand(is_saved, "a body gets only what is saved", value)
    first = world.received.setdefault((what, name), value)
    world.demand(value == first, "a rerun gets what was saved", (what, name, first, value))


async def order(what: str, ctx: sp.ToolContext) -> str:
    await _step(ctx, what, "declined")
    await _together(ctx, what, "plain", "idempotent")
    await _step(ctx, what, "doubtful")
    return "Ordered."


async def shipment(what: str, ctx: sp.ToolContext) -> str:
    await _step(ctx, what, "plain")
    for name in ("first signal", "second signal"):
        _receive(what, name, await ctx.wait_for(_SIGNAL))
    return "Shipped."


async def reminder(what: str, ctx: sp.ToolContext) -> str:
    world = PROCESS.get().world
    asked_at = world.facts.setdefault(f"{what} asked at", world.loop.now())
    await ctx.sleep(_NAP)
    took = world.loop.now() - asked_at
    world.demand(took > _NAP - _MILLISECOND, "a wait lasts its time", f"{took:.3f} s")
    with suppress(TimeoutError):
        _receive(what, "timely signal", await ctx.wait_for(_SIGNAL, timeout=_NAP))
    await _step(ctx, what, "plain")
    return "Reminded."


RESUMABLE = tuple(sp.tool(body, resumable=True) for body in (order, shipment, reminder))


def send_signal(world: World) -> None:
    """From another process, which waits until it is saved."""
    world.senders += 1
    world.loop.spawn(partial(_send, world))


async def _send(world: World) -> None:
    await _signal(world)
    world.senders -= 1


async def _signal(world: World) -> None:
    value = f"signal <{len(world.signals)}>"
    world.signals.append(value)
    for _ in range(2):  # as a sender does that has lost its answer
        await world.outsider.signal(RUN_ID, _SIGNAL, value, id=value)
        saved = _saved_signals(world).count(value)
        world.demand(saved == 1, "a signal is saved once", f"{value}, {saved} times")
    world.note(f"{value} is saved")


def _saved_signals(world: World) -> list[str]:
    records = Journal(world.entries()).records
    return [json.loads(record["value"]) for record in records if record["k"] == "signal"]


async def wait_until_due(world: World, last: sp.Result) -> None:
    """What a scheduler does with a run that waits. Now and then it resumes too early."""
    if last.suspension is None or last.suspension.reason != "wait" or world.random.random() < 0.15:
        return
    if last.wake_at is not None:
        await anyio.sleep(max(last.wake_at.timestamp() - time.time(), 0))
        return
    await _signal(world)
    status = world.result().status
    world.demand(status != "suspended", "a signal makes the run due", status)


def check(world: World) -> None:
    runs: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for step in world.steps:
        runs[step.what, step.tool].append(step)
    calls = Journal(world.entries()).calls()
    for (what, name), steps in runs.items():
        times = f"{name} of {what} began {len(steps)} times"
        allowed = 1 + sum(approved == what for _, approved in world.approved.values())
        world.demand(len(steps) <= allowed or name == "idempotent", "a step at most once", times)
        was_finished = any(step.process.had_time_to_save(step.finished_at) for step in steps[:-1])
        world.demand(not was_finished or name == "declined", "a finished step is kept", times)
        world.demand(len({step.key for step in steps}) == 1, "a rerun keeps its key", times)
        told = {call.outcome for call in calls if call.arguments.get("what") == what}
        is_admitted = "failed" not in told and told & {"ok", "unknown"}
        world.demand(is_admitted, "a call with steps is ok or unknown", (what, told))
    keys = {step.key for step in world.steps}
    world.demand(len(keys) == len(runs), "each step has its own key", sorted(keys))
    taken = [value for (_, name), value in world.received.items() if name.endswith("signal")]
    world.demand(len(set(taken)) == len(taken), "a signal goes to one wait", taken)
