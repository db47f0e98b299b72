"""A model on an official SDK: its client, its request and the life of its stream.

The SDK does the HTTP, the retries, the errors and the event framing. It is handed finished bytes
and asked for plain JSON, because its typed layer costs more than all the rest together.
"""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import anyio
import anyio.lowlevel

from safepoint._errors import ModelError
from safepoint._failures import on_content
from safepoint._messages import ModelItem, Request, ToolSpec
from safepoint.adapters._keys import ModelKeys
from safepoint.adapters._providers.endpoint import choose_endpoint, redact
from safepoint.adapters._providers.history import HistoryEncoder, Writer
from safepoint.adapters._providers.jsontext import Json, encode
from safepoint.adapters._providers.reader import Reader
from safepoint.adapters._providers.refusals import Quirk
from safepoint.adapters._providers.repairs import Attempts, Body, Repairs

log = logging.getLogger("safepoint")

_CLOSE_SECONDS = 2
_MOST_PAUSES = 20
_REQUEST_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_DISPENSABLE = {"stream_options": Quirk.NO_STREAM_OPTIONS, "cache_control": Quirk.NO_CACHE_CONTROL}
_TURN_THINKING_ON = ("thinking", "reasoning", "reasoning_effort")  # the last two, at a gateway


class _Client(Protocol):
    async def close(self) -> None: ...


class EventStream(Protocol):
    async def __anext__(self) -> Any: ...
    async def close(self) -> None: ...


Client = TypeVar("Client", bound=_Client)
_Post = Callable[[bytes], Awaitable[EventStream]]


class SdkModel(ABC, Generic[Client]):
    provider: ClassVar[str]
    _variables: ClassVar[str]
    """The prefix of the SDK's environment variables."""
    _history_field: ClassVar[str]
    _defaults: ClassVar[Json]

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Client | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError("A model needs a name: the one by which its provider knows it.")
        if client is not None and (base_url is not None or api_key is not None):
            raise ValueError("Give either client, or base_url and api_key, but not both.")
        self.name = name
        self._read_settings(dict(settings or {}))
        self._history = HistoryEncoder(self.provider, name, self._writer)
        self._quirks = self._expected_quirks()
        self._given_client = client
        self._own_client: tuple[object, Client] | None = None
        if client is None:
            self._endpoint = choose_endpoint(base_url, api_key, self._variables, os.environ)
        self._keys = ModelKeys(self._endpoint[1] if client is None else None, client)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def stream(self, request: Request) -> AsyncGenerator[ModelItem, None]:
        """Yield one reply. However this ends, the provider's stream is closed."""
        client, known = self._client(), self._quirks
        attempts = Attempts(known, partial(self._body, request))
        offered = len(attempts.body.files.all)
        report_content = on_content.get()
        options = self._options if report_content is None else self._options | {"max_retries": 0}
        post = partial(self._post, client, options)
        while True:
            reader = self._reader(request)
            if report_content is not None:
                reader.on_content = report_content
            try:
                async with aclosing(self._read(post, request, attempts, reader)) as items:
                    async for item in items:
                        yield item
            except Exception as error:
                redact(error, client)
                if not reader.has_content and attempts.repair(error):
                    continue
                for item in reader.salvage():
                    yield item
                if reader.has_content or (cause := attempts.cause(error)) is error:
                    raise
                raise cause from None
            if attempts.repairs.quirks != known:  # else keep what a parallel call has learned
                self._quirks = attempts.repairs.quirks
            if refused := offered - len(attempts.body.files.all):
                log.warning(
                    "%r refused a request, and answered without %d of its files", self, refused
                )
            return

    async def aclose(self) -> None:
        """Close the connections that this model opened. A client that was given is left open."""
        own, self._own_client = self._own_client, None
        if own is not None and own[0] == anyio.lowlevel.current_token():
            await own[1].close()

    async def _read(
        self, post: _Post, request: Request, attempts: Attempts, reader: Reader
    ) -> AsyncGenerator[ModelItem, None]:
        """The items of one reply, which takes a further request each time the server pauses."""
        body, marks = attempts.body, attempts.marks(self.provider, self.name)
        unsent = marks
        for _ in range(_MOST_PAUSES + 1):
            size = body.files.as_text(len(body.data))
            events = await post(body.data)
            try:
                while True:
                    try:
                        items = reader.read(await events.__anext__(), size)
                    except StopAsyncIteration:
                        break
                    except (ValueError, LookupError, TypeError, AttributeError) as error:
                        raise ModelError(
                            f"The stream held an event that {self!r} cannot read "
                            f"({type(error).__name__}: {error}). "
                            "Check that the base URL speaks this protocol, then resume the run."
                        ) from error
                    if unsent and reader.has_content:
                        items, unsent = (*unsent, *items), ()
                    for item in items:
                        yield item
            finally:
                with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                    await events.close()
            if (so_far := reader.go_on()) is None:
                for item in (*unsent, *reader.end()):
                    yield item
                return
            so_far = replace(so_far, content=[*marks, *so_far.content])
            paused = replace(request, messages=[*request.messages, so_far])
            body = self._body(paused, replace(attempts.repairs, leave_out=None, files=frozenset()))
        raise ModelError(
            f"The provider paused the reply more than {_MOST_PAUSES} times. Resume the run."
        )

    def _client(self) -> Client:
        if self._given_client is not None:
            return self._given_client
        # Pooled connections belong to the event loop that opened them, and a model may outlive it.
        loop, own = anyio.lowlevel.current_token(), self._own_client
        if own is None or own[0] != loop:
            own = self._own_client = (loop, self._connect(*self._endpoint))
        return own[1]

    def _read_settings(self, settings: Json) -> None:
        self._options: Any = {
            option: settings.pop(name)
            for name, option in _REQUEST_OPTIONS.items()
            if name in settings
        }
        settings.update(settings.pop("extra_body", None) or {})
        if taken := sorted(settings.keys() & {"model", "stream", self._history_field}):
            raise ValueError(
                f"safepoint sets {' and '.join(taken)} itself. Leave it out of settings."
            )
        try:
            encode(settings)
        except (TypeError, ValueError) as error:
            raise ValueError(f"settings must be plain JSON: {error}.") from None
        self._own_defaults = self._defaults.keys() - settings.keys()
        self._settings = {k: v for k, v in (self._defaults | settings).items() if v is not None}

    def _body(self, request: Request, repairs: Repairs) -> Body:
        history, needed, files = self._history.encode(request.messages, repairs)
        fields = {**needed, **self._settings, "model": self.name, "stream": True}
        for name, quirk in _DISPENSABLE.items():
            if quirk in repairs.quirks and name in self._own_defaults:
                del fields[name]
        for name in () if repairs.may_think else _TURN_THINKING_ON:
            fields.pop(name, None)
        if request.tools:
            fields["tools"] = [*map(self._tool, request.tools), *fields.get("tools", ())]
        elif not fields.get("tools"):  # providers refuse these two without tools
            fields.pop("tool_choice", None)
            fields.pop("parallel_tool_calls", None)
        opening = b""
        if request.instructions and request.instructions.strip():
            opening = self._instruct(fields, request.instructions)
        comma = b"," if opening and history else b""
        key = self._history_field.encode()
        pieces = (encode(fields)[:-1], b',"', key, b'":[', opening, comma, history, b"]}")
        return Body(b"".join(pieces), files)

    def _expected_quirks(self) -> Quirk:
        return Quirk(0)

    @abstractmethod
    def _connect(self, base_url: str | None, api_key: str) -> Client: ...

    @abstractmethod
    async def _post(self, client: Client, options: Any, body: bytes) -> EventStream: ...

    @abstractmethod
    def _writer(self, quirks: Quirk) -> Writer: ...

    @abstractmethod
    def _tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def _instruct(self, fields: Json, instructions: str) -> bytes:
        """Put the instructions into the fields, or return them as the history's first entry."""

    @abstractmethod
    def _reader(self, request: Request) -> Reader: ...
