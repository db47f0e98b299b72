"""Takes one turn with the SDK's runner, on copies of the user's agents."""

import copy
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import agents as sdk

from safepoint._api.session import Session
from safepoint._errors import Refused
from safepoint.adapters.openai_agents._history import History
from safepoint.adapters.openai_agents._items import result_output
from safepoint.adapters.openai_agents._models import Models
from safepoint.adapters.openai_agents._team import Place, Team, check_agent, check_tool, handoffs_of
from safepoint.adapters.openai_agents._tools import Tools, settled
from safepoint.machines.call import Outcome


async def take_turn(
    team: Team,
    hooks: sdk.RunHooks[Any] | None,
    error_handlers: sdk.RunErrorHandlers[Any] | None,
    streams: bool,
    session: Session,
) -> Any:
    context = sdk.RunContextWrapper(session.deps)
    await team.check_names(context)
    history = History(session, team, context)
    await history.load()
    models = Models(session, team.config.model_provider, streams)
    turn = _Turn(session, team, models, history.place)
    # They end before the model is called, so that a saved reply shows that its prompt passed.
    guardrails = [replace(each, run_in_parallel=False) for each in history.guardrails()]
    config = replace(
        team.config,
        model=models.guard(team.config.model),
        model_provider=models,
        input_guardrails=[] if session.messages[-1].synthetic else guardrails,
        tool_not_found_behavior="return_error_to_model",  # an error would recur at each resume
    )
    first = turn.guard(history.agent)
    first.input_guardrails = []
    result = await sdk.Runner.run(
        first,
        cast(list[sdk.TResponseInputItem], history.items),
        context=session.deps,
        max_turns=None,  # it would count the replayed replies; `max_rounds` counts the new ones
        hooks=hooks,
        run_config=config,
        error_handlers=error_handlers,
    )
    if result.interruptions:
        raise Refused("the agent stopped for an approval that safepoint cannot ask for")
    items = cast(list[dict[str, Any]], result.to_input_list(mode="normalized"))
    with suppress(ValueError):  # too large: the next turn reads this one from the journal
        history.kept.finish(items, {"agent": turn.place})
    return result.final_output


class _NotHandedOff(Exception):
    """Its message is what the model is told."""


class _Turn:
    def __init__(self, session: Session, team: Team, models: Models, place: Place) -> None:
        self._session, self._team, self._models, self.place = session, team, models, place

    def guard(self, agent: sdk.Agent[Any]) -> sdk.Agent[Any]:
        check_agent(agent)
        tools = Tools(self._session, self._models, agent, self._team.config)
        offered = {each.name: tools.offer(each) for each in self._session.tools}
        stand_ins = {id(e): tools.guard(e) for e in agent.tools if isinstance(e, sdk.FunctionTool)}
        listed, handoffs = list(agent.tools), handoffs_of(agent)

        async def get_all_tools(run_context: sdk.RunContextWrapper[Any]) -> list[sdk.Tool]:
            own = await agent.get_all_tools(run_context)
            lacking = self._models.replayed() - {each.name for each in own}
            own = [*own, *(each for each in listed if each.name in lacking)]
            names = [*(each.name for each in own), *(each.tool_name for each in handoffs)]
            if both := offered.keys() & names:
                raise ValueError(f"{min(both)!r} is a tool of {agent.name!r}, and also in tools=")
            return [*map(guard_tool, own), *offered.values()]

        def guard_tool(tool: sdk.Tool) -> sdk.Tool:
            check_tool(tool)
            if not isinstance(tool, sdk.FunctionTool):
                return tool
            return stand_ins.get(id(tool)) or tools.guard(tool)

        guarded = copy.copy(agent)
        guarded.tools = listed  # which also keeps the ids in `stand_ins` taken
        guarded.model = self._models.guard(agent.model)
        guarded.handoffs = [self._guard_handoff(each) for each in handoffs]
        vars(guarded)["get_all_tools"] = get_all_tools
        return guarded

    def _guard_handoff(self, handoff: sdk.Handoff[Any, Any]) -> sdk.Handoff[Any, Any]:
        async def invoke(context: sdk.RunContextWrapper[Any], _: str) -> sdk.Agent[Any]:
            # Of several hand-offs in a reply, the runner takes the first.
            call = next(e for e in self._models.calls.values() if e.name == handoff.tool_name)
            target: sdk.Agent[Any] | None = None

            async def live(arguments: dict[str, Any], ctx: object) -> str:
                nonlocal target
                text = json.dumps(arguments, ensure_ascii=False)
                try:
                    target = await handoff.on_invoke_handoff(context, text)
                except Exception as error:
                    if handoff.failure_error_function is not None:
                        told = await settled(handoff.failure_error_function(context, error))
                        self._session.keep({"failure": str(told)}, call)
                    raise
                assert target is not None
                check_agent(target)
                place = self._team.place_of(target, self.place, call.name, text)
                self._session.keep({"agent": place}, call)
                return handoff.get_transfer_message(target)

            result = await self._session.tool(call, live, parameters=handoff.input_json_schema)
            if result.outcome is not Outcome.OK:
                raise _NotHandedOff(result_output(result, result.native))
            if "agent" not in (result.native or {}):
                raise Refused(f"{call.name} was no hand-off when this turn called it")
            self.place = result.native["agent"]
            return self.guard(target or await self._team.find(self.place, context))

        guarded = copy.copy(handoff)
        guarded.on_invoke_handoff, guarded.failure_error_function = invoke, _tell_the_model
        guarded.is_enabled = self._models.enabling(handoff.tool_name, handoff.is_enabled)
        return guarded


def _tell_the_model(context: sdk.RunContextWrapper[Any], error: Exception) -> str:
    if not isinstance(error, _NotHandedOff):
        raise error
    return str(error)
