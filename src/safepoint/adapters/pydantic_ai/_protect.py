"""`protect`: one turn of a protected agent is one `Agent.run` of pydantic-ai."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NoReturn, Unpack

from pydantic_ai import FunctionToolset, Tool, UsageLimits
from pydantic_ai import messages as ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model

from safepoint._api import protecting
from safepoint._api.agent import Agent
from safepoint._api.protecting import ProtectOptions, check_tool_names
from safepoint._api.session import Session
from safepoint.adapters._frameworks import check_stream, warn_of_unguarded
from safepoint.adapters._kept import Kept
from safepoint.adapters.pydantic_ai import _declared, _history
from safepoint.adapters.pydantic_ai._calls import Calls
from safepoint.adapters.pydantic_ai._replies import Replies
from safepoint.adapters.pydantic_ai._streams import members

_OURS = {
    *("user_prompt", "message_history", "conversation", "deferred_tool_results", "deps"),
    *("run_id", "infer_name", "usage", "cancellation_token", "timeout"),
}


def protect(
    agent: AbstractAgent[Any, Any],
    *,
    stream: bool = True,
    run_options: Mapping[str, Any] | None = None,
    **options: Unpack[ProtectOptions],
) -> Agent:
    """An agent that takes its turns with `agent`, and can be stopped, steered and resumed.

    Args:
        stream: Ask the model for a stream, so that readers see text and a cancel keeps it.
        run_options: For `agent.run`, such as `model_settings`, `usage_limits` or `toolsets`.
    """
    if not isinstance(agent, AbstractAgent):
        raise TypeError(f"protect takes an Agent of pydantic-ai, not {type(agent).__name__}")
    check_stream(stream)
    given = dict(run_options or {})
    if bad := given.keys() - (inspect.signature(agent.run).parameters.keys() - _OURS):
        why = "safepoint sees to that" if min(bad) in _OURS else "agent.run has no such option"
        raise TypeError(f"run_options cannot have {min(bad)!r}: {why}")
    output_type = given.get("output_type") or agent.output_type
    declared, is_all = _declared.tool_names(agent, given)

    def check_names(offered: Iterable[str]) -> None:
        check_tool_names(protected, {*declared, *offered})

    provider, name = _named(given.get("model") or agent.model)
    protected = protecting.protect(
        partial(_take_turn, agent, given, stream, check_names),
        model=name,
        provider=provider,
        kind="pydantic-ai",
        read_output=partial(_declared.read_output, output_type),
        **options,
    )
    if is_all:
        check_names(())
    warn_of_unguarded(_declared.unguarded(agent, given, output_type))
    return protected


def _named(model: Model | str | None) -> tuple[str, str]:
    if isinstance(model, Model):
        return members(model)[0].system, members(model)[0].model_name
    provider, _, name = (model or "unknown").partition(":")
    return (provider, name) if name else ("", provider)


async def _take_turn(
    agent: AbstractAgent[Any, Any],
    given: dict[str, Any],
    stream: bool,
    check_names: Callable[[Iterable[str]], None],
    session: Session,
) -> Any:
    kept = Kept(session, _history.load, lambda message: _history.dump([message])[0])
    history = [*kept.messages, *_history.convert(kept.rest, session.native)]
    prompt = _history.take_prompt(history)
    if history and not kept.messages:  # pydantic-ai adds system prompts only to an empty history
        system = await agent.system_prompt_parts(
            deps=session.deps, model=given.get("model"), prompt=prompt
        )
        history[:0] = [ai.ModelRequest(system)] if system else []
    replies = Replies(session, kept, stream)
    calls = Calls(replies, check_names)
    options: dict[str, Any] = {
        "conversation_id": "/".join((session.run_id, *session.address)),
        "usage_limits": UsageLimits(request_limit=None),  # a run can go on after `max_rounds`
        **given,
        "capabilities": [replies, *(given.get("capabilities") or ()), calls],
        "toolsets": [*(given.get("toolsets") or ()), *_own_tools(session)],
    }
    result = await agent.run(
        prompt, message_history=history, deps=session.deps, infer_name=False, **options
    )
    kept.finish(result.all_messages(), {})
    return result.output


def _own_tools(session: Session) -> list[FunctionToolset[Any]]:
    tools = [
        Tool.from_schema(_never, each.name, each.description, dict(each.parameters))
        for each in session.tools
    ]
    return [FunctionToolset(tools)] if tools else []


async def _never(**arguments: Any) -> NoReturn:
    raise AssertionError("the session runs safepoint's own tools")
