"""For each check of what format 2 adds: the journal so far, a forged write, and an honest one."""

import hashlib

from tests.verify.auditor.forging import (
    ABORT,
    ANSWER,
    FORMAT,
    HEADER,
    MODEL,
    OPEN,
    RESTORE,
    WITHDRAW,
    ask,
    awaiting,
    background,
    begin,
    child,
    child_end,
    end,
    flat,
    history,
    message,
    of_call,
    park,
    record,
    reply,
    restored,
    result,
    settle,
    signal,
    start,
    step,
    user,
    view,
    wake,
)

NEW = [*OPEN, FORMAT]
EMPTY = [HEADER, begin(1), MODEL, FORMAT]
KEY = "s-0-0-0"
CRASH = [end("failed", "owner_lost"), begin(2)]
STOPPED = end("cancelled", outcome="cancelled")
APPROVED = [ask("repeat", id="q2"), ANSWER]
SPENT = [["", "m", [5, 1, 0, 0, 0], False]]

DIGEST = hashlib.sha256(b"image/pngabc").hexdigest()
MEDIA = record("media", digest=DIGEST, type="image/png", data="YWJj")
PICTURE = ["media", DIGEST]

POLICY = of_call("policy")
TO_SEVEN = {"arguments": '{"a": 7}'}
SEVEN = reply(("pay", {"a": 7}))
CALLED = [NEW, reply("pay")]
EDITED = [*CALLED, [POLICY | TO_SEVEN, start()]]
SEVEN_UNKNOWN = [NEW, [SEVEN, start()], result("unknown")]
CHILD_EDITED = [[reply("pay", n=1), POLICY | TO_SEVEN | {"n": 1}, start(n=1)], result(n=1)]

ASKING = [NEW, [reply("pay", "look"), ask("approval")]]
RECEIPT = record("receipt", id="letter")

RUNNING = [NEW, [reply("order"), start(resumable=True)]]
AGAIN = start(resumable=True, repeatable=True)
STEPPING = [*RUNNING, step("start")]
DONE = step("result", value="1")
RAISED = step("result", error="{}", failed=True)
REPEATED = [result("unknown"), [reply("order"), *APPROVED, start(resumable=True, key=KEY)]]
WAITING = [*RUNNING, awaiting()]
TIMED = [*RUNNING, awaiting(until=50)]
PARKED = [*WAITING, park()]
UNPARK = of_call("unpark")
KEPT_STEP = {"key": KEY, "name": "a", "outcome": "ok", "value": "1", "steps": 1}
KEPT_WAIT = {
    "key": KEY,
    "name": "#0 paid",
    "signal": "paid",
    "until": 50,
    "is_over": False,
    "steps": 0,
}
KEPT_SIGNAL = {"id": "x", "name": "paid", "t": 0, "value": "1", "is_taken": False}

DISCARDED = reply(cut=True) | {"parts": []}
FALLBACK = reply(by=["", "other"])
OVERFLOW = record("overflow", t=0)
LAST_RESORT = OVERFLOW | {"drops_media": True}
REFUSED = [DISCARDED, OVERFLOW]
SUMMARY = record("summary", by=["", "m"], usage=[5, 1, 0, 0, 0])
MARK = message("user", "[Left out.]", synthetic=True)
NOTED = message("user", "[Left out.]\n- pay({}): outcome unknown", synthetic=True)
LOOK = message("assistant", ["call", "x", "look", "{}"])
SEEN = message("tool", ["result", "x", "look", "", "ok", []])
HELLO = message("user", "Hello.")
# The view is the prompt, a reply with two calls, their results, and two steering messages.
LONG = [
    NEW,
    [reply("look", "look"), settle("failed"), settle("failed", 1)],
    [user("steer", "Hurry.", id="m"), user("steer", "Hurry.", id="n")],
]
DOUBTED = [NEW, [reply("pay"), start()], result("unknown")]
IMPORTED_UNKNOWN = history(
    HELLO,
    message("assistant", ["call", "x", "pay", "{}"]),
    message("tool", ["result", "x", "pay", "", "unknown", []]),
)


def rewind(*records, steps=(), waits=(), signals=(), **more):
    kept = {"steps": list(steps), "waits": list(waits), "signals": list(signals)}
    return [RESTORE, *(records or NEW), restored(kept=kept, **more)]


def rewind_order(**kept):
    return rewind(spent=SPENT, unknown=[["order", "{}", KEY]], **kept)


def ask_and(answer, kind="approval"):
    return [ask(kind), ANSWER | answer]


SESSION, FINISH = record("session", kind="loop"), record("finish")
PROTECTED, DEFER = [*NEW, SESSION], of_call("defer", text="")
PAYING = [reply("pay"), start()]

FORGERIES = {
    "one_kind_of_loop": [
        ([PROTECTED], SESSION, reply()),
        ([NEW, reply()], SESSION, end("completed")),
    ],
    "only_a_session_has_its_records": [
        ([NEW, PAYING], DEFER, result()),
        ([NEW, PAYING], result(native="1"), result()),
    ],
    "turn_finishes_once": [
        ([NEW, reply()], FINISH, end("completed")),
        ([PROTECTED, reply(), FINISH], FINISH, end("completed")),
        ([PROTECTED, reply(), FINISH], user("again"), user("follow_up", id="m")),
        ([PROTECTED, PAYING, result(native="1")], user("again"), [FINISH, end("completed")]),
    ],
    "follow_ups_come_last": [
        ([PROTECTED, reply()], user("follow_up", id="m"), [FINISH, user("follow_up", id="m")]),
    ],
    "format_comes_before_its_use": [
        ([OPEN], signal("x"), [FORMAT, signal("x")]),
        ([OPEN], SESSION, [FORMAT, SESSION]),
        ([OPEN, reply("order")], start(resumable=True), start()),
        ([NEW], FORMAT, reply()),
        ([NEW, [RESTORE, *OPEN, restored()]], signal("x"), [FORMAT, signal("x")]),
    ],
    "media_is_stored_once": [
        ([NEW, MEDIA], MEDIA, user("steer", id="m", content=[PICTURE])),
        ([NEW], MEDIA | {"type": "image/gif"}, MEDIA),
        ([NEW], MEDIA | {"data": "é"}, MEDIA),
    ],
    "media_comes_before_its_use": [
        ([EMPTY], [user(content=[PICTURE]), MEDIA], [MEDIA, user(content=[PICTURE])]),
        (RUNNING, result(media=[DIGEST]), [MEDIA, result(media=[DIGEST])]),
        ([EMPTY], history(message("user", PICTURE)), [MEDIA, history(message("user", PICTURE))]),
        (
            [NEW],
            view([0, 1], LOOK, message("tool", ["result", "x", "look", "", "ok", [DIGEST]])),
            view([0, 1], LOOK, SEEN),
        ),
    ],
    "imported_history_is_valid": [
        ([NEW], history(HELLO), user("steer", id="m")),
        ([EMPTY], history(HELLO, LOOK), history(HELLO, LOOK, SEEN)),
        ([EMPTY], history(LOOK, SEEN), history(message("custom", ["custom", "T", 1]), HELLO)),
        ([EMPTY], history(HELLO, SEEN), history()),
        ([EMPTY], history(HELLO, LOOK, SEEN, LOOK, SEEN), history(HELLO, HELLO)),
        ([EMPTY], history(message("user", " ")), history(HELLO)),
        ([EMPTY], history(HELLO, LOOK | {"role": "user"}, SEEN), history(HELLO)),
    ],
    "work_needs_an_activation": [
        ([*CALLED, STOPPED], POLICY, signal("x")),
        ([NEW, STOPPED], SUMMARY, [begin(2), SUMMARY]),
    ],
    "completes_with_nothing_left": [
        ([PROTECTED, reply(by=["", "other"])], end("completed"), [user("again"), reply(), FINISH]),
        (
            [
                NEW,
                background(),
                [reply("order", n=1), start(n=1, resumable=True)],
                [awaiting(n=1), park() | {"n": 1}, reply()],
            ],
            end("completed"),
            end("suspended", "wait"),
        ),
    ],
    "end_has_its_cause": [
        ([NEW], end("suspended", "wait"), end("suspended", "hook")),
        (PARKED, end("suspended", "hook"), end("suspended", "wait")),
        (
            [NEW, [reply("order", "pay"), start(resumable=True), ask("approval", 1)], awaiting()],
            [park(), end("suspended", "wait")],
            [park(), end("suspended", "question")],
        ),
    ],
    "each_call_has_its_result": [(CALLED, view([0, 1]), [settle("failed"), view([0, 1], MARK)])],
    "fallback_serves_one_call": [
        ([NEW], FALLBACK, [DISCARDED, FALLBACK]),
        ([NEW, DISCARDED, CRASH], FALLBACK, reply()),
        ([NEW, DISCARDED, FALLBACK, user("steer", id="m")], FALLBACK, reply()),
        ([NEW, DISCARDED], MODEL | {"name": "other"}, [*CRASH, MODEL | {"name": "other"}]),
    ],
    "overflow_follows_a_refusal": [
        ([NEW], OVERFLOW, REFUSED),
        ([NEW, REFUSED], OVERFLOW, LAST_RESORT),
        ([NEW, REFUSED, LAST_RESORT], LAST_RESORT, REFUSED),
        ([NEW], [reply(cut=True), OVERFLOW], REFUSED),
    ],
    "overflows_are_bounded": [
        ([NEW, REFUSED * 3], REFUSED, [*CRASH, *REFUSED]),
        ([NEW, REFUSED * 3], REFUSED, [reply("look"), settle("failed"), *REFUSED]),
    ],
    "view_is_valid": [
        (LONG, view([0, 7]), view([0, 6])),
        (LONG, view([0, 3], MARK, [4, 6]), view([0, 4], MARK, [4, 6])),
        (LONG, view([0, 1], MARK, [2, 6]), view([0, 1], MARK, [1, 6])),
        (LONG, view([0, 2], [3, 4], [2, 3], [4, 6]), view([0, 2], [2, 3], [3, 6])),
        (LONG, view([1, 4], [0, 1], [4, 6]), view([0, 1], [0, 6])),
        (LONG, view([0, 4], [1, 6]), view([0, 4], LOOK, SEEN, [4, 6])),
        (LONG, view([0, 6], message("assistant", "So.")), view([0, 6], HELLO)),
        (LONG, view([0, 6], message("custom", ["custom", "T", 1])), view([0, 6], HELLO)),
        (LONG, view(), view([0, 1], MARK, [4, 6])),
    ],
    "view_keeps_what_it_must": [
        (LONG, view(MARK, [1, 6]), view(message("user", "Go."), [1, 6])),
        (LONG, view([0, 1], MARK, [5, 6]), view([0, 1], MARK, [4, 6])),
        (LONG, view([0, 1], [4, 6]), view([0, 1], MARK, [4, 6])),
        ([*LONG, view(HELLO, [0, 6])], view([0, 1], MARK, [2, 7]), view([1, 2], MARK, [2, 7])),
        (DOUBTED, view([0, 1], MARK), view([0, 1], NOTED)),
        ([*DOUBTED, view([0, 1], NOTED)], view([0, 1], MARK), view([0, 2], MARK)),
        (
            [EMPTY, [IMPORTED_UNKNOWN, user()]],
            view([0, 1], MARK, [3, 4]),
            view([0, 1], NOTED, [3, 4]),
        ),
    ],
    "one_attempt_at_a_time": [([*CALLED, start()], POLICY, [WITHDRAW, POLICY])],
    "runs_only_when_marked": [
        ([*RUNNING, CRASH], step("start"), AGAIN),
        (PARKED, awaiting("sent"), signal("x")),
    ],
    "mark_is_saved_first": [
        ([NEW, reply("order")], [start(resumable=True), step("start")], start(resumable=True)),
    ],
    "doubt_blocks_reruns": [([*STEPPING, DONE, ABORT], start(resumable=True), AGAIN)],
    "results_tell_the_truth": [
        ([*STEPPING, [DONE, awaiting(), park()]], settle("not_run"), settle("unknown")),
        (PARKED, settle("unknown"), settle("not_run")),
        (CALLED, [*ask_and({}), settle()], [POLICY | {"ask": ""}, *ask_and({}), settle()]),
    ],
    "answer_fits_its_question": [
        ([*CALLED, ask("unknown")], ANSWER | TO_SEVEN, ANSWER),
        (PARKED, ANSWER, [signal("x"), UNPARK]),
    ],
    "policies_judge_once": [
        ([*CALLED, POLICY, CRASH], POLICY, start()),
        ([*CALLED, POLICY], [*ask_and({}), POLICY], [*ask_and(TO_SEVEN), POLICY]),
        ([NEW, reply(["call", "c", "pay", "{}", "cut short"])], POLICY, settle("failed")),
    ],
    "policy_gets_its_approval": [
        ([PROTECTED, PAYING, DEFER], start(), [ask("approval"), ANSWER, start()]),
        ([*CALLED, POLICY | {"ask": ""}], start(), [*ask_and({}), start()]),
        ([*CALLED, POLICY | {"ask": "Sure?"}], settle(), settle("not_run")),
    ],
    "begun_call_is_not_edited": [
        ([*CALLED, start(), ABORT], POLICY | TO_SEVEN, POLICY),
        ([*CALLED, start(repeatable=True), ABORT], ask_and(TO_SEVEN), ask_and({})),
    ],
    "repeat_needs_approval": [
        (
            [*EDITED, result("unknown")],
            [reply("pay"), start()],
            [reply(("pay", {"a": 8})), start()],
        ),
        ([*EDITED, result("unknown"), SEVEN], start(), [*APPROVED, start(key=KEY)]),
        ([*SEVEN_UNKNOWN, reply("pay")], [POLICY | TO_SEVEN, start()], [POLICY, start()]),
        (
            [*SEVEN_UNKNOWN, SEVEN],
            [POLICY | {"arguments": "{}"}, start()],
            [*ask_and({"arguments": "{}"}, "repeat"), start()],
        ),
        (
            [*SEVEN_UNKNOWN, reply("pay"), ask_and(TO_SEVEN)],
            start(key=KEY),
            [*APPROVED, start(key=KEY)],
        ),
        (
            [EMPTY, [IMPORTED_UNKNOWN, user()], reply("pay")],
            start(),
            [*APPROVED, start(key="s-imported-2")],
        ),
    ],
    "unreported_work_is_guarded": [
        (
            [NEW, child(), *CHILD_EDITED, [child_end("cancelled"), result("failed")], reply("pay")],
            start(),
            [*APPROVED, start(key="s-1-0-0")],
        ),
        (
            [NEW, background(), *CHILD_EDITED, reply("pay")],
            start(),
            [*APPROVED, start(key="s-1-0-0")],
        ),
    ],
    "only_resumable_calls_step": [
        ([*CALLED, start()], step("start"), result()),
        ([*CALLED, start()], awaiting(), result()),
    ],
    "step_is_marked_first": [
        (RUNNING, [step("start"), DONE], [step("start"), step("withdraw")]),
        (RUNNING, DONE, step("start")),
        ([*STEPPING, [*CRASH, AGAIN]], DONE, step("start", "b")),
    ],
    "finished_steps_are_final": [
        ([*STEPPING, DONE], DONE, step("start", "b")),
        ([*STEPPING, DONE, *REPEATED], step("start", repeatable=True), step("start", "b")),
        ([*STEPPING, RAISED, [*CRASH, AGAIN]], step("start"), result("unknown")),
        (
            [*STEPPING, [RAISED, step("start", "b")], RAISED | {"name": "b"}, *REPEATED],
            step("start"),
            step("start", "b"),
        ),
        (
            [
                *STEPPING,
                DONE,
                rewind_order(steps=[KEPT_STEP]),
                [begin(2), *REPEATED[1]],
            ],
            step("start"),
            step("start", "b"),
        ),
    ],
    "cut_step_is_not_rerun": [
        (STEPPING, step("start", repeatable=True), [step("withdraw"), step("start")]),
        ([*STEPPING, [*CRASH, AGAIN]], step("start"), step("start", repeatable=True)),
        (
            [*STEPPING, step("abort"), *REPEATED, step("start")],
            [step("abort"), step("start")],
            [step("withdraw"), step("start")],
        ),
        (
            [*STEPPING, [step("abort"), ABORT], [*ask_and({}), AGAIN]],
            step("start"),
            result("unknown"),
        ),
    ],
    "steps_never_end_in_failure": [
        ([*STEPPING, RAISED], result("failed"), result("unknown")),
        (STEPPING, [step("abort"), result("failed")], [step("withdraw"), result("failed")]),
    ],
    "wake_time_is_fixed": [([*TIMED, [*CRASH, AGAIN]], awaiting(until=60), park())],
    "wait_ends_once_and_for_cause": [
        (RUNNING, wake(), awaiting()),
        (WAITING, wake(), park()),
        ([*TIMED, wake()], wake(), result()),
        ([*TIMED, signal("x", t=49)], wake(), wake(id="x")),
        ([*TIMED, signal("x", t=51)], wake(id="x"), wake()),
    ],
    "receipt_has_its_answers": [
        (ASKING, RECEIPT, [RECEIPT, ANSWER]),
        (ASKING, [RECEIPT, settle("failed", 1)], [RECEIPT, settle("denied")]),
        ([*ASKING, ANSWER], RECEIPT, RECEIPT | {"refused": True}),
    ],
    "signal_comes_once": [
        ([NEW, signal("x")], signal("x", "sent"), signal("y")),
        ([NEW, signal("x"), rewind(signals=[KEPT_SIGNAL])], signal("x"), signal("y")),
    ],
    "signals_are_taken_in_order": [
        ([*WAITING, signal("x"), signal("y")], wake(id="y"), wake(id="x")),
        ([*WAITING, signal("x", "sent"), signal("y")], wake(id="x"), wake(id="y")),
        (
            [*WAITING, signal("x"), wake(id="x"), awaiting(count=1)],
            wake(count=1, id="x"),
            [signal("y"), wake(count=1, id="y")],
        ),
    ],
    "parks_until_a_wait_can_end": [
        (WAITING, park("sent"), park()),
        (PARKED, AGAIN, [signal("x"), UNPARK, AGAIN]),
        (PARKED, [signal("x", "sent"), UNPARK], [signal("x"), UNPARK]),
        ([*TIMED, park(), UNPARK], UNPARK, AGAIN),
    ],
    "restore_keeps_effects": [
        (
            [*EDITED, result()],
            [RESTORE, *NEW, restored(spent=SPENT, unknown=[["pay", '{"a": 7}', KEY]])],
            [
                RESTORE,
                *NEW,
                restored(spent=SPENT, unknown=[["pay", '{"a": 7}', KEY], ["pay", "{}", KEY]]),
            ],
        ),
        (
            [OPEN, [reply("pay"), ask("approval")], [FORMAT, ANSWER | TO_SEVEN, start()]],
            [RESTORE, *OPEN, reply("pay"), ask("approval"), restored()],
            [
                *[RESTORE, *OPEN, reply("pay"), ask("approval")],
                *[ANSWER, FORMAT, POLICY | TO_SEVEN, start(repeatable=True), ABORT, restored()],
            ],
        ),
    ],
    "restore_keeps_steps": [
        ([*STEPPING, DONE], rewind_order(), rewind_order(steps=[KEPT_STEP])),
        (
            [*STEPPING, DONE],
            rewind_order(steps=[KEPT_STEP | {"value": "2"}]),
            rewind(*flat(*STEPPING), steps=[KEPT_STEP]),
        ),
        (TIMED, rewind_order(waits=[KEPT_WAIT | {"until": 60}]), rewind_order(waits=[KEPT_WAIT])),
        (
            [NEW, signal("x")],
            rewind(signals=[KEPT_SIGNAL | {"is_taken": True}]),
            rewind(signals=[KEPT_SIGNAL]),
        ),
    ],
    "restore_keeps_usage": [
        ([NEW, SUMMARY], [RESTORE, *OPEN, restored()], [RESTORE, *OPEN, restored(spent=SPENT)]),
    ],
}
