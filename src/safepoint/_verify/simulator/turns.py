"""Holds the moments at which bodies began and ended against their turns and timeouts (E1, E2)."""

from itertools import combinations

from safepoint._verify.simulator.records import Journal
from safepoint._verify.simulator.scripted import TOOLS
from safepoint._verify.simulator.world import Attempt, World

MAX_PARALLEL = 2
_INSTANT = 1e-6


def check_turns(world: World) -> None:
    """For a scenario in which the root makes all its calls in one reply."""
    for attempt in world.attempts:
        together = [attempt, *attempt.beside]
        names = [each.what for each in together]
        world.demand(len(together) <= MAX_PARALLEL, "no more bodies than slots", names)
        is_shared = attempt.beside and any(map(_is_sequential, together))
        world.demand(not is_shared, "a sequential call runs alone", names)
    # An owner that has lost the run may still begin what it had marked.
    attempts = [attempt for attempt in world.attempts if not attempt.process.deposed]
    for first, second in combinations(attempts, 2):
        if first.what <= second.what:
            continue
        pair = f"{first.what} began before {second.what}"
        is_ordered = _is_sequential(first) or _is_sequential(second)
        world.demand(not is_ordered, "a sequential call keeps its place", pair)
        overtook = first.process is second.process and first.began_at < second.began_at
        world.demand(not overtook, "calls begin in order", pair)
    begun = {attempt.what for attempt in world.attempts}
    unknown = [call for call in Journal(world.entries()).calls() if call.outcome == "unknown"]
    needless = [call for call in unknown if call.arguments["what"] not in begun]
    cut_off = sum(not process.could_save for process in world.processes)
    world.demand(len(needless) <= MAX_PARALLEL * cut_off, "a call is marked in its turn", needless)


def _is_sequential(attempt: Attempt) -> bool:
    return bool(TOOLS[attempt.tool].sequential)


def check_timeouts(world: World) -> None:
    for attempt in world.attempts:
        timeout = TOOLS[attempt.tool].timeout
        if timeout is None:
            continue
        took = attempt.left_at - attempt.began_at
        detail = f"{attempt.what} took {took:.3f} s"
        world.demand(took < timeout + _INSTANT, "a timeout cuts its call", detail)
        had_it_all = attempt.finished_at is not None or took > timeout - _INSTANT
        world.demand(had_it_all or world.struck.total(), "an attempt has its whole time", detail)
