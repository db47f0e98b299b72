"""Models with a small window, and what must hold of each view that they are sent (M1-M3)."""

import json
import math
from collections.abc import AsyncIterator, Sequence
from itertools import takewhile

import anyio

import safepoint as sp
from safepoint._journal import codec
from safepoint._verify.simulator.records import Journal
from safepoint._verify.simulator.scripted import (
    BULK,
    Item,
    ScriptedModel,
    check_start,
    in_flight,
)
from safepoint._verify.simulator.world import PROCESS, ModelCall, Process, World

_WINDOW = BULK + 4_000  # in characters: less than two clipped results
_REFUSALS_IN_A_ROW = 4  # the last of them is raised


class _TooLong(Exception):
    status_code = 413


class WindowedModel(ScriptedModel):
    """For a root. Its place in the script is not in the view, so it reads that from the store."""

    def place(self, process: Process, messages: Sequence[sp.Message]) -> int:
        return sum("cut" not in reply for _, reply in process.journal().replies)

    def admit(self, call: ModelCall, messages: Sequence[sp.Message]) -> None:
        world = call.process.world
        if not call.process.dead:
            _check_view(world, call.process.journal(), messages)
        earlier = (c for c in reversed(world.model_calls) if c.process is call.process)
        refusals = len(list(takewhile(lambda c: c is call or c.was_refused, earlier)))
        world.demand(refusals <= _REFUSALS_IN_A_ROW, "recoveries are bounded", refusals)
        if self.refuses(call, sum(len(message.text) for message in messages)):
            call.was_refused = True
            raise call.fail(_TooLong())

    def refuses(self, call: ModelCall, characters: int) -> bool:
        return characters > _WINDOW


class StubbornModel(WindowedModel):
    """The first process gets no third reply from it, however short the request."""

    def refuses(self, call: ModelCall, characters: int) -> bool:
        return characters > _WINDOW or (call.process.name, call.place) == ("p0", 2)


def _check_view(world: World, journal: Journal, view: Sequence[sp.Message]) -> None:
    said = [message.text for message in view if message.role == "user"]
    users = [record["text"] for record in journal.records if record["k"] == "user"]
    world.demand(said[:1] == users[:1], "a view keeps the first prompt", said)
    latest = takewhile(lambda r: not r.get("parts"), reversed(journal.records))
    for record in latest:
        is_kept = record["k"] != "user" or record["text"] in said
        world.demand(is_kept, "a view keeps what is unanswered", record)
    results = [part for m in view for part in m.content if isinstance(part, sp.ToolResult)]
    unknown = {result.call_id for result in results if result.outcome == "unknown"}
    shown = [call.arguments for m in view for call in m.tool_calls if call.id in unknown]
    for call in journal.calls():
        arguments = json.dumps(call.arguments)
        is_noted = arguments in shown or f"{call.name}({arguments})" in "".join(said)
        world.demand(is_noted or call.outcome != "unknown", "a view notes each unknown", call)


class Summarizer:
    name = "summarizer"

    async def stream(self, request: sp.Request) -> AsyncIterator[Item]:
        process = PROCESS.get()
        world = process.world
        call = ModelCall(process, "summary", 0, 0, f"summary <{len(world.summaries)}>")
        if not process.dead:
            world.summaries.append(call)
            check_start(process, call.mark)
        with in_flight(process, call):
            yield sp.TextDelta(call.mark)
            await anyio.sleep(0.002)
            if process.model_fails:
                process.model_fails = False
                raise call.fail(sp.ModelError("the provider fails"))
            yield sp.Usage(7, 3)
            call.finished_at = world.loop.now()


SUMMARIZE = sp.Summarize(at_tokens=_WINDOW // 5, keep=2, model=Summarizer())


async def forget_all(messages: list[sp.Message], tokens: float) -> list[sp.Message] | None:
    """A careless function: after a refusal it keeps nothing of what every view must keep."""
    await anyio.sleep(0.001)
    if tokens < math.inf:
        return None
    return [sp.Message("user", (sp.Text(f"Forgotten at {PROCESS.get().world.loop.steps}."),))]


def check(world: World) -> None:
    journal = Journal(world.entries())
    views = codec.encode([record for record in journal.records if record["k"] == "view"])
    for summary in world.summaries:
        if summary.process.had_time_to_save(summary.finished_at):
            world.demand(summary.mark.encode() in views, "a summary is kept", summary.mark)
    for message in world.result().messages:
        for result in (part for part in message.content if isinstance(part, sp.ToolResult)):
            is_whole = (result.name, result.outcome) != ("bulky", "ok") or len(result.text) == BULK
            world.demand(is_whole, "the history keeps everything", result.call_id)
