"""The scenarios' model and tools. They write what they really do into the world's record."""

import json
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import anyio
import pydantic

import safepoint as sp
from safepoint._verify.simulator.world import PROCESS, Attempt, ModelCall, Process
from safepoint.testing import check_history

AGAIN = " again"  # ends a task that is delegated a second time
COUNT_CHANGED = "ctx.data['count']"  # how the runtime names the value that `count` changes
SLOW = 0.5  # seconds: far longer than any stop may take
TIMEOUT = 0.01
BULK = 12_000  # characters: more than an overflow leaves of a result
_REPEATED = ("doubtful", "charge", "refund", "helper", "order")

Item = sp.TextDelta | sp.ToolCall | sp.Usage

Reply = Sequence[tuple[str, dict[str, Any]]]
"""The calls of one scripted reply. A reply with none is a final answer."""


def use(name: str, **arguments: Any) -> tuple[str, dict[str, Any]]:
    return name, arguments


def is_whole_reply(message: sp.Message) -> bool:
    return message.role == "assistant" and not message.partial


def _has_succeeded(name: str, messages: Sequence[sp.Message]) -> bool:
    parts = (part for message in messages for part in message.content)
    results = (part for part in parts if isinstance(part, sp.ToolResult))
    return any(result.name == name and result.outcome == "ok" for result in results)


def check_start(process: Process, what: str) -> None:
    world = process.world
    world.note(f"{process.name} begins {what}")
    process.last_progress = world.loop.now()
    world.demand(not process.interrupts, "nothing starts after the interrupt", what)
    world.demand(not process.write_failed, "nothing starts after a failed save", what)


@contextmanager
def in_flight(process: Process, work: ModelCall | Attempt) -> Iterator[None]:
    process.in_flight += 1
    work.began_at = process.world.loop.now()
    try:
        yield
    finally:
        process.in_flight -= 1
        work.left_at = process.world.loop.now()


class ScriptedModel:
    """Streams the reply whose place in the script is the number of whole replies so far.

    A call with no arguments gets a `what`, or a `task`, that no other call of the run has.
    But a task that is delegated again leads to the same effects as it did the first time.
    """

    name = "scripted"

    def __init__(self, *script: Reply) -> None:
        self.script = script

    def place(self, process: Process, messages: Sequence[sp.Message]) -> int:
        return sum(map(is_whole_reply, messages))

    def admit(self, call: ModelCall, messages: Sequence[sp.Message]) -> None:
        """May refuse the request."""

    def mishaps(self, call: ModelCall) -> Iterable[Item | float | Exception]:
        """What follows the reply's text: items, pauses in seconds, and an error."""
        return ()

    async def stream(self, request: sp.Request) -> AsyncIterator[Item]:
        process = PROCESS.get()
        call = self._begin(process, list(request.messages))
        with in_flight(process, call):
            self.admit(call, request.messages)
            for text in (call.mark, " speaks."):
                await anyio.sleep(0.002)
                if process.model_fails:
                    process.model_fails = False
                    raise call.fail(sp.ModelError("the provider fails"))
                process.last_progress = process.world.loop.now()
                yield sp.TextDelta(text)
                call.streamed += text
            for mishap in self.mishaps(call):
                if isinstance(mishap, Exception):
                    raise call.fail(mishap)
                if isinstance(mishap, int | float):
                    await anyio.sleep(mishap)
                else:
                    yield mishap
            reply = self.script[call.place] if call.place < len(self.script) else ()
            for index, (name, arguments) in enumerate(reply):
                label = f"{call.task}/{call.place}.{index}"
                if name in TOOLS and not TOOLS[name].read_only:
                    label = label.replace(AGAIN, "")
                named_by = "what" if name in TOOLS or "what" in arguments else "task"
                if name in _REPEATED and _has_succeeded(name, request.messages):
                    arguments = {}  # it repeats a call only if it has not heard of its success
                arguments = arguments or {named_by: label}
                yield sp.ToolCall("", name, json.dumps(arguments))
            yield sp.Usage(7, 3)
            call.finished_at = process.world.loop.now()

    def _begin(self, process: Process, messages: list[sp.Message]) -> ModelCall:
        world = process.world
        call = ModelCall(
            process,
            messages[0].text,
            self.place(process, messages),
            len(world.entries()),
            f"<{len(world.model_calls)}>",
            self.name,
            bool(process.handles) and "/" not in messages[0].text,
        )
        if not process.dead:
            world.model_calls.append(call)
            check_start(process, f"model call {call.mark}, reply {call.place} to {call.task}")
            process.calls_since_cancel += call.is_after_a_cancel
            try:
                check_history(messages)
            except AssertionError as fault:
                world.demand(False, "histories are valid", fault)
        return call


def _attempt(tool: str, what: str, ctx: sp.ToolContext) -> Attempt:
    process = PROCESS.get()
    attempts = process.world.attempts
    attempt = Attempt(process, tool, what, ctx.idempotency_key, f"effect <{len(attempts)}>")
    attempt.beside = [a for a in attempts if a.process is process and a.left_at == math.inf]
    if not process.dead:
        attempts.append(attempt)
    if not tool.startswith("overdue"):  # the text of a timeout does not name the attempt
        ctx.data.setdefault("effects", []).append(attempt.text)
    return attempt


async def _work(
    tool: str, what: str, ctx: sp.ToolContext, seconds: float, note: str = ""
) -> Attempt:
    attempt = _attempt(tool, what, ctx)
    attempt.note = note
    if not attempt.process.dead:
        check_start(attempt.process, f"{tool}({what}): {attempt.text}")
    with in_flight(attempt.process, attempt):
        try:
            await anyio.sleep(seconds)
        except anyio.get_cancelled_exc_class():
            attempt.process.cut_after.update(attempt.process.errors)
            raise
    return attempt


def _finish(attempt: Attempt) -> str:
    attempt.finished_at = attempt.process.world.loop.now()
    return attempt.text


async def _act(tool: str, what: str, ctx: sp.ToolContext, seconds: float) -> str:
    return _finish(await _work(tool, what, ctx, seconds))


def _plain(name: str, seconds: float, **options: Any) -> sp.Tool:
    async def body(what: str, ctx: sp.ToolContext) -> str:
        return await _act(name, what, ctx, seconds)

    return sp.tool(body, name=name, **options)


async def broken(what: str, ctx: sp.ToolContext) -> str:
    attempt = await _work("broken", what, ctx, 0.002)
    # An error that comes after the abort may have been caused by it, so it is no result.
    raise RuntimeError(attempt.text if ctx.interrupted else _finish(attempt))


async def doubtful(what: str, ctx: sp.ToolContext) -> str:
    raise sp.OutcomeUnknown((await _work("doubtful", what, ctx, 0.002)).text)


class Card(pydantic.BaseModel):
    number: int = 1
    expired: bool = False


_CARD = Card()


async def charge(what: str, ctx: sp.ToolContext, amount: float = 5, card: Card = _CARD) -> str:
    raise sp.OutcomeUnknown((await _work("charge", what, ctx, 0.002)).text)


async def refund(what: str, ctx: sp.ToolContext, note: str = "") -> str:
    raise sp.OutcomeUnknown((await _work("refund", what, ctx, 0.002)).text)


async def noted(what: str, ctx: sp.ToolContext, note: str = "") -> str:
    return _finish(await _work("noted", what, ctx, 0.002, note))


async def unsure(what: str, ctx: sp.ToolContext, note: str = "") -> str:
    raise sp.OutcomeUnknown((await _work("unsure", what, ctx, 0.002, note)).text)


async def bulky(what: str, ctx: sp.ToolContext) -> str:
    return (await _act("bulky", what, ctx, 0.002)).ljust(BULK, ".")


async def unwieldy(what: str, ctx: sp.ToolContext) -> object:
    """Returns what JSON cannot hold."""
    text = await _act("unwieldy", what, ctx, 0.002)
    return {"text": text, (1, 2): {float("nan")}, "raw": b"\xff"}


async def count(what: str, ctx: sp.ToolContext) -> str:
    ctx.data["count"] = ctx.data.get("count", 0) + 1
    return await _act("count", what, ctx, 0.012)


async def streamed(what: str, ctx: sp.ToolContext) -> AsyncIterator[str]:
    yield "Working. "
    attempt = await _work("streamed", what, ctx, 0.004)
    yield attempt.text
    _finish(attempt)  # until here nobody can know that this piece was the last


def threaded(what: str, ctx: sp.ToolContext) -> str:
    attempt = _attempt("threaded", what, ctx)
    if not ctx.interrupted:
        attempt.finished_at = attempt.process.world.loop.now()
    return attempt.text


async def asking(what: str, ctx: sp.ToolContext) -> str:
    PROCESS.get().world.questioners.add(what)
    for question in (f"Which {what}?", f"Why {what}?"):
        answer = await ctx.ask(question)
        fits = answer == answer_to(question)
        PROCESS.get().world.demand(fits, "an answer reaches its own question", answer)
    return await _act("asking", what, ctx, 0.002)


def answer_to(question: str) -> str:
    return f"A person's answer to: {question}"


TOOLS: dict[str, sp.Tool] = {
    tool.name: tool
    for tool in (
        _plain("write", 0.003),
        _plain("slow", SLOW),
        _plain("idempotent", 0.005, idempotent=True),
        _plain("read", 0.001, read_only=True),
        _plain("shielded", 0.008, shield=True),
        _plain("guarded", 0.002, needs_approval=True),
        _plain("expiring", 0.002, needs_approval=True, approval_timeout=0.02),
        _plain("alone", 0.002, sequential=True),
        _plain("timely", 0.8 * TIMEOUT, timeout=TIMEOUT),
        _plain("overdue", SLOW, timeout=TIMEOUT),
        _plain("overdue_read", SLOW, timeout=TIMEOUT, read_only=True),
        sp.tool(noted),
        sp.tool(unsure),
        sp.tool(bulky),
        sp.tool(broken),
        sp.tool(doubtful),
        sp.tool(charge),
        sp.tool(refund, identity=("what",)),
        sp.tool(unwieldy),
        sp.tool(count),
        sp.tool(streamed),
        sp.tool(threaded),
        sp.tool(asking),
    )
}
