"""What may happen between any two steps of the scheduler. Each says whether it found a target."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from safepoint import Mode, Refused, Run, StoreError
from safepoint._verify.simulator import internals, run_checks, steps
from safepoint._verify.simulator.loop import at_once
from safepoint._verify.simulator.records import Journal
from safepoint._verify.simulator.scripted import TOOLS
from safepoint._verify.simulator.world import RUN_ID, Process, World

StepFault = Callable[[World, Process], bool]

_TIMEOUT = 0.003
_EITHER = Mode.AFTER_MODEL | Mode.AFTER_TOOLS


def _cancel(
    mode: Mode, recursive: bool, timeout: float | None, world: World, process: Process
) -> bool:
    if process.run is None:
        return False
    process.handles.append(process.run.cancel(mode, timeout=timeout, recursive=recursive))
    return process.handles[-1].contributed


def _pause(timeout: float | None, world: World, process: Process) -> bool:
    run = process.run
    if run is None or not process.entered:
        return False

    async def pause() -> None:
        with suppress(StoreError):
            await run.pause(timeout=timeout)

    # The task starts a few steps on, so its request is also made here, at this very step.
    process.handles.append(internals.request_pause(run, timeout))
    world.loop.spawn(pause)
    return process.handles[-1].contributed


def _cancel_child(mode: Mode, recursive: bool, world: World, process: Process) -> bool:
    run = process.run
    if run is None or not process.entered:
        return False
    addresses = _child_addresses(world, process)
    world.random.shuffle(addresses)
    for address in addresses:
        with suppress(Refused):  # that child has not started yet
            handle = run.cancel(mode, recursive=recursive, address=address)
            world.note(f"the child is {'/'.join(address)}")
            world.loop.spawn(handle.wait)
            world.closes_calls = True
            return handle.contributed
    return False


def _child_addresses(world: World, process: Process) -> list[tuple[str, ...]]:
    """The unfinished children: saved, being saved, or perhaps started and not yet in a write."""
    assert process.last_write is not None
    position, entry = process.last_write
    journal = Journal([*world.entries()[:position], entry])
    return [child.address for child in journal.open_children()] + [
        journal.next_address(parent, call)
        for parent in journal.conversations
        for call in parent.open_calls()
        if call.child is None and call.name not in TOOLS
    ]


def _cancel_task(world: World, process: Process) -> bool:
    process.cancel_host()
    return not process.ended


def _cancel_task_natively(world: World, process: Process) -> bool:
    """asyncio's own cancellation, which goes through every shield."""
    if process.task is None or process.ended:
        return False
    process.host_cancelled = True
    return process.task.cancel()


def _cancel_from_outside(world: World, process: Process) -> bool:
    if world.stored() is None:
        return False
    world.loop.spawn(partial(world.outsider.cancel, RUN_ID))
    return not process.ended


def _send(queue: str, interrupt: bool, delay: float, world: World, process: Process) -> bool:
    if world.stored() is None:
        return False
    text = f"{queue} {world.loop.steps}.{len(world.accepted[queue])}"
    world.notice_delay = delay
    if queue == "steer":
        at_once(world.outsider.steer(RUN_ID, text, interrupt=interrupt))
    else:
        at_once(world.outsider.follow_up(RUN_ID, text))
    world.notice_delay = 0
    world.accepted[queue].append(text)
    world.closes_calls |= interrupt
    world.cuts += [world.loop.now() + delay] * interrupt
    return True


def _signal(world: World, process: Process) -> bool:
    if world.stored() is None:
        return False
    steps.send_signal(world)
    return True


def _withdraw(world: World, process: Process) -> bool:
    waiting = [] if world.stored() is None else at_once(world.outsider.waiting(RUN_ID))
    if not waiting:
        return False
    message = world.random.choice(waiting)
    world.withdrawn.add(str(message.text))
    return at_once(world.outsider.withdraw(RUN_ID, message.id))


def _inspect(world: World, process: Process) -> bool:
    if process.run is not None and process.entered:
        process.run.state.model_dump_json()
    if world.stored() is None:
        return False
    world.loop.spawn(
        partial(run_checks.check_checkpoint, world, at_once(world.outsider.checkpoint(RUN_ID)))
    )
    return True


def _as_host(
    act: Callable[[Process, Run], Awaitable[None]], world: World, process: Process
) -> bool:
    """The host calls one of its run's methods, from another task."""
    run = process.run
    if run is None or not process.entered or process.ended:
        return False

    async def call() -> None:
        with suppress(StoreError):
            await act(process, run)

    world.loop.spawn(call)
    return True


async def _set_state(process: Process, run: Run) -> None:
    world, count = process.world, process.world.loop.steps
    try:
        await run.set_state(memory={"compression_events_count": count})
    except Refused:
        await run_checks.check_is_over(process, "set_state was refused")
    else:
        saved = (await world.outsider.state(RUN_ID)).memory.compression_events_count
        world.demand(saved >= count, "what the host is told is saved is saved", "set_state")


async def _stop_loop(process: Process, run: Run) -> None:
    process.world.facts["stopped"] = True
    await run.stop_loop()
    records = Journal(process.world.entries()).records
    if {"k": "loop", "event": {"op": "host_stop"}} not in records:
        await run_checks.check_is_over(process, "stop_loop did nothing")


def _fail_model(world: World, process: Process) -> bool:
    process.model_fails = True
    return not process.ended


def _crash(world: World, process: Process) -> bool:
    if process.ended or process.dead:
        return False
    process.dead = True
    process.cut_off()
    world.end_lease(process)
    process.cancel_host()
    process.gone.set()
    return True


def _lose_lease(told: bool, world: World, process: Process) -> bool:
    if process.ended or process.watcher is None or process.gone.is_set():
        return False
    process.deposed = True
    process.cut_off()
    world.end_lease(process)
    if told:
        process.watcher(None)
    process.gone.set()
    return True


STEP_FAULTS: dict[str, StepFault] = {
    "cancel": partial(_cancel, Mode.IMMEDIATE, False, None),
    "cancel-recursive": partial(_cancel, Mode.IMMEDIATE, True, None),
    "after-model": partial(_cancel, Mode.AFTER_MODEL, False, None),
    "after-model-recursive": partial(_cancel, Mode.AFTER_MODEL, True, None),
    "after-tools": partial(_cancel, Mode.AFTER_TOOLS, False, None),
    "after-tools-recursive": partial(_cancel, Mode.AFTER_TOOLS, True, None),
    "timeout": partial(_cancel, _EITHER, False, _TIMEOUT),
    "timeout-recursive": partial(_cancel, _EITHER, True, _TIMEOUT),
    "pause": partial(_pause, None),
    "pause-timeout": partial(_pause, _TIMEOUT),
    "cancel-child": partial(_cancel_child, Mode.IMMEDIATE, False),
    "child-after-model": partial(_cancel_child, Mode.AFTER_MODEL, True),
    "cancel-task": _cancel_task,
    "cancel-task-natively": _cancel_task_natively,
    "cancel-from-outside": _cancel_from_outside,
    "steer": partial(_send, "steer", False, 0),
    "steer-interrupt": partial(_send, "steer", True, 0),
    "follow-up": partial(_send, "follow_up", False, 0),
    "steer-heard-late": partial(_send, "steer", True, 0.01),
    "withdraw": _withdraw,
    "inspect": _inspect,
    "set-state": partial(_as_host, _set_state),
    "stop-loop": partial(_as_host, _stop_loop),
    "model-error": _fail_model,
    "crash": _crash,
    "lease-lost": partial(_lose_lease, False),
    "lease-lost-told": partial(_lose_lease, True),
    "signal": _signal,
}
