"""Finds the guarded call that a new call repeats (H10). `guards` says which calls are guarded.

Only a tool can tell whether two spellings of its arguments give it the same values, so the driver
supplies fingerprints. Two calls are the same if they share one, or if either has none. They are
asked for only for a tool that has been guarded, and are indexed so that a look-up is no scan.
"""

from collections.abc import Iterable
from itertools import chain

from safepoint._engine.activation import Activation
from safepoint._engine.commands import Signature
from safepoint._engine.state import Call, Conversation, Guard

_IN_DOUBT = ""  # stands for the fingerprint of arguments that have none


def lacking(run: Activation, calls: Iterable[Call]) -> list[Signature]:
    """The fingerprints that are needed before these calls can be judged."""
    guarded = [call for call in calls if call.request.name in run.state.guard_log]
    needed = [(c.request.name, each) for c in guarded for each in (*c.spellings, *c.warned_of)]
    for name in dict.fromkeys(call.request.name for call in guarded):
        needed += (each for guard in _index(run, name) for each in _signatures(guard))
    return [signature for signature in dict.fromkeys(needed) if signature not in run.fingerprints]


def _signatures(guard: Guard) -> list[Signature]:
    return [(guard.name, each) for each in (guard.arguments, *guard.earlier)]


def _index(run: Activation, name: str) -> list[Guard]:
    """Index the tool's new guards as far as their fingerprints are known, and return the rest."""
    log, position = run.state.guard_log[name], run.indexed.get(name, 0)
    while position < len(log):
        signatures = _signatures(log[position])
        if not all(each in run.fingerprints for each in signatures):
            break
        for signature in signatures:
            for fingerprint in run.fingerprints[signature] or (_IN_DOUBT,):
                run.matches.setdefault((name, fingerprint), []).append(log[position])
        position += 1
    run.indexed[name] = position
    return log[position:]


def first_key(run: Activation, asker: Conversation, call: Call) -> str | None:
    """The key of the guarded call that this one repeats. Nothing may be `lacking`."""
    name = call.request.name
    if name not in run.state.guard_log:
        return None
    candidates = (guard for each in call.spellings for guard in _candidates(run, name, each))
    keys = (guard.key for guard in candidates if binds(run, guard, asker))
    if (first := next(keys, None)) is None:
        return None
    # Two equal calls were two effects, so each of two repeats stands for one of them.
    taken = {each.key for each in asker.calls if each.attempts and each is not call}
    return next((key for key in chain([first], keys) if key not in taken), first)


def was_warned(run: Activation, call: Call, key: str | None) -> bool:
    """Whether the person who edited the call had been asked about repeating that very one."""
    name = call.request.name
    return any(g.key == key for each in call.warned_of for g in _candidates(run, name, each))


def _candidates(run: Activation, name: str, arguments: str) -> Iterable[Guard]:
    fingerprints = run.fingerprints[name, arguments]
    if not fingerprints:
        return run.state.guard_log[name]
    lists = (run.matches.get((name, each), ()) for each in (*fingerprints, _IN_DOUBT))
    return (guard for guards in lists for guard in guards)


def binds(run: Activation, guard: Guard, asker: Conversation) -> bool:
    """A guard that was lifted stays in the log, and its call may since have got another key."""
    return run.state.guards.get(guard.id) == guard and guard.scope not in asker.scopes
