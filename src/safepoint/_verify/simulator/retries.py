"""Models that fail and stall, and what must hold of the attempts that follow (E4)."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from types import SimpleNamespace

import safepoint as sp
from safepoint._verify.simulator.scripted import SLOW, Item, Reply, ScriptedModel
from safepoint._verify.simulator.world import ModelCall, World

_ATTEMPTS, _BACKOFF, _STALL, _RETRY_AFTER = 2, 0.008, 0.02, 0.03
_LEAST_BACKOFF = 0.75 * _BACKOFF  # runs are spread over its last quarter
_INSTANT = 1e-6
_FALLBACK = "fallback"
_OF_A_FAILED_REPLY = "discarded"


class _RateLimit(Exception):
    status_code = 429
    response = SimpleNamespace(status_code=429, headers={"retry-after": str(_RETRY_AFTER)})


class FlakyModel(ScriptedModel):
    """In each process the root's first reply breaks off, then stalls. Others are limited once."""

    def mishaps(self, call: ModelCall) -> Iterator[Item | float | Exception]:
        process = call.process
        place = (process, call.task, call.place)
        tries = sum((c.process, c.task, c.place) == place for c in process.world.model_calls)
        is_first = call.place == 0 and "/" not in call.task
        if tries == 1:
            yield sp.ToolCall("", "write", f'{{"what": "{_OF_A_FAILED_REPLY}"}}')
            call.retry_after = 0 if is_first else _RETRY_AFTER
            yield ConnectionError("reset") if is_first else _RateLimit()
        if tries == 2 and is_first:
            call.stalled_at = process.world.loop.now()
            call.failed_at = call.stalled_at + _STALL
            for _ in range(10):
                yield _STALL * 0.7
                yield sp.TextDelta("")  # a keep-alive
            yield SLOW


def retry_for(script: tuple[Reply, ...]) -> sp.Retry:
    fallback = ScriptedModel(*script)
    fallback.name = _FALLBACK
    return sp.Retry(attempts=_ATTEMPTS, backoff=_BACKOFF, stall=_STALL, fallback=[fallback])


def check(world: World) -> None:
    ran = [attempt.what for attempt in world.attempts]
    world.demand(_OF_A_FAILED_REPLY not in ran, "no call of a failed reply runs", ran)
    series: dict[object, list[ModelCall]] = defaultdict(list)
    for call in world.model_calls:
        series[call.process, call.task].append(call)
        if call.stalled_at is not None:
            silence = call.left_at - call.stalled_at
            world.demand(silence < _STALL + _INSTANT, "a stall is cut", f"{silence:.3f} s")
    for calls in series.values():
        _check_series(world, calls)


def _check_series(world: World, calls: list[ModelCall]) -> None:
    """The model calls of one conversation in one process."""
    models = (ScriptedModel.name,) if "/" in calls[0].task else (ScriptedModel.name, _FALLBACK)
    failures = 0
    for before, call in pairwise(calls):
        failures = failures + 1 if _has_failed(before) else 0
        if failures:
            if any(abs(before.left_at - cut) < _INSTANT for cut in world.cuts):
                return  # the failure counts only if it came before the cut, and they tie
            _check_retry(world, before, call)
        due = models[failures // _ATTEMPTS :][:1]
        world.demand((call.model,) == due, "each model has its attempts", call.mark)


def _has_failed(call: ModelCall) -> bool:
    return call.left_at > call.failed_at - _INSTANT


def _check_retry(world: World, failed: ModelCall, call: ModelCall) -> None:
    world.demand(not call.is_after_a_cancel, "a backoff is a safe point", call.mark)
    if call.model == failed.model and failed.stalled_at is None:
        waited, least = call.began_at - failed.left_at, max(_LEAST_BACKOFF, failed.retry_after)
        world.demand(waited > least - _INSTANT, "a backoff is kept", f"{waited:.3f} s")
