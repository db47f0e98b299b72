"""The world as a runtime sees it in one case: a model and two tools, which can be held at gates."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from aiohttp import web

from safepoint._conformance import model
from safepoint._conformance.cases import Gate, Place
from safepoint._conformance.drivers import DriverFault
from safepoint._conformance.history import marker, read_history
from safepoint._conformance.log import (
    Asked,
    Called,
    Cut,
    Effect,
    Entry,
    Held,
    HungUp,
    Killed,
    Replied,
    Returned,
    every,
)
from safepoint._conformance.script import CHARGE, UPSERT, Script

_MAX_REQUESTS = 500  # ends a runtime that asks for ever; the longest script needs far fewer
_MODEL_PATH = "v1/chat/completions"
_TOOL_PATHS = {f"tools/{tool}": tool for tool in (CHARGE, UPSERT)}

Fate = Literal["open", "cut", "drop"]


@dataclass
class Hold:
    """A request that waits at the gate, until the conductor decides its fate."""

    entry: Held
    streamed_text: str | None
    """The marker of the text that this request has been sent so far."""
    fate: asyncio.Future[Fate] = field(default_factory=asyncio.Future)

    def end(self, fate: Fate) -> None:
        if not self.fate.done():
            self.fate.set_result(fate)


class _BrokenOff(Exception):
    """The request is to get no further."""


class Stage:
    def __init__(self, script: Script) -> None:
        self.log: list[Entry] = []
        self.gate: Gate | None = None
        """The next request to get here is held, and no later one."""
        self.hold: Hold | None = None
        self.doors = asyncio.Event()
        """While this is clear, every new request is logged and then waits."""
        self.doors.set()
        self._script = script
        self._requests = itertools.count(1)
        self._whole_calls: set[model.WholeCall] = set()
        self._fault: Exception | None = None
        self._changed = asyncio.Event()

    def record(self, entry: Entry) -> None:
        self.log.append(entry)
        self._changed.set()

    def faulted(self, fault: Exception) -> None:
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
            body = await _read_body(request, path)
            if every(self.log, Killed, by) or number > _MAX_REQUESTS:
                return _refusal("too many requests for one case")
            if path == _MODEL_PATH:
                return await self._play_model(request, body, by, number)
            return await self._play_tool(_TOOL_PATHS[path], body, by, number)
        except _BrokenOff:
            return _refusal("the harness broke this request off")
        except (asyncio.CancelledError, ConnectionError) as error:
            if not any(isinstance(e, Replied | Cut) and e.request == number for e in self.log):
                self.record(HungUp(by, number))
            if isinstance(error, ConnectionError):
                return _refusal("the connection is closed")
            raise
        except Exception as error:
            self.faulted(error)
            return _refusal(str(error))

    async def _play_model(
        self, request: web.Request, body: dict[str, Any], by: str, number: int
    ) -> web.StreamResponse:
        try:
            history = read_history(body.get("messages"))
        except ValueError as error:
            raise DriverFault(f"A model request is not Chat Completions: {error}.") from None
        reply = model.choose(self._script, history)
        wording = model.Wording(reply, history.agent, number)
        _demand_tools(body, {call.tool for call in wording.calls.values()})
        mark = reply.mark if reply else None
        self.record(Asked(by, number, history, mark))
        await self.doors.wait()
        await self._pass(mark, Place.BEFORE_REPLY, by, number)
        replied = Replied(by, number, history.agent, mark, tuple(wording.calls))

        if not body.get("stream"):
            pieces = list(wording.pieces())
            for place in (piece for piece in pieces if isinstance(piece, Place)):
                await self._pass(mark, place, by, number)
            self._whole_calls.update(p for p in pieces if isinstance(p, model.WholeCall))
            self.record(replied)
            return web.json_response(wording.whole())

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with contextlib.suppress(_BrokenOff):
            for piece in wording.pieces():
                if isinstance(piece, Place):
                    await self._pass(mark, piece, by, number, wording.opening)
                elif isinstance(piece, model.WholeCall):
                    self._whole_calls.add(piece)
                else:
                    await response.write(piece)
            self.record(replied)
            await response.write(wording.ending())
        return response

    async def _play_tool(
        self, tool: str, body: dict[str, Any], by: str, number: int
    ) -> web.StreamResponse:
        if "mark" not in body:
            raise DriverFault(f'The body of a {tool} must be {{"mark": ...}}, not {body!r:.200}.')
        mark, key = str(body["mark"])[:40], body.get("key")
        whole = (tool, mark) in self._whole_calls
        self.record(Called(by, number, tool, mark, None if key is None else str(key), whole))
        await self.doors.wait()
        await self._pass(mark, Place.BEFORE_EFFECT, by, number)
        self.record(Effect(by, tool, mark))
        await self._pass(mark, Place.AFTER_EFFECT, by, number)
        self.record(Returned(by, number, tool, mark))
        return web.Response(text=marker("result", mark))

    async def _pass(
        self, mark: str | None, place: Place, by: str, number: int, text: str | None = None
    ) -> None:
        if self.gate is None or self.gate != (mark, place):
            return
        hold = self.hold = Hold(Held(by, number, self.gate), text)
        self.gate = None
        self.record(hold.entry)
        fate = await hold.fate
        if fate == "cut":
            self.record(Cut(by, number))
        if fate != "open":
            raise _BrokenOff


async def _read_body(request: web.Request, path: str) -> dict[str, Any]:
    if request.method != "POST" or path not in (_MODEL_PATH, *_TOOL_PATHS):
        raise DriverFault(
            f"The runtime sent {request.method} …/{path[:80]}. The harness serves only POST to "
            f"MODEL_URL/chat/completions, TOOLS_URL/{CHARGE} and TOOLS_URL/{UPSERT}. "
            "Choose the runtime's Chat Completions client."
        )
    with contextlib.suppress(ValueError, web.HTTPRequestEntityTooLarge):
        if isinstance(body := await request.json(), dict):
            return body
    raise DriverFault(f"The body of POST …/{path} must be a JSON object of at most 1 MiB.")


def _demand_tools(body: dict[str, Any], needed: set[str]) -> None:
    try:
        offered = {tool["function"]["name"] for tool in body.get("tools") or ()}
    except (KeyError, TypeError):
        offered = set()
    if missing := sorted(needed - offered):
        raise DriverFault(
            f"A model request does not offer the tool {missing[0]!r}. Give every agent {CHARGE} "
            f"and {UPSERT}, and nest `depth` levels of sub-agents under the name helper."
        )


def _refusal(message: str) -> web.Response:
    """Clients do not retry a 400."""
    error = {"message": message, "type": "invalid_request_error"}
    return web.json_response({"error": error}, status=400)


class Theatre:
    """One server on loopback for all cases. A URL names the run and the activation."""

    url: str

    def __init__(self) -> None:
        self._stages: dict[str, Stage] = {}

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_route("*", "/{run}/{activation}/{path:.*}", self._handle)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
        finally:
            await runner.cleanup()

    def show(self, run: str, stage: Stage) -> Callable[[], object]:
        """Serve a stage, until the function that this returns is called."""
        self._stages[run] = stage
        return lambda: self._stages.pop(run)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        stage = self._stages.get(request.match_info["run"])
        if stage is None:
            return _refusal("this case is over; use the URLs of the latest start or resume")
        path = request.match_info["path"]
        return await stage.handle(request, request.match_info["activation"], path)
