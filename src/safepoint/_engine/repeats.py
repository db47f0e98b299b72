"""Finds the guarded call that a new call repeats (H10). `guards` says which calls are guarded.

Only a tool can tell whether two spellings of its arguments give it the same values, so the driver
supplies fingerprints. They are asked for only for a tool that has been guarded, and are indexed so
that a look-up is no scan.

A call surely repeats another if the two share an exact fingerprint as they run, or did just before
the policies edited them. It only may do so if they share one in another way, if either's values
cannot be compared, or if their tools share only a name. That is enough to ask a person, but not to
lend a key, for its receiver would drop a new effect.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from safepoint._engine import guards
from safepoint._engine.activation import Activation
from safepoint._engine.commands import IN_DOUBT, ROUGH, Signature
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import Call, Conversation, Guard


class Repeat(NamedTuple):
    of: Guard
    is_sure: bool
    is_taken: bool = False  # another call of the reply has its key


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
    holding = (guard for guard in _same(run, call) if guards.binds(run.state, guard, asker))
    same: Iterator[Guard]
    same = (g for g in chain(holding, offered(run, call)) if is_of_its_tool(run, g, asker))
    if void := run.state.void:  # a key that may have acted comes first
        same = iter(sorted(same, key=lambda guard: guard.key in void))
    if (first := next(same, None)) is None:
        alike = (g for g in _alike(run, name, call.spellings) if guards.binds(run.state, g, asker))
        return next((Repeat(guard, False) for guard in alike), None)
    # Two equal calls were two effects, so each of two repeats stands for one of them.
    taken = {each.key for each in asker.calls if each.attempts and each is not call}
    free = next((guard for guard in chain([first], same) if guard.key not in taken), None)
    return Repeat(free or first, True, is_taken=free is None)


def offered(run: Activation, call: Call) -> Iterator[Guard]:
    """A person who allows a repeat counts on the first key, though its guard has ended since."""
    if call.guards_when_asked:
        yield from filter(set(call.guards_when_asked).__contains__, _same(run, call))


def is_of_its_tool(run: Activation, guard: Guard, asker: Conversation) -> bool:
    """Two agents may have different tools of one name, say for two tenants."""
    if guard.agent == asker.number:
        return True
    if guard.agent is None:
        makers = run.root.rules.family()
    else:
        maker = _rules_of(run, run.state.conversations[guard.agent])
        if maker is None or not maker.has_tool(guard.name):
            return False
        makers = [maker]
    tools = (each.tools.get(guard.name) for each in (run.agents[asker.number].rules, *makers))
    own, *others = (None if tool is None else tool.source for tool in tools)
    return own is None or all(other in (own, None) for other in others)


def _rules_of(run: Activation, conversation: Conversation) -> AgentRules | None:
    rules: AgentRules | None = run.root.rules
    for member in reversed(run.state.lineage(conversation)[:-1]):
        rules = rules and rules.sub_agent(member.name)
    return rules


def is_new(run: Activation, call: Call, repeat: Repeat | None) -> bool:
    """Whether it is judged as one that has not begun. A call that came to nothing, and that a
    restore has revived, is if another has taken its place since.
    """
    if not call.attempts:
        return True
    is_replaced = repeat is not None and not (repeat.is_taken or repeat.of.key in run.state.void)
    return is_replaced and call.key in run.state.void


def key_for(run: Activation, call: Call, repeat: Repeat | None) -> str | None:
    """The key that the call's mark must name. None leaves it the one that it has."""
    if not is_new(run, call, repeat):
        return None
    if repeat is not None and repeat.is_sure:
        return repeat.of.key
    if call.key == call.own_key:  # naming it tells an auditor that the likeness was seen
        return None if repeat is None else call.own_key
    # It took another's key for a mark that was withdrawn, and may have been edited since.
    return None if any(guard.key == call.key for guard in _same(run, call)) else call.own_key


def was_warned(run: Activation, call: Call, guard: Guard) -> bool:
    """Whether the person who edited the call had been asked about repeating that very one."""
    return any(each.key == guard.key for each in _alike(run, call.request.name, call.warned_of))


def _same(run: Activation, call: Call) -> Iterator[Guard]:
    name = call.request.name
    for edits, arguments in enumerate(call.spellings):
        for each in filter(is_exact, run.fingerprints.get((name, arguments), ())):
            for guard in run.matches.get((name, each), ()):
                if had(run, guard, each, before_its_edit=edits > 0):
                    yield guard


def is_exact(fingerprint: str) -> bool:
    return fingerprint != IN_DOUBT and not fingerprint.startswith(ROUGH)


def had(run: Activation, guard: Guard, fingerprint: str, *, before_its_edit: bool) -> bool:
    """Whether the guarded call had this fingerprint as it ran, or just before its last edit."""
    sets = guard.earlier[-1:] if before_its_edit else (guard.arguments,)
    return any(fingerprint in run.fingerprints[guard.name, each] for each in sets)


def _alike(run: Activation, name: str, spellings: Iterable[str]) -> Iterator[Guard]:
    """Those that are the same as one of these, or may be."""
    for arguments in spellings:
        fingerprints = run.fingerprints[name, arguments]
        for each in (*fingerprints, IN_DOUBT):
            yield from run.matches.get((name, each), ())
        if IN_DOUBT in fingerprints:
            yield from run.state.guard_log[name]
