"""A model that follows a script."""

import inspect
import json
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from safepoint._errors import ModelError
from safepoint._messages import ModelItem, Request, TextDelta, ToolCall
from safepoint.testing._history import check_history


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call for a script. The runner gives it an id."""
    return ToolCall("", name, json.dumps(arguments))


class ScriptedModel:
    """Gives the reply whose place in the script is the number of replies in the history.

    So it goes on at the right place after a resume, in any process. A reply is a step or a list
    of steps. A step is a string, anything that a model may yield, an exception to raise, or a
    function of no arguments, sync or async, that is called at that place. Instead of the
    script, a function may give the reply for each request. Every request must pass
    `check_history`, and is kept in `requests`.
    """

    def __init__(
        self, script: Iterable[Any] | Callable[[Request], Any], *, name: str = "scripted"
    ) -> None:
        self.name = name
        self.requests: list[Request] = []
        if isinstance(script, str):
            raise TypeError(f"a script is a list of replies, such as [{script!r}]")
        self._script = script if callable(script) else list(script)

    async def stream(self, request: Request) -> AsyncIterator[ModelItem]:
        check_history(request.messages)
        self.requests.append(request)
        reply = self._reply_to(request)
        for step in reply if isinstance(reply, list | tuple) else [reply]:
            if isinstance(step, BaseException):
                raise step
            if not callable(step):
                yield TextDelta(step) if isinstance(step, str) else step
            elif inspect.isawaitable(called := step()):
                await called

    def _reply_to(self, request: Request) -> Any:
        if callable(self._script):
            return self._script(request)
        place = sum(message.role == "assistant" for message in request.messages)
        if place >= len(self._script):
            raise ModelError(f"the script has no reply number {place + 1}; add one")
        return self._script[place]
