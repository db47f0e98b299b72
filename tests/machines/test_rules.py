"""What the machines' modules decide beside their charts, and the values that the rules name."""

import pytest

from safepoint._verify.subject import FLAG, every
from safepoint.machines import call, cancel, inbox, latch, lifecycle, ownership, plan, wait
from safepoint.machines.call import Ask, Mark, Outcome, Policy, QuestionKind, Settle
from safepoint.machines.lifecycle import Status

FRESH, IN_DOUBT = call.initial, call.State(doubt=True)


@pytest.mark.parametrize("module", [call, cancel, inbox, latch, ownership, plan, wait])
def test_a_field_that_an_event_leaves_out_asks_for_nothing(module):
    for event in module.MACHINE.events.values():
        assert not any(event._field_defaults.values()) or event is call.Finish


def test_the_inboxs_limits():
    assert (inbox.MAX_WAITING, inbox.MAX_BYTES) == (1000, 2**20)


@pytest.mark.parametrize("status", Status)
def test_an_active_run_without_an_owner_reads_as_failed(status):
    is_active = status in ("initializing", "running", "finalizing")
    assert lifecycle.as_seen(status, has_owner=True) is status
    assert lifecycle.as_seen(status, has_owner=False) is (Status.FAILED if is_active else status)


@pytest.mark.parametrize("phase", plan.Phase)
def test_plan_mode_gates_all_but_harmless_calls(phase):
    assert not plan.gates(plan.State(phase), harmless=True)
    assert plan.gates(plan.State(phase), harmless=False) == (phase != "off")


@pytest.mark.parametrize(
    ("state", "policy", "verdict"),
    [
        (FRESH, Policy(), Mark(repeatable=False)),
        (FRESH, Policy(repeatable=True), Mark(repeatable=True)),
        (FRESH, Policy(valid=False, gated=True), Settle(Outcome.FAILED)),
        (FRESH, Policy(gated=True, needs_approval=True), Settle(Outcome.DENIED)),
        (FRESH, Policy(expired=True), Settle(Outcome.DENIED)),
        (FRESH, Policy(needs_approval=True), Ask(QuestionKind.APPROVAL)),
        (FRESH, Policy(needs_approval=True, repeats_unknown=True), Ask(QuestionKind.REPEAT)),
        (FRESH, Policy(repeatable=True, repeats_unknown=True), Mark(repeatable=True)),
        (call.State(approved=True), Policy(needs_approval=True, repeats_unknown=True), Mark(False)),
        (IN_DOUBT, Policy(), Settle(Outcome.UNKNOWN)),
        (IN_DOUBT, Policy(valid=False), Settle(Outcome.UNKNOWN)),
        (IN_DOUBT, Policy(gated=True, repeatable=True), Settle(Outcome.UNKNOWN)),
        (IN_DOUBT, Policy(ask_on_unknown=True), Ask(QuestionKind.UNKNOWN)),
        (IN_DOUBT, Policy(repeatable=True, expired=True), Mark(repeatable=True)),
        (IN_DOUBT._replace(cleared=True), Policy(), Mark(repeatable=False)),
    ],
)
def test_a_waiting_call_is_judged(state, policy, verdict):
    judged = call.judge(state, policy)
    assert (type(judged), judged) == (type(verdict), verdict)


def test_the_chart_accepts_every_verdict():
    for state in every(call.State, [call.Phase.WAITING], FLAG, FLAG, FLAG):
        verdicts = [call.judge(state, policy) for policy in every(Policy, *[FLAG] * 7)]
        for verdict in [*verdicts, call.close(state), call.refuse(state)]:
            assert call.step(state, verdict)[0].phase is not call.Phase.WAITING


def test_closing_and_refusing_tell_the_truth():
    assert (call.close(FRESH).outcome, call.refuse(FRESH).outcome) == ("not_run", "denied")
    assert call.close(IN_DOUBT) == call.refuse(IN_DOUBT) == (Outcome.UNKNOWN, False)


def test_a_scheduler_leaves_alone_what_somebody_ended():
    assert {s for s in Status if not lifecycle.is_due(s)} == {"completed", "suspended", "cancelled"}


def test_an_equal_deadline_sets_no_second_timer():
    armed, effects = cancel.step(cancel.initial, cancel.Request(after_model=True, timeout=2))
    assert effects == (cancel.Effect.SET_TIMER,)
    assert cancel.step(armed, cancel.Request(after_model=True, timeout=1, now=1)) == (armed, ())
