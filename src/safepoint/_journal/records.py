"""The one constructor of each kind of record. spec/journal.md says what each means.

A record is a plain dict, of a type that `shapes` declares. A field that has its default is left
out. `number` is the conversation's, and `index` is the call's position in its reply.
"""

from collections.abc import Mapping, Sequence
from typing import Any

FORMAT = 1

Record = dict[str, Any]


def _of(number: int, record: Record) -> Record:
    if number:
        record["n"] = number
    return record


def _given(**fields: Any) -> Record:
    return {name: value for name, value in fields.items() if value is not None}


# The run


def run(salt: str) -> Record:
    return {"k": "run", "format": FORMAT, "salt": salt}


def begin(now: int, token: int, max_rounds: int, note: Record | None) -> Record:
    return {"k": "begin", "t": now, "token": token, "max_rounds": max_rounds, **_given(note=note)}


def end(
    now: int,
    status: str,
    *,
    outcome: str | None = None,
    reason: str | None = None,
    hook: str | None = None,
    detail: str | None = None,
    cancel: Record | None = None,
    polls: Sequence[Record] = (),
) -> Record:
    fields = _given(outcome=outcome, reason=reason, hook=hook, detail=detail, cancel=cancel)
    return {"k": "end", "t": now, "status": status, **fields, **_given(polls=list(polls) or None)}


def restore() -> Record:
    return {"k": "restore"}


def restored(now: int, salt: str, spent: list[Any], unknown: list[Any]) -> Record:
    carried = _given(spent=spent or None, unknown=unknown or None)
    return {"k": "restored", "t": now, "salt": salt, **carried}


def data(changes: list[Any]) -> Record:
    return {"k": "data", "changes": changes}


def host(prompt: Record | None, memory: Record | None) -> Record:
    return {"k": "host", **_given(prompt=prompt, memory=memory)}


def plan(event: str, **fields: Any) -> Record:
    return {"k": "plan", "event": event, **fields}


def loop(event: Record, admitted: bool | None = None) -> Record:
    return {"k": "loop", "event": event, **_given(admitted=admitted)}


def verdict(letter_id: str, reply: Record) -> Record:
    return {"k": "verdict", "id": letter_id, "reply": reply}


# A conversation


def model(number: int, provider: str, name: str) -> Record:
    return _of(number, {"k": "model", "provider": provider, "name": name})


def instructions(number: int, text: str) -> Record:
    return _of(number, {"k": "instructions", "text": text})


def user(number: int, text: str, via: str) -> Record:
    return _of(number, {"k": "user", "text": text, "via": via})


def delivery(body: Mapping[str, Any], queue: str, letter_id: str) -> Record:
    """A letter as it joins the root's history: a user's message, or a custom one."""
    fields = {name: value for name, value in body.items() if name != "cut"}
    return {"k": "custom" if "type" in body else "user", **fields, "via": queue, "id": letter_id}


def reply(
    number: int,
    now: int,
    parts: list[Any],
    usage: list[int],
    *,
    estimated: bool,
    cut: bool,
    finish: str | None,
    billing: Mapping[str, Any] | None,
) -> Record:
    record: Record = {"k": "reply", "t": now, "parts": parts, "usage": usage}
    if cut:
        record["cut"] = True
    if finish is not None:
        record["finish"] = finish
    if estimated:
        record["estimated"] = True
    if billing:
        record["billing"] = billing
    return _of(number, record)


def child_end(number: int, status: str, text: str) -> Record:
    return _of(number, {"k": "child_end", "status": status, "text": text})


# A call


def child(number: int, index: int, background: bool) -> Record:
    return _of(number, {"k": "child", "i": index, **_given(background=background or None)})


def start(number: int, index: int, repeatable: bool, read_only: bool, key: str | None) -> Record:
    record: Record = {"k": "start", "i": index}
    if repeatable:
        record["repeatable"] = True
    if read_only:
        record["read_only"] = True
    if key is not None:
        record["key"] = key
    return _of(number, record)


def withdraw(number: int, index: int) -> Record:
    return _of(number, {"k": "withdraw", "i": index})


def abort(number: int, index: int) -> Record:
    return _of(number, {"k": "abort", "i": index})


def wait(number: int, index: int, now: int, children: list[str], until: str, lease: int) -> Record:
    fields = {"t": now, "children": children, "until": until, "lease": lease}
    return _of(number, {"k": "wait", "i": index, **fields})


def ask(
    number: int,
    index: int,
    question_id: str,
    kind: str,
    text: str,
    position: int | None,
    expires: int | None,
) -> Record:
    fields = {"id": question_id, "kind": kind, "text": text}
    return _of(
        number, {"k": "ask", "i": index, **fields, **_given(position=position, expires=expires)}
    )


def answer(number: int, index: int, text: str | None = None) -> Record:
    return _of(number, {"k": "answer", "i": index, **_given(text=text)})


def result(
    number: int,
    index: int,
    text: str,
    outcome: str,
    *,
    settled: str | None = None,
    changes: Sequence[Any] = (),
    reports: list[int] | None = None,
) -> Record:
    record: Record = {"k": "result", "i": index, "text": text}
    if settled is not None:
        record["settled"] = settled
    if changes:
        record["changes"] = list(changes)
    if reports is not None:
        record["reports"] = reports
    if outcome != "ok":
        record["outcome"] = outcome
    return _of(number, record)
