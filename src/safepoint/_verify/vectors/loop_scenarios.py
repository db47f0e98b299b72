"""The events of the vectors at the level `manager`: each refusal code, grants, and resumes.

Every command states the refusal that the rules give it, or none, and `generating` holds the
manager to that. So these vectors say more than what safepoint happens to do.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from safepoint.machines.loop import MAX_RECEIPTS, Refusal
from safepoint.machines.loop_events import MAX_OBJECTIVE_BYTES


class Step(NamedTuple):
    event: dict[str, Any]
    refusal: Refusal | None = None


def _uuid(number: int) -> str:
    return f"00000000-0000-4000-8000-{number:012}"


_FIRST, _SECOND, _GRANT, _OTHER_GRANT = map(_uuid, range(901, 905))


def _event(op: str, **fields: Any) -> Step:
    return Step({"op": op, **fields})


def _activate(iterations: int = 3, rounds: int = 9) -> Step:
    return _event("activate", max_iterations=iterations, max_total_rounds=rounds)


def _grant(*actions: str, iterations: int = 3, grant_id: str = _GRANT) -> Step:
    ceilings = {"max_iterations": iterations, "max_total_rounds": 9}
    return _event("grant", grant_id=grant_id, actions=list(actions), **ceilings)


def _command(action: str, number: int, revision: int, **fields: Any) -> dict[str, Any]:
    command = {"action": action, "operation_id": _uuid(number), "expected_revision": revision}
    return {"op": "command", "command": command | fields}


def _start(number: int = 1, revision: int = 0, *, new: str = _FIRST, **fields: Any) -> Step:
    asked = {"objective": "a", "max_iterations": 3, "max_total_rounds": 9} | fields
    return Step(_command("start", number, revision, **asked) | {"new_generation": new})


def _update(number: int, revision: int, **fields: Any) -> Step:
    return Step(_command("update", number, revision, **{"generation": _FIRST} | fields))


def _stop(number: int, revision: int) -> Step:
    return Step(_command("stop", number, revision, generation=_FIRST))


def _given(step: Step, **facts: Any) -> Step:
    return Step(step.event | facts)


def _supervised(step: Step, grant_id: str = _GRANT) -> Step:
    return _given(step, sender="supervisor", grant_id=grant_id)


def _refused(step: Step, refusal: Refusal) -> Step:
    return Step(step.event, refusal)


_ROUND, _ANSWER, _COMPLETE = _event("round"), _event("answer"), _event("complete")
_REDO, _HOST_STOP = _event("round", again=True), _event("host_stop")
_STATUS = _event("command", command={"action": "status"})
_STARTED = (_activate(), _start(), _ROUND)
_TIGHTEN = _update(2, 1, max_iterations=2)


def scenarios() -> Iterator[tuple[str, list[Step]]]:
    """Each case's name and steps."""
    yield from _refusals()
    yield from _grants()
    yield from _resumes()


def _refusals() -> Iterator[tuple[str, list[Step]]]:
    yield (
        "what keeps a loop from starting",
        [
            _activate(),
            _refused(_start(max_iterations=0), Refusal.INVALID),
            _refused(_start(objective=" "), Refusal.INVALID),
            _refused(_start(colour="red"), Refusal.INVALID),
            _refused(_given(_start(), plan_mode=True, replayed_approval=True), Refusal.PLAN_MODE),
            _given(_STATUS, plan_mode=True),
            _refused(_given(_start(), replayed_approval=True), Refusal.REPLAYED_APPROVAL),
            _refused(_given(_start(revision=1), work_open=True), Refusal.WORK_OPEN),
            _refused(_stop(1, 0), Refusal.ABSENT),
            _refused(_start(revision=1), Refusal.STALE),
            _refused(_start(max_iterations=4), Refusal.OVER_BUDGET),
            _ROUND,
            _refused(_start(max_total_rounds=3), Refusal.OVER_BUDGET),
            _refused(_given(_start(), output_limit=20), Refusal.OUTPUT_TOO_LARGE),
            _given(_start(), sender="host"),
            _refused(_start(2, 1, expected_generation=_FIRST), Refusal.ALREADY_STARTED),
            _given(_STATUS, output_limit=20),
        ],
    )
    yield (
        "what keeps an update from applying",
        [
            *_STARTED,
            _refused(_update(2, 1), Refusal.INVALID),
            _refused(_update(2, 1, objective="b", generation=_SECOND), Refusal.STALE),
            _refused(_update(2, 1, max_iterations=4), Refusal.NOT_TIGHTER),
            _refused(
                _update(2, 1, objective="b", max_iterations=1), Refusal.NO_BUDGET_FOR_OBJECTIVE
            ),
            _update(2, 1, objective="b"),
            _update(2, 1, objective="b"),
            _refused(_update(2, 1, objective="c"), Refusal.CONFLICT),
            _refused(_given(_update(2, 1, objective="b"), sender="host"), Refusal.CONFLICT),
            _refused(_update(3, 2, objective="c"), Refusal.OBJECTIVE_WAITS),
            _stop(3, 2),
            _refused(_update(4, 3, objective="c"), Refusal.ALREADY_STOPPED),
            _ANSWER,
            _refused(_stop(4, 3), Refusal.NOT_RUNNING),
        ],
    )
    yield (
        "the host's stop leaves only stops and repeats",
        [
            *_STARTED,
            _HOST_STOP,
            _refused(_TIGHTEN, Refusal.HOST_STOPPED),
            _start(),
            _stop(2, 1),
            _ROUND,
            _ROUND,
            _event("round", prompted=True),
        ],
    )
    yield (
        "only the first stop has a 65th receipt",
        [
            *_STARTED,
            *(_update(n + 1, n, max_iterations=3) for n in range(1, MAX_RECEIPTS)),
            _refused(_update(65, 64, max_iterations=3), Refusal.RECEIPTS_FULL),
            _stop(65, 64),
            _refused(_stop(66, 65), Refusal.RECEIPTS_FULL),
        ],
    )
    yield (
        "two objectives that JSON makes six times as long do not fit",
        [
            _activate(),
            _start(objective="\x01" * 6000),
            _refused(
                _update(2, 1, objective="\x01" * MAX_OBJECTIVE_BYTES), Refusal.STATE_TOO_LARGE
            ),
        ],
    )


def _grants() -> Iterator[tuple[str, list[Step]]]:
    yield (
        "a grant has its actions and ceilings, until it is replaced or revoked",
        [
            *_STARTED,
            _refused(_supervised(_TIGHTEN), Refusal.NOT_GRANTED),
            _grant("update", iterations=2),
            _refused(_supervised(_stop(2, 1)), Refusal.NOT_GRANTED),
            _refused(_supervised(_update(2, 1, objective="b")), Refusal.OVER_GRANT),
            _supervised(_TIGHTEN),
            _refused(_TIGHTEN, Refusal.CONFLICT),
            _grant("stop", grant_id=_OTHER_GRANT),
            _refused(_supervised(_stop(3, 2)), Refusal.NOT_GRANTED),
            _event("revoke"),
            _refused(_supervised(_stop(3, 2), _OTHER_GRANT), Refusal.NOT_GRANTED),
            _supervised(_TIGHTEN),
        ],
    )
    yield (
        "a grant ends with its activation, and its receipts stay",
        [
            _activate(),
            _grant("start", "stop"),
            _supervised(_start()),
            _ROUND,
            _activate(),
            _refused(_supervised(_stop(2, 1)), Refusal.GRANT_EXPIRED),
            _supervised(_start()),
            _grant("stop", grant_id=_OTHER_GRANT),
            _supervised(_stop(2, 1), _OTHER_GRANT),
            _ROUND,
        ],
    )


def _resumes() -> Iterator[tuple[str, list[Step]]]:
    yield (
        "a resume adopts a live loop, and redoes one round on its old charge",
        [
            *_STARTED,
            _update(2, 1, objective="b"),
            _activate(),
            _update(2, 1, objective="b"),
            _refused(_start(3, 2, expected_generation=_FIRST), Refusal.ALREADY_STARTED),
            _REDO,
            _REDO,
            _ANSWER,
            _ROUND,
            _STATUS,
        ],
    )
    yield (
        "lower ceilings tighten the bounds, but not below what is spent",
        [*_STARTED, _ANSWER, _ROUND, _activate(0, 0), _activate(2, 5), _activate(1, 1), _ROUND],
    )
    yield (
        "the host's stop outlasts a crash",
        [*_STARTED, _HOST_STOP, _activate(), _refused(_TIGHTEN, Refusal.HOST_STOPPED), _REDO],
    )
    yield (
        "a resume retires a loop that has ended, and another may start",
        [
            _activate(),
            _start(max_iterations=1),
            _ROUND,
            _ANSWER,
            _COMPLETE,
            _activate(),
            _refused(_start(max_iterations=1), Refusal.NOT_CURRENT),
            _refused(_stop(2, 1), Refusal.NOT_CURRENT),
            _refused(_start(2, 1), Refusal.STALE),
            _start(2, 1, expected_generation=_FIRST, new=_SECOND),
            _ROUND,
        ],
    )
