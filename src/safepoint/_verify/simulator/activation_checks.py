"""What must hold as soon as an activation's host has left its block."""

import anyio

import safepoint as sp
from safepoint._verify.simulator import internals
from safepoint._verify.simulator.records import Journal
from safepoint._verify.simulator.scripted import COUNT_CHANGED, SLOW
from safepoint._verify.simulator.store import WRITE_FAULTS
from safepoint._verify.simulator.world import Process

_PROMPT_STOP = SLOW / 3
_ERRORS = {"model-error", *WRITE_FAULTS}
_OTHER_REASONS = ("pause", "wait", "hook", "max_rounds")


async def check_activation(process: Process, run: sp.Run, raised: BaseException | None) -> None:
    """`raised` is what the block raised. A cancelled host gets nothing, whatever went wrong."""
    world = process.world
    _check_error(process, raised)
    if process.write_failed and not process.host_cancelled:
        world.demand(raised is not None, "a failed save is raised", process.name)
    world.demand(not process.in_flight, "no task is left", "a stream or a tool outlives the end")
    with anyio.move_on_after(1e-6) as waiting:
        outcomes = {await handle.wait() for handle in list(process.handles)}
        world.demand(len(outcomes) < 2, "handles agree", outcomes)
        try:
            events: list[object] = [event async for event in run.events(children=True)]
        except sp.Refused:  # it never opened
            return
        process.discarded = [e.text for e in events if isinstance(e, sp.ReplyDiscarded)]
        result = None
        try:
            result = await run.wait()
        except Exception as error:
            process.failure = error
            _check_error(process, error)
            _check_after_error(process, error)
        _check_stop(process, outcomes, result)
        _check_end(process, run, events, result)
    world.demand(not waiting.cancelled_caught, "the end is told", "a handle or a reader waits on")


def _check_error(process: Process, error: BaseException | None) -> None:
    lost = process.deposed and isinstance(error, sp.OwnershipLost)
    injected = error in process.errors or (error is not None and error.__cause__ in process.errors)
    collided = isinstance(error, ValueError) and COUNT_CHANGED in str(error)
    expected = error is None or injected or lost or collided
    process.world.demand(expected, "no unexpected exception", repr(error))


def _check_after_error(process: Process, error: BaseException) -> None:
    """Streams are aborted and nothing begins, but tools finish unless something else stops them."""
    world, moment = process.world, process.errors.get(error)
    if moment is not None:
        went_on = process.last_progress - moment
        world.demand(went_on <= 0, "an error stops all streams", f"one went on for {went_on:.3f} s")
        if set(+world.struck) <= _ERRORS and not world.has_timeouts:
            world.demand(error not in process.cut_after, "tools finish after an error", repr(error))


def _check_stop(
    process: Process, outcomes: set[sp.CancelOutcome], result: sp.Result | None
) -> None:
    world = process.world
    world.demand(len(process.interrupts) < 2, "one interrupt", process.interrupts)
    for moment in process.interrupts:
        took = world.loop.now() - moment
        world.demand(took < _PROMPT_STOP, "the interrupt is prompt", f"{took:.3f} s")
    extra = process.calls_since_cancel
    world.demand(extra < 2, "a cancel stops at a safe point", f"{extra} more model calls")
    if result is not None and outcomes:
        paused = result.suspension is not None and result.suspension.reason == "pause"
        stopped = paused or result.status is sp.Status.CANCELLED
        late = outcomes == {sp.CancelOutcome.ALREADY_ENDED}
        world.demand(stopped != late, "handles tell the truth", (outcomes, result.status))


def _check_end(
    process: Process, run: sp.Run, events: list[object], result: sp.Result | None
) -> None:
    world = process.world
    entries = world.entries()[: process.length]
    journal = Journal(entries)
    status = sp.Status.FAILED if result is None else result.status
    ends = [event for event in events if isinstance(event, sp.RunEnded)]
    world.demand(ends == events[-1:] == [sp.RunEnded(status)], "one end, and it is last", ends)
    if result is not None and result.suspension is not None:
        reason = result.suspension.reason
        fits = bool(result.questions) if reason == "question" else reason in _OTHER_REASONS
        world.demand(fits, "a suspension has its reason", result.suspension)
    still_open = [[], *(list(child.address) for child in journal.open_children())]
    for address in (journal.end or {}).get("cancel", {}).get("addresses", ()):
        world.demand(address in still_open, "a cancel names the places that it stopped", address)
    if result is None and (process.deposed or process.write_in_doubt is not None):
        return  # it could not know what the store holds
    world.demand(journal.end is not None, "one end, and it is saved", status)
    saved = sum(call.result is not None for call in journal.calls())
    saved -= sum(call.result is not None for call in Journal(entries[: process.first]).calls())
    told = sum(isinstance(event, sp.ToolFinished) for event in events)
    world.demand(told == saved, "each result is told before the end", f"{told} of {saved}")
    differences = internals.differences_from_fold(run, entries)
    world.demand(not differences, "the journal folds to the live state", differences[:1])
    if result is not None and len(entries) == len(world.entries()):
        stored = world.result()
        world.demand(result == stored, "the host's result is the stored one", (result, stored))
