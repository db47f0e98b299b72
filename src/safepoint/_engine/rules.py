"""What the engine knows of an agent and its tools: options and names, and none of their code."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from safepoint._journal.models import ModelRef


class ToolKind(StrEnum):
    FUNCTION = "function"  # the user's code. The engine itself carries out every other kind
    SUB_AGENT = "sub_agent"
    BACKGROUND_AGENT = "background_agent"
    WAIT = "wait"
    ENTER_PLAN = "enter_plan"
    SET_PLAN_PHASE = "set_plan_phase"
    SUBMIT_PLAN = "submit_plan"
    LOOP = "loop"


@dataclass(frozen=True, eq=False)
class ToolRules:
    kind: ToolKind = ToolKind.FUNCTION
    repeatable: bool = False  # a call that was cut off may run again unasked
    read_only: bool = False
    needs_approval: bool = False
    approval_timeout: float | None = None
    shield: bool = False
    agent: "AgentRules | None" = None
    sequential: bool = False
    timeout: float | None = None
    resumable: bool = False
    source: Hashable = None  # if known, it tells apart two agents' tools of one name


_PLAIN_TOOL = ToolRules()


class AnyTools(dict[str, ToolRules]):
    """Those of a loop that is not ours. It may have any tool, and only some have options."""

    def __missing__(self, name: str) -> ToolRules:
        return _PLAIN_TOOL


class RetryRules(NamedTuple):
    attempts: int  # of each model
    stall: float | None = None
    backoff: float = 1.0
    max_wait: float = 300.0
    fallbacks: tuple[ModelRef, ...] = ()


class CompactRules(NamedTuple):
    at_tokens: int | None = None  # None for the user's own function, which calls no model of ours
    keep: int = 0
    model: ModelRef | None = None  # if not the conversation's


class LoopRules(NamedTuple):
    max_iterations: int
    max_total_rounds: int
    output_limit: int | None = None


class PlanRules(NamedTuple):
    start: bool = False
    pre_permission_mode: str = "default"
    plan_file_path: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class AgentRules:
    models: tuple[ModelRef, ...]  # the first is for new conversations
    tools: Mapping[str, ToolRules] = field(default_factory=dict)
    instructions: str | None = None
    max_rounds: int = 200
    has_hooks: bool = False
    hooks_may_wait: bool = False  # one of them is async
    asks_on_unknown: bool = False
    wait_lease: float = 6 * 3600
    depth: int = 0  # of the sub-agents beneath it
    max_parallel: int | None = None
    has_policies: bool = False
    policies_may_wait: bool = False
    retry: RetryRules | None = None
    max_result: int | None = None
    compact: CompactRules | None = None
    session: str | None = None  # the kind of its loop, if that is not ours
    # Only the root's count.
    singly: frozenset[str] = frozenset({"follow_up"})  # the queues that give one message at a time
    max_depth: int = 16
    grace: float = 1.0
    loop: LoopRules | None = None
    plan: PlanRules | None = None

    def has_tool(self, name: str) -> bool:
        return name in self.tools or self.session is not None

    def sub_agent(self, name: str) -> "AgentRules | None":
        tool = self.tools.get(name)
        return None if tool is None else tool.agent

    def family(self) -> list["AgentRules"]:
        """This agent and all beneath it, each once."""
        members = [self]
        for member in members:
            beneath = dict.fromkeys(tool.agent for tool in member.tools.values())
            members += (each for each in beneath if each is not None and each not in members)
        return members
