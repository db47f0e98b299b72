"""The engine with a model that repeats its calls, in other spellings and through sub-agents."""

from dataclasses import replace
from typing import Any

from safepoint._engine import (
    bodies,
    calls,
    guards,
    repeats,
    wording,
)
from safepoint._engine.activation import (
    Activation,
)
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.likeness import WITHOUT_SUB_AGENTS
from safepoint._verify.engine.scenario import (
    INCOMPARABLE,
    Ruling,
    Scenario,
    order,
    reply,
    role,
    use,
)
from safepoint._verify.variants import Variants
from safepoint.machines import call

_PAY, _RESPELLED, _OTHER = use("pay", order=7), use("pay", order="7"), use("pay", order=8)
_PUT = use("put", order=7)
_FLAKY_PUT = use("flaky_put", order=7)
_REFUSED = reply(use("refused_put", order=7))
_CLERK = role([reply(_PAY), reply(_PUT)])
_DOUBT = use("doubtful", order=7)
_PUTS = [reply(use("doubtful_put", order=each)) for each in (7, "7?", 8, INCOMPARABLE)]
_UNWATCHED = role(_PUTS[0], _PUTS[0], policy={"7": Ruling(ask="Sure?")}, has_policies=False)

SCENARIOS = [
    Scenario(
        role(
            reply(_DOUBT),
            [reply(use("doubtful", order=order)) for order in ("7", 8, INCOMPARABLE)],
            reply(_DOUBT),
        )
    ),
    Scenario(role(_PUTS, _PUTS), budget=0),
    Scenario(role(reply(_FLAKY_PUT), reply(_FLAKY_PUT)), [e.Crashes(), e.IMMEDIATE]),
    Scenario(role(reply("flaky"), asks_on_unknown=True), [e.Crashes()]),
    # One of two repeats succeeds while the other still waits for its answer.
    Scenario(role(reply(_DOUBT), reply(_DOUBT, _DOUBT)), budget=0, refuses=False),
    Scenario(
        role(
            reply("clerk"),
            [_PUTS[0], reply("teller")],
            children={name: role(_PUTS[0], source="a bank") for name in ("clerk", "teller")},
            source="another bank",
        ),
        budget=0,
    ),
    Scenario(
        role(reply("clerk"), _REFUSED, children={"clerk": role(_REFUSED, _REFUSED, max_rounds=2)}),
        budget=0,
    ),
    Scenario(
        role(reply("clerk"), _PUTS[0], children={"clerk": role(_PUTS[0])}),
        [e.AFTER_TOOLS, e.ResumesOtherwise(WITHOUT_SUB_AGENTS)],
        2,
        deepens=False,
        variants={WITHOUT_SUB_AGENTS: role().rules},
    ),
    # A repeat's mark is withdrawn, and a person then edits it into another call.
    Scenario(
        _UNWATCHED,
        [e.IMMEDIATE, e.ResumesOtherwise("with its policy")],
        2,
        deepens=False,
        edits=[order(8)],
        variants={"with its policy": replace(_UNWATCHED.rules, has_policies=True)},
    ),
    Scenario(role(reply(_PAY, _OTHER), reply(_RESPELLED), reply(_PAY)), [e.Crashes()]),
    Scenario(
        role(reply("clerk"), [reply("clerk"), reply(_RESPELLED)], children={"clerk": _CLERK}),
        [e.CUT, e.CANCEL_CHILD],
    ),
    Scenario(
        role(
            reply("worker"),
            reply(_RESPELLED, "wait"),
            reply(_PAY),
            background={"worker": role(reply(_PAY, _OTHER))},
        ),
        budget=0,
    ),
    Scenario(
        role(
            reply("manager"),
            reply("wait"),
            reply(_PAY),
            background={
                "manager": role(
                    reply("worker"), reply("wait"), background={"worker": role(reply(_PAY))}
                )
            },
        ),
        budget=0,
    ),
]

variants = Variants()


@variants.add(guards.on_result, breaks=claims.calls.repeat_waits_for_a_person)
def denied_repeat_lifts_the_guard(
    real: Any, state: Any, conversation: Any, done: Any, outcome: Any
) -> Any:
    if outcome is call.Outcome.DENIED:
        state.guards.clear()
    real(state, conversation, done, outcome)


@variants.add(calls.on_checked, breaks=claims.calls.repeat_waits_for_a_person)
def only_equal_json_is_a_repeat(real: Any, run: Activation, checked: Any) -> Any:
    by_text = {signature: (signature[1],) for signature in checked.fingerprints}
    real(run, checked._replace(fingerprints=by_text))


@variants.add(calls.on_checked, breaks=claims.calls.repeat_waits_for_a_person)
def incomparable_calls_differ(real: Any, run: Activation, checked: Any) -> Any:
    prints = {signature: found[:1] for signature, found in checked.fingerprints.items()}
    real(run, checked._replace(fingerprints=prints))


@variants.add(guards.guard_effects, breaks=claims.calls.repeat_waits_for_a_person)
def calls_of_a_cut_sub_agent_are_forgotten(real: Any, state: Any, ended: Any) -> Any:
    return None


@variants.add(guards.binds, breaks=claims.calls.repeat_waits_for_a_person)
def background_calls_are_not_guarded(real: Any, state: Any, guard: Any, asker: Any) -> Any:
    return guard.scope is None and real(state, guard, asker)


@variants.add(guards.on_report, breaks=claims.calls.repeat_waits_for_a_person)
def report_lifts_the_guard_for_everybody(real: Any, state: Any, reported: Any, above: Any) -> Any:
    real(state, reported, state.root)


@variants.add(guards.on_report, breaks=claims.calls.only_a_repeat_is_asked_about)
def reported_calls_stay_guarded(real: Any, state: Any, reported: Any, above: Any) -> Any:
    return None


@variants.add(repeats.key_for, breaks=claims.calls.repeat_has_the_first_key)
def repeat_gets_a_new_key(real: Any, *facts: Any) -> Any:
    return None


@variants.add(repeats.key_for, breaks=claims.calls.other_calls_have_their_own_keys)
def doubt_lends_the_key(real: Any, run: Activation, marked: Any, repeat: Any) -> Any:
    return real(run, marked, repeat and repeat._replace(is_sure=True))


@variants.add(repeats.is_exact, breaks=claims.calls.other_calls_have_their_own_keys)
def rough_likeness_lends_the_key(real: Any, fingerprint: str) -> Any:
    return bool(fingerprint)


@variants.add(repeats.key_for, breaks=claims.calls.other_calls_have_their_own_keys)
def edited_repeat_keeps_the_first_key(real: Any, run: Activation, marked: Any, repeat: Any) -> Any:
    return repeat and real(run, marked, repeat)


@variants.add(calls.policy_for, breaks=claims.calls.doubtful_repeat_waits_for_a_person)
def idempotent_call_needs_no_key(real: Any, *facts: Any) -> Any:
    *others, repeat = facts
    return real(*others, repeat and repeat._replace(is_sure=True))


@variants.add(repeats.is_of_its_tool, breaks=claims.calls.other_calls_have_their_own_keys)
def a_name_lends_the_key(real: Any, *facts: Any) -> Any:
    return True


@variants.add(guards.came_to_nothing, breaks=claims.calls.repeat_takes_the_key_that_acted)
def failed_call_lends_its_key_first(real: Any, *facts: Any) -> Any:
    return False


@variants.add(repeats.offered, breaks=claims.calls.repeat_has_the_first_key)
def late_answer_gets_a_new_key(real: Any, *facts: Any) -> Any:
    return ()


@variants.add(bodies.may_have_acted_before, breaks=claims.calls.failed_rerun_hides_no_effect)
def last_attempt_speaks_for_all(real: Any, *facts: Any) -> Any:
    return False


@variants.add(wording.with_effects, breaks=claims.calls.parent_is_told_what_was_done)
def parent_hears_nothing_of_what_was_done(real: Any, text: Any, effects: Any) -> Any:
    return text


SUBJECT = composition(
    "repeats", "repeated and respelled calls, by the root and by sub-agents", SCENARIOS, variants
)
