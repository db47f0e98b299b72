"""The spans of one activation."""

import logging
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from safepoint._driver.definition import Definition, reference
from safepoint._engine.commands import Command, End, RunTool, ShowResult, ShowStart, Transcribe
from safepoint._engine.inputs import Replied, ToolEnded
from safepoint._journal.history import History
from safepoint._journal.records import Record
from safepoint._journal.transcript import Transcript
from safepoint._messages import Address, Model, Request, ToolResult
from safepoint.adapters.otel import _attributes as attributes
from safepoint.adapters.otel._attributes import Attributes, encodable

T = TypeVar("T")

OUTCOME = "safepoint.outcome"

_W3C = TraceContextTextMapPropagator()


@contextmanager
def _harmless() -> Iterator[None]:
    """A faulty sampler or tracer must not cost a run its work."""
    try:
        yield
    except Exception:
        logging.getLogger("safepoint").exception("tracing has failed, and the run goes on")


def observe(
    tracer: Tracer, content: bool, definition: Definition, run_id: str, transcript: Transcript
) -> "Spans | None":
    with _harmless():
        return Spans(tracer, content, definition, run_id, transcript)
    return None


@dataclass(slots=True)
class _Call:
    """Its span ends when its outcome is saved, but at the time when its body did."""

    span: Span
    ended: ToolEnded | None = None
    ended_at: int | None = None


class Spans:
    def __init__(
        self,
        tracer: Tracer,
        content: bool,
        definition: Definition,
        run_id: str,
        transcript: Transcript,
    ) -> None:
        self._tracer, self._content = tracer, content
        self._definition, self._run_id, self._transcript = definition, run_id, transcript
        self._calls: dict[tuple[Address, str], _Call] = {}
        before = trace.get_current_span(_W3C.extract(transcript.begin.get("note", {})))
        links = [trace.Link(each) for each in [before.get_span_context()] if each.is_valid]
        root = self._start("invoke_agent", definition.name, None, {}, links=links)
        self._agents: dict[Address, Span] = {(): root}
        self._ended: set[Address] = set()
        self.note: Record = {}
        _W3C.inject(self.note, trace.set_span_in_context(root))
        self.note.pop("tracestate", None)

    def see(self, command: Command) -> None:
        with _harmless():
            match command:
                case ShowStart(call, address) if self._is_ours(address, call.name):
                    self._start_call(address, call.id, call.name, call.arguments)
                case ShowResult(result, address) if self._is_ours(address, result.name):
                    self._finish_call(address, result)
                case Transcribe({"k": "child_end", "n": number, "status": status}):
                    self._finish_child(self._transcript.histories[number].address, status)
                case End():
                    self._finish(command)

    async def model_call(
        self, agent: int, model: Model, request: Request, reading: Awaitable[Replied]
    ) -> Replied:
        span: Span = trace.INVALID_SPAN
        with _harmless():
            provider, name = reference(model)
            known = {"gen_ai.provider.name": provider or "_OTHER", "gen_ai.request.model": name}
            parent = self._agent(self._transcript.histories[agent].address)
            span = self._start("chat", name, parent, known, kind=SpanKind.CLIENT)
        reply = await _within(span, reading)
        with _harmless():
            span.set_attributes(attributes.of_reply(reply))
            if self._content and span.is_recording():
                span.set_attributes(attributes.content_of(request, reply))
            error = type(reply.error).__name__ if isinstance(reply.error, Exception) else None
            _end(span, "ok" if reply.whole else "failed" if error else "cut", error)
        return reply

    async def body(self, offer: RunTool, running: Awaitable[ToolEnded]) -> ToolEnded:
        address = self._transcript.histories[offer.agent].address
        call = self._calls.get((address, offer.call.id)) or _Call(trace.INVALID_SPAN)
        call.ended = await _within(call.span, running)
        call.ended_at = time.time_ns()
        return call.ended

    async def session(self, agent: int, running: Awaitable[T]) -> T:
        span: Span = trace.INVALID_SPAN
        with _harmless():
            span = self._agent(self._transcript.histories[agent].address)
        return await _within(span, running)

    def _is_ours(self, address: Address, tool: str) -> bool:
        """A framework makes the spans of its own tools."""
        owner = self._definition_of(self._history(address))
        return owner is None or owner.session is None or tool in owner.as_root.tools

    def _history(self, address: Address) -> History:
        return self._transcript.histories[int(address[-1].rpartition("-")[2]) if address else 0]

    def _start(
        self,
        operation: str,
        name: str | None,
        parent: Span | None,
        known: Attributes,
        kind: SpanKind = SpanKind.INTERNAL,
        links: list[trace.Link] | None = None,
    ) -> Span:
        known = known | {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._run_id}
        if operation == "invoke_agent" and name is not None:
            known["gen_ai.agent.name"] = name
        return self._tracer.start_span(
            encodable(f"{operation} {name or ''}".rstrip()),
            None if parent is None else trace.set_span_in_context(parent),
            kind,
            {key: encodable(value) for key, value in known.items()},
            links,
        )

    def _agent(self, address: Address) -> Span:
        """A sub-agent's span begins with its first work in this activation."""
        if address not in self._agents:
            history = self._history(address)
            runner = self._calls.get((address[:-1], history.call_id))
            parent = self._agent(address[:-1]) if runner is None else runner.span
            name = getattr(self._definition_of(history), "name", None) or history.name
            known = {"safepoint.address": "/".join(address)}
            self._agents[address] = self._start("invoke_agent", name, parent, known)
        return self._agents[address]

    def _definition_of(self, history: History) -> Definition | None:
        """None for a sub-agent that this agent lacks, and only closes."""
        if history.parent is None:
            return self._definition
        parent = self._definition_of(history.parent)
        return None if parent is None else parent.sub_agents.get(history.name)

    def _start_call(self, address: Address, call_id: str, name: str, arguments: str | None) -> None:
        if (earlier := self._calls.pop((address, call_id), None)) is not None:
            _end_open(earlier)
        known = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
        if self._content and arguments is not None:
            known["gen_ai.tool.call.arguments"] = arguments
        span = self._start("execute_tool", name, self._agent(address), known)
        self._calls[address, call_id] = _Call(span)

    def _finish_call(self, address: Address, result: ToolResult) -> None:
        """A call that did not run in this activation gets a span of no length."""
        if (address, result.call_id) not in self._calls:
            self._start_call(address, result.call_id, result.name, None)
        call = self._calls.pop((address, result.call_id))
        if self._content:
            call.span.set_attribute("gen_ai.tool.call.result", encodable(result.text))
        error = None
        if result.outcome in ("failed", "unknown"):
            raised = call.ended is not None and not call.ended.aborted and call.ended.failure
            error = raised.partition(":")[0] if isinstance(raised, str) else str(result.outcome)
        _end(call.span, str(result.outcome), error, call.ended_at)

    def _finish_child(self, address: Address, status: str) -> None:
        """Its span is kept, for its last results are shown only once they are saved."""
        self._ended.add(address)
        _end(self._agent(address), status, "failed" if status == "failed" else None)

    def _finish(self, end: End) -> None:
        root = self._agents.pop(())
        for call in self._calls.values():
            _end_open(call)
        for address in self._agents.keys() - self._ended:
            _end(self._agents[address], "open")
        if end.error is None and (reason := (self._transcript.end or {}).get("reason")):
            root.set_attribute("safepoint.reason", reason)
        _end(root, str(end.status), None if end.error is None else type(end.error).__name__)


async def _within(span: Span, work: Awaitable[T]) -> T:
    """So that the spans of an SDK, or of a tool's own code, stand beneath it."""
    token = context.attach(trace.set_span_in_context(span))
    try:
        return await work
    finally:
        context.detach(token)


def _end_open(call: _Call) -> None:
    _end(call.span, "open", None, call.ended_at)


def _end(span: Span, outcome: str, error: str | None = None, at: int | None = None) -> None:
    """Of an error only the type is recorded, for its message may quote a key or a prompt."""
    span.set_attribute(OUTCOME, outcome)
    if error is not None:
        span.set_attribute("error.type", encodable(error))
        span.set_status(StatusCode.ERROR)
    span.end(at)
