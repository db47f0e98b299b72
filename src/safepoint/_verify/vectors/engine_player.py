"""Plays one activation on the shipped engine, and says which differences do not count."""

from dataclasses import replace
from typing import Any, get_args

from safepoint._engine import commands
from safepoint._engine.engine import Engine
from safepoint._engine.inputs import Now
from safepoint._engine.rules import AgentRules, AnyTools
from safepoint._verify.vectors import decoding, encoding
from safepoint.machines import IllegalEvent

Json = dict[str, Any]

_OFFERS = get_args(commands.Offer)


def name_offer(command: Json) -> Json:
    """As much of an offer as tells it from the others that are open."""
    return {key: command[key] for key in ("op", "agent", "slot", "name") if key in command}


def _with_any_tools(rules: AgentRules) -> AgentRules:
    """JSON lists only those tools of a protected agent that have options."""
    tools = {
        name: tool if tool.agent is None else replace(tool, agent=_with_any_tools(tool.agent))
        for name, tool in rules.tools.items()
    }
    return replace(rules, tools=tools if rules.session is None else AnyTools(tools))


class EnginePlayer:
    def __init__(self, rules: Any) -> None:
        self.engine = Engine.new(_with_any_tools(decoding.read(AgentRules, rules, "rules")))
        self.offers: dict[str, Any] = {}

    def play(self, event: Json) -> Json:
        fields = dict(event)
        now = decoding.read(Now, fields.pop("now", None), "now")
        seen: Json = {}
        try:
            if fields.get("op") == "begin":
                offer = self._take_offer(fields.get("offer"))
                seen["begins"], given = self.engine.begin(offer, now)
                if isinstance(offer, commands.Write):
                    seen["batch"] = encoding.encode_batch(self.engine.batch())
            else:
                given = self.engine.handle(decoding.decode_input(fields), now)
        except (
            IllegalEvent,
            AssertionError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
        ):
            # The engine trusts its driver, and a file may hold what no driver would say.
            raise ValueError(f"the engine cannot take this {fields['op']} here") from None
        seen["commands"] = list(map(encoding.encode_command, given))
        for command, shown in zip(given, seen["commands"], strict=True):
            if isinstance(command, _OFFERS):
                self.offers[_key(name_offer(shown))] = command
        return seen

    def _take_offer(self, named: Any) -> Any:
        if not isinstance(named, dict) or _key(named) not in self.offers:
            raise ValueError("offer must be the op, agent, slot and name of an offer that is open")
        return self.offers.pop(_key(named))


def _key(named: Json) -> str:
    return repr(sorted(named.items()))


def in_order_of(theirs: Any, ours: list[Json]) -> list[Json]:
    """Our commands in their order, if spec/engine.md allows that order. Otherwise in our own."""
    if not isinstance(theirs, list) or len(theirs) != len(ours):
        return ours
    left, ordered = list(ours), []
    for command in theirs:
        if command not in left:
            return ours
        position = left.index(command)
        if any(_must_precede(earlier, command) for earlier in left[:position]):
            return ours
        ordered.append(left.pop(position))
    return ordered


def _must_precede(earlier: Json, later: Json) -> bool:
    if earlier["op"] == "transcribe" or later["op"] == "end":
        return True
    if later["op"] == "release":
        return bool(earlier["op"] == "drop_letter")
    return _series(earlier) is not None and _series(earlier) == _series(later)


def _series(command: Json) -> Any:
    if command["op"].startswith("show_"):
        return "readers"
    if command["op"] == "run_tool":
        return "tools", command["agent"]
    return "callbacks" if command["op"] == "fire_callbacks" else command.get("timer")


def without_wording(value: Any) -> Any:
    """For a port that has its own words for what it tells a model or a person."""
    if isinstance(value, dict):
        return {
            key: "" if key in ("text", "detail", "question") else without_wording(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        is_faulty_call = len(value) == 5 and value[0] == "call"
        return [*value[:4], ""] if is_faulty_call else list(map(without_wording, value))
    return value
