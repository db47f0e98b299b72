"""The world as a runtime sees it in one case: a model and tools, which can be held at gates."""

import asyncio
import contextlib
import itertools
import json
import re
from dataclasses import dataclass, field
from typing import Literal

from aiohttp import web

from safepoint._conformance import apis, model
from safepoint._conformance.apis import common
from safepoint._conformance.apis.common import Codec, Json, Reply, ToolCall
from safepoint._conformance.cases import Gate, Place, Stop
from safepoint._conformance.drivers import DriverFault
from safepoint._conformance.history import marker
from safepoint._conformance.log import (
    Asked,
    Called,
    Cut,
    Deduplicated,
    Effect,
    Entry,
    Held,
    HungUp,
    Killed,
    ModelFailed,
    Received,
    Replied,
    Returned,
    SideCall,
    ToolFailed,
    every,
)
from safepoint._conformance.protocol import Api, Feature, Ready
from safepoint._conformance.script import CHARGE, PAYOUT, UPSERT, Script

_MAX_REQUESTS = 500  # ends a runtime that asks for ever; the longest script needs far fewer
_FAILED_ATTEMPTS = 3  # one more than the official clients retry, so the runtime itself sees it
_TOOL_PATHS = {f"tools/{tool}": tool for tool in (CHARGE, UPSERT, PAYOUT)}
_COUNTING_PATHS = ("messages/count_tokens", "responses/input_tokens")
_MODEL = {
    "id": common.MODEL_NAME,
    "object": "model",
    "created": 1,
    "owned_by": "safepoint",
    "type": "model",
    "display_name": common.MODEL_NAME,
    "created_at": "1970-01-01T00:00:01Z",
}
_STATUSES = {Stop.CUT: 400, Stop.RATE_LIMIT: 429, Stop.SERVER_ERROR: 500}
_MESSAGES = {400: "the reply was cut", 429: "rate limit reached", 500: "internal server error"}

Fate = Stop | Literal["open", "drop"]


@dataclass
class Hold:
    """A request that waits at the gate, until the player decides its fate."""

    entry: Held
    streamed_text: str | None
    """The marker of the text that this request has been sent so far."""
    fate: asyncio.Future[Fate] = field(default_factory=asyncio.Future)

    def end(self, fate: Fate) -> None:
        if not self.fate.done():
            self.fate.set_result(fate)


class Unsupported(Exception):
    """The runtime has ruled out what the script does next."""


class _Dropped(Exception):
    """The request is to get no further, and its activation is over."""


class _Stopped(Exception):
    """The request is to fail in this way."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


class Backend:
    def __init__(self, script: Script, ready: Ready, api: Api | None) -> None:
        self.log: list[Entry] = []
        self.gate: Gate | None = None
        """The next request to get here is held, and no later one."""
        self.hold: Hold | None = None
        self.admitting = asyncio.Event()
        """While this is clear, every new request is logged and then waits."""
        self.admitting.set()
        self._api = api
        self._codecs = {api: codec() for api, codec in apis.CODECS.items()}
        self._model = model.Model(script, ready, self.log)
        self._honours_keys = Feature.AT_LEAST_ONCE in ready.features
        self._runs_in_parallel = Feature.PARALLEL_TOOLS in ready.features
        self._marks_by_key: dict[str, str] = {}
        self._requests = itertools.count(1)
        self._whole_calls: set[tuple[str, str]] = set()
        self._outages: dict[tuple[str, str], list[Stop]] = {}
        """The failures that are still to come, by activation and agent."""
        self._fault: Exception | None = None
        self._changed = asyncio.Event()

    def record(self, entry: Entry) -> None:
        self.log.append(entry)
        self._changed.set()

    def set_fault(self, fault: Exception) -> None:
        self._fault = self._fault or fault
        self._changed.set()

    def raise_fault(self) -> None:
        if self._fault:
            raise self._fault

    async def changes_within(self, seconds: float) -> bool:
        self._changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        return self._changed.is_set()

    async def handle(self, request: web.Request, by: str, path: str) -> web.StreamResponse:
        number = next(self._requests)
        try:
            text = await _read_text(request)
            if every(self.log, Killed, by) or number > _MAX_REQUESTS:
                return error_response(400, "too many requests for one case")
            self.record(Received(by, request.method, path, text))
            return await self._route(request, path, text, by, number)
        except _Dropped:
            return error_response(400, "the harness broke this request off")
        except (asyncio.CancelledError, ConnectionError) as error:
            answers = (e for e in self.log if isinstance(e, Replied | Cut | ModelFailed))
            if all(answer.request != number for answer in answers):
                self.record(HungUp(by, number))
            if isinstance(error, ConnectionError):
                return error_response(400, "the connection is closed")
            raise
        except Exception as error:
            self.set_fault(error)
            return error_response(400, str(error))

    async def _route(
        self, request: web.Request, path: str, text: str, by: str, number: int
    ) -> web.StreamResponse:
        path = re.sub("^(v1/+)+", "", path)  # Anthropic's clients add a /v1 of their own
        if request.method != "POST":
            if path == "models":
                return web.json_response({"object": "list", "data": [_MODEL], "has_more": False})
            if path.startswith("models/"):
                return web.json_response(_MODEL)
            return error_response(404, "the harness does not serve this")
        if path in _COUNTING_PATHS:
            return web.json_response({"input_tokens": common.INPUT_TOKENS})
        if path in _TOOL_PATHS:
            return await self._play_tool(_TOOL_PATHS[path], _parse(text, path), by, number)
        if path not in apis.PATHS:
            raise DriverFault(
                f"The runtime sent POST …/{path[:80]}. The harness serves {', '.join(apis.PATHS)} "
                f"under `model_url`, and {CHARGE}, {UPSERT} and {PAYOUT} under `tools_url`."
            )
        if self._api not in (None, apis.PATHS[path]):
            raise DriverFault(
                f"The runtime sent POST …/{path}, but this run is to use the API {self._api}. "
                "Choose the model's client by the `api` of the start or resume."
            )
        codec = self._codecs[apis.PATHS[path]]
        return await self._play_model(request, codec, _parse(text, path), by, number)

    async def _play_model(
        self, request: web.Request, codec: Codec, body: Json, by: str, number: int
    ) -> web.StreamResponse:
        try:
            read = codec.read(body, number)
        except common.NotStored as error:
            return error_response(400, str(error))
        except (AttributeError, KeyError, TypeError) as error:
            raise DriverFault(f"A request is malformed for {codec.title} ({error!r}).") from None
        if model.is_side_call(read) or common.forbids_calls(body):
            self.record(SideCall(by))
            return _at_once(codec, model.side_reply(number), streamed=bool(body.get("stream")))

        history, mark, reply = self._model.answer(read, number)
        calls = {call.mark: call.tool for call in reply.calls}
        if len(calls) > 1 and not self._runs_in_parallel and common.forbids_several_calls(body):
            raise Unsupported("needs several calls in a reply")
        self.record(Asked(by, number, history, mark, calls))
        replied = Replied(by, number, history.agent, mark, tuple(calls), reply.text)
        await self.admitting.wait()
        outage = self._outages.setdefault((by, history.agent), [])
        try:
            if outage:
                raise _Stopped(outage.pop())
            await self._pass(mark, Place.BEFORE_REPLY, by, number, outage=outage)
            if body.get("stream"):
                return await self._stream(request, codec, reply, replied)
            for place in Place.IN_TEXT, Place.IN_ARGUMENTS, Place.BEFORE_END:
                await self._pass(mark, place, by, number, outage=outage)
        except _Stopped as stopped:
            status = _STATUSES[stopped.stop]
            self.record(ModelFailed(by, number, status))
            return error_response(status, _MESSAGES[status])
        self._whole_calls.update(calls.items())
        self.record(replied)
        return web.json_response(codec.whole(reply))

    async def _stream(
        self, request: web.Request, codec: Codec, reply: Reply, replied: Replied
    ) -> web.StreamResponse:
        by, number = replied.by, reply.number
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            for piece in itertools.chain(codec.stream(reply), [Place.BEFORE_END]):
                if isinstance(piece, Place):
                    await self._pass(replied.reply, piece, by, number, text=reply.opening)
                elif isinstance(piece, ToolCall):
                    self._whole_calls.add((piece.mark, piece.tool))
                else:
                    await response.write(piece)
            self.record(replied)
            await response.write(codec.ending(reply))
        except _Stopped as stopped:
            if stopped.stop is Stop.CUT:
                self.record(Cut(by, number))
            else:
                self.record(ModelFailed(by, number, None))
                await response.write(codec.error_event(reply, _MESSAGES[500]))
        except _Dropped:
            pass
        return response

    async def _play_tool(self, tool: str, body: Json, by: str, number: int) -> web.StreamResponse:
        if "mark" not in body:
            raise DriverFault(f'The body of a {tool} must be {{"mark": ...}}, not {body!r:.200}.')
        mark = str(body["mark"])[:40]
        key = None if body.get("key") is None else str(body["key"])
        self.record(Called(by, number, tool, mark, key, (mark, tool) in self._whole_calls))
        await self.admitting.wait()
        try:
            await self._pass(mark, Place.BEFORE_EFFECT, by, number)
            first = self._take_effect(tool, mark, key, by)
            await self._pass(mark, Place.AFTER_EFFECT, by, number)
        except _Stopped:
            self.record(ToolFailed(by, number, tool, mark))
            error = f"{marker('error', mark)} The call failed, and may have taken effect."
            return web.Response(status=500, text=error)
        self.record(Returned(by, number, tool, mark))
        return web.Response(text=marker("result", first))

    def _take_effect(self, tool: str, mark: str, key: str | None, by: str) -> str:
        """Return the call whose result this one gets: the first that had its key."""
        if key is not None and self._honours_keys:
            if key in self._marks_by_key:
                self.record(Deduplicated(by, tool, mark))
                return self._marks_by_key[key]
            self._marks_by_key[key] = mark
        self.record(Effect(by, tool, mark))
        return mark

    async def _pass(
        self,
        mark: str | None,
        place: Place,
        by: str,
        number: int,
        *,
        text: str | None = None,
        outage: list[Stop] | None = None,
    ) -> None:
        """Wait here if this is the gate. An error that a client retries is added to `outage`."""
        if self.gate is None or self.gate != (mark, place):
            return
        hold = self.hold = Hold(Held(by, number, self.gate), text)
        self.gate = None
        self.record(hold.entry)
        fate = await hold.fate
        if fate == "drop":
            raise _Dropped
        if isinstance(fate, Stop):
            if outage is not None and fate is not Stop.CUT:
                outage += [fate] * (_FAILED_ATTEMPTS - 1)
            raise _Stopped(fate)


async def _read_text(request: web.Request) -> str:
    try:
        return (await request.read()).decode(errors="replace")
    except web.HTTPRequestEntityTooLarge:
        raise DriverFault("The body of a request must be at most 1 MiB.") from None


def _parse(text: str, path: str) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(text), dict):
            return body
    raise DriverFault(f"The body of POST …/{path} must be a JSON object.")


def _at_once(codec: Codec, reply: Reply, *, streamed: bool) -> web.Response:
    if not streamed:
        return web.json_response(codec.whole(reply))
    events = [piece for piece in codec.stream(reply) if isinstance(piece, bytes)]
    body = b"".join([*events, codec.ending(reply)])
    return web.Response(body=body, content_type="text/event-stream")


def error_response(status: int, message: str) -> web.Response:
    """Clients do not retry a 400, and are told to retry a 429 or a 500 without delay."""
    headers = {"Retry-After": "0", "Retry-After-Ms": "1"} if status in (429, 500) else None
    return web.json_response(common.error_body(status, message), status=status, headers=headers)
