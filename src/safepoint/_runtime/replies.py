"""Reads one reply from a model, and makes its record: whole, or as far as it came (H5-H7)."""

from collections.abc import Container
from typing import TYPE_CHECKING, Any

import anyio.lowlevel

from safepoint._errors import ModelError
from safepoint._journal import codec
from safepoint._journal.data import copy_json
from safepoint._messages import BilledUsage, Finish, Opaque, Request, TextDelta, ToolCall, Usage
from safepoint._runtime.control import Work
from safepoint._runtime.conversation import History, Record
from safepoint._runtime.scribe import now
from safepoint._runtime.streams import CHUNKS_BETWEEN_YIELDS, close_source
from safepoint._tools.results import sole

if TYPE_CHECKING:
    from safepoint._runtime.runner import Runner

CHARACTERS_PER_TOKEN = 4


class Reply:
    __slots__ = ("chunks", "error", "finish", "parts", "taken", "usage", "whole")

    def __init__(self, chunks: list[str]) -> None:
        self.chunks = chunks  # of text, shared with the run's readers
        self.taken = 0  # how many of them are in `parts`
        self.parts: list[str | ToolCall | Opaque] = []
        self.usage: Usage | None = None
        self.finish: str | None = None
        self.whole = False
        self.error: BaseException | None = None

    def take_text(self) -> None:
        if len(self.chunks) == self.taken:
            return
        if text := "".join(self.chunks[self.taken :] if self.taken else self.chunks):
            self.parts.append(text)
        self.taken = len(self.chunks)

    def take(self, item: object) -> None:
        if isinstance(item, ToolCall):
            self.take_text()
            self.parts.append(item)
        elif isinstance(item, Usage):
            self.usage = item
        elif isinstance(item, Finish):
            self.finish = str(item.reason)
        elif isinstance(item, Opaque):
            self.take_text()
            self.parts.append(Opaque(str(item.provider), copy_json(item.data, "Opaque.data")))
        else:
            raise ModelError(
                f"a model's stream yielded {type(item).__name__}; it may yield only TextDelta "
                "(with a string), ToolCall, Usage, Opaque and Finish"
            )


async def read_reply(runner: "Runner") -> tuple[Record, BaseException | None]:
    feed, signals, talk = runner.activation.feed, runner.signals, runner.talk
    flow = feed.open(talk.address)
    reply, work = Reply(flow.chunks), Work(signals.chores)
    keep, bell, chores = flow.chunks.append, feed.bell, signals.chores
    queue, until_yield = chores.queue, CHUNKS_BETWEEN_YIELDS
    signals.works[work] = None
    try:
        with work.scope:
            request = Request(talk.instructions, runner.offered, History(talk.visible))
            stream = runner.model.stream(request)
            try:
                async for item in stream:
                    if queue:
                        chores.drain()
                    if work.aborted:
                        break
                    if type(item) is TextDelta and type(text := item.text) is str:
                        keep(text)
                        if bell.sleepers is not None:
                            bell.ring()
                    elif isinstance(item, TextDelta) and isinstance(item.text, str):
                        feed.write(flow, item.text)
                    else:
                        reply.take(item)
                    until_yield -= 1
                    if not until_yield:
                        until_yield = CHUNKS_BETWEEN_YIELDS
                        await anyio.lowlevel.checkpoint()
                else:
                    reply.whole = not work.aborted  # a source may swallow its cancellation
            finally:
                if not reply.whole:
                    await close_source(stream)
    except BaseException as error:
        reply.error = None if work.aborted else sole(error)
    del signals.works[work]
    reply.take_text()
    feed.close(flow)
    return _record(reply, runner), reply.error


def _record(reply: Reply, runner: "Runner") -> Record:
    parts: list[Any] = []
    ids: set[str] = set()
    written = 0
    has_content = False
    for part in reply.parts:
        if isinstance(part, str):
            parts.append(part)
            written += len(part)
            has_content = has_content or not part.isspace()
        elif isinstance(part, Opaque):
            parts.append(["opaque", part.provider, part.data])
        elif reply.whole:
            may_be_cut = reply.finish == "length" and part is _last_written(reply)
            parts.append(_call(part, may_be_cut, ids, runner))
            written += len(parts[-1][2]) + len(parts[-1][3])
            has_content = True
    record: Record = {"k": "reply", "t": now(), "parts": parts if has_content else []}
    if not reply.whole:
        record["cut"] = True
    if reply.finish is not None:
        record["finish"] = reply.finish
    if (usage := reply.usage) is not None:
        record["usage"] = [
            int(usage.input_tokens or 0),
            int(usage.output_tokens or 0),
            int(usage.cache_read_tokens or 0),
            int(usage.cache_write_tokens or 0),
            int(usage.reasoning_tokens or 0),
        ]
        if not reply.whole and reply.error is None:  # it may be an early count
            record["usage"][1] = max(record["usage"][1], _tokens(written))
        if isinstance(usage, BilledUsage):
            record["billing"] = usage.billing
        if usage.estimated or not reply.whole:
            record["estimated"] = True
    elif reply.error is not None and not reply.parts:
        record["usage"] = [0] * 5  # the provider refused the request
    else:
        sent = runner.talk.characters + len(runner.talk.instructions or "") + runner.offered_size
        record["usage"] = [_tokens(sent), _tokens(written), 0, 0, 0]
        record["estimated"] = True
    return record


def _last_written(reply: Reply) -> object:
    return next(part for part in reversed(reply.parts) if not isinstance(part, Opaque))


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def _call(request: ToolCall, may_be_cut: bool, ids: set[str], runner: "Runner") -> list[str]:
    """The call as the history holds it, followed by the reason if it can never run."""
    call_id = _unique(str(request.id or ""), ids, runner.talk.call_ids, len(runner.talk.spent))
    name, arguments = str(request.name or "unnamed"), request.arguments or ""
    if not isinstance(arguments, str):
        return ["call", call_id, name, "{}", "its arguments were not JSON text"]
    is_blank = not arguments or arguments.isspace()
    if is_blank and not may_be_cut:
        arguments = "{}"
    elif codec.parse_object(arguments) is None:
        fault = "were cut off by the token limit" if may_be_cut else "are not a JSON object"
        return ["call", call_id, name, "{}", f"its arguments {fault}: {arguments[:200]!r}"]
    if name not in runner.tools:
        known = ", ".join(runner.tools) or "none"
        return ["call", call_id, name, arguments, f"there is no such tool. The tools are: {known}"]
    return ["call", call_id, name, arguments]


def _unique(call_id: str, in_reply: set[str], earlier: Container[str], reply_number: int) -> str:
    attempt = len(in_reply)
    while not call_id or call_id in in_reply or call_id in earlier:
        call_id = f"call_{reply_number}_{attempt}"
        attempt += 1
    in_reply.add(call_id)
    return call_id
