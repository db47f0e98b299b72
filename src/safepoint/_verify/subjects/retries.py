"""The engine with models that fail for a while, and with fallbacks."""

from typing import Any

from safepoint._engine import children, hooks, replies, retries
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.rules import LoopRules, RetryRules
from safepoint._journal.models import ModelRef
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.attempts import Fault
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import START, Scenario, reply, role
from safepoint._verify.variants import Variants
from safepoint.machines import latch

SPARES = (ModelRef("", "spare"), ModelRef("", "last"))
TWICE = RetryRules(2, fallbacks=SPARES[:1])
_PASSES, _LIMITED, _OUT = Fault.FOR_NOW, Fault.RATE_LIMIT, Fault.OUTAGE
_FLAKY = role(faults=[_PASSES, (_PASSES, None)])

SCENARIOS = [
    # Every series of failures, through three models and into the next round
    Scenario(
        role(
            reply("look"),
            faults=[(_PASSES, _LIMITED, _OUT, Fault.HALF_WAY), *[(_PASSES, _OUT, None)] * 4],
            retry=RetryRules(3, backoff=40, max_wait=60, fallbacks=SPARES),
        ),
        budget=0,
    ),
    Scenario(
        role(reply("pay"), faults=[_PASSES, _LIMITED, None, _PASSES], retry=TWICE),
        [e.IMMEDIATE, e.AFTER_MODEL, e.AFTER_TOOLS, e.CUT, e.Crashes(), *e.FAILED_WRITES],
    ),
    Scenario(role(faults=[_PASSES] * 3, retry=RetryRules(4), cap=2), [e.PAUSE], races=True),
    Scenario(role(faults=[_PASSES] * 3, retry=RetryRules(4), max_rounds=2), budget=0),
    Scenario(
        role(faults=[_PASSES, _PASSES], retry=TWICE, loop=LoopRules(2, 9)),
        [e.HostAsks("stop loop")],
        start=START._replace(iterations=2),
    ),
    Scenario(
        role(reply("clerk"), children={"clerk": _FLAKY}, faults=[_OUT], retry=TWICE, cap=4),
        [e.PAUSE, e.AFTER_TOOLS, e.CANCEL_CHILD],
    ),
    # The child is stopped in its backoff when the root answers, and goes on with a follow-up.
    Scenario(
        role(reply("worker"), background={"worker": _FLAKY}, retry=TWICE),
        [e.FOLLOW_UP],
        deepens=False,
    ),
]

variants = Variants()


@variants.add(retries.fallback, breaks=claims.retries.each_model_has_its_attempts)
def first_fallback_serves_for_all(real: Any, agent: Agent) -> Any:
    return None if real(agent) is None else 0


@variants.add(replies.on_reply, breaks=claims.retries.each_model_has_its_attempts)
def fallback_stays_for_the_next_round(real: Any, run: Activation, replied: Any) -> Any:
    agent = run.agents[replied.agent]
    failures = agent.failures
    real(run, replied)
    agent.failures = max(failures, agent.failures)


@variants.add(children.enrol, breaks=claims.retries.each_model_has_its_attempts)
def child_has_its_parents_fallbacks(real: Any, run: Activation, *more: Any) -> Any:
    agent = real(run, *more)
    agent.retry = run.root.retry
    return agent


@variants.add(retries.back_off, breaks=claims.retries.backoff_is_sat_out)
def attempt_does_not_wait_for_the_timer(
    real: Any, run: Activation, agent: Agent, *more: Any
) -> Any:
    real(run, agent, *more)
    agent.backs_off = False


@variants.add(retries.backoff, breaks=claims.retries.backoff_doubles_or_is_as_asked)
def backoff_never_grows(real: Any, run: Activation, rules: RetryRules, failures: int) -> Any:
    return real(run, rules, 1)


@variants.add(retries.next_attempt, breaks=claims.ends.nothing_starts_after_an_error)
def every_error_is_retried(real: Any, agent: Agent, failure: Any) -> Any:
    return real(agent, failure._replace(may_pass=True))


@variants.add(replies.discard, breaks=claims.retries.failed_attempt_leaves_no_text)
def text_of_every_attempt_is_kept(
    real: Any, run: Activation, agent: Agent, record: Any, *more: Any, **options: Any
) -> Any:
    real(run, agent, record, *more, **options)
    run.queued.records[-1]["parts"] = record["parts"]


@variants.add(replies.discard, breaks=claims.retries.readers_hear_of_each_discard)
def discard_is_silent(real: Any, *arguments: Any, announces: bool) -> Any:
    real(*arguments, announces=False)


@variants.add(retries.fallback_model, breaks=claims.retries.bill_names_the_model_that_served)
def fallback_is_billed_as_the_runs_model(real: Any, agent: Agent) -> Any:
    return None


@variants.add(hooks.tell_latches, breaks=claims.tree.cap_is_never_passed)
def hooks_count_only_first_attempts(real: Any, run: Activation, agent: Agent, event: Any) -> Any:
    real(run, agent, event)
    if agent.failures and isinstance(event, latch.Count):
        run.root.latch = run.root.latch._replace(calls=run.root.latch.calls - 1)


@variants.add(retries.cancel_backoff, breaks=claims.ends.leaves_nobody_waiting)
def stop_leaves_the_timer_set(real: Any, run: Activation, agent: Agent) -> Any:
    return None


SUBJECT = composition(
    "retries",
    "models that fail for a while, with fallbacks, hooks, a loop and sub-agents",
    SCENARIOS,
    variants,
    [claims.retries.second_fallback_serves, claims.retries.child_stops_in_its_backoff],
)
