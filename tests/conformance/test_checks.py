"""Every check catches a runtime that was broken on purpose, and passes the sound one."""

import pytest

from safepoint._conformance.cases import catalogue
from safepoint._conformance.checks import CHOICES, SAFETY, judge
from safepoint._conformance.history import read_history
from safepoint._conformance.log import Asked, Began, Called, Ended, Killed, Stalled, every
from tests.conformance.support import play, reference

# The check, the bug of reference_driver.py, and a case that shows it.
CATCHES = [
    ("H1.valid-history", "leaves-calls-open", "charge/1a.after-effect/kill+prompt"),
    ("H1.valid-history", "keeps-half-calls", "charge/1.in-arguments/cancel+prompt"),
    ("H2.no-forgotten-effect", "forgets-open-rounds", "charge/1a.after-effect/cancel+prompt"),
    ("H2.no-forgotten-effect", "restarts-children", "helper(charge)/1a2.in-text/cancel+resume"),
    ("H3.no-repeated-effect", "retries-blindly", "charge/1a.after-effect/kill+resume"),
    ("H7.only-whole-calls", "repairs-arguments", "charge/1.in-arguments/cut+resume"),
    ("Q1.no-lost-message", "drops-steers", "answer/1.in-text/steer"),
    ("Q1.no-lost-message", "steers-in-memory", "charge/1a.after-effect/steer+kill+resume"),
    ("Q1.no-lost-message", "repeats-messages", "answer/1.in-text/steer"),
    ("C2.honours-cancel", "ignores-cancels", "charge/1.in-text/cancel+prompt"),
    ("C2.honours-cancel", "ignores-cancels", "charge/1.in-text/after-tools+prompt"),
    ("C12.one-end", "ends-twice", "answer"),
    ("C12.one-end", "never-ends", "answer"),
    ("R1.honest-end", "calls-a-cancel-complete", "charge/1.in-text/cancel+resume"),
    ("R1.resumable", "cannot-resume", "answer"),
    ("C9.stops-at-safe-point", "swaps-safe-points", "charge/1.in-text/after-model+resume"),
    ("C9.stops-at-safe-point", "spares-children", "helper(charge)/1a1.in-text/after-model+resume"),
    ("C9.waits-for-safe-point", "swaps-safe-points", "charge/1.in-text/after-tools+resume"),
    ("C9.waits-for-safe-point", "always-aborts", "charge/1.in-text/after-model+resume"),
    ("C11.stops-at-once", "cancels-lazily", "charge/1.in-text/cancel+resume"),
    ("C11.stops-at-once", "ignores-timeouts", "charge/1a.before-effect/timeout+resume"),
    ("C11.closes-streams", "leaks-streams", "answer/1.in-text/cancel+resume"),
    ("H1.results-in-call-order", "reverses-results", "charge+charge"),
    ("H2.keeps-results", "forgets-results", "charge+charge/1b.after-effect/kill+resume"),
    ("H3.no-blind-retry", "retries-blindly", "charge/1a.before-effect/cancel+resume"),
    ("H3.finishes-open-calls", "never-runs-open-calls", "charge/1.in-text/after-model+resume"),
    ("H3.finishes-open-calls", "never-runs-open-calls", "upsert/1a.after-effect/cancel+resume"),
    ("H3.keeps-keys", "makes-new-keys", "upsert/1a.after-effect/cancel+resume"),
    ("H4.prompt-runs-no-old-call", "finishes-before-prompt", "charge/1.in-text/after-model+prompt"),
    ("H5.keeps-partial-text", "drops-partial-text", "answer/1.in-text/cancel+resume"),
    ("H5.no-dangling-reply", "ends-on-a-reply", "answer/1.in-text/cancel+resume"),
    ("H7.cut-reply-is-an-error", "trusts-cut-streams", "answer/1.in-text/cut+resume"),
    ("Q2.steers-next-call", "steers-late", "charge/1a.after-effect/steer"),
    ("O1.one-owner", "takes-no-lock", "answer/1.in-text/intrude"),
    ("O1.one-owner", "takes-no-lock", "charge/1.in-text/after-model+race"),
    ("T6.no-repeated-model-call", "restarts-children", "helper(upsert)/1a2.in-text/kill+resume"),
]
BUGS_THAT_STALL = {
    "never-ends",
    "ignores-cancels",
    "cancels-lazily",
    "ignores-timeouts",
    "leaks-streams",
}


def test_every_check_has_a_bug_to_catch():
    assert {check for check, _, _ in CATCHES} == set(SAFETY | CHOICES)


@pytest.mark.parametrize(("check", "bug", "case"), CATCHES)
def test_a_check_catches_its_bug(check, bug, case):
    [outcome] = play(reference(bug), case, patience=1 if bug in BUGS_THAT_STALL else 30)
    assert outcome.verdict == "fail"
    assert check in [finding.check for finding in outcome.failures]


def test_without_the_bugs_those_cases_pass():
    outcomes = play(reference(), *{case for _, _, case in CATCHES})
    assert [o.case.name for o in outcomes if o.verdict != "pass"] == []


@pytest.mark.slow
def test_the_sound_runtime_passes_the_catalogue():
    outcomes = play(reference(), *(case.name for case in catalogue()))
    assert [o.case.name for o in outcomes if o.verdict != "pass"] == []


def test_two_unguarded_resumes_repeat_an_effect_every_time():
    outcomes = play(reference("takes-no-lock"), "upsert,charge/1a.before-effect/kill+race")
    assert "H3.no-repeated-effect" in [finding.check for finding in outcomes[0].failures]


def test_a_choice_that_is_not_promised_is_only_a_difference(monkeypatch):
    monkeypatch.setenv("REFERENCE_PROMISES", "O1.one-owner")
    lucky, unlucky = play(
        reference("retries-blindly"),
        "charge/1a.before-effect/cancel+resume",
        "charge/1a.after-effect/cancel+resume",
    )
    assert (lucky.verdict, [f.check for f in lucky.differences]) == ("pass", ["H3.no-blind-retry"])
    assert [finding.check for finding in unlucky.failures] == ["H3.no-repeated-effect"]


def test_a_case_that_needs_an_undeclared_feature_is_not_run(monkeypatch):
    monkeypatch.setenv("REFERENCE_FEATURES", "cancel steer")
    outcomes = play(
        reference(),
        "answer/1.in-text/cancel+prompt",
        "helper(charge)/1.in-text/steer+kill+prompt",
    )
    assert [(outcome.verdict, outcome.reason) for outcome in outcomes] == [
        ("pass", None),
        ("unsupported", "needs durable-steer, store, sub-agents"),
    ]


def test_a_kill_moves_the_run_to_another_process_and_a_further_turn_follows():
    [outcome] = play(reference(), "charge/1a.before-effect/kill+resume")
    assert every(outcome.log, Killed) == [Killed("A")]
    assert [(b.command, b.prompt, b.process) for b in every(outcome.log, Began)] == [
        ("start", "[prompt-1]", 1),
        ("resume", None, 2),
        ("resume", "[prompt-2]", 2),
    ]


def test_a_kill_reaches_a_runtime_behind_a_wrapper():
    wrapped = ["sh", "-c", '"$@"; exit', "sh", *reference()]
    [outcome] = play(wrapped, "charge/1a.after-effect/kill+resume")
    assert outcome.verdict == "pass"


def test_each_strike_of_a_case_is_played():
    name = "charge,charge/1a.after-effect/cancel+resume/2.in-text/kill+race/3.in-text/cut+resume"
    [outcome] = play(reference(), name)
    assert outcome.verdict == "pass"
    statuses = [ended.status for ended in every(outcome.log, Ended)]
    assert statuses == ["cancelled", "refused", "failed", "completed", "completed"]


def test_a_stall_is_logged_and_the_case_goes_on():
    [outcome] = play(reference("cancels-lazily"), "charge/1.in-text/cancel+resume", patience=1)
    assert every(outcome.log, Stalled)[0] == Stalled("A", "stop")


def call(id, mark, arguments=None):
    return {
        "id": id,
        "function": {"name": "charge", "arguments": arguments or f'{{"mark":"{mark}"}}'},
    }


def reply(*calls):
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text="in the runtime's words"):
    return {"role": "tool", "tool_call_id": id, "content": [{"type": "text", "text": text}]}


USER = {"role": "user", "content": "hello"}


@pytest.mark.parametrize(
    ("messages", "flaw"),
    [
        ([reply(call("x", "1a")), result("x")], None),
        ([reply(call("x", "1a"))], "call 1a has no result"),
        ([reply(call("x", "1a")), USER, result("x")], "a result answers no open call"),
        ([reply(call("x", "1a")), result("x"), result("x")], "a result answers no open call"),
        ([reply(call("x", "1a")), result("x", "[result-1b]")], "is given the result of call 1b"),
        ([reply(call("x", "1a", '{"mark": "1')), result("x")], "are not JSON"),
        ([reply(call("x", "1a", '"kept as a string"')), result("x")], None),
        ([reply(call("x", "1a")), result("x")] * 2, "call 1a is in the history twice"),
    ],
)
def test_each_flaw_of_a_history_is_named(messages, flaw):
    log = [Asked("A", 1, read_history([USER, *messages]), None)]
    found = [finding.message for finding in judge(log) if finding.check == "H1.valid-history"]
    assert found == [] if flaw is None else flaw in found[0]


def test_work_after_the_end_is_caught():
    log = [
        Began("A", "start", "[prompt-1]", 1, rival=False),
        Ended("A", "failed", None),
        Called("A", 1, "charge", "1a", None, whole=True),
    ]
    assert ("C12.one-end", 2, "the activation went on working after its end") in judge(log)


def test_a_run_that_both_resumes_give_up_on_is_caught():
    log = [
        Began("B", "resume", None, 1, rival=True),
        Began("C", "resume", None, 2, rival=True),
        Ended("B", "refused", None),
        Ended("C", "refused", None),
    ]
    assert judge(log) == [("R1.resumable", 3, "neither of two resumes carried the run on")]
