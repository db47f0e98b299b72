"""A model on the official Anthropic SDK."""

import json
from typing import Any, ClassVar

from safepoint._errors import needs_extra
from safepoint._messages import Request, ToolSpec
from safepoint.adapters._providers.history import Writer
from safepoint.adapters._providers.jsontext import Json
from safepoint.adapters._providers.messages_request import PROVIDER, MessagesWriter
from safepoint.adapters._providers.messages_stream import MessagesReader
from safepoint.adapters._providers.model import EventStream, SdkModel
from safepoint.adapters._providers.reader import Reader
from safepoint.adapters._providers.refusals import Quirk
from safepoint.adapters._providers.schemas import portable_schema

with needs_extra("anthropic"):
    from anthropic import AsyncAnthropic, AsyncStream, DefaultAsyncHttpxClient

__all__ = ["AnthropicMessages"]


class AnthropicMessages(SdkModel[AsyncAnthropic]):
    """A model behind the Messages API. Signed thinking is saved, and goes back unchanged.

    `base_url` and `api_key` default to `ANTHROPIC_BASE_URL` and `ANTHROPIC_API_KEY`; a server given
    by its address needs no key. Or give a `client` of your own. `settings` go into every request.
    Unless they say otherwise, `max_tokens` is 8192 and prompts are cached; `"cache_control": None`
    turns that off.
    """

    provider = PROVIDER
    _variables = "ANTHROPIC"
    _history_field = "messages"
    _defaults: ClassVar[Json] = {"max_tokens": 8192, "cache_control": {"type": "ephemeral"}}

    def _connect(self, base_url: str | None, api_key: str) -> AsyncAnthropic:
        # The SDK's implicit HTTP client closes itself when collected, on whichever loop runs then.
        http_client = DefaultAsyncHttpxClient()
        return AsyncAnthropic(base_url=base_url, api_key=api_key, http_client=http_client)

    async def _post(self, client: AsyncAnthropic, options: Any, body: bytes) -> EventStream:
        # The cloud clients route by the body, and middleware may read it.
        plain = type(client) is AsyncAnthropic and not client.middleware
        return await client.post(
            "/v1/messages",
            content=body if plain else None,
            body=None if plain else json.loads(body),
            options=options,
            cast_to=object,
            stream=True,
            stream_cls=AsyncStream[object],
        )

    def _writer(self, quirks: Quirk) -> Writer:
        return MessagesWriter()

    def _tool(self, tool: ToolSpec) -> Json:
        schema = portable_schema(tool.parameters)
        return {"name": tool.name, "description": tool.description, "input_schema": schema}

    def _instruct(self, fields: Json, instructions: str) -> bytes:
        own = fields.get("system")
        if isinstance(own, list | tuple):
            fields["system"] = [*own, {"type": "text", "text": instructions}]
        else:
            fields["system"] = f"{own}\n\n{instructions}" if own else instructions
        return b""

    def _reader(self, request: Request) -> Reader:
        return MessagesReader()
