"""The engine under a loop that is not ours, and that may do anything its interface allows."""

from typing import Any

from safepoint._engine import acts, bodies, calls, fold, models, session_acts, sessions
from safepoint._engine.activation import Act, Activation, Agent, Session
from safepoint._engine.commands import AnswerSession
from safepoint._engine.rules import RetryRules
from safepoint._messages import Opaque
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.attempts import Fault
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    OTHER_MODEL,
    Manner,
    Reply,
    Ruling,
    Scenario,
    Use,
    reply,
    role,
)
from safepoint._verify.variants import Variants

IN_TURN, AT_ONCE = Manner(), Manner(at_once=True)
DROPS, RETURNS, RAISES = map(e.LoopStrays, ("drops", "returns", "raises"))
HURRIES, ASKS, ERRS = map(e.LoopStrays, ("asks for the model", "asks for", "asks amiss for"))
STRAYS = [DROPS, RETURNS, RAISES, HURRIES, ASKS, ERRS]
STOPS = [e.IMMEDIATE, e.AFTER_MODEL, e.AFTER_TOOLS]
_ONE_CALL = role(reply("pay"), manner=IN_TURN)

SCENARIOS = [
    Scenario(_ONE_CALL, STRAYS, budget=2),
    Scenario(role(reply("pay", "look"), manner=Manner(at_once=True, in_any_order=True)), STRAYS),
    # A replay that differs
    Scenario(_ONE_CALL, [e.Crashes(), e.Prompts(), *STRAYS], budget=2, each_once=True),
    Scenario(_ONE_CALL, [e.IMMEDIATE, e.CUT, DROPS], budget=2, each_once=True),
    Scenario(_ONE_CALL, [e.IMMEDIATE, DROPS], races=True),
    Scenario(
        role(reply("pay", "put"), manner=IN_TURN),
        [*STOPS, e.STEER, e.CUT, e.FOLLOW_UP, e.Crashes(), *e.FAILED_WRITES],
    ),
    # Approvals: ours, the loop's and its bodies'
    Scenario(
        role(reply("approved", "pay"), manner=IN_TURN), [*STRAYS, e.IMMEDIATE, e.CUT, e.Prompts()]
    ),
    Scenario(
        role(reply("pay", "put"), manner=Manner(asks_approval=("pay",), defers=("put",))),
        [DROPS, e.Crashes()],
    ),
    Scenario(
        role(reply("pay", "look"), manner=AT_ONCE, policy={"pay": Ruling(ask="Sure?")}), [DROPS]
    ),
    # Calls that take turns
    Scenario(role(reply("pay", "alone", "look"), manner=AT_ONCE, max_parallel=1), [e.AFTER_MODEL]),
    Scenario(role(reply("shielded", "asking"), manner=AT_ONCE), [DROPS]),
    # The loop says when its turn ends.
    Scenario(
        role(
            reply("pay", "look", Use("put", "[]")),
            manner=Manner(passes_over=("look", "put"), ends_after_calls=True),
        ),
        [e.Crashes(), e.FOLLOW_UP, e.IMMEDIATE],
    ),
    Scenario(
        role(Reply((Opaque("p", "x"),)), manner=Manner(rejects=1, model=OTHER_MODEL)),
        [
            *STOPS,
            e.CUT,
            e.Crashes(),
            DROPS,
            *map(e.ResumesOtherwise, ("another model", "another kind of loop")),
        ],
        variants={"another kind of loop": role(manner=IN_TURN, session="other").rules},
    ),
    # Hooks, a limit and a retry
    Scenario(role(reply("look"), reply("look"), manner=IN_TURN, cap=1), [e.PAUSE, DROPS]),
    Scenario(role(reply("look"), manner=Manner(rejects=1), max_rounds=1), [e.STEER]),
    Scenario(
        role(
            reply("pay"),
            manner=IN_TURN,
            faults=[None, (Fault.FOR_NOW, Fault.HALF_WAY, Fault.TOO_LONG)],
            retry=RetryRules(2),
        ),
        [e.AFTER_TOOLS, DROPS, RETURNS],
    ),
    # A protected sub-agent
    Scenario(
        role(reply("clerk"), children={"clerk": _ONE_CALL}, manner=IN_TURN),
        [e.IMMEDIATE, e.PAUSE, e.CANCEL_CHILD, e.CUT, e.Crashes(), DROPS, RAISES],
    ),
]

variants = Variants()


@variants.add(bodies.begin, breaks=claims.sessions.only_what_the_loop_waits_for_begins)
def mark_runs_though_its_ask_was_dropped(
    real: Any, run: Activation, agent: Agent, *more: Any
) -> Any:
    session, agent.session = agent.session, None
    begins = real(run, agent, *more)
    agent.session = session
    return begins


@variants.add(sessions.attend, breaks=claims.sessions.loop_gets_only_what_is_saved)
def result_is_given_at_once(real: Any, run: Activation, agent: Agent, session: Session) -> Any:
    real(run, agent, session)
    for slot in [each for each in session.asks if session_acts.has_result(agent, session, each)]:
        del session.asks[slot]
        run.commands.append(AnswerSession(agent.number, agent.conversation.rounds[-1][slot].id))


@variants.add(session_acts.is_stale, breaks=claims.sessions.model_waits_until_the_loop_knows)
def loops_timeout_stands_for_the_result(real: Any, session: Session) -> Any:
    return session.lost_its_reply


@variants.add(sessions.has_begun, breaks=claims.sessions.model_waits_until_the_loop_knows)
def earlier_attempt_need_not_be_heard_of(
    real: Any, agent: Agent, session: Session, slot: int
) -> Any:
    is_at_rest = slot not in agent.bodies and not session_acts.has_result(agent, session, slot)
    return real(agent, session, slot) and not (is_at_rest and slot in session.seen)


@variants.add(sessions.on_ask_dropped, breaks=claims.sessions.model_waits_until_the_loop_knows)
def reply_that_came_too_late_counts_as_heard(real: Any, run: Activation, dropped: Any) -> Any:
    session = run.agents[dropped.agent].session
    if dropped.call_id is not None or (session is not None and session.wants is not None):
        real(run, dropped)


@variants.add(sessions.is_the_same, breaks=claims.sessions.diverged_replay_runs_nothing)
def call_is_known_by_its_id_alone(real: Any, *compared: Any) -> Any:
    return True


@variants.add(sessions.diverge, breaks=claims.sessions.diverged_replay_runs_nothing)
def divergence_only_restarts_the_loop(real: Any, run: Activation, agent: Agent, how: str) -> Any:
    sessions.drop(run, agent)
    run.wake(agent)


@variants.add(fold.APPLY["finish"], breaks=claims.sessions.finished_turn_is_never_replayed)
def finish_leaves_the_turn_open(real: Any, state: Any, record: Any) -> Any:
    real(state, record)
    state.conversations[record.get("n", 0)].in_turn = True


@variants.add(sessions.drop, breaks=claims.sessions.no_session_outlives_its_place)
def dropped_loop_is_not_waited_for(real: Any, run: Activation, agent: Agent) -> Any:
    real(run, agent)
    agent.session = None


@variants.add(bodies.record_end, breaks=claims.sessions.approval_is_never_a_result)
def unwinding_counts_as_a_failure(
    real: Any, run: Activation, agent: Agent, call: Any, ended: Any
) -> Any:
    real(run, agent, call, ended._replace(defers=None))


@variants.add(calls.policy_for, breaks=claims.sessions.loops_approval_is_waited_for)
def only_our_approvals_count(
    real: Any, run: Activation, agent: Agent, call: Any, tool: Any, repeat: Any
) -> Any:
    return real(run, agent, call, tool, repeat)._replace(needs_approval=tool.needs_approval)


@variants.add(session_acts.with_no_call_under_way, breaks=claims.sessions.protected_activation_ends)
def blocked_call_is_never_put_off(real: Any, run: Activation, agent: Agent) -> Any:
    act = real(run, agent)
    return Act.WAIT if act is Act.PUT_OFF else act


@variants.add(sessions.drop, breaks=claims.sessions.protected_activation_ends)
def next_session_must_show_the_same(real: Any, run: Activation, agent: Agent) -> Any:
    real(run, agent)
    agent.wants_a_reply = False


@variants.add(acts.in_a_foreign_turn, breaks=claims.ends.deadline_ends_the_run)
def interrupt_waits_for_the_loop(real: Any, run: Activation, agent: Agent) -> Any:
    return session_acts.within_a_turn(run, agent, acts.halts(agent))


@variants.add(models.check_kind, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def any_loop_may_resume(real: Any, *compared: Any) -> Any:
    return None


SUBJECT = composition(
    "sessions",
    "a loop that is not ours, which keeps to one of several manners or strays from it",
    SCENARIOS,
    variants,
)
