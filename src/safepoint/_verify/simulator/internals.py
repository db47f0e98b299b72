"""The two things that the simulator cannot get through the public API."""

from collections.abc import Iterator, Sequence
from typing import Any

import safepoint as sp
from safepoint._engine.ledger import Ledger, load
from safepoint._engine.requests import SAFE_POINTS, demand
from safepoint._runtime.conversation import Call, Conversation


def request_pause(run: sp.Run, timeout: float | None) -> sp.CancelHandle:
    """Make the request of `run.pause` at this very step, without waiting for it."""
    asked = demand(SAFE_POINTS, timeout, recursive=True, cancels=False)
    return run._activation.request(asked, ())


def differences_from_fold(run: sp.Run, entries: Sequence[bytes]) -> list[object]:
    """Where the live state of an ended activation is not the fold of these stored entries."""
    activation = run._activation
    live, folded = _fields(activation.ledger), _fields(load(entries, run.run_id))
    found: list[object] = [pair for pair in zip(live, folded, strict=False) if pair[0] != pair[1]]
    if activation.journal.durable != activation.journal.added:
        found.append("some records were never saved")
    return found


def _fields(ledger: Ledger) -> Iterator[tuple[str, object]]:
    """All that a resume would go on from, so that a new field is compared too."""
    ledger.recover()
    yield from ((name, _plain(value)) for name, value in vars(ledger).items())
    for conversation in ledger.conversations:
        yield from ((name, _plain(getattr(conversation, name))) for name in Conversation.__slots__)
        for call in conversation.calls:
            yield from ((name, _plain(getattr(call, name))) for name in Call.__slots__)


def _plain(value: Any) -> object:
    kind = type(value)
    if kind is Conversation:
        return value.number
    if kind is Call:
        return value.index
    if kind is list or kind is tuple:
        return [_plain(item) for item in value]
    return {key: _plain(item) for key, item in value.items()} if kind is dict else value
