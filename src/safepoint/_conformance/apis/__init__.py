"""The three wire protocols. Each reads a request into one form, and spells a reply in its own."""

from collections.abc import Callable

from safepoint._conformance.apis.chat import ChatCompletions
from safepoint._conformance.apis.common import Codec
from safepoint._conformance.apis.messages import AnthropicMessages
from safepoint._conformance.apis.responses import Responses
from safepoint._conformance.protocol import Api

PATHS = {"chat/completions": Api.CHAT, "responses": Api.RESPONSES, "messages": Api.MESSAGES}
CODECS: dict[Api, Callable[[], Codec]] = {
    Api.CHAT: ChatCompletions,
    Api.RESPONSES: Responses,
    Api.MESSAGES: AnthropicMessages,
}
