"""The bounds and known-bad variants of the ownership machine."""

from typing import Any

from safepoint._verify.subject import FLAG, Bounds, MachineSubject, every
from safepoint._verify.variants import Variants
from safepoint.machines import IllegalEvent, ownership
from safepoint.machines.ownership import Acquire, Phase, State


def bounds(deep: bool) -> Bounds:
    most, latest = (12, 8) if deep else (3, 2)
    tokens, times, ends = range(most + 1), range(latest), range(latest + 2)
    events = [
        *every(Acquire, FLAG, FLAG, (0, 1), range(3), times),
        *every(ownership.Renew, tokens, ends),
        *every(ownership.Save, tokens),
        *every(ownership.Release, tokens),
        *every(ownership.Address, tokens, FLAG),
        ownership.Die(),
        *every(ownership.Tick, ends),
    ]
    text = f"tokens 0..{most}, leases 0..2, times 0..{ends[-1]}"
    return Bounds(text, events, lambda state: state.token <= most)


variants = Variants()


@variants.add(ownership.disown, breaks=ownership.only_a_lease_expires)
def next_lock_inherits_the_expiry(real: Any, state: State, event: Any) -> Any:
    return state, real(state, event)[1]


@variants.add(ownership.step, breaks=ownership.one_owner)
def resume_takes_over_a_live_owner(real: Any, state: State, event: Any) -> Any:
    return real(State(token=state.token) if isinstance(event, Acquire) else state, event)


@variants.add(ownership.grant_lock, breaks=ownership.tokens_only_rise)
def deleted_runs_token_is_reused(real: Any, state: State, event: Acquire) -> Any:
    return real(state, event._replace(floor=0))


@variants.add(ownership.is_owner, breaks=ownership.only_the_owner_writes)
def old_token_still_writes(real: Any, state: State, event: Any) -> Any:
    return 0 < event.token <= state.token


@variants.add(ownership.step, breaks=ownership.lost_only_for_cause)
def slow_owner_loses_its_lock(real: Any, state: State, event: Any) -> Any:
    slow = state.phase is Phase.LOCKED and isinstance(event, ownership.Tick)
    return real(state, ownership.Die() if slow else event)


@variants.add(ownership.extend, breaks=ownership.lease_lasts_as_asked)
def late_renewal_shortens_the_lease(real: Any, state: State, event: Any) -> Any:
    return state._replace(expires=event.until), ()


@variants.add(ownership.names_the_activation, breaks=ownership.reaches_one_activation)
def cancel_hits_a_later_activation(real: Any, state: State, event: Any) -> Any:
    return event.active and 0 < event.token <= state.token


@variants.add(ownership.refuse_unknown, breaks=ownership.refusal_names_its_cause)
def unknown_run_is_called_busy(real: Any, state: State, event: Any) -> Any:
    return ownership.refuse_busy(state, event)


@variants.add(ownership.fence, breaks=ownership.takes_every_event)
def stale_write_is_an_error(real: Any, state: State, event: Any) -> Any:
    raise IllegalEvent("this token is not the owner's")


@variants.add(ownership.owner, breaks=ownership.reports_its_state)
def last_owner_seems_alive(real: Any, state: State) -> Any:
    return state.token or None


SUBJECT = MachineSubject(ownership.MACHINE, ownership.observe, bounds, variants)
