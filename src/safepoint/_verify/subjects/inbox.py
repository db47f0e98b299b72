"""The bounds and known-bad variants of the inbox machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import IllegalEvent, inbox
from safepoint.machines.inbox import MAX_BYTES, MAX_WAITING, Phase, Post, State


def bounds(deep: bool) -> Bounds:
    sizes, counts = (0, MAX_BYTES, MAX_BYTES + 1), (0, MAX_WAITING - 1, MAX_WAITING)
    events = [
        *every(Post, FLAG, sizes, range(MAX_WAITING + 2) if deep else counts, FLAG),
        inbox.Put(),
        inbox.Take(),
        inbox.Withdraw(),
        inbox.Complete(),
        inbox.Disown(),
    ]
    return Bounds("one letter, with sizes and counts on both sides of the limits", events)


variants = Variants()


@variants.add(inbox.step, breaks=inbox.leaves_only_for_cause, fix="K3")
def stopping_empties_the_queues(real: Any, state: State, event: Any) -> Any:
    if state.phase is Phase.WAITING and isinstance(event, inbox.Disown):
        return real(state, inbox.Withdraw())
    return real(state, event)


@variants.add(inbox.remove, breaks=inbox.kind_is_known_only_while_waiting)
def kind_outlasts_the_letter(real: Any, state: State, event: Any) -> Any:
    return state, real(state, event)[1]


@variants.add(inbox.step, breaks=inbox.repeated_id_changes_nothing)
def delivered_id_is_forgotten(real: Any, state: State, event: Any) -> Any:
    forgets = state.phase is Phase.DELIVERED and isinstance(event, Post)
    return real(State() if forgets else state, event)


@variants.add(inbox.step, breaks=inbox.delivered_once)
def withdrawn_letter_is_delivered(real: Any, state: State, event: Any) -> Any:
    races = state.phase is Phase.WITHDRAWN and isinstance(event, inbox.Take)
    return real(State(Phase.WAITING) if races else state, event)


@variants.add(inbox.refuse_count, breaks=inbox.admitted_within_limits)
def full_queue_drops_in_silence(real: Any, state: State, event: Any) -> Any:
    return state, ()


@variants.add(inbox.step, breaks=inbox.message_holds_completion)
def completes_over_a_message(real: Any, state: State, event: Any) -> Any:
    return (state, ()) if isinstance(event, inbox.Complete) else real(state, event)


@variants.add(inbox.refuse_size, breaks=inbox.refusal_names_its_cause)
def large_letter_is_told_of_a_full_queue(real: Any, state: State, event: Any) -> Any:
    return inbox.refuse_count(state, event)


@variants.add(inbox.decline, breaks=inbox.takes_every_event)
def lost_race_is_an_error(real: Any, state: State, event: Any) -> Any:
    raise IllegalEvent("the letter is not as the owner thought")


@variants.add(inbox.observe, breaks=inbox.reports_its_state)
def control_letter_is_reported_as_a_message(real: Any, state: State) -> Any:
    return real(state._replace(control=False))


SUBJECT = MachineSubject(inbox.MACHINE, inbox.observe, bounds, variants)
