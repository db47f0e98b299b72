"""The one constructor of each kind of record. spec/journal.md says what each means.

A record is a plain dict, of a type that `shapes` declares. A field that has its default is left
out. `number` is the conversation's, and `index` is the call's position in its reply.
"""

from collections.abc import Mapping, Sequence
from typing import Any

FIRST_FORMAT, FORMAT = 1, 2

HANDED_OVER = "handed over"  # the `detail` of a pause that leaves the run to another process
AGAIN = "again"  # the `via` of the message by which a loop goes on after a reply with no calls

Record = dict[str, Any]

_KINDS_OF_FORMAT_2 = frozenset(
    {"media", "signal", "history", "clip", "overflow", "summary", "view"}
    | {"policy", "step", "await", "wake", "park", "unpark", "receipt"}
    | {"session", "finish", "defer"}
)
_FIELDS_OF_FORMAT_2 = frozenset(
    {"content", "media", "by", "resumable", "arguments", "kept", "void"}
)


def needs_format_2(record: Record) -> bool:
    return record["k"] in _KINDS_OF_FORMAT_2 or not _FIELDS_OF_FORMAT_2.isdisjoint(record)


def _of(number: int, record: Record) -> Record:
    if number:
        record["n"] = number
    return record


def _given(**fields: Any) -> Record:
    return {name: value for name, value in fields.items() if value is not None}


# The run


def run(salt: str) -> Record:
    return {"k": "run", "format": FIRST_FORMAT, "salt": salt}


def upgrade() -> Record:
    """Comes before the first record that needs it, so that an older release refuses the run."""
    return {"k": "format", "format": FORMAT}


def media(digest: str, media_type: str, encoded: str) -> Record:
    return {"k": "media", "digest": digest, "type": media_type, "data": encoded}


def signal(now: int, signal_id: str, name: str, value: str) -> Record:
    return {"k": "signal", "t": now, "id": signal_id, "name": name, "value": value}


def receipt(letter_id: str, *, taken: bool) -> Record:
    return {"k": "receipt", "id": letter_id, **_given(refused=None if taken else True)}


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


def failure(now: int, error: BaseException | None, polls: Sequence[Any] = ()) -> Record:
    """An error's message may quote a key, so only its type is kept."""
    return end(now, "failed", reason="error", detail=type(error).__name__, polls=polls)


def restore() -> Record:
    return {"k": "restore"}


def restored(
    now: int,
    salt: str,
    spent: list[Any],
    unknown: list[Any],
    kept: Record | None = None,
    void: Sequence[str] = (),
) -> Record:
    carried = _given(
        spent=spent or None, unknown=unknown or None, kept=kept, void=list(void) or None
    )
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


def history(messages: Sequence[Record]) -> Record:
    return {"k": "history", "messages": list(messages)}


def user(number: int, text: str, via: str, content: Sequence[Any] = ()) -> Record:
    fields = _given(content=list(content) or None)
    return _of(number, {"k": "user", "text": text, "via": via, **fields})


def delivery(body: Mapping[str, Any], queue: str, letter_id: str) -> Record:
    """A letter as it joins the root's history: a user's message, or a custom one."""
    fields = {name: value for name, value in body.items() if name not in ("cut", "media")}
    if "content" in body:
        fields["text"] = "".join(part for part in body["content"] if isinstance(part, str))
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
    by: Sequence[str] | None = None,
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
    if by is not None:
        record["by"] = list(by)
    return _of(number, record)


def clip(number: int, limit: int | None) -> Record:
    return _of(number, {"k": "clip", **_given(limit=limit)})


def overflow(number: int, now: int, drops_media: bool) -> Record:
    return _of(number, {"k": "overflow", "t": now, **_given(drops_media=drops_media or None)})


def summary(
    number: int,
    by: Sequence[str],
    usage: list[int],
    estimated: bool,
    billing: Mapping[str, Any] | None,
) -> Record:
    flags = _given(estimated=estimated or None, billing=billing or None)
    return _of(number, {"k": "summary", "by": list(by), "usage": usage, **flags})


def view(number: int, now: int, messages: Sequence[Any]) -> Record:
    return _of(number, {"k": "view", "t": now, "messages": list(messages)})


def session(number: int, kind: str) -> Record:
    return _of(number, {"k": "session", "kind": kind})


def finish(number: int, text: str | None, output: str | None, kept: str | None) -> Record:
    return _of(number, {"k": "finish", **_given(text=text, output=output, kept=kept)})


def child_end(number: int, status: str, text: str) -> Record:
    return _of(number, {"k": "child_end", "status": status, "text": text})


# A call


def child(number: int, index: int, background: bool) -> Record:
    return _of(number, {"k": "child", "i": index, **_given(background=background or None)})


def policy(number: int, index: int, arguments: str | None, ask: str | None) -> Record:
    return _of(number, {"k": "policy", "i": index, **_given(arguments=arguments, ask=ask)})


def start(
    number: int,
    index: int,
    repeatable: bool,
    read_only: bool,
    key: str | None,
    resumable: bool = False,
) -> Record:
    record: Record = {"k": "start", "i": index}
    if repeatable:
        record["repeatable"] = True
    if read_only:
        record["read_only"] = True
    if key is not None:
        record["key"] = key
    if resumable:
        record["resumable"] = True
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


def defer(number: int, index: int, text: str) -> Record:
    return _of(number, {"k": "defer", "i": index, "text": text})


def answer(
    number: int, index: int, text: str | None = None, arguments: str | None = None
) -> Record:
    return _of(number, {"k": "answer", "i": index, **_given(text=text, arguments=arguments)})


def result(
    number: int,
    index: int,
    text: str,
    outcome: str,
    *,
    settled: str | None = None,
    changes: Sequence[Any] = (),
    reports: list[int] | None = None,
    media: Sequence[str] = (),
    native: str | None = None,
) -> Record:
    record: Record = {"k": "result", "i": index, "text": text}
    if settled is not None:
        record["settled"] = settled
    if changes:
        record["changes"] = list(changes)
    if reports is not None:
        record["reports"] = reports
    if media:
        record["media"] = list(media)
    if native is not None:
        record["native"] = native
    if outcome != "ok":
        record["outcome"] = outcome
    return _of(number, record)


# Within a resumable call


def step(number: int, index: int, name: str, event: str, **fields: Any) -> Record:
    return _of(number, {"k": "step", "i": index, "name": name, "event": event, **_given(**fields)})


def awaiting(number: int, index: int, name: str, signal: str | None, until: int | None) -> Record:
    fields = _given(signal=signal, until=until)
    return _of(number, {"k": "await", "i": index, "name": name, **fields})


def wake(number: int, index: int, name: str, signal_id: str | None) -> Record:
    return _of(number, {"k": "wake", "i": index, "name": name, **_given(id=signal_id)})


def park(number: int, index: int, names: Sequence[str]) -> Record:
    return _of(number, {"k": "park", "i": index, "names": list(names)})


def unpark(number: int, index: int) -> Record:
    return _of(number, {"k": "unpark", "i": index})
