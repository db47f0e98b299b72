"""Finds the guarded call that a new call repeats (H10). `guards` says which calls are guarded.

Only a tool can tell whether two spellings of its arguments give it the same values, so the driver
supplies fingerprints. Two calls are the same if they share one, or if either has none. They are
asked for only for a tool that has been guarded, and are indexed so that a look-up is no scan.
"""

from collections.abc import Iterable

from safepoint._engine.activation import Activation
from safepoint._engine.commands import Signature
from safepoint._engine.state import Conversation, Guard
from safepoint._messages import ToolCall

_IN_DOUBT = ""  # stands for the fingerprint of arguments that have none


def lacking(run: Activation, calls: Iterable[ToolCall]) -> list[Signature]:
    """The fingerprints that are needed before these calls can be judged."""
    guarded = [call for call in calls if call.name in run.state.guard_log]
    needed = [(call.name, call.arguments) for call in guarded]
    for name in dict.fromkeys(call.name for call in guarded):
        needed += ((name, guard.arguments) for guard in _index(run, name))
    return [signature for signature in dict.fromkeys(needed) if signature not in run.fingerprints]


def _index(run: Activation, name: str) -> list[Guard]:
    """Index the tool's new guards as far as their fingerprints are known, and return the rest."""
    log, position = run.state.guard_log[name], run.indexed.get(name, 0)
    while position < len(log) and (name, log[position].arguments) in run.fingerprints:
        for fingerprint in run.fingerprints[name, log[position].arguments] or (_IN_DOUBT,):
            run.matches.setdefault((name, fingerprint), []).append(log[position])
        position += 1
    run.indexed[name] = position
    return log[position:]


def first_key(run: Activation, asker: Conversation, call: ToolCall) -> str | None:
    """The key of the guarded call that this one repeats. Nothing may be `lacking`."""
    log = run.state.guard_log.get(call.name)
    if log is None:
        return None
    candidates: Iterable[Guard] = log
    if fingerprints := run.fingerprints[call.name, call.arguments]:
        lists = (run.matches.get((call.name, each), ()) for each in (*fingerprints, _IN_DOUBT))
        candidates = (guard for guards in lists for guard in guards)
    return next((guard.key for guard in candidates if binds(run, guard, asker)), None)


def binds(run: Activation, guard: Guard, asker: Conversation) -> bool:
    """A guard that was lifted stays in the log, and its call may since have got another key."""
    return run.state.guards.get(guard.id) == guard and guard.scope not in asker.scopes
