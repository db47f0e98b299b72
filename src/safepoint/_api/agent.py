"""`Agent`: a model, its tools and its limits. It holds no state of any run."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from safepoint._api.forgetting import MadeUpRuns
from safepoint._api.host import Host
from safepoint._api.prompts import GivenAnswers, Prompt, opening_with, read_answers
from safepoint._api.results import Result
from safepoint._api.run import Run
from safepoint._api.runs import Runs
from safepoint._api.sweeping import Limits, Sweeper
from safepoint._checks import (
    check_count,
    check_labels,
    check_model,
    check_name,
    check_seconds,
    check_text,
)
from safepoint._driver.definition import Definition
from safepoint._driver.driver import Driver
from safepoint._engine.rules import LoopRules, PlanRules
from safepoint._hooks import StopHook
from safepoint._journal.data import copy_object
from safepoint._messages import Message, Model
from safepoint._options import Compactor, Retry, Summarize
from safepoint._tools.builtins import SubAgent
from safepoint._tools.functions import tool
from safepoint._tools.policies import Policy
from safepoint._tools.tool import Tool
from safepoint.machines.loop_events import check_ceilings
from safepoint.stores import MemoryStore, Store
from safepoint.stores._serving import must_serve

T = TypeVar("T")
Drain = Literal["all", "one"]


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopControl:
    """The host's ceilings for a managed loop. With it, the model gets the `loop_control` tool."""

    max_iterations: int
    max_total_rounds: int
    output_limit: int | None = None
    """The most bytes in one result of that tool."""

    def __post_init__(self) -> None:
        check_ceilings(self.max_iterations, self.max_total_rounds)
        if self.output_limit is not None:
            check_count("output_limit", self.output_limit)


@dataclass(frozen=True, slots=True, kw_only=True)
class PlanMode:
    """Offers the model the plan tools. The two strings are handed back in `Result.plan`."""

    start: bool = False
    """Begin each run in plan mode, rather than leave it to the model."""
    pre_permission_mode: str = "default"
    plan_file_path: str | None = None


class Agent:
    """A model with tools. One agent serves any number of runs at once.

    Args:
        model: The model for new runs.
        tools: Made with `@tool` or `as_tool`. A plain function is taken as `@tool` would.
        instructions: The system prompt for new runs. A run keeps the one that it started with.
        store: Where runs are kept; by default in memory. Sub-agents use the root's.
        stop_hooks: They see this agent and all beneath it.
        max_rounds: Model calls by this agent in one activation, after which it suspends.
        loop: Lets the model manage a loop. Only the root's counts.
        plan: Offers plan mode. Only the root's counts.
        models: More models that a resumed run may have been using.
        on_unknown: When a call was cut off, "tell" the model so, or "ask" a person.
        steering: Whether waiting steering is delivered "all" at once, or "one" a model call.
        follow_ups: The same for follow-ups.
        message_types: The pydantic types of custom messages.
        max_depth: How deep sub-agents may nest.
        grace: Seconds that background children get to reach a safe point when the run ends.
        wait_lease: Seconds after which a wait for background children wakes with a notice.
        name: What traces call this agent. Its hosts serve the runs that were sent under it.
        max_parallel: How many of this agent's tools may run at once in one run.
        before_call: Policies that see each call of this agent and of all beneath it.
        retry: Makes a failed model call again. Sub-agents with none use it, without its fallbacks.
        max_result: The most characters of one result that the model is sent.
        compact: Shortens what the model is sent: `Summarize`, or a function of your own.
    """

    def __init__(
        self,
        model: Model,
        *,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        instructions: str | None = None,
        store: Store | None = None,
        stop_hooks: Iterable[StopHook] = (),
        max_rounds: int = 200,
        loop: LoopControl | None = None,
        plan: PlanMode | None = None,
        models: Iterable[Model] = (),
        on_unknown: Literal["tell", "ask"] = "tell",
        steering: Drain = "all",
        follow_ups: Drain = "one",
        message_types: Iterable[type[BaseModel]] = (),
        max_depth: int = 16,
        grace: float = 1.0,
        wait_lease: float = 6 * 3600,
        name: str | None = None,
        max_parallel: int | None = None,
        before_call: Iterable[Policy] = (),
        retry: Retry | None = None,
        max_result: int | None = None,
        compact: Summarize | Compactor | None = None,
    ) -> None:
        if store is not None and not hasattr(store, "acquire"):
            raise TypeError(f"store must be a store, such as SqliteStore(path), not {store!r}")
        hooks = tuple(stop_hooks)
        if not all(map(_is_a_function, hooks)):
            raise TypeError("each stop hook must be a function or an object, such as MaxCalls(40)")
        policies = (before_call,) if callable(before_call) else tuple(before_call)
        if not all(map(_is_a_function, policies)):
            raise TypeError("each policy in before_call must be a function of the pending call")
        if not (compact is None or isinstance(compact, Summarize) or _is_a_function(compact)):
            raise TypeError("compact must be Summarize(at_tokens=...), or a function")
        loop, plan = _check_kind("loop", loop, LoopControl), _check_kind("plan", plan, PlanMode)
        is_single = {
            "steer": _is_second("steering", steering, "all", "one"),
            "follow_up": _is_second("follow_ups", follow_ups, "all", "one"),
        }
        self._definition = Definition(
            models=tuple(map(check_model, (model, *models))),
            tools=tuple(map(_as_tool, tools)),
            instructions=_check_kind("instructions", instructions, str) or None,
            store=MemoryStore() if store is None else store,
            store_is_implicit=store is None,
            hooks=hooks,
            max_rounds=check_count("max_rounds", max_rounds),
            loop=None if loop is None else LoopRules(*astuple(loop)),
            plan=None if plan is None else PlanRules(*astuple(plan)),
            asks_on_unknown=_is_second("on_unknown", on_unknown, "tell", "ask"),
            singly=frozenset(queue for queue, singly in is_single.items() if singly),
            message_types={kind.__name__: kind for kind in message_types},
            max_depth=check_count("max_depth", max_depth),
            grace=check_seconds("grace", grace),
            wait_lease=wait_lease,
            name=None if name is None else check_name("name", name),
            max_parallel=_check_limit("max_parallel", max_parallel),
            policies=policies,
            retry=_check_kind("retry", retry, Retry),
            max_result=_check_limit("max_result", max_result),
            compact=compact,
        )
        self._made_up = MadeUpRuns()

    @property
    def runs(self) -> Runs:
        """The runs in this agent's store, whoever owns them."""
        return Runs(self._definition.store, message_types=self._definition.message_types.values())

    def start(
        self,
        prompt: Prompt,
        *,
        run_id: str | None = None,
        data: dict[str, Any] | None = None,
        iterations: int | None = None,
        history: Iterable[Message] | None = None,
        deps: Any = None,
        labels: Mapping[str, str] | None = None,
    ) -> Run:
        """A new run, to enter with `async with`. Its id must be new too.

        With `iterations`, the prompt is the objective of a managed loop. `history` is the messages
        that come before it. Tools and policies get `deps`, which is never saved. `Runs.list` finds
        a run by its `labels`.
        """
        if prompt is None:
            check_text("the prompt", prompt)
        opening = opening_with(prompt, iterations, history)._replace(
            is_start=True, data=None if data is None else copy_object(data)
        )
        is_made_up = run_id is None and self._definition.store_is_implicit
        run_id = uuid.uuid4().hex[:16] if run_id is None else check_text("run_id", run_id)
        driver = Driver(self._definition, run_id, opening, deps=deps)
        if labels is not None and (checked := check_labels(labels)):
            must_serve(self._definition.store, "labels=")
            driver.labels = checked
        return Run(driver, self._made_up, is_made_up)

    def resume(
        self,
        run_id: str,
        prompt: Prompt | None = None,
        *,
        answers: GivenAnswers | None = None,
        model: Model | None = None,
        instructions: str | None = None,
        iterations: int | None = None,
        deps: Any = None,
    ) -> Run:
        """Go on with a run, in `async with`. Nothing that has finished is done again.

        A `prompt` closes the open calls instead of running them. `answers` maps question ids to
        answers. `model` and `instructions` replace the run's own.
        """
        opening = opening_with(prompt, iterations)._replace(
            answers=read_answers(answers),
            instructions=_check_kind("instructions", instructions, str),
        )
        model = None if model is None else check_model(model)
        driver = Driver(self._definition, check_text("run_id", run_id), opening, model, deps)
        return Run(driver, self._made_up, is_made_up=False)

    async def run(
        self,
        prompt: Prompt,
        *,
        run_id: str | None = None,
        data: dict[str, Any] | None = None,
        iterations: int | None = None,
        history: Iterable[Message] | None = None,
        deps: Any = None,
        labels: Mapping[str, str] | None = None,
    ) -> Result:
        """Start a run, and wait for its end."""
        return await self.start(
            prompt,
            run_id=run_id,
            data=data,
            iterations=iterations,
            history=history,
            deps=deps,
            labels=labels,
        )

    def serve(
        self,
        *,
        drain: float = 20.0,
        max_attempts: int = 3,
        max_active: int = 100,
        deps: Callable[[str], Any] | None = None,
    ) -> Host:
        """A host that runs this agent's runs in the background, to enter with `async with`.

        Args:
            drain: On leaving, runs pause at safe points, or are interrupted after these seconds.
            max_attempts: A run that crashes its owner so many times with no progress stays failed.
            max_active: The most runs at once. The others wait their turn in the store.
            deps: A function of the run's id, sync or async, that gives each activation its `deps`.
        """
        if deps is not None and not callable(deps):
            raise TypeError("deps must be a function of the run's id, such as lambda run_id: deps")
        limits = Limits(
            check_seconds("drain", drain),
            check_count("max_attempts", max_attempts),
            check_count("max_active", max_active),
        )
        return Host(self._definition, Sweeper(self._definition, limits, deps))

    def as_tool(self, name: str, description: str, *, background: bool = False) -> Tool:
        """This agent as another's tool, with the one argument `task`.

        In the `background` the call returns at once, and the parent gets `wait_for_children`.
        """
        return SubAgent(self._definition, name, description, background)


def _as_tool(given: Tool | Callable[..., Any]) -> Tool:
    if isinstance(given, Agent):
        raise TypeError("to use an agent as a tool, pass agent.as_tool(name, description)")
    return given if isinstance(given, Tool) else tool(given)


def _is_a_function(given: object) -> bool:
    return callable(given) and not isinstance(given, type)


def _check_limit(name: str, value: int | None) -> int | None:
    return None if value is None else check_count(name, value)


def _check_kind(name: str, value: T | None, kind: type[T]) -> T | None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")
    return value


def _is_second(name: str, value: str, first: str, second: str) -> bool:
    if value not in (first, second):
        raise ValueError(f"{name} must be {first!r} or {second!r}, not {value!r}")
    return value == second
