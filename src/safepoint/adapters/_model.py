"""A model on an official SDK: its client, its request and the life of its stream.

The SDK does the HTTP, the retries, the errors and the event framing. It is handed finished bytes
and asked for plain JSON, because its typed layer costs more than all the rest together.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from typing import Any, ClassVar, Generic, Protocol, TypeVar
from urllib.parse import urlsplit

import anyio
import anyio.lowlevel

from safepoint._errors import ModelError, Refused
from safepoint._messages import ModelItem, Request, ToolSpec
from safepoint.adapters._history import Dialect, HistoryEncoder, Json, encode
from safepoint.adapters._keys import ModelKeys
from safepoint.adapters._reply import Reply

_CLOSE_SECONDS = 2
_NO_KEY = "none"
_SHORTEST_SECRET = 8
_REQUEST_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}


class _Client(Protocol):
    @property
    def api_key(self) -> str | None: ...
    async def close(self) -> None: ...


class EventStream(Protocol):
    async def __anext__(self) -> Any: ...
    async def close(self) -> None: ...


Client = TypeVar("Client", bound=_Client)


def choose_endpoint(
    base_url: str | None, api_key: str | None, prefix: str, environ: Mapping[str, str]
) -> tuple[str | None, str]:
    """The address and the key, from the arguments or else from the SDK's own variables."""
    if base_url is None:
        base_url = environ.get(f"{prefix}_BASE_URL") or None
    if base_url is not None:
        try:
            url = urlsplit(base_url)
            valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
        except ValueError:
            valid = False
        if not valid:  # not quoted, as it may hold a password
            raise Refused("The base URL is not valid. Write it as http://HOST:PORT/PATH.")
    key = (environ.get(f"{prefix}_API_KEY", "") if api_key is None else api_key).strip()
    if not key and base_url is None:
        raise Refused(
            f"There is no API key. Set {prefix}_API_KEY, or give the base URL of a local server."
        )
    if not (key.isascii() and key.isprintable()):
        raise Refused("The API key holds a character that HTTP cannot carry. Copy it again.")
    return base_url, key or _NO_KEY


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
        self._history = HistoryEncoder(self._dialect())
        self._given_client = client
        self._own_client: tuple[object, Client] | None = None
        if client is None:
            self._endpoint = choose_endpoint(base_url, api_key, self._variables, os.environ)
        self._keys = ModelKeys(self._endpoint[1] if client is None else None, client)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    async def stream(self, request: Request) -> AsyncGenerator[ModelItem, None]:
        """Yield one reply. However this ends, the provider's stream is closed."""
        client, reply = self._client(), self._reply()
        try:
            events = await self._post(client, self._body(request))
            try:
                while True:
                    try:
                        items = reply.read(await events.__anext__())
                    except StopAsyncIteration:
                        break
                    except (ValueError, LookupError, TypeError, AttributeError) as error:
                        raise ModelError(
                            f"The stream held an event that {self!r} cannot read "
                            f"({type(error).__name__}: {error}). "
                            "Check that the base URL speaks this protocol, then resume the run."
                        ) from error
                    for item in items:
                        yield item
            finally:
                with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
                    await events.close()
            for item in reply.end():
                yield item
        except Exception as error:
            _redact(error, client.api_key)
            raise

    async def aclose(self) -> None:
        """Close the connections that this model opened. A client that was given is left open."""
        own, self._own_client = self._own_client, None
        if own is not None and own[0] == anyio.lowlevel.current_token():
            await own[1].close()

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
        self._settings = {k: v for k, v in (self._defaults | settings).items() if v is not None}

    def _body(self, request: Request) -> bytes:
        fields = {**self._settings, "model": self.name, "stream": True}
        if request.tools:
            fields["tools"] = [*map(self._tool, request.tools), *fields.get("tools", ())]
        elif not fields.get("tools"):  # providers refuse these two without tools
            fields.pop("tool_choice", None)
            fields.pop("parallel_tool_calls", None)
        opening = b""
        if request.instructions and request.instructions.strip():
            opening = self._instruct(fields, request.instructions)
        history = self._history.array(request.messages)
        comma = b"," if opening and history else b""
        name = self._history_field.encode()
        return b"".join((encode(fields)[:-1], b',"', name, b'":[', opening, comma, history, b"]}"))

    @abstractmethod
    def _connect(self, base_url: str | None, api_key: str) -> Client: ...

    @abstractmethod
    async def _post(self, client: Client, body: bytes) -> EventStream: ...

    @abstractmethod
    def _dialect(self) -> Dialect: ...

    @abstractmethod
    def _tool(self, tool: ToolSpec) -> Json: ...

    @abstractmethod
    def _instruct(self, fields: Json, instructions: str) -> bytes:
        """Put the instructions into the fields, or return them as the history's first entry."""

    @abstractmethod
    def _reply(self) -> Reply: ...


def _redact(error: Exception, key: str | None) -> None:
    """Some servers quote the key that they refuse, and an error's text is saved and shown."""
    if key and len(key) >= _SHORTEST_SECRET and key in str(error):
        text = str(error).replace(key, "[API key]")
        error.args = (text,)
        if "message" in vars(error):
            vars(error)["message"] = text
