"""Makes a turn's input, and finds its agent.

A turn that finished has kept the SDK's own history. For the others, the guardrails and hand-off
filters are applied here, so that no model sees what they would have kept from it.
"""

from collections.abc import Sequence
from typing import Any, cast

import agents as sdk

from safepoint._api.session import Session
from safepoint._journal.data import copy_stored
from safepoint._messages import Message, ToolResult
from safepoint.adapters._kept import Kept
from safepoint.adapters.openai_agents import _items
from safepoint.adapters.openai_agents._items import Item
from safepoint.adapters.openai_agents._team import Place, Team, handoff_named
from safepoint.adapters.openai_agents._tools import settled

_KINDS: dict[str, Any] = {
    "message": sdk.MessageOutputItem,
    "reasoning": sdk.ReasoningItem,
}


class History:
    def __init__(self, session: Session, team: Team, context: sdk.RunContextWrapper[Any]) -> None:
        self._session, self._team, self._context = session, team, context
        self.kept: Kept[Item] = Kept(session, copy_stored, dict)
        self.items = self.kept.messages
        self.place: Place = self.kept.values.get("agent", [team.root.name])
        self.agent = team.root
        self._turn = self._round = len(self.items)  # where the last of each begins in `items`

    async def load(self) -> None:
        self.agent = await self._team.find(self.place, self._context)
        messages, handoff = list(self.kept.rest), None
        for message, following in zip(messages, [*messages[1:], None], strict=True):
            if message.role == "user":
                await self._add_prompt(message, following)
            elif message.role == "assistant":
                self._round = len(self.items)
                self.items += _items.reply_items(message)
            for result in (each for each in message.content if isinstance(each, ToolResult)):
                native = self._session.native(result.call_id)
                output = _items.result_output(result, native)
                item = {"type": "function_call_output", "call_id": result.call_id}
                self.items.append(item | {"output": output})
                if native and "agent" in native:
                    handoff = result, native["agent"]
            if handoff is not None and (following is None or following.role != "tool"):
                await self._hand_off(*handoff, following)
                handoff = None

    def guardrails(self) -> list[sdk.InputGuardrail[Any]]:
        """The first agent's go on checking prompts after a hand-off."""
        first = self._team.root.input_guardrails
        own = [each for each in self.agent.input_guardrails if each not in first]
        return [*first, *own, *(self._team.config.input_guardrails or ())]

    async def _add_prompt(self, message: Message, following: Message | None) -> None:
        """One that was answered had passed the guardrails, and the runner checks the last."""
        item = _items.prompt_item(message)
        may_trip = following is not None and following.role != "assistant" and not message.synthetic
        if not (may_trip and await self._trips(self.guardrails(), [*self.items, item])):
            self.items.append(item)
            self._turn = len(self.items)

    async def _trips(self, guardrails: list[sdk.InputGuardrail[Any]], items: list[Any]) -> bool:
        for guardrail in guardrails:
            verdict = await guardrail.run(self.agent, list(items), self._context)
            if verdict.output.tripwire_triggered:
                return True
        return False

    async def _hand_off(self, result: ToolResult, place: Place, following: Message | None) -> None:
        """One that its target has not answered is undone, if the target's guardrails refuse it."""
        before, source = (self.place, self.agent, self.items, self._turn), self.agent
        self.place, self.agent = place, await self._team.find(place, self._context)
        await self._filter(result, source)
        is_answered = following is not None and following.role == "assistant"
        may_trip = self._team.config.run_handoff_input_guardrails and not is_answered
        if may_trip and await self._trips(self.agent.input_guardrails, self.items):
            self.place, self.agent, self.items, self._turn = before

    async def _filter(self, result: ToolResult, source: sdk.Agent[Any]) -> None:
        config = self._team.config
        handoff = handoff_named(source, result.name)
        keep = (handoff and handoff.input_filter) or config.handoff_input_filter
        nests = None if handoff is None else handoff.nest_handoff_history
        if keep is None and not (config.nest_handoff_history if nests is None else nests):
            return
        data = sdk.HandoffInputData(
            cast(Any, tuple(self.items[: self._turn])),
            self._run_items(self.items[self._turn : self._round], source, result),
            self._run_items(self.items[self._round :], source, result),
            self._context,
        )
        if keep is None:
            data = sdk.nest_handoff_history(data, history_mapper=config.handoff_history_mapper)
        else:
            data = await settled(keep(data))
        given = data.input_history
        before = sdk.ItemHelpers.input_to_new_input_list(
            given if isinstance(given, str) else list(given)
        )
        new = data.new_items if data.input_items is None else data.input_items
        after = [each.to_input_item() for each in (*data.pre_handoff_items, *new)]
        self.items, self._turn = cast(list[Item], before + after), len(before)

    def _run_items(
        self, items: Sequence[Item], source: sdk.Agent[Any], handoff: ToolResult
    ) -> tuple[sdk.RunItem, ...]:
        def run_item(item: Any) -> Any:
            kind, is_handoff = item.get("type"), item.get("call_id") == handoff.call_id
            if kind == "function_call_output":
                if is_handoff:
                    return sdk.HandoffOutputItem(source, item, source, self.agent)
                return sdk.ToolCallOutputItem(source, item, item["output"])
            if kind is None:
                return sdk.MessageOutputItem(source, item)
            made = sdk.HandoffCallItem if is_handoff else _KINDS.get(kind, sdk.ToolCallItem)
            return made(source, cast(Any, _items.as_objects([item])[0]))

        return tuple(map(run_item, items))
