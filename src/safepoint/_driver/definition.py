"""A frozen description of an agent: its code for the driver, and its rules for the engine."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from safepoint._checks import check_seconds
from safepoint._engine.inputs import Edited, Opening, SessionEnded
from safepoint._engine.rules import (
    AgentRules,
    AnyTools,
    CompactRules,
    LoopRules,
    PlanRules,
    RetryRules,
    ToolKind,
    ToolRules,
)
from safepoint._engine.state import State
from safepoint._hooks import StopHook, caps_money, given_prices, may_wait
from safepoint._journal.models import ModelRef
from safepoint._journal.transcript import MessageTypes
from safepoint._messages import Model
from safepoint._options import Compactor, Retry, Summarize
from safepoint._prices import check_priced
from safepoint._tools import builtins
from safepoint._tools.foreign import ForeignTools
from safepoint._tools.policies import Policy, problem_with
from safepoint._tools.rules import RulesOf
from safepoint._tools.tool import Implementation, Tool, implementation_of
from safepoint.stores import Store


class Role(NamedTuple):
    """An agent as the root or as a sub-agent, which lacks the tools for plans and loops."""

    rules: AgentRules
    offered: tuple[Tool, ...]
    size: int  # of those in characters, for estimates
    tools: dict[str, Tool]


class OwnLoop(Protocol):
    """The loop of a protected agent."""

    @property
    def kind(self) -> str: ...
    @property
    def tools(self) -> ForeignTools: ...
    @property
    def read_output(self) -> Callable[[Any], Any]: ...
    async def run(self, link: Any) -> SessionEnded: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class Definition:
    """The fields are `Agent`'s arguments. `dataclasses.replace` makes a changed agent."""

    models: tuple[Model, ...]
    tools: tuple[Tool, ...]
    instructions: str | None
    store: Store
    store_is_implicit: bool
    hooks: tuple[StopHook, ...]
    max_rounds: int
    loop: LoopRules | None
    plan: PlanRules | None
    asks_on_unknown: bool
    singly: frozenset[str]
    message_types: MessageTypes
    max_depth: int
    grace: float
    wait_lease: float
    name: str | None = None
    max_parallel: int | None = None
    policies: tuple[Policy, ...] = ()
    retry: Retry | None = None
    max_result: int | None = None
    compact: Summarize | Compactor | None = None
    session: OwnLoop | None = None

    sub_agents: dict[str, "Definition"] = field(init=False)
    implementations: dict[str, Implementation] = field(init=False)
    as_child: Role = field(init=False)
    as_root: Role = field(init=False)

    def __post_init__(self) -> None:
        tools = list(self.tools)
        delegates = [tool for tool in tools if isinstance(tool, builtins.SubAgent)]
        if any(tool.kind is ToolKind.BACKGROUND_AGENT for tool in delegates):
            check_seconds("wait_lease", self.wait_lease)
            tools.append(builtins.wait_tool())
        root_tools = builtins.plan_tools() if self.plan else []
        root_tools += [builtins.loop_tool()] if self.loop else []
        derived = vars(self)  # the dataclass is frozen
        derived["sub_agents"] = {tool.name: tool.definition for tool in delegates}
        derived["implementations"] = {tool.name: implementation_of(tool) for tool in self.tools}
        derived["as_child"] = self._role(tools)
        derived["as_root"] = self._role([*tools, *root_tools]) if root_tools else self.as_child

    def _role(self, tools: list[Tool]) -> Role:
        by_name: dict[str, ToolRules] = {}
        if self.session is not None:
            by_name = AnyTools({n: RulesOf(tool) for n, tool in self.session.tools.named.items()})
        for tool in tools:
            if tool.name in by_name:
                raise ValueError(f"two tools are named {tool.name!r}; rename one")
            by_name[tool.name] = RulesOf(tool)
        rules = AgentRules(
            models=tuple(map(reference, self.models)),
            tools=by_name,
            instructions=self.instructions,
            max_rounds=self.max_rounds,
            has_hooks=bool(self.hooks),
            hooks_may_wait=any(map(may_wait, self.hooks)),
            asks_on_unknown=self.asks_on_unknown,
            wait_lease=self.wait_lease,
            depth=max(
                (sub.as_child.rules.depth + 1 for sub in self.sub_agents.values()), default=0
            ),
            max_parallel=self.max_parallel,
            has_policies=bool(self.policies),
            policies_may_wait=any(map(may_wait, self.policies)),
            retry=self._retry_rules(),
            max_result=self.max_result,
            compact=self._compact_rules(),
            session=None if self.session is None else self.session.kind,
            singly=self.singly,
            max_depth=self.max_depth,
            grace=self.grace,
            loop=self.loop,
            plan=self.plan,
        )
        size = sum(len(t.name + t.description + json.dumps(dict(t.parameters))) for t in tools)
        return Role(rules, tuple(tools), size, {tool.name: tool for tool in tools})

    @property
    def fallbacks(self) -> tuple[Model, ...]:
        return () if self.retry is None else tuple(self.retry.fallback)

    def _retry_rules(self) -> RetryRules | None:
        if (retry := self.retry) is None:
            return None
        fallbacks = tuple(map(reference, self.fallbacks))
        return RetryRules(retry.attempts, retry.stall, retry.backoff, retry.max_wait, fallbacks)

    def _compact_rules(self) -> CompactRules | None:
        if not isinstance(how := self.compact, Summarize):
            return None if how is None else CompactRules()
        return CompactRules(
            how.at_tokens, how.keep, None if how.model is None else reference(how.model)
        )

    def with_edits_checked(self, opening: Opening, state: State) -> Opening:
        """Each edit among the answers gains what its tool's validator has to say."""
        answers = dict(opening.answers or {})
        for question_id, answer in answers.items():
            if isinstance(answer, Edited) and question_id in state.questions:
                conversation, call, _ = state.open_question(question_id)
                tools, rules = self.as_root.tools, self.as_root.rules
                for ancestor in reversed(state.lineage(conversation)[:-1]):
                    agent = getattr(tools.get(ancestor.name), "definition", None)
                    tools = {} if agent is None else agent.as_child.tools
                    rules = rules if agent is None else agent.as_child.rules
                problem: str | None = f"this agent has no tool {call.request.name!r}"
                if (tool := tools.get(call.request.name)) is not None:
                    problem = problem_with(tool, answer.arguments)
                elif rules.session is not None:  # which validates them when the call runs
                    problem = None
                answers[question_id] = answer._replace(problem=problem)
        return opening._replace(answers=answers) if answers else opening

    def family(self) -> list["Definition"]:
        """This agent and all beneath it, each once."""
        members = [self]
        for member in members:
            members += {sub for sub in member.sub_agents.values() if sub not in members}
        return members

    def check_prices(self, used: Iterable[ModelRef]) -> None:
        """Every model under a money budget has a price (S3). `used` has this agent's own."""
        for member in self.family():
            if caps_money(member.hooks):
                first, *beneath = (reference(each.models[0]) for each in member.family())
                beneath += (model for each in member.family() for model in _stand_ins(each))
                for model in sorted({*beneath, *(used if member is self else [first])}):
                    check_priced(model, given_prices(member.hooks))


def _stand_ins(definition: Definition) -> list[ModelRef]:
    """The fallbacks, and the model that writes summaries."""
    rules = definition.as_child.rules
    summarizer = rules.compact and rules.compact.model
    return [*(rules.retry.fallbacks if rules.retry else ()), *filter(None, [summarizer])]


def reference(model: Model) -> ModelRef:
    return ModelRef(str(getattr(model, "provider", "")), str(model.name))
