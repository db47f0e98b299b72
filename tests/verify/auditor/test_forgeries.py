"""Each check catches a forged journal, and passes the honest one that is nearest to it."""

from typing import NamedTuple

import pytest

from safepoint._verify.auditor import Check, audit
from tests.verify.auditor.forgeries_of_format_2 import FORGERIES
from tests.verify.auditor.forging import (
    ABORT,
    ANSWER,
    HEADER,
    MODEL,
    OPEN,
    RESTORE,
    WITHDRAW,
    ask,
    background,
    begin,
    child,
    child_end,
    command,
    end,
    entries,
    flat,
    loop,
    of_call,
    plan,
    record,
    reply,
    restored,
    result,
    settle,
    start,
    user,
    wait,
)


class Case(NamedTuple):
    check: Check
    before: list
    forged: list | dict  # the last write
    honest: list | dict  # what could have stood in its place


PAY = [OPEN, [reply("pay"), start()]]
KEY = "s-0-0-0"
CRASH = [end("failed", "owner_lost"), begin(2)]
UNKNOWN = [OPEN, [reply(("pay", {"a": 1, "b": 2})), start()], result("unknown")]
REPEAT = reply(("pay", {"b": 2.0, "a": 1}))
RESPELLED = reply(("pay", {"a": "1", "b": 2}))
APPROVED = [ask("repeat"), ANSWER]
ASKED = [OPEN, [reply("pay"), ask("approval", expires=50)]]
ANSWERED = [OPEN, reply()]
STEER = user("steer", id="s")
STOPPED = end("cancelled", outcome="cancelled")
ON_TIME = {"mode": ["immediate"], "escalated": False, "timed_out": False, "addresses": []}
CHILD_PAID = [OPEN, child(), [reply("pay", n=1), start(n=1)], result(n=1)]
CHILD_CUT = [*CHILD_PAID, [child_end("cancelled"), result("failed")]]
SCOUT_PAID = [OPEN, background(), [reply("pay", n=1), start(n=1)], result(n=1)]
SCOUT_KEY = "s-1-0-0"
WAIT = [reply("wait_for_children"), start(repeatable=True, read_only=True)]
WAITING = [OPEN, background(), WAIT]
PLANNING = [OPEN, plan("enter")]
SUBMITTED = [*PLANNING, [reply("submit_plan"), plan("submit", plan="Pay."), ask("plan")]]
ACTIVATE = loop("activate", max_iterations=3, max_total_rounds=6)
LOOPING = [[HEADER, begin(1), MODEL, ACTIVATE, command("start", 0)]]
ROUND, REFUSED = loop("round", True), loop("round", False)
ITERATION = [ROUND, user("objective"), reply(), loop("answer")]
WORK = [reply("look"), settle("failed")]
GRANT = loop("grant", grant_id="G", actions=["update"], max_iterations=2, max_total_rounds=3)
VERDICT = record("verdict", id="letter", reply={})
FULL = [*LOOPING, [command("update", n, max_total_rounds=4) for n in range(1, 64)]]
SPENT = [["", "m", [5, 1, 0, 0, 0], False]]
LISTED = [["pay", "{}", KEY]]


def supervised(action="update", grant_id="G", **fields):
    fields = fields or ({"max_total_rounds": 3} if action == "update" else {})
    return [command(action, 1, "supervisor", grant_id=grant_id, **fields), VERDICT]


def case(name, before, forged, honest):
    return Case(Check[name], before, forged, honest)


CASES = [
    case("header_comes_first", [], begin(1), HEADER),
    case("header_comes_first", [OPEN], HEADER, MODEL),
    case("one_activation_at_a_time", [OPEN], begin(2), CRASH),
    case("one_activation_at_a_time", [OPEN, STOPPED], STOPPED, begin(2)),
    case("tokens_rise", [OPEN, STOPPED], begin(1), begin(2)),
    case(
        "tokens_rise",
        [OPEN, STOPPED, begin(7), STOPPED, [RESTORE, *OPEN, restored()]],
        begin(3),
        begin(8),
    ),
    case(
        "tokens_rise",
        [],
        [RESTORE, *OPEN, STOPPED, begin(1), STOPPED, restored()],
        [RESTORE, *OPEN, restored(), begin(1), STOPPED, restored("s3")],
    ),
    case("work_needs_an_activation", [OPEN, STOPPED], reply(), [begin(2), reply()]),
    case("work_needs_an_activation", [OPEN, reply("pay"), STOPPED], start(), settle("not_run")),
    case(
        "rounds_stay_within_the_limit",
        [[HEADER, begin(1, max_rounds=1), MODEL, user()], WORK],
        reply(),
        end("suspended", "max_rounds"),
    ),
    case("completes_with_nothing_left", [OPEN, reply("pay")], end("completed"), STOPPED),
    case(
        "completes_with_nothing_left", [*ANSWERED, user("steer", id="m")], end("completed"), STOPPED
    ),
    case(
        "completes_with_nothing_left",
        [OPEN, background(), [reply("pay", n=1), ask("approval", n=1)], reply()],
        end("completed"),
        end("suspended", "question"),
    ),
    case("completes_with_nothing_left", [OPEN, child()], child_end(), child_end("cancelled")),
    case(
        "completes_with_nothing_left",
        [OPEN, child(), reply("pay", n=1)],
        child_end("cancelled"),
        [settle("not_run", n=1), child_end("cancelled")],
    ),
    case("end_has_its_cause", [OPEN], end("suspended", "question"), end("suspended", "hook")),
    case("end_has_its_cause", ASKED, end("suspended", "hook"), end("suspended", "question")),
    case("end_has_its_cause", [OPEN], end("suspended", "max_rounds"), STOPPED),
    case("outcome_fits_the_end", [OPEN], end("cancelled"), STOPPED),
    case("outcome_fits_the_end", ANSWERED, end("completed", outcome="cancelled"), end("completed")),
    case(
        "outcome_fits_the_end",
        [OPEN],
        STOPPED | {"outcome": "timed_out", "cancel": ON_TIME},
        STOPPED | {"cancel": ON_TIME},
    ),
    case("subject_exists", [OPEN], reply(n=1), reply()),
    case("subject_exists", PAY, result(i=1), result()),
    case("each_call_has_its_result", [OPEN, reply("pay")], STEER, [settle("not_run"), STEER]),
    case(
        "each_call_has_its_result",
        [OPEN, reply("a", "b"), settle("failed")],
        reply(),
        [settle("failed", 1), reply()],
    ),
    case(
        "each_call_has_its_result",
        [*LOOPING, ITERATION[:2], reply("pay")],
        ROUND,
        [settle("failed"), ROUND],
    ),
    case("request_ends_on_input", ANSWERED, reply(), [STEER, reply()]),
    case("request_ends_on_input", [OPEN, reply(cut=True)], reply(), [user("nudge"), reply()]),
    case("cut_reply_has_no_calls", [OPEN], reply("pay", cut=True), reply(cut=True)),
    case("call_ids_are_distinct", [OPEN], reply("a", ["call", "c0", "b", "{}"]), reply("a", "b")),
    case("call_ids_are_distinct", [OPEN], reply(["call", "", "a", "{}"]), reply("a")),
    case("model_is_saved", [[HEADER, begin(1), user()]], reply(), [MODEL, reply()]),
    case(
        "delivered_once",
        [OPEN, user("steer", id="m"), CRASH],
        user("steer", id="m"),
        user("steer", id="n"),
    ),
    case("delivered_once", [OPEN, WORK], user(), [*CRASH, user()]),
    case("delivered_once", [OPEN, child()], user("task", n=1), reply(n=1)),
    case("delivered_once", [OPEN, VERDICT], VERDICT, VERDICT | {"id": "other"}),
    case("delivered_once", [OPEN], user("steer"), user("steer", id="m")),
    case(
        "delivered_once",
        [OPEN, user("steer", id="m")],
        record("custom", type="T", data=1, via="steer", id="m"),
        STEER,
    ),
    case("follow_ups_come_last", [OPEN, WORK], user("follow_up", id="m"), user("steer", id="m")),
    case(
        "follow_ups_come_last",
        [*ANSWERED, [user("follow_up", id="a"), user("follow_up", id="b")]],
        user("follow_up", id="c"),
        reply(),
    ),
    case(
        "follow_ups_come_last",
        PAY,
        [*CRASH, settle("unknown"), *WORK, user("follow_up", id="m")],
        [*CRASH, settle("unknown"), STEER, user("follow_up", id="m")],
    ),
    case("results_are_final", [*PAY, result()], start(), reply()),
    case("results_are_final", [*PAY, result()], result(), reply()),
    case("runs_only_when_marked", [OPEN, reply("pay")], result(), settle("failed")),
    case("runs_only_when_marked", [*PAY, WITHDRAW], ask("ask"), ask("approval")),
    case("runs_only_when_marked", [*PAY, CRASH], WITHDRAW, settle("unknown")),
    case(
        "runs_only_when_marked",
        [OPEN, reply("helper")],
        of_call("child"),
        of_call("child", background=True),
    ),
    case("mark_is_saved_first", [OPEN, reply("pay")], [start(), result()], [start(), WITHDRAW]),
    case("mark_is_saved_first", [OPEN, reply("pay")], [start(), ask("ask")], start()),
    case("one_attempt_at_a_time", PAY, start(), result()),
    case("one_attempt_at_a_time", PAY, settle("not_run"), [WITHDRAW, settle("not_run")]),
    case("doubt_blocks_reruns", [*PAY, CRASH], start(), start(repeatable=True)),
    case(
        "doubt_blocks_reruns",
        [*PAY, ABORT],
        start(),
        [ask("unknown"), ANSWER, start(), WITHDRAW, start()],
    ),
    case(
        "doubt_blocks_reruns",
        [*PAY, ABORT, ask("unknown"), ANSWER, start(), ABORT],
        start(),
        settle("unknown"),
    ),
    case(
        "doubt_blocks_reruns",
        [[RESTORE, *flat(*ASKED), ANSWER, start(), ABORT, restored()], begin(2)],
        start(),
        settle("unknown"),
    ),
    case(
        "malformed_call_never_runs",
        [OPEN, reply(["call", "c", "pay", "{}", "cut short"])],
        start(),
        settle("failed"),
    ),
    case("results_tell_the_truth", [*PAY, CRASH], settle("not_run"), settle("unknown")),
    case("results_tell_the_truth", [*PAY, ABORT], settle(), [ask("unknown"), settle(by="person")]),
    case("results_tell_the_truth", [*PAY, WITHDRAW], settle("unknown"), settle("not_run")),
    case("results_tell_the_truth", [*ASKED, ANSWER], settle(), settle("not_run")),
    case("results_tell_the_truth", PAY, result("denied"), result("failed")),
    case("question_holds_the_call", ASKED, start(), [ANSWER, start()]),
    case("question_holds_the_call", ASKED, ask("repeat", id="q2"), settle("denied")),
    case(
        "question_ids_are_distinct",
        [OPEN, [reply("a", "b"), ask("approval")]],
        ask("approval", 1),
        ask("approval", 1, id="q2"),
    ),
    case("answer_fits_its_question", [OPEN, reply("pay")], ANSWER, start()),
    case("answer_fits_its_question", ASKED, ANSWER | {"text": "yes"}, ANSWER),
    case("answer_fits_its_question", [*PAY, ask("ask")], ANSWER, ANSWER | {"text": "yes"}),
    case("answer_fits_its_question", ASKED, settle(by="person"), settle("denied")),
    case("answer_fits_its_question", SUBMITTED, settle(), [plan("reject"), settle("denied")]),
    case(
        "approval_is_in_time",
        [*ASKED, end("suspended", "question")],
        [begin(2, t=51), ANSWER, start()],
        [begin(2, t=49), ANSWER, start()],
    ),
    case("repeat_needs_approval", [*UNKNOWN, REPEAT], start(key=KEY), [*APPROVED, start(key=KEY)]),
    case("repeat_needs_approval", [*UNKNOWN, REPEAT], start(), start(key=KEY, repeatable=True)),
    case(
        "repeat_needs_approval", [*UNKNOWN, RESPELLED], start(key=KEY), [*APPROVED, start(key=KEY)]
    ),
    case(
        "repeat_needs_approval",
        [*UNKNOWN, [REPEAT, ask("repeat", id="q0"), settle("denied")], REPEAT],
        start(),
        ask("repeat"),
    ),
    case(
        "repeat_needs_approval",
        [*UNKNOWN, [REPEAT, *APPROVED, start(key=KEY)], result("failed")],
        [REPEAT, start()],
        [RESPELLED, start()],
    ),
    case(
        "repeat_needs_approval",
        [*UNKNOWN, child(), REPEAT | {"n": 1}],
        start(n=1),
        ask("repeat", n=1),
    ),
    case(
        "repeat_needs_approval",
        [[RESTORE, *OPEN, restored(unknown=LISTED)], begin(2), reply("pay")],
        start(),
        [*APPROVED, start(key=KEY)],
    ),
    case("repeat_keeps_its_key", [*UNKNOWN, REPEAT, APPROVED], start(), start(key=KEY)),
    case(
        "repeat_keeps_its_key",
        [*UNKNOWN, REPEAT],
        start(repeatable=True),
        start(repeatable=True, key=KEY),
    ),
    case(
        "key_has_a_source", [*PAY, result(), reply("pay")], start(repeatable=True, key=KEY), start()
    ),
    case("key_has_a_source", [*UNKNOWN, reply("mail")], start(repeatable=True, key=KEY), start()),
    case(
        "unreported_work_is_guarded",
        [*CHILD_CUT, reply("pay")],
        start(),
        [*APPROVED, start(key=SCOUT_KEY)],
    ),
    case(
        "unreported_work_is_guarded",
        [*CHILD_PAID, reply(n=1)],
        [child_end("stopped"), result("failed"), reply("pay"), start()],
        [child_end(), result(), reply("pay"), start()],
    ),
    case(
        "unreported_work_is_guarded",
        [
            OPEN,
            child(),
            child(2, n=1),
            [reply("pay", n=2), start(n=2)],
            result(n=2),
            [reply(n=2), child_end(n=2), result(n=1)],
            [child_end("cancelled"), result("failed")],
            reply("pay"),
        ],
        start(repeatable=True),
        start(repeatable=True, key="s-2-0-0"),
    ),
    case(
        "unreported_work_is_guarded",
        SCOUT_PAID,
        [reply("pay"), start()],
        [reply("pay", n=1), start(n=1)],
    ),
    case(
        "unreported_work_is_guarded",
        [*SCOUT_PAID, [reply(n=1), child_end()], WAIT],
        [result(), reply("pay"), start()],
        [result(reports=[1]), reply("pay"), start()],
    ),
    case(
        "unreported_work_is_guarded",
        [
            OPEN,
            background(),
            background(2, n=1),
            [reply("pay", n=2), start(n=2)],
            result(n=2),
            [reply(n=2), child_end(n=2)],
            [one | {"n": 1} for one in WAIT],
            result(n=1, reports=[2]),
        ],
        [reply("pay"), start()],
        [reply("pay", n=1), start(n=1)],
    ),
    case(
        "sub_agents_take_no_key",
        [OPEN, child(), [child_end("cancelled"), ABORT, settle("unknown")]],
        [reply("helper"), start(repeatable=True, read_only=True, key=KEY), of_call("child")],
        child(2),
    ),
    case(
        "one_child_for_a_call",
        [OPEN, child(), CRASH, start(repeatable=True, read_only=True)],
        of_call("child"),
        reply(n=1),
    ),
    case(
        "child_works_within_its_call",
        [OPEN, child(), ABORT],
        reply(n=1),
        [start(repeatable=True, read_only=True), reply(n=1)],
    ),
    case(
        "ended_child_does_nothing",
        [OPEN, background(), child_end("cancelled")],
        reply(n=1),
        reply(),
    ),
    case("ended_child_does_nothing", ANSWERED, child_end(n=0), end("completed")),
    case(
        "result_follows_the_child",
        [OPEN, child()],
        result("failed"),
        [child_end("stopped"), result("failed")],
    ),
    case(
        "result_follows_the_child",
        [OPEN, child(), child_end("stopped")],
        result(),
        result("failed"),
    ),
    case(
        "result_follows_the_child",
        [OPEN, child(), reply(n=1), child_end()],
        result("failed"),
        result(),
    ),
    case("waits_for_its_own_children", WAITING, wait("scout-2"), wait("scout-1")),
    case("waits_for_its_own_children", WAITING, wait("other-1"), wait()),
    case(
        "waits_for_its_own_children",
        [*WAITING, background(2, n=1)],
        wait("scout-2"),
        wait("scout-1"),
    ),
    case(
        "reports_only_what_ended",
        [*WAITING, wait("scout-1")],
        result(reports=[1]),
        [child_end("failed"), result(reports=[1])],
    ),
    case(
        "lease_is_kept",
        [*WAITING, wait("scout-1"), CRASH, WAIT[1]],
        wait("scout-1", lease=10),
        wait("scout-1"),
    ),
    case("plan_moves_in_order", PLANNING, plan("approve"), plan("move", to="designing")),
    case("plan_moves_in_order", PLANNING, plan("submit", plan=" "), plan("submit", plan="Pay.")),
    case("plan_moves_in_order", [OPEN], plan("move", to="designing"), plan("enter")),
    case(
        "only_a_person_approves", SUBMITTED, plan("approve"), [plan("approve"), settle(by="person")]
    ),
    case(
        "only_a_person_approves",
        SUBMITTED,
        [plan("approve"), settle("denied")],
        [plan("reject"), settle("denied")],
    ),
    case(
        "plan_mode_gates_calls",
        [*PLANNING, reply("pay")],
        start(repeatable=True),
        start(read_only=True),
    ),
    case(
        "plan_mode_gates_calls",
        [*PLANNING, child(), reply("pay", n=1)],
        start(n=1),
        settle("denied", n=1),
    ),
    case(
        "plan_mode_gates_calls",
        [*SUBMITTED, [plan("reject"), settle("denied")], reply("pay")],
        start(),
        settle("denied"),
    ),
    case(
        "plan_mode_gates_calls",
        [*PLANNING, ACTIVATE, reply("loop_control")],
        [command("start", 0, "model"), settle()],
        settle("failed"),
    ),
    case(
        "one_loop_at_a_time",
        LOOPING,
        command("start", 1, expected_generation="g"),
        command("stop", 1),
    ),
    case(
        "one_loop_at_a_time",
        [*LOOPING, ITERATION, ITERATION],
        [*CRASH, ACTIVATE, command("start", 1, expected_generation="g")],
        [
            loop("complete"),
            end("completed"),
            begin(2),
            ACTIVATE,
            command("start", 1, expected_generation="g"),
        ],
    ),
    case("operation_applies_once", LOOPING, command("stop", 1, id="op0"), command("stop", 1)),
    case("commands_compare_and_swap", LOOPING, command("stop", 2), command("stop", 1)),
    case(
        "commands_compare_and_swap",
        LOOPING,
        command("stop", 1, generation="old"),
        command("stop", 1),
    ),
    case(
        "commands_compare_and_swap",
        [OPEN, ACTIVATE],
        command("stop", 0, generation=None),
        command("start", 0),
    ),
    case(
        "bounds_only_tighten",
        [OPEN, ACTIVATE],
        command("start", 0, max_total_rounds=7),
        command("start", 0, max_total_rounds=6),
    ),
    case(
        "bounds_only_tighten",
        LOOPING,
        command("update", 1, max_iterations=3),
        command("update", 1, max_iterations=1),
    ),
    case(
        "bounds_only_tighten",
        [*LOOPING, ITERATION, ITERATION[:2]],
        command("update", 1, max_iterations=1),
        command("update", 1, max_total_rounds=2),
    ),
    case(
        "stop_is_final",
        [*LOOPING, command("stop", 1)],
        command("update", 2, objective="New."),
        command("stop", 2),
    ),
    case(
        "stop_is_final",
        [*LOOPING, loop("host_stop")],
        command("update", 1, objective="New."),
        command("stop", 1),
    ),
    case("stop_is_final", [*LOOPING, ITERATION, ITERATION], command("stop", 1), loop("complete")),
    case(
        "objective_opens_an_iteration",
        [*LOOPING, ITERATION, command("update", 1, objective="New."), ROUND],
        user("objective"),
        user("objective", "New."),
    ),
    case(
        "objective_opens_an_iteration",
        [*LOOPING, ITERATION[:2], WORK, ROUND],
        user("objective"),
        reply(),
    ),
    case(
        "objective_opens_an_iteration",
        [*LOOPING, user(), ROUND],
        reply(),
        [user("objective"), reply()],
    ),
    case("rounds_are_charged", [*LOOPING, ITERATION[:2], WORK], reply(), [ROUND, reply()]),
    case(
        "rounds_are_charged",
        [*LOOPING, ITERATION, ITERATION],
        ROUND,
        loop("round", True, prompted=True),
    ),
    case(
        "rounds_are_charged",
        [*LOOPING, ITERATION[:2], *[[*WORK, ROUND]] * 3],
        [*WORK, ROUND],
        [*CRASH, ACTIVATE, loop("round", True, again=True)],
    ),
    case("rounds_are_charged", [*LOOPING, ITERATION[:2], WORK, command("stop", 1)], ROUND, REFUSED),
    case("rounds_are_charged", [*LOOPING, loop("host_stop"), CRASH, ACTIVATE], ROUND, REFUSED),
    case(
        "rounds_are_charged",
        [*LOOPING, ITERATION, CRASH, loop("activate", max_iterations=1, max_total_rounds=6)],
        ROUND,
        REFUSED,
    ),
    case("rounds_are_charged", LOOPING, REFUSED, ROUND),
    case("rounds_are_charged", [*LOOPING, ITERATION[:2]], ROUND, [*WORK, ROUND]),
    case(
        "receipts_are_bounded", FULL, command("update", 64, max_iterations=1), command("stop", 64)
    ),
    case("receipt_is_in_the_same_write", [*LOOPING, GRANT], supervised()[0], supervised()),
    case(
        "receipt_is_in_the_same_write",
        [OPEN, ACTIVATE, reply("loop_control")],
        command("start", 0, "model"),
        [command("start", 0, "model"), settle()],
    ),
    case("supervisor_needs_a_grant", [*LOOPING, GRANT], supervised(grant_id="other"), supervised()),
    case(
        "supervisor_needs_a_grant",
        [*LOOPING, GRANT, supervised()],
        [command("stop", 2, "supervisor", grant_id="G"), VERDICT | {"id": "other"}],
        command("stop", 2),
    ),
    case("supervisor_needs_a_grant", [*LOOPING, GRANT], supervised(max_iterations=1), supervised()),
    case(
        "supervisor_needs_a_grant",
        [*LOOPING, GRANT, loop("revoke")],
        supervised(),
        [GRANT, *supervised()],
    ),
    case(
        "supervisor_needs_a_grant",
        [*LOOPING, GRANT, CRASH, ACTIVATE],
        supervised(),
        [GRANT, *supervised()],
    ),
    case("restore_is_one_write", [OPEN], [RESTORE, *OPEN], [RESTORE, *OPEN, restored()]),
    case("restore_is_one_write", [OPEN], restored(), STOPPED),
    case("salt_is_fresh", [OPEN], [RESTORE, *OPEN, restored("s")], [RESTORE, *OPEN, restored()]),
    case(
        "restore_keeps_effects",
        [*PAY, result()],
        [RESTORE, *OPEN, restored(spent=SPENT)],
        [RESTORE, *OPEN, restored(spent=SPENT, unknown=LISTED)],
    ),
    case(
        "restore_keeps_effects",
        PAY,
        [RESTORE, *OPEN, reply("pay"), restored()],
        [RESTORE, *OPEN, reply("pay"), start(), ABORT, restored()],
    ),
    case(
        "restore_keeps_effects",
        [*PAY, [RESTORE, *OPEN, restored(spent=SPENT, unknown=LISTED)]],
        [RESTORE, *OPEN, restored("s3", spent=SPENT)],
        [RESTORE, *flat(*PAY), restored("s3")],
    ),
    case(
        "restore_keeps_usage",
        ANSWERED,
        [RESTORE, *OPEN, restored()],
        [RESTORE, *OPEN, restored(spent=SPENT)],
    ),
    *(case(name, *each) for name, forgeries in FORGERIES.items() for each in forgeries),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.check.name)


def test_every_check_has_a_forgery():
    assert {case.check.name for case in CASES} == set(Check.__members__)


@each_case
def test_a_forged_journal_breaks_that_check_and_no_other(case):
    (finding,) = audit(entries(*case.before, case.forged))
    assert finding.check is case.check
    assert finding.places[-1].entry == len(case.before)


@each_case
def test_the_nearest_honest_journal_passes(case):
    assert audit(entries(*case.before, case.honest)) == []


def test_a_result_that_is_ok_lifts_the_guard_of_its_key():
    for repeat in (REPEAT, RESPELLED):
        journal = [*UNKNOWN, [repeat, *APPROVED, start(key=KEY)], result(), [REPEAT, start()]]
        assert audit(entries(*journal)) == []
    journal = [*CHILD_CUT, [reply("pay"), *APPROVED, start(key=SCOUT_KEY)], result()]
    assert audit(entries(*journal, [reply("pay"), start()])) == []


def test_a_restore_lists_equal_calls_once_and_its_spent_calls_count_in_a_key():
    paid_twice = [OPEN, [reply("pay", "pay"), start(), start(1)]]
    rewind = [RESTORE, *OPEN, restored(spent=SPENT, unknown=LISTED)]
    doubted = [begin(2), [reply("mail"), start()], result("unknown"), reply("mail")]
    repeat = start(repeatable=True, key="s2-0-1-0")
    assert audit(entries(*paid_twice, rewind, *doubted, repeat)) == []


def test_a_repeat_may_take_the_key_of_a_background_call_that_is_still_running():
    paying = [OPEN, background(), [reply("pay", n=1), start(n=1)]]
    assert audit(entries(*paying, [reply("pay"), *APPROVED, start(key=SCOUT_KEY)])) == []


def test_an_open_call_that_began_in_another_store_has_the_guarded_key_already():
    moved = [RESTORE, *OPEN, reply("pay"), restored(unknown=LISTED)]
    assert audit(entries(moved, begin(2), [*APPROVED, start()])) == []


def test_a_finding_names_the_rule_and_the_records():
    (finding,) = audit(entries(*UNKNOWN, child(), REPEAT | {"n": 1}, start(n=1)))
    assert str(finding).splitlines() == [
        f"violates repeat_needs_approval (H3): {Check.repeat_needs_approval.demand}",
        "  record 5 (entry 1): start of call 0",
        "  record 6 (entry 2): result of call 0",
        "  record 13 (entry 5): start of call 0 in conversation 1",
    ]


def test_only_what_an_earlier_release_could_write_is_a_warning():
    assert {check.rule for check in Check if check.warns} == {"H11"}
