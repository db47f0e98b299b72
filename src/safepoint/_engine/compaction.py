"""Decides when the view is shortened: ahead of a limit, or after a refusal of its size (M2, M3).

The driver measures the view and makes the shorter one. Only the saved record changes it.
"""

from safepoint._engine import fold, hooks, recording, retries, stopping, usage
from safepoint._engine.activation import Activation, Activity, Agent
from safepoint._engine.commands import Compact, Measure
from safepoint._engine.inputs import Compacted, Measured, Replied
from safepoint._journal import records
from safepoint.machines import latch, turn

OVERFLOWS_IN_A_ROW = 3
HALVINGS = 5  # of what a summary is made from, while its own request is too long


def measure(run: Activation, agent: Agent) -> None:
    agent.activity = Activity.CHECKING
    run.commands.append(Measure(agent.number, _keep(agent), agent.recovers))


def _keep(agent: Agent) -> int:
    """How many of the last messages to keep. It is halved after each further refusal."""
    rules = agent.rules.compact
    keep = 0 if rules is None else rules.keep
    return keep >> (agent.overflows - 1) if agent.recovers else keep


def may_recover(agent: Agent, reply: Replied) -> bool:
    has_a_view = agent.rules.session is None  # another's loop makes its own requests
    return has_a_view and reply.failure.too_long and agent.overflows < OVERFLOWS_IN_A_ROW


def on_overflow(run: Activation, agent: Agent, error: BaseException) -> None:
    agent.overflows += 1
    agent.refusal, agent.recovers = error, True
    measure(run, agent)


def on_measured(run: Activation, size: Measured) -> None:
    agent = run.agents[size.agent]
    agent.activity, agent.is_measured = None, True
    if agent.refusal is None:
        agent.compacts = is_due(agent, size)
    else:
        recover(run, agent, size, agent.refusal)
    run.wake(agent)


def is_due(agent: Agent, size: Measured) -> bool:
    """A summary of less than a quarter of the view would be paid for again in every round."""
    rules = agent.rules.compact
    assert rules is not None
    if rules.at_tokens is None:
        return True  # the user's function judges for itself
    return size.tokens >= rules.at_tokens and 4 * size.droppable >= size.view > 0


def recover(run: Activation, agent: Agent, size: Measured, refusal: BaseException) -> None:
    """A request that nothing can shorten would be refused again, so its error stands."""
    rules, clips = agent.rules.compact, size.clipped < size.view
    can_compact = rules is not None and (rules.at_tokens is None or size.droppable > 0)
    agent.compacts = can_compact and 2 * (size.clipped + size.fixed) > size.view + size.fixed
    is_last_resort = not (clips or agent.compacts) or agent.overflows == OVERFLOWS_IN_A_ROW
    drops_media = size.has_media and is_last_resort
    agent.recovers, agent.has_media = agent.compacts, agent.compacts and size.has_media
    if clips or drops_media or not agent.compacts:
        agent.refusal = None
    if clips or drops_media or agent.compacts:
        recording.add(run, records.overflow(agent.number, run.now.wall, drops_media))
    else:
        stopping.fail_model(run, agent, refusal)


def calls_a_model(agent: Agent) -> bool:
    return agent.rules.compact is not None and agent.rules.compact.at_tokens is not None


def offer(run: Activation, agent: Agent) -> None:
    agent.activity = Activity.OFFERING
    call = (agent.number, agent.model, retries.fallback(agent), agent.retry)
    run.commands.append(Compact(*call, _keep(agent), agent.recovers, agent.halvings))


def begin(run: Activation, agent: Agent) -> None:
    agent.activity, agent.cut = Activity.STREAMING, False
    if agent.hook_owners:
        if calls_a_model(agent):
            hooks.tell_latches(run, agent, latch.Reserve())
        hooks.release(run, agent)


def on_compacted(run: Activation, done: Compacted) -> None:
    agent = run.agents[done.agent]
    was_aborted, agent.activity, agent.aborted, agent.cut = agent.aborted, None, False, False
    if done.call is not None:
        count(run, agent, done.call)
    if done.is_whole:
        record_view(run, agent, done)
    elif done.error is not None and not was_aborted:
        on_error(run, agent, done, done.error)
    run.wake(agent)


def count(run: Activation, agent: Agent, call: Replied) -> None:
    assert agent.rules.compact is not None
    by = retries.fallback_model(agent) or agent.rules.compact.model or agent.conversation.model
    counts, estimated = usage.of(call, sum(len(p) for p in call.parts if isinstance(p, str)))
    billing = getattr(call.usage, "billing", None)
    recording.add(run, records.summary(agent.number, by, counts, estimated, billing))
    if agent.hook_owners:
        hooks.tell_latches(run, agent, latch.Count())


def record_view(run: Activation, agent: Agent, done: Compacted) -> None:
    """A summary shares its write with its usage, so one that was paid for is not made again."""
    refusal, agent.refusal = agent.refusal, None
    agent.compacts = agent.recovers = False
    agent.summary_failures = agent.halvings = 0
    if done.messages is not None:
        recording.add_media(run, done.media)
        recording.add(run, records.view(agent.number, run.now.wall, done.messages))
    elif refusal is not None and agent.has_media:
        recording.add(run, records.overflow(agent.number, run.now.wall, drops_media=True))
    elif refusal is not None:
        stopping.fail_model(run, agent, refusal)
    agent.has_media = False


def on_error(run: Activation, agent: Agent, done: Compacted, error: BaseException) -> None:
    if done.call is None:  # the user's function has raised
        stopping.fail(run, error)
    elif done.call.failure.too_long and agent.halvings < HALVINGS:
        agent.halvings += 1
    elif (spent := retries.next_attempt(agent, done.call.failure)) is not None:
        # Like a reply that broke off, this leaves the agent at a safe point of every mode.
        fold.step_turn(agent.conversation, turn.Stream())
        fold.step_turn(agent.conversation, turn.CutOff(kept_text=False))
        retries.back_off(run, agent, spent, done.call.failure)
    else:
        stopping.fail_model(run, agent, error)
