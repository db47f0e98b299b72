"""Which calls the repeat guard holds (H3, H11). It follows from the journal, as part of the fold.

A call is guarded while it may have acted and some agent of the run cannot know that:

- its result says that its outcome is unknown;
- it began beneath a sub-agent whose final answer never reached its parent;
- it began beneath a background child whose end has not been reported. That child and the agents
  beneath it are exempt.

A repeat runs under the first call's key, and the first two kinds of guard end when one succeeds.
A key is void if every call under it came to nothing. Another call may have done that work instead.
"""

from safepoint._engine.state import ROOT, Call, CallId, Conversation, Effect, Guard, State
from safepoint.machines.call import Outcome


def guard_run(
    state: State, agent: int | None, name: str, arguments: str, key: str, earlier: tuple[str, ...]
) -> None:
    """An edited call is guarded under each set of arguments that it has had (E3)."""
    first = state.guards.get((key, None))
    if first is not None and earlier:
        known = (first.arguments, *first.earlier)
        added = [each for each in dict.fromkeys((arguments, *earlier)) if each not in known]
        del state.guards[first.id]
        # The set from just before the first call's last edit stays last.
        agent, arguments, earlier = first.agent, first.arguments, (*added, *first.earlier)
    _add(state, Guard((key, None), name, arguments, key, None, earlier, agent))


def holding(state: State, asker: Conversation, name: str) -> tuple[Guard, ...]:
    return tuple(guard for guard in state.guard_log.get(name, ()) if binds(state, guard, asker))


def binds(state: State, guard: Guard, asker: Conversation) -> bool:
    """A guard that was lifted stays in the log, and its call may since have got another key."""
    return state.guards.get(guard.id) == guard and guard.scope not in asker.scopes


def on_mark(state: State, conversation: Conversation, call: Call) -> None:
    """A call that is not read-only is about to begin."""
    if conversation.number != ROOT:
        effect = Effect(call.request.name, call.request.arguments, call.key, False, call.earlier)
        conversation.effects[_id_of(conversation, call)] = effect
        _guard_within(state, conversation, _id_of(conversation, call), effect)


def on_withdrawal(state: State, conversation: Conversation, call: Call) -> None:
    call_id = _id_of(conversation, call)
    if not call.attempts and call_id in conversation.effects:
        del conversation.effects[call_id]
        if conversation.scopes:
            del state.guards[call_id, conversation.scopes[-1]]


def on_result(state: State, conversation: Conversation, call: Call, outcome: Outcome) -> None:
    if call.child is not None and outcome is not Outcome.OK:
        # It may have completed, in a checkpoint from just before its answer was handed over.
        guard_effects(state, state.conversations[call.child])
    if outcome is Outcome.UNKNOWN:
        name, arguments = call.request.name, call.request.arguments
        guard_run(state, conversation.number, name, arguments, call.key, call.earlier)
    elif outcome is Outcome.OK:
        state.guards.pop((call.key, None), None)
        if effect := conversation.effects.get(call_id := _id_of(conversation, call)):
            conversation.effects[call_id] = effect._replace(acted=True)
    elif came_to_nothing(conversation, call):
        state.void.add(call.key)


def came_to_nothing(conversation: Conversation, call: Call) -> bool:
    """Of one that has ended neither well nor unknown. A borrowed key may have acted before."""
    return call.key == call.own_key and _id_of(conversation, call) in conversation.effects


def on_restore(state: State, tools: set[str]) -> None:
    """These tools have been called since, which no question in the checkpoint could warn of."""
    for conversation in state.conversations.values():
        for call in conversation.open_calls():
            call.may_repeat_unasked |= call.request.name in tools


def on_child_end(state: State, child: Conversation, parent: Conversation, completed: bool) -> None:
    if parent.number != ROOT:
        parent.effects |= child.effects
    if not completed:
        guard_effects(state, child)


def guard_effects(state: State, child: Conversation) -> None:
    for call_id, effect in child.effects.items():
        state.guards.pop((call_id, child.number), None)
        guard_run(state, call_id[0], effect.name, effect.arguments, effect.key, effect.earlier)


def on_report(state: State, child: Conversation, parent: Conversation) -> None:
    """The parent now knows what a background child did, but agents further up may not."""
    for call_id, effect in child.effects.items():
        state.guards.pop((call_id, child.number), None)
        _guard_within(state, parent, call_id, effect)


def _guard_within(state: State, knower: Conversation, call_id: CallId, effect: Effect) -> None:
    if knower.scopes:
        scope = knower.scopes[-1]
        name, arguments, key, _, earlier = effect
        _add(state, Guard((call_id, scope), name, arguments, key, scope, earlier, call_id[0]))


def _add(state: State, guard: Guard) -> None:
    if guard.id not in state.guards:
        state.guards[guard.id] = guard
        state.guard_log.setdefault(guard.name, []).append(guard)


def _id_of(conversation: Conversation, call: Call) -> CallId:
    return conversation.number, conversation.replies, call.index
