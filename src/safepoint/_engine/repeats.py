"""Finds the guarded call that a new call repeats (H10). `guards` says which calls are guarded.

Only a tool can tell whether two spellings of its arguments give it the same values, so the driver
supplies fingerprints. They are asked for only for a tool that has been guarded, and are indexed so
that a look-up is no scan.

Two calls are surely the same if they share one. If the values of either cannot be compared, they
may be. That is enough to ask a person, but not to lend a key: its receiver would drop a new effect.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from safepoint._engine.activation import Activation
from safepoint._engine.commands import IN_DOUBT, Signature
from safepoint._engine.state import Call, Conversation, Guard


class Repeat(NamedTuple):
    of: Guard
    is_sure: bool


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
            for fingerprint in run.fingerprints[signature]:
                run.matches.setdefault((name, fingerprint), []).append(log[position])
        position += 1
    run.indexed[name] = position
    return log[position:]


def find(run: Activation, asker: Conversation, call: Call) -> Repeat | None:
    """The guarded call that this one repeats, or may repeat. Nothing may be `lacking`."""
    name = call.request.name
    if name not in run.state.guard_log:
        return None
    same = (guard for guard in _same(run, name, call.spellings) if binds(run, guard, asker))
    if (first := next(same, None)) is None:
        others = _incomparable(run, name, call.spellings)
        return next((Repeat(guard, False) for guard in others if binds(run, guard, asker)), None)
    # Two equal calls were two effects, so each of two repeats stands for one of them.
    taken = {each.key for each in asker.calls if each.attempts and each is not call}
    return Repeat(next((g for g in chain([first], same) if g.key not in taken), first), True)


def key_for(run: Activation, call: Call, repeat: Repeat | None) -> str | None:
    """The key that the call's mark must name. None leaves it the one that it has."""
    if call.attempts:
        return None
    if repeat is not None and repeat.is_sure:
        return repeat.of.key
    if call.key == call.own_key:
        return None
    # It took another's key for a mark that was withdrawn, and may have been edited since.
    same = _same(run, call.request.name, call.spellings)
    return None if any(guard.key == call.key for guard in same) else call.own_key


def was_warned(run: Activation, call: Call, guard: Guard) -> bool:
    """Whether the person who edited the call had been asked about repeating that very one."""
    asked = (run, call.request.name, call.warned_of)
    return any(each.key == guard.key for each in chain(_same(*asked), _incomparable(*asked)))


def _same(run: Activation, name: str, spellings: Iterable[str]) -> Iterator[Guard]:
    for arguments in spellings:
        for fingerprint in run.fingerprints.get((name, arguments), ()):
            if fingerprint != IN_DOUBT:
                yield from run.matches.get((name, fingerprint), ())


def _incomparable(run: Activation, name: str, spellings: Iterable[str]) -> Iterator[Guard]:
    for arguments in spellings:
        if IN_DOUBT in run.fingerprints[name, arguments]:
            yield from run.state.guard_log[name]
        else:
            yield from run.matches.get((name, IN_DOUBT), ())


def binds(run: Activation, guard: Guard, asker: Conversation) -> bool:
    """A guard that was lifted stays in the log, and its call may since have got another key."""
    return run.state.guards.get(guard.id) == guard and guard.scope not in asker.scopes
