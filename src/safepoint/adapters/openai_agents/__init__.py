"""Protects an agent of the OpenAI Agents SDK (X1 to X3)."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Unpack

from safepoint._api import protecting
from safepoint._api.agent import Agent
from safepoint._api.protecting import ProtectOptions
from safepoint._errors import needs_extra
from safepoint.adapters._frameworks import check_stream, check_version, warn_of_unguarded

check_version("openai-agents", "0.28.0", "0.29")

with needs_extra("openai-agents"):
    import agents as sdk

    from safepoint.adapters.openai_agents._models import usual_model
    from safepoint.adapters.openai_agents._team import Team
    from safepoint.adapters.openai_agents._turn import take_turn

__all__ = ["protect"]


def protect(
    agent: sdk.Agent[Any],
    *,
    agents: Iterable[sdk.Agent[Any]] = (),
    run_config: sdk.RunConfig | None = None,
    hooks: sdk.RunHooks[Any] | None = None,
    error_handlers: sdk.RunErrorHandlers[Any] | None = None,
    stream: bool = True,
    **options: Unpack[ProtectOptions],
) -> Agent:
    """An agent that takes each turn with `Runner.run`. Its `deps` are the SDK's `context`.

    Args:
        agents: The targets of `handoff(...)` objects, which do not show them.
        run_config: As for `Runner.run`, like `hooks` and `error_handlers`.
        stream: False for a model that cannot stream.
    """
    check_stream(stream)
    team = Team(agent, agents, run_config or sdk.RunConfig())
    options["read_only"] = _with(options.get("read_only", ()), team.plain_handoffs())
    provider, model = usual_model(team.config.model or agent.model)
    protected = protecting.protect(
        partial(take_turn, team, hooks, error_handlers, stream),
        model=model,
        provider=provider,
        kind="openai-agents",
        read_output=team.output_reader(),
        **options,
    )
    team.check_names_for(protected)
    warn_of_unguarded(team.unguarded())
    return protected


def _with(names: Iterable[str], more: set[str]) -> Iterable[str]:
    is_valid = isinstance(names, Iterable) and not isinstance(names, str)
    return [*names, *more] if is_valid else names  # `protect` says what is wrong with it
