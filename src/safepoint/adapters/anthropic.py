"""A model on the official Anthropic SDK."""

import json
from typing import ClassVar

from safepoint._errors import needs_extra
from safepoint._messages import ToolSpec
from safepoint.adapters import _anthropic_messages
from safepoint.adapters._history import Dialect, Json
from safepoint.adapters._model import EventStream, SdkModel
from safepoint.adapters._reply import Reply

with needs_extra("anthropic"):
    from anthropic import AsyncAnthropic, AsyncStream, DefaultAsyncHttpxClient

__all__ = ["AnthropicMessages"]


class AnthropicMessages(SdkModel[AsyncAnthropic]):
    """A model behind the Messages API. Signed thinking is saved, and goes back unchanged.

    `base_url` and `api_key` default to `ANTHROPIC_BASE_URL` and `ANTHROPIC_API_KEY`; a server given
    by its address needs no key. Or give a `client` of your own. `settings` go into every request,
    and `max_tokens` is 8192 unless they say otherwise.
    """

    provider = _anthropic_messages.PROVIDER
    _variables = "ANTHROPIC"
    _history_field = "messages"
    _defaults: ClassVar[Json] = {"max_tokens": 8192}

    def _connect(self, base_url: str | None, api_key: str) -> AsyncAnthropic:
        # The SDK's implicit HTTP client closes itself when collected, on whichever loop runs then.
        http_client = DefaultAsyncHttpxClient()
        return AsyncAnthropic(base_url=base_url, api_key=api_key, http_client=http_client)

    async def _post(self, client: AsyncAnthropic, body: bytes) -> EventStream:
        # The cloud clients route by the body, and middleware may read it.
        plain = type(client) is AsyncAnthropic and not client.middleware
        return await client.post(
            "/v1/messages",
            content=body if plain else None,
            body=None if plain else json.loads(body),
            options=self._options,
            cast_to=object,
            stream=True,
            stream_cls=AsyncStream[object],
        )

    def _dialect(self) -> Dialect:
        return _anthropic_messages.DIALECT

    def _tool(self, tool: ToolSpec) -> Json:
        schema = dict(tool.parameters)
        return {"name": tool.name, "description": tool.description, "input_schema": schema}

    def _instruct(self, fields: Json, instructions: str) -> bytes:
        fields["system"] = instructions
        return b""

    def _reply(self) -> Reply:
        return _anthropic_messages.MessagesReply()
