"""Messages, commands and a graph's state as JSON, and back."""

import base64
import math
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command

_MESSAGES = {"ai": AIMessage, "human": HumanMessage, "system": SystemMessage, "tool": ToolMessage}
_KINDS: dict[type, str] = {each: kind for kind, each in _MESSAGES.items()}


class Codec:
    """What is plain stays readable. LangGraph's serializer takes the rest, as in a checkpoint."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.encode(each) for each in value]
        if kind is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self.encode(each) for key, each in value.items()}
        if kind in _KINDS:
            fields = {key: each for key, each in value if _is_set(key, each)}
            return {"$": _KINDS[kind], **self.encode(fields)}
        if kind is Command:
            fields = {"graph": value.graph, "update": value.update, "goto": value.goto or []}
            return {"$": "command", **self.encode(fields)}
        form, data = self._serde.dumps_typed(value)
        return {"$": "serialized", "form": form, "data": base64.b64encode(data).decode()}

    def decode(self, json: Any) -> Any:
        if isinstance(json, list):
            return [self.decode(each) for each in json]
        if not isinstance(json, dict):
            return json
        fields = {key: self.decode(each) for key, each in json.items()}
        match fields.pop("$", None):
            case None:
                return fields
            case "command":
                return Command(**fields)
            case "serialized":
                return self._serde.loads_typed((fields["form"], base64.b64decode(fields["data"])))
            case kind:
                return _MESSAGES[kind](**fields)


def _is_set(field: str, value: Any) -> bool:
    if field == "type" or value is None:
        return False
    return field in ("content", "artifact") or value not in ({}, [])
