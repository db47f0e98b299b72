"""The bounds and known-bad variants of the interrupt machine."""

from typing import Any

from safepoint._verify.subject import Bounds, MachineSubject
from safepoint._verify.variants import Variants
from safepoint.machines import IllegalEvent, interrupt
from safepoint.machines.interrupt import Fire, Send, State


def bounds(deep: bool) -> Bounds:
    most = 1000 if deep else 3
    events = [interrupt.Register(), Send()]
    return Bounds(f"{most} callbacks", events, lambda state: state.registered <= most)


variants = Variants()


@variants.add(interrupt.keep_and_fire, breaks=interrupt.all_or_none_have_run)
def late_callback_never_runs(real: Any, state: State, event: Any) -> Any:
    return interrupt.keep(state, event)


@variants.add(interrupt.keep_and_fire, breaks=interrupt.each_runs_once)
def late_callback_reruns_the_others(real: Any, state: State, event: Any) -> Any:
    return real(state._replace(fired=0), event)


@variants.add(interrupt.step, breaks=interrupt.sent_once)
def every_send_fires(real: Any, state: State, event: Any) -> Any:
    after, effects = real(state, event)
    return after, (Fire(0, after.fired),) if isinstance(event, Send) else effects


@variants.add(interrupt.keep_and_fire, breaks=interrupt.takes_every_event)
def late_callback_is_an_error(real: Any, state: State, event: Any) -> Any:
    raise IllegalEvent("the interrupt has been sent")


@variants.add(interrupt.observe, breaks=interrupt.reports_its_state)
def unheard_interrupt_is_reported_as_unsent(real: Any, state: State) -> Any:
    return real(state) | {"sent": state.fired > 0}


SUBJECT = MachineSubject(interrupt.MACHINE, interrupt.observe, bounds, variants)
