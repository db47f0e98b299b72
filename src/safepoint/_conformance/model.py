"""The scripted model: which reply a request gets.

Like a real model it knows only what the request tells it. It gives the first reply of the script
that the history lacks, so it repeats a call that the runtime has forgotten. It also believes the
runtime, and so makes a call once more when it reads that the call did not work.
"""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from safepoint._conformance import script as scripts
from safepoint._conformance.apis.common import Reply, Request, ToolCall
from safepoint._conformance.drivers import DriverFault
from safepoint._conformance.history import History, Told, marker
from safepoint._conformance.log import Began, Log, ToolFailed, every, retried_calls, started_calls
from safepoint._conformance.protocol import Feature, Ready
from safepoint._conformance.reading import Reader
from safepoint._conformance.script import HELPER, TOOLS, Call, Script

_UNSCRIPTED = "0"
_PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}


class Turn(NamedTuple):
    history: History
    mark: str | None
    """That of the scripted reply. None for a retry, and for an answer outside the script."""
    reply: Reply


class Model:
    def __init__(self, script: Script, ready: Ready, log: Log) -> None:
        self._script = script
        self._log = log
        self._is_reckless = Feature.REPEAT_GUARD in ready.features
        self._reader = Reader(ready, {m: call.tool for m, call in scripts.calls(script).items()})

    def answer(self, request: Request, number: int) -> Turn:
        repeated = retried_calls(self._log)
        history = self._reader.read(request.history, started_calls(self._log), repeated)
        mark, calls = self._choose(history, repeated)
        label = mark or history.agent + _UNSCRIPTED
        result = f" {marker('result', history.agent)}" if history.agent and not calls else ""
        reply = Reply(
            number,
            marker("text", f"{label}.{number}"),
            f" and so on {marker('end', label)}{result}",
            tuple(_spell(m, c.tool, request, number, again=not mark) for m, c in calls.items()),
        )
        return Turn(history, mark, reply)

    def _choose(
        self, history: History, repeated: Collection[str]
    ) -> tuple[str | None, dict[str, Call]]:
        if set(history.said("user", "prompt")) - {marker("prompt", 1)}:
            return None, {}  # a later prompt has changed the subject
        again: dict[str, Call] = {}
        for reply in scripts.replies(self._script):
            if scripts.agent_of(reply.mark) != history.agent:
                continue
            if reply.calls:
                is_new = history.known_calls.isdisjoint(reply.calls)
            else:
                is_new = marker("end", reply.mark) not in history.said("assistant", "end")
            if is_new:
                return (None, again) if again else reply
            again = {
                mark: call
                for mark, call in reply.calls.items()
                if mark not in repeated and self._would_retry(mark, call, history.told.get(mark))
            }
        return None, {}

    def _would_retry(self, mark: str, call: Call, told: Told | None) -> bool:
        if any(began.answers.get(mark) is False for began in every(self._log, Began)):
            return False
        if told is Told.FAILED:  # a tool's own error warns that it may have acted
            return all(failed.mark != mark for failed in every(self._log, ToolFailed))
        if told is Told.UNKNOWN:
            return self._is_reckless and call.tool != HELPER
        return told is Told.NOT_RUN


def is_side_call(request: Request) -> bool:
    """Whether the request is for something like a title, and no turn of an agent."""
    return not any(_offered_name(tool, request) for tool in TOOLS)


def side_reply(number: int) -> Reply:
    return Reply(number, "A short", " title", ())


def _offered_name(tool: str, request: Request) -> str | None:
    """A runtime may add to a tool's name, as in `mcp__shop__charge`."""
    return min((name for name in request.tools if tool in name.lower()), key=len, default=None)


def _spell(mark: str, tool: str, request: Request, number: int, *, again: bool) -> ToolCall:
    name = _offered_name(tool, request)
    if name is None:
        raise DriverFault(
            f"A model request does not offer the tool {tool!r}. Give every agent charge and "
            "upsert, payout too with approvals, and `depth` levels of sub-agents as helper."
        )
    usual, value = ("task", marker("task", mark)) if tool == HELPER else ("mark", mark)
    try:
        arguments = _arguments(request.tools[name] or {}, usual, value, with_defaults=again)
    except (AttributeError, LookupError, TypeError):
        raise DriverFault(f"The parameters of the tool {name!r:.80} are no JSON Schema.") from None
    text = json.dumps(arguments, indent=1 if again else None)
    return ToolCall(f"call_{mark}_{number}", name, text, tool, mark)


def _arguments(schema: Any, usual: str, value: str, *, with_defaults: bool) -> dict[str, Any]:
    """Arguments that fit the schema, and that end with `value`."""
    properties, required = schema.get("properties") or {}, schema.get("required") or []
    free_text = [
        name
        for name in [*required, *properties]
        if properties.get(name, {}).get("type", "string") == "string"
        and "enum" not in properties.get(name, {})
    ]
    main = usual if usual in properties or not free_text else free_text[0]
    others = {}
    for name, about in properties.items():
        if "default" in about and (with_defaults or name in required):
            others[name] = about["default"]
        elif name in required:
            fallback = _PLACEHOLDERS.get(str(about.get("type")), value)
            others[name] = about["enum"][0] if "enum" in about else fallback
    others.pop(main, None)
    return others | {main: value}
