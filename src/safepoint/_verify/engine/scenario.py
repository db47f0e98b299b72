"""The bounds of one composition: its agents, their model's replies, and the disturbances."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from typing import Any, NamedTuple

from safepoint._engine.inputs import Opening
from safepoint._engine.rules import AgentRules, AnyTools, ToolKind, ToolRules
from safepoint._journal.models import ModelRef
from safepoint._messages import Usage
from safepoint._verify.engine.attempts import Fault

MODEL, OTHER_MODEL = ModelRef("", "first"), ModelRef("", "other")
APPROVAL_SECONDS = 60
PERSONS_ANSWER = "The first."
TIMEOUT_SECONDS, WAIT_SECONDS = 30, 100
SIGNAL = "paid"


class Ending(StrEnum):
    """How a tool's body ends."""

    RETURNS = "returns"
    RAISES = "raises"
    CANNOT_TELL = "cannot_tell"  # it raises `OutcomeUnknown`
    ASKS = "asks"
    EXITS = "exits"  # it raises `SystemExit`
    COLLIDES = "collides"  # it returns, with a change to `data` that another has overtaken
    IS_CUT = "is_cut"  # by an abort or a crash
    TIMES_OUT = "times_out"  # it is cut for its timeout
    PARKS = "parks"  # it unwinds for a wait
    DEFERS = "defers"  # it unwinds for an approval of a loop that is not ours
    BREAKS_OFF = "breaks_off"  # it raises after it has taken a step


class Do(NamedTuple):
    """A resumable body takes a step."""

    name: str
    first_endings: tuple[Ending, ...] = (Ending.RETURNS,)  # a later attempt returns
    repeatable: bool = False
    is_caught: bool = False  # the body goes on whatever the step raises


class Await(NamedTuple):
    """A resumable body waits, and goes on whichever way the wait ends."""

    name: str
    signal: str | None = None
    seconds: int | None = None


class Tool(NamedTuple):
    rules: ToolRules
    first_endings: tuple[Ending, ...] = (Ending.RETURNS,)
    second_endings: tuple[Ending, ...] = (Ending.RETURNS,)  # a later attempt returns
    asks: bool = False  # until it has its answer
    in_thread: bool = False  # which an abort abandons
    tasks: tuple[tuple[Do | Await, ...], ...] = ()  # of a resumable body; they run concurrently


def _resumable(*tasks: tuple[Do | Await, ...], **options: Any) -> Tool:
    return Tool(ToolRules(resumable=True, **options), tasks=tasks)


_SHAKY = (Ending.RETURNS, Ending.RAISES, Ending.CANNOT_TELL)
TOOLS = {
    "pay": Tool(ToolRules()),
    "put": Tool(ToolRules(repeatable=True)),
    "look": Tool(ToolRules(repeatable=True, read_only=True)),
    "shielded": Tool(ToolRules(shield=True)),
    "approved": Tool(ToolRules(needs_approval=True)),
    "expiring": Tool(ToolRules(needs_approval=True, approval_timeout=APPROVAL_SECONDS), asks=True),
    "asking": Tool(ToolRules(), asks=True),
    "doubtful": Tool(ToolRules(), (Ending.CANNOT_TELL,)),
    "doubtful_put": Tool(ToolRules(repeatable=True), (Ending.CANNOT_TELL,)),
    "flaky": Tool(ToolRules(), second_endings=(Ending.RAISES,)),
    "flaky_put": Tool(ToolRules(repeatable=True), second_endings=(Ending.RETURNS, Ending.RAISES)),
    "refused_put": Tool(ToolRules(repeatable=True), (Ending.RAISES,)),
    "fragile": Tool(ToolRules(), (Ending.RAISES, Ending.EXITS, Ending.COLLIDES)),
    "alone": Tool(ToolRules(sequential=True)),
    "timed": Tool(ToolRules(timeout=TIMEOUT_SECONDS)),
    "timed_put": Tool(ToolRules(repeatable=True, timeout=TIMEOUT_SECONDS)),
    "timed_look": Tool(ToolRules(repeatable=True, read_only=True, timeout=TIMEOUT_SECONDS)),
    "threaded": Tool(ToolRules(timeout=TIMEOUT_SECONDS), in_thread=True),
    "order": _resumable((Do("charge"), Do("ship", repeatable=True))),
    "restock": _resumable((Do("ship", repeatable=True),)),
    "shaky_order": _resumable((Do("mail", _SHAKY, is_caught=True), Do("charge", _SHAKY))),
    "safe_order": _resumable((Do("charge", _SHAKY),), repeatable=True),
    "timed_order": _resumable((Do("charge"),), timeout=TIMEOUT_SECONDS),
    "invoice": _resumable((Do("send"), Await("#0 paid", SIGNAL, WAIT_SECONDS))),
    "remind": _resumable((Await("#0 paid", SIGNAL, WAIT_SECONDS),)),
    "collect": _resumable((Await("#0 paid", SIGNAL), Await("#1 paid", SIGNAL))),
    "sleep": _resumable((Await("#0 ", seconds=WAIT_SECONDS),)),
    "gather": _resumable((Do("charge"),), (Await("#0 paid", SIGNAL),)),
}
_BUILT_IN = {
    "wait": ToolKind.WAIT,
    "enter_plan": ToolKind.ENTER_PLAN,
    "set_phase": ToolKind.SET_PLAN_PHASE,
    "submit_plan": ToolKind.SUBMIT_PLAN,
    "loop": ToolKind.LOOP,
}
INVALID, INCOMPARABLE = "invalid", "incomparable"  # orders with these meanings


class Use(NamedTuple):
    """A call in a script. Without arguments it gets an order, or a task, that no other call has."""

    tool: str
    arguments: Any = None
    id: str | None = None


def use(tool: str, **arguments: Any) -> Use:
    return Use(tool, json.dumps(arguments) if arguments else None)


def order(number: object) -> str:
    """The arguments of a call for this order."""
    return json.dumps({"order": number})


class Ruling(NamedTuple):
    """What a policy says of a call. With nothing set, the call passes."""

    denial: str | None = None
    ask: str | None = None
    arguments: str | None = None


@cache
def meaning(arguments: str) -> str:
    """What a tool makes of its arguments: `7` and `"7"` are one order."""
    return str(json.loads(arguments).get("order"))


def roughly(arguments: str) -> str:
    """A tool cannot tell whether the order "7?" is 7."""
    return meaning(arguments).removesuffix("?")


class Reply(NamedTuple):
    parts: tuple[Any, ...] = ("Done.",)
    usage: Usage | None = None
    finish: str | None = None

    def __str__(self) -> str:
        return " + ".join(part.tool for part in self.parts if isinstance(part, Use)) or "an answer"


ANSWER = Reply()


def reply(*uses: Use | str) -> Reply:
    return Reply(tuple(use(each) if isinstance(each, str) else each for each in uses))


class Manner(NamedTuple):
    """How a loop that is not ours goes about a turn. The tuples hold the names of tools."""

    at_once: bool = False  # it asks for a call while it waits for another
    in_any_order: bool = False
    passes_over: tuple[str, ...] = ()
    asks_approval: tuple[str, ...] = ()
    defers: tuple[str, ...] = ()  # their bodies ask for the approval
    rejects: int = 0  # this many answers of a turn
    ends_after_calls: bool = False
    model: ModelRef | None = None  # which it names, if that is not the conversation's


@dataclass(frozen=True, eq=False)
class Role:
    """An agent, with the replies that its model chooses among in each round. Then it answers."""

    rules: AgentRules
    script: Sequence[Sequence[Reply]]
    children: Mapping[str, "Role"]
    cap: int | None  # its hook allows this many model calls in each activation
    faults: Sequence[Sequence[Fault | None]] = ()  # how each of its first model calls may fail
    policy: Mapping[str, Ruling] = field(default_factory=dict)  # by a call's meaning, or its tool
    manner: Manner | None = None  # if its loop is not ours


def role(
    *script: Reply | Sequence[Reply],
    children: Mapping[str, Role] | None = None,
    background: Mapping[str, Role] | None = None,
    cap: int | None = None,
    faults: Sequence[Fault | Sequence[Fault | None] | None] = (),
    policy: Mapping[str, Ruling] | None = None,
    child_timeout: float | None = None,
    manner: Manner | None = None,
    source: str | None = None,
    **options: Any,
) -> Role:
    tools = {name: tool.rules for name, tool in TOOLS.items()}
    if source is not None:
        tools = {name: replace(rules, source=source) for name, rules in tools.items()}
    tools |= {name: ToolRules(kind, True, True) for name, kind in _BUILT_IN.items()}
    beneath = {**(children or {}), **(background or {})}
    for name, child in beneath.items():
        kind = ToolKind.SUB_AGENT if name in (children or {}) else ToolKind.BACKGROUND_AGENT
        timeout = child_timeout if kind is ToolKind.SUB_AGENT else None
        tools[name] = ToolRules(kind, True, True, agent=child.rules, timeout=timeout)
    options.setdefault("has_policies", policy is not None)
    options["policies_may_wait"] = options["has_policies"] and options.get(
        "policies_may_wait", False
    )
    if manner is not None:
        tools = AnyTools(tools)
        del tools["pay"]  # it has no options, so the engine first meets it in a reply
        options.setdefault("session", "loop")
    depth = max((child.rules.depth + 1 for child in beneath.values()), default=0)
    rules = AgentRules((MODEL,), tools, has_hooks=cap is not None, depth=depth, **options)
    rounds = [[each] if isinstance(each, Reply) else each for each in script]
    choices = [[each] if each is None or isinstance(each, Fault) else each for each in faults]
    return Role(rules, rounds, beneath, cap, choices, policy or {}, manner)


START = Opening(is_start=True, prompt="Go.")


@dataclass(frozen=True, eq=False)
class Scenario:
    root: Role
    disturbances: Sequence[Any] = ()
    budget: int = 1  # how many of those may happen
    start: Opening = START
    deepens: bool = True  # a deep check allows one disturbance more
    refuses: bool = True  # people may also say no
    edits: Sequence[str] = ()  # the arguments that people may give a call, once, as they approve it
    races: bool = False  # other work may end between an offer and its beginning
    keeps_journal: bool = False  # for checkpoints. It tells apart every order of the records
    variants: Mapping[str, AgentRules] = field(default_factory=dict)  # agents to resume with
    max_attempts: int | None = None  # of the hosts, if it has any
    requeues: bool = False  # they are workers whose scheduler tries again after an error
    is_sent: bool = True  # with hosts, a send starts the run
    each_once: bool = False  # no kind of disturbance comes twice
