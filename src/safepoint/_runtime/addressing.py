"""A cancel addressed to a sub-agent that is not running at that moment (T5).

It may be about to start, or be waiting for an answer. Either way it is at a safe point.
"""

from typing import TYPE_CHECKING

from safepoint._runtime.cancelling import Demand
from safepoint._runtime.control import CancelHandle, Control
from safepoint._runtime.conversation import Conversation
from safepoint._runtime.runner import Runner
from safepoint._runtime.scribe import Scribe

if TYPE_CHECKING:
    from safepoint._runtime.activation import Activation


def cancel_idle(activation: "Activation", talk: Conversation, request: Demand) -> CancelHandle:
    """Safe from any thread."""
    proxy = Control(0)
    if talk.end is not None or activation.signals.has_ended:
        proxy.mark_ended()
        return proxy.request(request)
    proxy.chores = chores = activation.signals.chores
    handle = proxy.request(request._replace(timeout=None))

    def cancel() -> None:
        live = activation.controls.get(talk.address)
        passed_on = None if live is None else live.request(request)
        ends_here = live is None and talk.end is None and not activation.signals.ending
        if ends_here:
            text = "The sub-agent was stopped before it finished, by a cancel."
            Scribe(activation.journal, talk).end_child("cancelled", text)
            activation.has_freed_a_call = True
            activation.root.each(Runner.forget_ended_children)
        number = activation.journal.added

        async def resolve() -> None:
            stopped = False
            try:
                if passed_on is not None:
                    stopped = await passed_on.wait() != "already_ended"
                elif ends_here:
                    await activation.journal.save(number)
                    stopped = activation.journal.durable >= number
            finally:
                proxy.end(stopped)

        proxy.loop.spawn(resolve)

    chores.post(cancel)
    return handle
