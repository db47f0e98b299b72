"""Journals whose last record the fold must refuse, written down from spec/journal.md."""

from safepoint._journal import records as r
from safepoint._journal.records import Record

_CALL = ["call", "c1", "pay", "{}"]
_REPLY: Record = {"k": "reply", "t": 0, "parts": [_CALL], "usage": [0] * 5}
_BEGIN = r.begin(0, 1, 200, None)
_PROMPTED = [r.run("0"), _BEGIN, r.user(0, "Go.", "prompt")]
_CALLED = [*_PROMPTED, _REPLY]
_START = r.start(0, 0, False, False, None)
_RESULT = r.result(0, 0, "Done.", "ok")
_ASK = r.ask(0, 0, "q1", "approval", "Run pay({})?", None, None)
_NEWER = [*_CALLED, r.upgrade()]
_RESUMABLE = [*_NEWER, r.start(0, 0, False, False, None, resumable=True)]
_STEP, _STEP_ENDS = r.step(0, 0, "a", "start"), r.step(0, 0, "a", "result", value="1")
_AWAIT, _SIGNAL = r.awaiting(0, 0, "#0 paid", "paid", None), r.signal(0, "s1", "paid", "null")
_WAKE = r.wake(0, 0, "#0 paid", "s1")
_PROTECTED, _FINISH = [*_PROMPTED, r.upgrade(), r.session(0, "loop")], r.finish(0, None, None, None)
_IMPORTED: list[Record] = [
    {"role": "user", "parts": ["Pay."]},
    {"role": "assistant", "parts": [_CALL]},
]

JOURNALS: dict[str, list[Record]] = {
    "no header": [_BEGIN],
    "a later format": [r.run("0") | {"format": r.FORMAT + 1}],
    "a record of an unknown kind": [*_PROMPTED, {"k": "dream"}],
    "a part of an unknown kind": [*_PROMPTED, _REPLY | {"parts": [["image", "x"]]}],
    "a message of an unknown kind": [*_PROMPTED, r.user(0, "Hello.", "pigeon")],
    "a beginning within an activation": [*_PROMPTED, _BEGIN],
    "an end outside an activation": [r.run("0"), r.end(0, "suspended", reason="pause")],
    "a reply while a call is open": [*_CALLED, _REPLY],
    "a message while a call is open": [*_CALLED, r.user(0, "Hello.", "steer")],
    "a cut reply with a call": [*_PROMPTED, _REPLY | {"cut": True}],
    "a call that the reply lacks": [*_CALLED, _START | {"i": 1}],
    "an agent that the run lacks": [*_PROMPTED, r.user(1, "Hello.", "task")],
    "a body's result with no mark": [*_CALLED, _RESULT],
    "a second mark": [*_CALLED, _START, _START],
    "a second result": [*_CALLED, _START, _RESULT, _RESULT],
    "a call in doubt that starts again unasked": [*_CALLED, _START, r.abort(0, 0), _START],
    "a call in doubt that is said not to have run": [
        *_CALLED,
        _START,
        r.abort(0, 0),
        r.result(0, 0, "Not run.", "not_run", settled="runner"),
    ],
    "a withdrawal with no mark": [*_CALLED, r.withdraw(0, 0)],
    "a mark while a question is open": [*_CALLED, _ASK, _START],
    "an answer with no question": [*_CALLED, r.answer(0, 0)],
    "the root's end as a child": [*_PROMPTED, r.child_end(0, "completed", "Done.")],
    "an approval with no plan": [*_PROMPTED, r.plan("approve")],
    "an upgrade to a later format": [*_PROMPTED, r.upgrade() | {"format": r.FORMAT + 1}],
    "a second kind of loop": [*_PROTECTED, r.session(0, "other")],
    "a finish of a loop that is ours": [*_PROMPTED, r.upgrade(), _FINISH],
    "a finish while a call is open": [*_PROTECTED, _REPLY, _FINISH],
    "a turn that finishes twice": [*_PROTECTED, _FINISH, _FINISH],
    "a body that defers with no mark": [*_PROTECTED, _REPLY, r.defer(0, 0, "")],
    "a policy's verdict on a marked call": [*_NEWER, _START, r.policy(0, 0, None, None)],
    "a step with no mark of its call": [*_NEWER, _STEP],
    "a step's result with no mark": [*_RESUMABLE, _STEP_ENDS],
    "a finished step that starts again": [*_RESUMABLE, _STEP, _STEP_ENDS, _STEP],
    "a step in doubt that starts again unasked": [
        *_RESUMABLE,
        _STEP,
        r.step(0, 0, "a", "abort"),
        _STEP,
    ],
    "a wake time that is fixed twice": [*_RESUMABLE, _AWAIT, _AWAIT],
    "a wait that is ended by no known signal": [*_RESUMABLE, _AWAIT, _WAKE],
    "a wait that wakes twice": [*_RESUMABLE, _AWAIT, _SIGNAL, _WAKE, _WAKE],
    "a call that is parked on no wait of its own": [*_RESUMABLE, r.park(0, 0, ["#0 paid"])],
    "a signal's id that is used twice": [*_NEWER, _SIGNAL, _SIGNAL],
    "a file that the run lacks": [*_NEWER, _START, r.result(0, 0, "Done.", "ok", media=["0"])],
    "an imported call with no result": [r.run("0"), _BEGIN, r.upgrade(), r.history(_IMPORTED)],
    "a view that parts a call from its result": [*_NEWER, _START, _RESULT, r.view(0, 0, [[0, 2]])],
}
