"""Whether a model call that has failed is made again, when, and by which model (E4)."""

from safepoint._engine.activation import Activation, Agent
from safepoint._engine.commands import BACKOFF, ClearTimer, SetTimer, Timer
from safepoint._engine.rules import RetryRules
from safepoint._failures import Failure
from safepoint._journal.models import ModelRef

_LONGEST_BACKOFF = 60.0


def attempts_spent(agent: Agent) -> int:
    """A summary is a model call of its own."""
    return agent.summary_failures if agent.compacts else agent.failures


def fallback(agent: Agent) -> int | None:
    """The position of the fallback that serves the coming call. None for the agent's own model."""
    spent = attempts_spent(agent)
    if agent.retry is None or spent < agent.retry.attempts:
        return None
    return spent // agent.retry.attempts - 1


def fallback_model(agent: Agent) -> ModelRef | None:
    position = fallback(agent)
    return None if position is None or agent.retry is None else agent.retry.fallbacks[position]


def next_attempt(agent: Agent, failure: Failure) -> int | None:
    """How many attempts count as spent if another follows, or None if none does."""
    rules = agent.retry
    if rules is None or not failure.may_pass:
        return None
    spent = attempts_spent(agent) + 1
    if (failure.retry_after or 0) > rules.max_wait:  # this model is out for too long
        spent += -spent % rules.attempts
    return spent if spent < rules.attempts * (1 + len(rules.fallbacks)) else None


def back_off(run: Activation, agent: Agent, spent: int, failure: Failure) -> None:
    """A fallback is tried at once, for the failures were another model's."""
    assert agent.retry is not None
    if agent.compacts:
        agent.summary_failures = spent
    else:
        agent.failures = spent
    if of_this_model := spent % agent.retry.attempts:
        seconds = max(backoff(run, agent.retry, of_this_model), failure.retry_after or 0)
        agent.backs_off = True
        run.commands.append(SetTimer(Timer(agent.number, BACKOFF), seconds))


def backoff(run: Activation, rules: RetryRules, failures: int) -> float:
    """Doubles each time. The nonce spreads the runs that one outage has hit together."""
    spread = 1 - int(run.nonce[-2:], 16) / 1024
    doubled = rules.backoff * 2.0 ** min(failures - 1, 32)
    return spread * min(doubled, max(_LONGEST_BACKOFF, rules.backoff), rules.max_wait)


def on_timer(run: Activation, agent: Agent) -> None:
    agent.backs_off = False
    run.wake(agent)


def cancel_backoff(run: Activation, agent: Agent) -> None:
    """Clear the timer of the next attempt. The attempts that are spent stay spent."""
    if agent.backs_off:
        run.commands.append(ClearTimer(Timer(agent.number, BACKOFF)))
        agent.backs_off = False
