"""Short ways to write a journal. A list among the records is one write, and so is a lone record."""

import json

from safepoint._journal import codec


def entries(*writes):
    return [codec.encode(write if isinstance(write, list) else [write]) for write in writes]


def flat(*writes):
    return [one for write in writes for one in (write if isinstance(write, list) else [write])]


def record(k, /, **fields):
    return {"k": k, **fields}


def begin(token, t=0, max_rounds=200):
    return record("begin", t=t, token=token, max_rounds=max_rounds)


def end(status, reason=None, **more):
    return record("end", t=0, status=status, **({"reason": reason} if reason else {}), **more)


def user(via="prompt", text="Go.", **more):
    return record("user", text=text, via=via, **more)


def reply(*calls, **more):
    """A final answer, or calls: each a tool's name, a name with its arguments, or a whole part."""
    parts = [_part(f"c{position}", call) for position, call in enumerate(calls)]
    return record("reply", t=0, parts=parts or ["Done."], usage=[5, 1, 0, 0, 0], **more)


def _part(id, call):
    if isinstance(call, list):
        return call
    name, arguments = (call, {}) if isinstance(call, str) else call
    return ["call", id, name, json.dumps(arguments)]


def of_call(k, i=0, **more):
    return record(k, i=i, **more)


def start(i=0, **more):
    return of_call("start", i, **more)


def result(outcome=None, i=0, **more):
    return of_call("result", i, text="", **({"outcome": outcome} if outcome else {}), **more)


def settle(outcome=None, i=0, by="runner", **more):
    return result(outcome, i, settled=by, **more)


def ask(kind, i=0, id="q1", **more):
    return of_call("ask", i, id=id, kind=kind, text="?", **more)


def child_end(status="completed", n=1):
    return record("child_end", status=status, text="", n=n)


def child(number=1, name="helper", **parent):
    """A reply that calls a sub-agent, up to the child's first model call."""
    mark = start(repeatable=True, read_only=True, **parent)
    return [reply(name, **parent), mark, of_call("child", **parent), *task(number)]


def background(number=1, **parent):
    opening = of_call("child", background=True, **parent)
    return [reply("scout", **parent), opening, *task(number), settle(**parent)]


def task(number):
    return [user("task", n=number), MODEL | {"n": number}]


def wait(*children, lease=9):
    return of_call("wait", t=0, children=list(children), until="all", lease=lease)


def plan(event, **more):
    return record("plan", event=event, **more)


def loop(op, admitted=None, **fields):
    outcome = {} if admitted is None else {"admitted": admitted}
    return record("loop", event={"op": op, **fields}, **outcome)


def command(action, revision, sender="host", id=None, grant_id=None, **fields):
    given = {"action": action, "operation_id": id or f"op{revision}", "expected_revision": revision}
    if action == "start":
        given |= {"objective": "Go.", "max_iterations": 2, "max_total_rounds": 4}
        more = {"new_generation": "g"}
    else:
        given, more = given | {"generation": "g"}, {}
    more |= {} if sender == "model" else {"sender": sender}
    more |= {"grant_id": grant_id} if grant_id else {}
    return loop("command", command=given | fields, **more)


def step(event, name="a", **more):
    return of_call("step", name=name, event=event, **more)


def awaiting(signal="paid", count=0, **more):
    return of_call("await", name=f"#{count} {signal}", signal=signal, **more)


def wake(signal="paid", count=0, **more):
    return of_call("wake", name=f"#{count} {signal}", **more)


def park(signal="paid"):
    return of_call("park", names=[f"#0 {signal}"])


def signal(id, name="paid", t=0):
    return record("signal", t=t, id=id, name=name, value="1")


def message(role, *parts, **flags):
    return {"role": role, "parts": list(parts), **flags}


def view(*messages):
    return record("view", t=0, messages=list(messages))


def history(*messages):
    return record("history", messages=list(messages))


def restored(salt="s2", **more):
    return record("restored", t=0, salt=salt, **more)


HEADER = record("run", format=1, salt="s")
MODEL = record("model", provider="", name="m")
FORMAT = record("format", format=2)
RESTORE = record("restore")
OPEN = [HEADER, begin(1), MODEL, user()]
ABORT, ANSWER, WITHDRAW = of_call("abort"), of_call("answer"), of_call("withdraw")
