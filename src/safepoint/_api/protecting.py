"""`protect`: an `Agent` whose turns are taken by a loop that is not ours (X1)."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

from pydantic import BaseModel

from safepoint._api.agent import Agent, Drain
from safepoint._api.seam import definition_of, with_definition
from safepoint._api.session import ForeignLoop, Session
from safepoint._checks import check_name
from safepoint._hooks import StopHook
from safepoint._messages import ModelItem, Request
from safepoint._options import Retry
from safepoint._tools.foreign import ForeignTools
from safepoint._tools.policies import Policy
from safepoint._tools.tool import Options, Tool
from safepoint.stores import Store

_FLAGS = ("idempotent", "read_only", "needs_approval")


class ProtectOptions(TypedDict, total=False):
    """The first four name the loop's own tools. The others are those of `Agent`."""

    idempotent: Iterable[str]
    read_only: Iterable[str]
    needs_approval: Iterable[str]
    tool_options: Mapping[str, Options]
    store: Store | None
    name: str | None
    tools: Iterable[Tool | Callable[..., Any]]
    stop_hooks: Iterable[StopHook]
    max_rounds: int
    on_unknown: Literal["tell", "ask"]
    steering: Drain
    follow_ups: Drain
    message_types: Iterable[type[BaseModel]]
    max_depth: int
    grace: float
    wait_lease: float
    max_parallel: int | None
    before_call: Iterable[Policy]
    retry: Retry | None


@dataclass(frozen=True)
class _Named:
    """The loop's usual model, for budgets and for the record."""

    provider: str
    name: str

    def stream(self, request: Request) -> AsyncIterator[ModelItem]:
        raise AssertionError("a session lends each model call")


def protect(
    loop: Callable[[Session], Awaitable[Any]],
    *,
    model: str = "unknown",
    provider: str = "",
    kind: str = "loop",
    read_output: Callable[[Any], Any] | None = None,
    **options: Unpack[ProtectOptions],
) -> Agent:
    """An agent that takes each turn by calling `loop`, whose return value is `Result.output`.

    Args:
        model: With `provider`, names the loop's model, for a budget's prices.
        kind: Is saved with a run, which only an agent of the same kind can then resume.
        read_output: Makes an output from its saved JSON, for a result that is read from the store.
    """
    if not callable(loop):
        raise TypeError("protect takes an async function of a Session")
    if unknown := options.keys() - ProtectOptions.__optional_keys__:
        raise TypeError(f"a protected agent has no option {min(unknown)!r}: its loop sees to that")
    if isinstance(retry := options.get("retry"), Retry) and retry.fallback:
        raise ValueError("a protected agent's loop chooses its models, so retry takes no fallback")
    given: dict[str, Any] = dict(options)
    tools = ForeignTools(options_by_tool(given))
    agent = Agent(_Named(provider, model), **given)
    if both := tools.named.keys() & definition_of(agent).as_root.tools.keys():
        raise ValueError(f"{min(both)!r} is among tools=, so it takes its options from @sp.tool")
    session = ForeignLoop(check_name("kind", kind), loop, tools, read_output or (lambda json: json))
    return with_definition(agent, session=session)


def options_by_tool(given: dict[str, Any]) -> dict[str, Options]:
    """Takes them out of `given`."""
    by_tool = {name: dict(each) for name, each in given.pop("tool_options", {}).items()}
    for flag in _FLAGS:
        names = given.pop(flag, ())
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise TypeError(f'{flag} takes the names of tools, such as {{"lookup"}}, not {names!r}')
        for name in names:
            by_tool.setdefault(check_name(f"each name in {flag}", name), {})[flag] = True
    return {name: Options(**each) for name, each in by_tool.items()}  # type: ignore[typeddict-item]


def check_tool_names(agent: Agent, known: Iterable[str]) -> None:
    """A plug-in calls this once it knows all of its framework's tools."""
    session, names = definition_of(agent).session, set(known)
    assert session is not None
    if unknown := session.tools.named.keys() - names:
        raise ValueError(
            f"protect() was given options for {min(unknown)!r}, which is no tool of this agent; "
            f"it has {', '.join(sorted(names)) or 'none'}"
        )
