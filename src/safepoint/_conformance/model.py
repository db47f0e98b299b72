"""The scripted model: which reply a history gets, and how that reply looks on the wire.

Like a real model it knows only what the request tells it. It gives the first reply of the script
that the history lacks, so it repeats a call exactly when the runtime has forgotten that call.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from safepoint._conformance import script as scripts
from safepoint._conformance.cases import Place
from safepoint._conformance.history import History, marker
from safepoint._conformance.script import HELPER, Reply, Script

_USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
_UNSCRIPTED = "0"


def choose(script: Script, history: History) -> Reply | None:
    """The next reply, or None if the script is over or a later prompt has changed the subject."""
    if set(history.said("user", "prompt")) - {marker("prompt", 1)}:
        return None
    for reply in scripts.replies(script):
        if scripts.agent_of(reply.mark) != history.agent:
            continue
        if reply.calls and reply.calls.keys().isdisjoint(history.calls):
            return reply
        if not reply.calls and marker("end", reply.mark) not in history.said("assistant", "end"):
            return reply
    return None


class WholeCall(NamedTuple):
    """A point in a stream: the last byte of this call's arguments comes next."""

    tool: str
    mark: str


class Wording:
    """One reply to one request. Its call ids and its first marker are new each time."""

    def __init__(self, reply: Reply | None, agent: str, request: int) -> None:
        mark = reply.mark if reply else agent + _UNSCRIPTED
        self._request = request
        self.calls = reply.calls if reply else {}
        self.opening = marker("text", f"{mark}.{request}")
        result = f" {marker('result', agent)}" if agent and not self.calls else ""
        self._rest = f" and so on {marker('end', mark)}{result}"
        self._finish = "tool_calls" if self.calls else "stop"

    def whole(self) -> dict[str, Any]:
        """The body of an answer that is not streamed."""
        message: dict[str, Any] = {"role": "assistant", "content": self.opening + self._rest}
        if self.calls:
            message["tool_calls"] = [self._call(m, self._arguments(m)) for m in self.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish}
        return self._envelope("chat.completion", [choice]) | {"usage": _USAGE}

    def pieces(self) -> Iterator[bytes | Place | WholeCall]:
        """The stream up to its final event, with the places at which it can be held."""
        yield self._delta({"role": "assistant", "content": ""})
        yield self._delta({"content": self.opening})
        yield Place.IN_TEXT
        yield self._delta({"content": self._rest})
        for index, (mark, call) in enumerate(self.calls.items()):
            arguments = self._arguments(mark)
            # Cut inside the value, so that closing the quote does not give the right call.
            head, tail = arguments[:-3], arguments[-3:]
            yield self._delta({"tool_calls": [{"index": index} | self._call(mark, head)]})
            if index == len(self.calls) - 1:
                yield Place.IN_ARGUMENTS
            yield WholeCall(call.tool, mark)
            yield self._delta({"tool_calls": [{"index": index, "function": {"arguments": tail}}]})
        yield Place.BEFORE_END

    def ending(self) -> bytes:
        usage = self._envelope("chat.completion.chunk", []) | {"usage": _USAGE}
        return self._delta({}, self._finish) + _event(usage) + b"data: [DONE]\n\n"

    def _arguments(self, mark: str) -> str:
        is_helper = self.calls[mark].tool == HELPER
        return json.dumps({"task": marker("task", mark)} if is_helper else {"mark": mark})

    def _call(self, mark: str, arguments: str) -> dict[str, Any]:
        function = {"name": self.calls[mark].tool, "arguments": arguments}
        return {"id": f"call_{mark}_{self._request}", "type": "function", "function": function}

    def _delta(self, delta: dict[str, Any], finish: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return _event(self._envelope("chat.completion.chunk", [choice]))

    def _envelope(self, kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
        id = f"chatcmpl-{self._request}"
        return {"id": id, "object": kind, "created": 1, "model": "scripted", "choices": choices}


def _event(data: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()
