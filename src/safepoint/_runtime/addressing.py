"""A cancel addressed to a sub-agent that is not running at that moment (T5).

It may be about to start, or be waiting for an answer. Either way it is at a safe point.
"""

from typing import TYPE_CHECKING

from safepoint._engine.requests import Demand
from safepoint._runtime.control import CancelHandle, Control
from safepoint._runtime.conversation import Conversation
from safepoint._runtime.runner import Runner
from safepoint._runtime.scribe import Scribe
from safepoint.machines.cancel import CancelOutcome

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

    async def cancel() -> None:
        stopped = False
        try:
            stopped = await _cancel(activation, talk, request)
        finally:
            proxy.end(stopped)

    chores.post(lambda: proxy.loop.spawn(cancel))
    return handle


async def _cancel(activation: "Activation", talk: Conversation, request: Demand) -> bool:
    if not await activation.goes_on() or talk.end is not None:
        return False
    if (live := activation.controls.get(talk.address)) is not None:
        return await live.request(request).wait() is not CancelOutcome.ALREADY_ENDED
    journal = activation.journal
    text = "The sub-agent was stopped before it finished, by a cancel."
    Scribe(journal, talk).end_child("cancelled", text)
    activation.has_freed_a_call = True
    activation.root.each(Runner.forget_ended_children)
    number = journal.added
    await journal.save(number)
    return journal.durable >= number
