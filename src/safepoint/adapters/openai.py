"""Models on the official OpenAI SDK, for OpenAI and for the servers that imitate it."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any, ClassVar, cast

from safepoint._errors import needs_extra
from safepoint._messages import Request, ToolSpec
from safepoint.adapters._providers import chat_request, responses_request
from safepoint.adapters._providers.arguments import as_object
from safepoint.adapters._providers.chat_stream import DONE, ChatReader
from safepoint.adapters._providers.history import Writer
from safepoint.adapters._providers.jsontext import Json, encode
from safepoint.adapters._providers.model import EventStream, SdkModel
from safepoint.adapters._providers.reader import Reader
from safepoint.adapters._providers.refusals import Quirk
from safepoint.adapters._providers.responses_stream import ResponsesReader
from safepoint.adapters._providers.schemas import portable_schema

with needs_extra("openai"):
    from openai import AsyncOpenAI, AsyncStream, DefaultAsyncHttpxClient

__all__ = ["OpenAIChat", "OpenAIResponses"]


class _ChatStream(AsyncStream[object]):
    """Also gives what the SDK's stream keeps back: `[DONE]`, and the usage beside an error."""

    async def _iter_events(self) -> AsyncIterator[Any]:
        async with aclosing(cast(AsyncGenerator[Any, None], super()._iter_events())) as events:
            async for event in events:
                if event.data.startswith("[DONE]"):
                    yield type(event)(data=json.dumps({DONE: True}))
                elif '"error"' in event.data:
                    chunk = as_object(event.data) or {}
                    if chunk.get("error") and chunk.get("usage"):
                        last = {"usage": chunk["usage"], "choices": [{"finish_reason": "error"}]}
                        yield type(event)(data=json.dumps(last))
                yield event


class _OpenAIModel(SdkModel[AsyncOpenAI]):
    _variables = "OPENAI"
    _path: ClassVar[str]
    _stream_class: ClassVar[type[AsyncStream[object]]] = AsyncStream[object]

    def _connect(self, base_url: str | None, api_key: str) -> AsyncOpenAI:
        # The SDK's implicit HTTP client closes itself when collected, on whichever loop runs then.
        return AsyncOpenAI(
            base_url=base_url, api_key=api_key, http_client=DefaultAsyncHttpxClient()
        )

    async def _post(self, client: AsyncOpenAI, options: Any, body: bytes) -> EventStream:
        plain = type(client) is AsyncOpenAI  # a subclass, such as Azure's, may route by the body
        options = options | {"security": {"bearer_auth": True}}  # never the admin key
        return await client.post(
            self._path,
            content=body if plain else None,
            body=None if plain else json.loads(body),
            options=options,
            cast_to=object,
            stream=True,
            stream_cls=self._stream_class,
        )


class OpenAIChat(_OpenAIModel):
    """A model behind Chat Completions: OpenAI, llama.cpp, vLLM, Ollama and their like.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server given by
    its address needs no key. Or give a `client` of your own. `settings` go into every request.
    """

    provider = chat_request.PROVIDER
    _path = "/chat/completions"
    _stream_class = _ChatStream
    _history_field = "messages"
    _defaults: ClassVar[Json] = {"stream_options": {"include_usage": True}}

    def _expected_quirks(self) -> Quirk:
        return chat_request.expected_quirks(self.name)

    def _writer(self, quirks: Quirk) -> Writer:
        return chat_request.ChatWriter(self.name, quirks)

    def _tool(self, tool: ToolSpec) -> Json:
        return {"type": "function", "function": _function(tool)}

    def _instruct(self, fields: Json, instructions: str) -> bytes:
        return encode({"role": "system", "content": instructions})

    def _reader(self, request: Request) -> Reader:
        return ChatReader(self.name, has_tools=bool(request.tools))


class OpenAIResponses(_OpenAIModel):
    """A model behind the Responses API, which keeps its reasoning from one call to the next.

    It takes the arguments of `OpenAIChat`. The journal holds the conversation, so `store` is false
    unless `settings` say otherwise.
    """

    provider = responses_request.PROVIDER
    _path = "/responses"
    _history_field = "input"
    _defaults: ClassVar[Json] = {"store": False}

    def _writer(self, quirks: Quirk) -> Writer:
        return responses_request.ResponsesWriter(quirks)

    def _tool(self, tool: ToolSpec) -> Json:
        # Strict is this API's default, and would make every optional argument a required one.
        return {"type": "function", **_function(tool), "strict": False}

    def _instruct(self, fields: Json, instructions: str) -> bytes:
        own = fields.get("instructions")
        fields["instructions"] = f"{own}\n\n{instructions}" if own else instructions
        return b""

    def _reader(self, request: Request) -> Reader:
        return ResponsesReader(
            stored=self._settings.get("store", True), limit=self._settings.get("max_output_tokens")
        )


def _function(tool: ToolSpec) -> Json:
    schema = portable_schema(tool.parameters)
    return {"name": tool.name, "description": tool.description, "parameters": schema}
