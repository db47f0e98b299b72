"""The options of `run` and `resume` that describe an agent, and the agent that they make."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from safepoint._api.agent import Agent
from safepoint._cli import internals, loading
from safepoint._cli.keys import MASK, Keys
from safepoint._cli.passwords import without_passwords
from safepoint._errors import Refused
from safepoint._hooks import Budget, MaxCalls, StopHook
from safepoint._messages import Model
from safepoint._options import Retry
from safepoint._prices import Price
from safepoint._tools.builtins import SubAgent
from safepoint._tools.tool import Tool
from safepoint.stores import Store

PROVIDERS = {"openai": "OPENAI", "openai-responses": "OPENAI", "anthropic": "ANTHROPIC"}
"""Each provider, with the prefix of its SDK's environment variables."""

DEFAULT_STOP_TIMEOUT = 10.0


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    """Each field is the option of that name."""

    model: str | None
    base_url: str | None
    setting: Sequence[str]
    agent: str | None
    tools: Sequence[str]
    mcp: Sequence[str]
    max_cost: str | None
    price: Sequence[str]
    max_tokens: int | None
    max_calls: int | None
    max_rounds: int | None
    attempts: int | None
    supervised: bool
    stop_timeout: float | None

    def given(self) -> Iterator[tuple[str, str | None]]:
        """Each option with its value, which may hold a secret."""
        for name, value in vars(self).items():
            flag = "--" + name.replace("_", "-")
            if value is True:
                yield flag, None
            elif isinstance(value, tuple | list):
                yield from ((flag, item) for item in value)
            elif value is not None and value is not False:
                yield flag, f"{value:g}" if isinstance(value, float) else str(value)

    def arguments(self, keys: Keys) -> list[str]:
        """The options as a command's arguments, with their secrets masked."""
        arguments = []
        for flag, value in self.given():
            arguments += [flag] if value is None else [flag, keys.mask(_public(flag, value))]
        return arguments

    def build(self, store: Store) -> tuple[Agent, Model | None]:
        """The agent without its MCP tools, and the model if --model chose one."""
        model = self._model()
        tools = [tool for file in dict.fromkeys(self.tools) for tool in _tools_in(file)]
        if self.agent is None:
            assert model is not None
            agent = Agent(model, tools=dict.fromkeys(tools), store=store)
        else:
            agent = loading.load_agent(self.agent, store)
            if any(isinstance(tool, SubAgent) for tool in tools):
                raise Refused("--tools cannot add a sub-agent to --agent; add it in the code")
            agent = internals.copy_with(agent, model=model, tools=tools)
        hooks = self._hooks(internals.models_of(agent)[0].name)
        retry = self._retry(internals.retry_of(agent))
        agent = internals.copy_with(
            agent, stop_hooks=hooks, max_rounds=self.max_rounds, retry=retry
        )
        return agent, model

    def _retry(self, own: Retry | None) -> Retry:
        if own is None and self.attempts == 1:  # with no attempt to follow, a slow one may go on
            return Retry(attempts=1, stall=None)
        retry = own or Retry(stall=600)  # the SDKs' own timeout: some models think long in silence
        return retry if self.attempts is None else replace(retry, attempts=self.attempts)

    def _model(self) -> Model | None:
        if self.model is None:
            if self.base_url is not None or self.setting:
                raise Refused("--base-url and --setting describe a --model; give that too")
            return None
        provider, _, name = self.model.partition(":")
        if provider not in PROVIDERS or not name.strip():
            forms = ", ".join(f"{provider}:NAME" for provider in PROVIDERS)
            raise Refused(f"--model takes one of {forms}, not {self.model!r}")
        settings = dict(map(_setting, self.setting))
        if provider == "anthropic":
            from safepoint.adapters.anthropic import AnthropicMessages

            return AnthropicMessages(name, base_url=self.base_url, settings=settings)
        from safepoint.adapters.openai import OpenAIChat, OpenAIResponses

        adapter = OpenAIChat if provider == "openai" else OpenAIResponses
        return adapter(name, base_url=self.base_url, settings=settings)

    def _hooks(self, model_name: str) -> Iterator[StopHook]:
        if self.price and self.max_cost is None:
            raise Refused("--price serves --max-cost; give that too")
        prices = dict(_price(text, model_name) for text in self.price)
        if self.max_cost is not None or self.max_tokens is not None:
            try:
                budget = Budget(tokens=self.max_tokens, cost=self.max_cost, prices=prices)
            except ValueError:
                raise Refused(
                    f"--max-cost takes an amount above zero, such as 0.50, not {self.max_cost!r}"
                ) from None
            yield budget
        if self.max_calls is not None:
            yield MaxCalls(self.max_calls)


def _tools_in(file: str) -> list[Tool]:
    from safepoint._tools.functions import tool

    names = vars(loading.load_file(file))
    if isinstance(listed := names.get("tools"), list | tuple):
        with loading.loading(file):
            return [item if isinstance(item, Tool) else tool(item) for item in listed]
    found = [item for name, item in names.items() if isinstance(item, Tool) and name[0] != "_"]
    if not found:
        raise Refused(f"{file} has no tools. Put @safepoint.tool above each function to offer")
    return found


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise Refused("--setting takes NAME=VALUE, such as temperature=0")
    try:
        return name.strip(), json.loads(value)
    except (ValueError, RecursionError):
        if value.lstrip().startswith(("{", "[")):
            raise Refused(f"the value of --setting {name} is not valid JSON") from None
        return name.strip(), value


def _price(text: str, default_model: str) -> tuple[str, Price]:
    model, _, amounts = text.rpartition("=")
    names = ("input", "output", "cache_read", "cache_write")
    figures = amounts.split("/")
    try:
        price = Price(**dict(zip(names[: len(figures)], figures, strict=True)))
    except (TypeError, ValueError):
        raise Refused(
            "--price takes [MODEL=]INPUT/OUTPUT[/CACHE_READ[/CACHE_WRITE]] for a million tokens, "
            f"such as 0.25/2, not {text!r}"
        ) from None
    return model or default_model, price


def _public(flag: str, value: str) -> str:
    if flag == "--setting" and value.strip().startswith(("extra_headers", "extra_query")):
        return f"{value.partition('=')[0]}={MASK}"
    return without_passwords(value) if flag in ("--base-url", "--mcp", "--setting") else value
