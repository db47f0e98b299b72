"""Models on the official OpenAI SDK, for OpenAI and for the servers that imitate it."""

import json
from typing import ClassVar

from safepoint._errors import needs_extra
from safepoint._messages import ToolSpec
from safepoint.adapters import _openai_chat, _openai_responses
from safepoint.adapters._history import Dialect, Json, encode
from safepoint.adapters._model import EventStream, SdkModel
from safepoint.adapters._reply import Reply

with needs_extra("openai"):
    from openai import AsyncOpenAI, AsyncStream, DefaultAsyncHttpxClient

__all__ = ["OpenAIChat", "OpenAIResponses"]


class _OpenAIModel(SdkModel[AsyncOpenAI]):
    _variables = "OPENAI"
    _path: ClassVar[str]

    def _connect(self, base_url: str | None, api_key: str) -> AsyncOpenAI:
        # The SDK's implicit HTTP client closes itself when collected, on whichever loop runs then.
        return AsyncOpenAI(
            base_url=base_url, api_key=api_key, http_client=DefaultAsyncHttpxClient()
        )

    async def _post(self, client: AsyncOpenAI, body: bytes) -> EventStream:
        plain = type(client) is AsyncOpenAI  # a subclass, such as Azure's, may route by the body
        options = self._options | {"security": {"bearer_auth": True}}  # never the admin key
        return await client.post(
            self._path,
            content=body if plain else None,
            body=None if plain else json.loads(body),
            options=options,
            cast_to=object,
            stream=True,
            stream_cls=AsyncStream[object],
        )


class OpenAIChat(_OpenAIModel):
    """A model behind Chat Completions: OpenAI, llama.cpp, vLLM, Ollama and their like.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`; a server given by
    its address needs no key. Or give a `client` of your own. `settings` go into every request.
    """

    provider = _openai_chat.PROVIDER
    _path = "/chat/completions"
    _history_field = "messages"
    _defaults: ClassVar[Json] = {"stream_options": {"include_usage": True}}

    def _dialect(self) -> Dialect:
        return _openai_chat.dialect(self.name)

    def _tool(self, tool: ToolSpec) -> Json:
        return {"type": "function", "function": _function(tool)}

    def _instruct(self, fields: Json, instructions: str) -> bytes:
        return encode({"role": "system", "content": instructions})

    def _reply(self) -> Reply:
        return _openai_chat.ChatReply(self.name)


class OpenAIResponses(_OpenAIModel):
    """A model behind the Responses API, which keeps its reasoning from one call to the next.

    It takes the arguments of `OpenAIChat`. The journal holds the conversation, so `store` is false
    unless `settings` say otherwise.
    """

    provider = _openai_responses.PROVIDER
    _path = "/responses"
    _history_field = "input"
    _defaults: ClassVar[Json] = {"store": False}

    def _dialect(self) -> Dialect:
        return _openai_responses.DIALECT

    def _tool(self, tool: ToolSpec) -> Json:
        # Strict is this API's default, and would make every optional argument a required one.
        return {"type": "function", **_function(tool), "strict": False}

    def _instruct(self, fields: Json, instructions: str) -> bytes:
        fields["instructions"] = instructions
        return b""

    def _reply(self) -> Reply:
        return _openai_responses.ResponsesReply(
            stored=self._settings.get("store", True), limit=self._settings.get("max_output_tokens")
        )


def _function(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)}
