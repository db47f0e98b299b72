"""How cases are played and judged. test_zoo.py shows that each check catches its fault."""

import pytest

from safepoint._conformance.apis.chat import ChatCompletions
from safepoint._conformance.checks import judge
from safepoint._conformance.log import (
    Asked,
    Began,
    Called,
    Cancelled,
    Deduplicated,
    Ended,
    Killed,
    ModelFailed,
    Replied,
    Returned,
    Stalled,
    ToolFailed,
    every,
)
from tests.conformance.support import play, zoo


def test_two_unguarded_resumes_repeat_an_effect_every_time():
    outcomes = play(zoo("TakesNoLock"), "upsert,charge/1a.before-effect/kill+race")
    assert "H3.no-repeated-effect" in [finding.check for finding in outcomes[0].failures]


def test_a_choice_that_is_not_promised_is_only_a_difference(monkeypatch):
    monkeypatch.setenv("ZOO_PROMISES", "O1.one-owner")
    lucky, unlucky = play(
        zoo("RetriesBlindly"),
        "charge/1a.before-effect/cancel+resume",
        "charge/1a.after-effect/cancel+resume",
    )
    assert (lucky.verdict, [f.check for f in lucky.differences]) == ("pass", ["H3.no-blind-retry"])
    assert [finding.check for finding in unlucky.failures] == ["H3.no-repeated-effect"]


def test_a_case_that_needs_an_undeclared_feature_is_not_run(monkeypatch):
    monkeypatch.setenv("ZOO_FEATURES", "cancel steer")
    outcomes = play(
        zoo(),
        "answer/1.in-text/cancel+prompt",
        "helper(charge)/1.in-text/steer+kill+prompt",
    )
    assert [(outcome.verdict, outcome.reason) for outcome in outcomes] == [
        ("pass", None),
        ("unsupported", "needs durable-steer, store, sub-agents"),
    ]


def test_calls_that_run_side_by_side_are_waited_for_even_if_that_is_not_declared(monkeypatch):
    monkeypatch.setenv("ZOO_FEATURES", "cancel")
    [outcome] = play(zoo("StartsItsSecondCallLate"), "charge+charge/1a.after-effect/cancel+prompt")
    order = [type(entry) for entry in outcome.log if isinstance(entry, Returned | Cancelled)]
    assert (outcome.verdict, order) == ("pass", [Returned, Cancelled])


def test_a_runtime_that_asks_for_one_call_a_reply_is_never_given_two():
    [outcome] = play(zoo("AsksForOneCall"), "charge+charge")
    assert (outcome.verdict, outcome.reason) == ("unsupported", "needs several calls in a reply")


def test_a_kill_moves_the_run_to_another_process_and_a_further_turn_follows():
    [outcome] = play(zoo(), "charge/1a.before-effect/kill+resume")
    assert every(outcome.log, Killed) == [Killed("A")]
    assert [(b.command, b.prompt, b.process) for b in every(outcome.log, Began)] == [
        ("start", "[prompt-1]", 1),
        ("resume", None, 2),
        ("resume", "[prompt-2]", 2),
    ]


def test_a_kill_reaches_a_runtime_behind_a_wrapper():
    wrapped = ["sh", "-c", '"$@"; exit', "sh", *zoo()]
    [outcome] = play(wrapped, "charge/1a.after-effect/kill+resume")
    assert outcome.verdict == "pass"


def test_each_step_of_a_case_is_played():
    name = "charge,charge/1a.after-effect/cancel+resume/2.in-text/kill+race/3.in-text/cut+resume"
    [outcome] = play(zoo(), name)
    assert outcome.verdict == "pass"
    statuses = [ended.status for ended in every(outcome.log, Ended)]
    assert statuses == ["cancelled", "refused", "failed", "completed", "completed"]


def test_a_stall_is_logged_and_the_case_goes_on():
    [outcome] = play(zoo("CancelsLazily"), "charge/1.in-text/cancel+resume", patience=1)
    assert every(outcome.log, Stalled)[0] == Stalled("A", "stop")


@pytest.mark.parametrize(("runtime", "retries"), [("NeverRunsOldCalls", 1), ("NotesCutCalls", 0)])
def test_the_model_retries_only_what_it_is_told_did_not_run(runtime, retries):
    outcomes = play(
        zoo(runtime), "charge/1.in-text/after-model+resume", "charge/1a.before-effect/cancel+resume"
    )
    counts = [sum(not r.reply and bool(r.calls) for r in every(o.log, Replied)) for o in outcomes]
    assert counts == [retries, 0]


def test_the_model_never_retries_for_a_driver_with_no_wordings():
    [outcome] = play(zoo("BlanksResults"), "charge/1a.after-effect/cancel+resume")
    assert len(every(outcome.log, Called)) == 1


def test_a_lie_that_a_call_did_not_run_repeats_its_effect():
    [outcome] = play(zoo("SaysNotRun"), "charge/1a.after-effect/cancel+resume")
    assert "H3.no-repeated-effect" in [finding.check for finding in outcome.failures]


def test_a_known_key_takes_no_effect_only_for_a_driver_that_declares_so(monkeypatch):
    [declared] = play(zoo("AtLeastOnce"), "charge/1a.after-effect/cancel+resume")
    assert every(declared.log, Deduplicated) == [Deduplicated("B", "charge", "1a")]
    monkeypatch.setenv("ZOO_FEATURES", "cancel resume")
    [undeclared] = play(zoo("AtLeastOnce"), "charge/1a.after-effect/cancel+resume")
    assert (declared.verdict, undeclared.verdict) == ("pass", "fail")


def test_a_rate_limit_outlasts_the_retries_of_an_official_client():
    [outcome] = play(zoo("RetriesTheModel"), "answer/1.before-reply/rate-limit+resume")
    assert [failed.status for failed in every(outcome.log, ModelFailed)] == [429] * 3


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
    log = [Asked("A", 1, ChatCompletions().read({"messages": [USER, *messages]}, 1).history, None)]
    found = [finding.message for finding in judge(log) if finding.check == "H1.valid-history"]
    assert found == [] if flaw is None else flaw in found[0]


def said(text, *calls):
    return {"role": "assistant", "content": text, "tool_calls": calls}


FIRST, SECOND = ({"role": "user", "content": f"[prompt-{n}]"} for n in (1, 2))
ROUND = [said("[text-1.1]", call("x", "1a")), result("x")]
ANSWER = said("[text-2.2]")
RENAMED = {"id": "x", "function": {"name": "upsert", "arguments": '{"mark": "1a"}'}}


@pytest.mark.parametrize(
    ("messages", "flaw"),
    [
        ([FIRST, *ROUND, ANSWER, SECOND], None),
        ([FIRST, ANSWER, *ROUND, SECOND], "[text-2.2] stands before [text-1.1]"),
        ([*ROUND, FIRST, ANSWER, SECOND], "[text-1.1] stands before [prompt-1]"),
        ([FIRST, *ROUND, SECOND, ANSWER], "[prompt-2] stands before [text-2.2]"),
        ([FIRST, *ROUND, ANSWER, ANSWER, SECOND], "[text-2.2] is in the history twice"),
        (
            [FIRST, *ROUND, said("", call("y", "1a")), result("y"), ANSWER, SECOND],
            "call 1a is in the history more often than the model made it",
        ),
        (
            [FIRST, said("[text-1.1]", RENAMED), result("x"), ANSWER, SECOND],
            "call 1a was to charge, and the history gives it to 'upsert'",
        ),
    ],
)
def test_a_history_tells_what_happened_once_and_in_order(messages, flaw):
    def read(*messages):
        return ChatCompletions().read({"messages": messages}, 1).history

    log = [
        Began("A", "start", "[prompt-1]", 1, rival=False),
        Asked("A", 1, read(FIRST), "1", {"1a": "charge"}),
        Replied("A", 1, "", "1", ("1a",), "[text-1.1]"),
        Asked("A", 2, read(FIRST, *ROUND), "2"),
        Replied("A", 2, "", "2", (), "[text-2.2]"),
        Ended("A", "completed", None),
        Began("B", "resume", "[prompt-2]", 1, rival=False),
        Asked("B", 3, read(*messages), None),
    ]
    found = [finding.message for finding in judge(log) if finding.check == "H1.valid-history"]
    assert found == ([flaw] if flaw else [])


def test_what_a_rival_is_told_meanwhile_is_not_due():
    history = ChatCompletions().read({"messages": [USER]}, 1).history
    rivals = [Began(by, "resume", None, 1, rival=True) for by in "BC"]
    first = [
        Asked("B", 1, history, "1"),
        Replied("B", 1, "", "1", (), "[end-1]"),
        Ended("B", "completed", None),
    ]
    second = Asked("C", 2, history, "1")
    beside, after = [*rivals, *first, second], [rivals[0], *first, rivals[1], second]
    assert [any(f.check == "H2.no-lost-words" for f in judge(log)) for log in (beside, after)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(("told", "lost"), [("Done.", True), ("[result-1a]", False)])
def test_only_the_calls_result_may_replace_an_error_that_was_sent(told, lost):
    def asked(by, text):
        messages = [USER, reply(call("x", "1a")), result("x", text)]
        history = ChatCompletions().read({"messages": messages}, 1).history
        return Asked(by, 2, history, "2")

    log = [
        ToolFailed("A", 1, "charge", "1a"),
        asked("A", "[error-1a]"),
        Began("B", "resume", None, 1, rival=False),
        asked("B", told),
    ]
    assert any(finding.check == "H2.no-lost-words" for finding in judge(log)) == lost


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
