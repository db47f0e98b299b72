"""The engine with conversations that outgrow the model's window."""

from typing import Any

from safepoint._engine import children, compaction, inbox, recording
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.rules import CompactRules
from safepoint._journal import records
from safepoint._journal.models import ModelRef
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.attempts import Fault
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import Role, Scenario, reply, role, use
from safepoint._verify.engine.views import HUGE, LONG, ROUND, WITH_PICTURE
from safepoint._verify.subjects.retries import TWICE
from safepoint._verify.variants import Variants

AHEAD = CompactRules(at_tokens=ROUND, keep=4, model=ModelRef("", "cheap"))
WHEN_REFUSED, FUNCTION = CompactRules(at_tokens=1000, keep=4), CompactRules()

_LOOKS, _REFUSES, _PASSES = reply("look"), Fault.TOO_LONG, Fault.FOR_NOW
_HUGE, _LONG, _PICTURE = (reply(use("look", order=each)) for each in (HUGE, LONG, WITH_PICTURE))
_BOTH = reply(use("look", order=LONG), use("look", order=WITH_PICTURE))
_STOPS = [e.IMMEDIATE, e.AFTER_MODEL, e.CUT, e.STEER, e.Crashes(), *e.FAILED_WRITES]


def _refused(compact: CompactRules | None) -> Role:
    """With any kind of result, and for up to three model calls."""
    results = [_LOOKS, _HUGE, _LONG, _PICTURE, _BOTH]
    return role(results, faults=[None, _REFUSES, *[(_REFUSES, None)] * 2], compact=compact)


SCENARIOS = [
    *(Scenario(_refused(each), budget=0) for each in (None, WHEN_REFUSED, FUNCTION)),
    # Four refusals in a row, with a summary after each but the last
    Scenario(
        role(
            *[_LOOKS] * 7,
            _PICTURE,
            faults=[*[None] * 8, *[_REFUSES, None] * 3, _REFUSES],
            compact=WHEN_REFUSED,
        ),
        budget=0,
    ),
    # The summary's own request is too long, however often it is halved.
    Scenario(role([_LOOKS, _HUGE], faults=[None, *[_REFUSES] * 6], compact=AHEAD), budget=0),
    # Failures that pass, before and after a refusal, and of the summary
    *(
        Scenario(
            role(
                _LOOKS,
                faults=[None, (_PASSES, Fault.OUTAGE), _REFUSES, *[(_PASSES, None)] * 3],
                compact=each,
                retry=TWICE,
            ),
            budget=0,
        )
        for each in (WHEN_REFUSED._replace(model=AHEAD.model), FUNCTION)
    ),
    Scenario(
        role(_LOOKS, faults=[None, _PASSES], compact=AHEAD, retry=TWICE),
        [*_STOPS, e.ModelFails()],
    ),
    # The root stays in its summary's backoff until its child has stopped.
    Scenario(
        role(
            reply("worker"),
            background={"worker": role()},
            faults=[None, _PASSES],
            compact=AHEAD,
            retry=TWICE,
        ),
        [e.AFTER_MODEL],
        deepens=False,
    ),
    Scenario(role(_LONG, faults=[None, _REFUSES], compact=WHEN_REFUSED), _STOPS),
    Scenario(role(_LOOKS, compact=FUNCTION), [e.IMMEDIATE, e.CUT, e.STEER, e.ModelFails()]),
    Scenario(role(_LOOKS, compact=AHEAD, cap=2), [e.PAUSE, e.STEER], races=True),
    Scenario(role(_LOOKS, compact=FUNCTION, cap=2), budget=0),
    Scenario(
        role(reply("clerk", "clerk"), children={"clerk": role(_LOOKS, compact=AHEAD)}, cap=5),
        budget=0,
        deepens=False,
    ),
    Scenario(
        role(reply("worker"), reply("wait"), background={"worker": role(faults=[_REFUSES])}),
        budget=0,
    ),
    # A checkpoint from before or after the summary, the file and the change of format
    Scenario(
        role(reply(use("put", order=WITH_PICTURE)), compact=AHEAD),
        [e.Restores("rewind"), e.Restores("fork"), e.TakesCheckpoint()],
        keeps_journal=True,
        deepens=False,
    ),
    Scenario(
        role(_HUGE, faults=[None, _REFUSES], max_result=100),
        [e.ResumesOtherwise("without its limit")],
        variants={"without its limit": role().rules},
    ),
]

variants = Variants()


@variants.add(children.activate, breaks=claims.views.results_are_clipped_as_set)
def first_limit_stays_for_good(real: Any, run: Activation, agent: Agent) -> Any:
    agent.conversation.max_result = None
    real(run, agent)


@variants.add(compaction.recover, breaks=claims.views.refused_request_is_not_sent_again)
def clipping_is_not_saved(real: Any, run: Activation, agent: Agent, size: Any, *more: Any) -> Any:
    if size.clipped == size.view:
        real(run, agent, size, *more)


@variants.add(compaction.recover, breaks=claims.views.media_are_left_out_last)
def media_go_first(real: Any, run: Activation, agent: Agent, size: Any, *more: Any) -> Any:
    if size.has_media:
        recording.add(run, records.overflow(agent.number, run.now.wall, drops_media=True))
    real(run, agent, size._replace(has_media=False), *more)


@variants.add(compaction.recover, breaks=claims.views.last_try_has_no_media)
def media_stay_while_there_is_a_summary(
    real: Any, run: Activation, agent: Agent, size: Any, *more: Any
) -> Any:
    real(run, agent, size._replace(has_media=size.has_media and not size.droppable), *more)


@variants.add(compaction.is_due, breaks=claims.views.compacts_only_with_cause)
def summary_of_little_is_paid_for(real: Any, agent: Agent, size: Any) -> Any:
    return real(agent, size._replace(droppable=size.view))


@variants.add(inbox.on_delivered, breaks=claims.views.compact_has_the_view_first)
def function_misses_late_steering(real: Any, run: Activation, root: Agent, proposal: Any) -> Any:
    is_measured = root.is_measured
    real(run, root, proposal)
    root.is_measured = is_measured


@variants.add(compaction.offer, breaks=claims.views.only_a_refusal_makes_it_cut_deeper)
def every_later_attempt_counts_as_refused(real: Any, run: Activation, agent: Agent) -> Any:
    real(run, agent)
    offer: Any = run.commands[-1]
    run.commands[-1] = offer._replace(was_refused=agent.overflows > 0)


@variants.add(compaction.record_view, breaks=claims.views.summary_is_saved_with_its_bill)
def summary_stays_in_memory(real: Any, run: Activation, agent: Agent, done: Any) -> Any:
    real(run, agent, done._replace(messages=None) if done.call else done)


@variants.add(compaction.count, breaks=claims.retries.every_attempt_is_on_the_bill)
def broken_summary_is_free(real: Any, run: Activation, agent: Agent, call: Any) -> Any:
    if call.whole:
        real(run, agent, call)


@variants.add(compaction.calls_a_model, breaks=claims.tree.hooks_see_every_call)
def summary_needs_no_poll(real: Any, agent: Agent) -> Any:
    return False


@variants.add(compaction.on_error, breaks=claims.retries.stop_does_not_sit_out_a_backoff)
def summarys_backoff_is_no_safe_point(real: Any, run: Activation, agent: Agent, *more: Any) -> Any:
    turn = agent.conversation.turn
    real(run, agent, *more)
    agent.conversation.turn = turn


SUBJECT = composition(
    "views",
    "refusals as too long, summaries, the user's function and `max_result`",
    SCENARIOS,
    variants,
    [claims.views.third_refusal_is_summarized, claims.views.crash_with_a_saved_summary],
)
