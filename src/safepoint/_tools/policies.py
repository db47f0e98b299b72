"""What a `before_call` policy sees and may say, and the running of policies in order (E3)."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pydantic_core

from safepoint._engine import arguments as built_in_arguments
from safepoint._engine.commands import Consult
from safepoint._engine.inputs import Consulted
from safepoint._engine.replies import argument_fault
from safepoint._messages import Address
from safepoint._tools import builtins
from safepoint._tools.results import describe
from safepoint._tools.tool import Tool, arguments_of


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A valid call that has not begun."""

    name: str
    arguments: dict[str, Any]
    """As the tool would get them. Changing them here changes nothing: return an `Edit`."""
    address: Address = ()
    """Of the agent that made the call."""
    deps: Any = None
    run_id: str = ""


@dataclass(frozen=True, slots=True)
class Deny:
    """A policy's or a person's no. The model is told the reason."""

    reason: str = ""

    def __post_init__(self) -> None:
        _check_text("the reason", self.reason)


@dataclass(frozen=True, slots=True)
class Ask:
    """A policy's demand for a person's approval. The question begins with the reason."""

    reason: str = ""

    def __post_init__(self) -> None:
        _check_text("the reason", self.reason)


@dataclass(frozen=True, slots=True)
class Edit:
    """The call runs with these arguments, in place of all its own. As an answer, it approves."""

    arguments: Mapping[str, Any]

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, Mapping):
            raise TypeError(f"an Edit takes a dict, not {type(self.arguments).__name__}")


Verdict = Deny | Ask | Edit | None
Policy = Callable[[PendingCall], Verdict | Awaitable[Verdict]]


def text_of(arguments: Mapping[str, Any]) -> str:
    """Those of an `Edit`, as a model would have sent them."""
    try:
        to_json = pydantic_core.to_jsonable_python
        text = json.dumps(dict(arguments), default=to_json, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the arguments of an Edit must be JSON: {error}") from None
    if fault := argument_fault(text, may_be_cut=False):
        raise ValueError(f"the arguments of an Edit {fault}")
    return text


def _edited(tool: Tool, arguments: str, edit: Edit) -> str:
    """A value that is handed back as it was shown is not validated twice, but stays as sent."""
    sent, shown, edited = json.loads(arguments), _validated(tool, arguments), {}
    for name, value in edit.arguments.items():
        if name not in shown or not _is_the_same(value, shown[name]):
            edited[name] = value
        elif name in sent:
            edited[name] = sent[name]
    return text_of(edited)


def _is_the_same(one: Any, other: Any) -> bool:
    try:
        return type(one) is type(other) and bool(one == other)
    except Exception:  # as arrays do
        return False


def problem_with(tool: Tool, arguments: str) -> str | None:
    try:
        _validated(tool, arguments)
    except Exception as error:  # a user's validator may raise anything
        return describe(error).removeprefix("ValueError: ")
    return None


async def consult(
    policies: Iterable[Policy], tool: Tool, offer: Consult, blank: PendingCall
) -> Consulted:
    """Each sees the edits of those before it. The first denial ends the round."""
    verdict, arguments = Consulted(offer.agent, offer.slot), offer.call.arguments
    for policy in policies:
        answer = policy(replace(blank, arguments=_validated(tool, arguments)))
        if inspect.isawaitable(answer):
            answer = await answer
        name = getattr(policy, "__name__", type(policy).__name__)
        if isinstance(answer, Deny):
            return verdict._replace(denial=answer.reason)
        if isinstance(answer, Ask):
            verdict = verdict._replace(ask=f"{verdict.ask or ''} {answer.reason}".strip())
        elif isinstance(answer, Edit):
            arguments = _edited(tool, arguments, answer)
            if problem := problem_with(tool, arguments):
                raise ValueError(
                    f"the policy {name} gave {tool.name} invalid arguments ({problem}); "
                    "an Edit gives all of them. The call is still open"
                )
        elif answer is not None:
            raise TypeError(
                f"the policy {name} returned {answer!r:.60}; it may return None, Deny(...), "
                "Ask() or Edit(...). The call is still open"
            )
    if arguments is not offer.call.arguments and _differ(arguments, offer.call.arguments):
        verdict = verdict._replace(arguments=arguments)
    return verdict


def _differ(one: str, other: str) -> bool:
    return len({json.dumps(json.loads(each), sort_keys=True) for each in (one, other)}) > 1


def _validated(tool: Tool, arguments: str) -> dict[str, Any]:
    if isinstance(tool, builtins.BuiltIn):
        given = built_in_arguments.read(tool.kind, arguments)
        if fault := built_in_arguments.fault(tool.kind, given):
            raise ValueError(fault)
    return arguments_of(tool, arguments)


def _check_text(what: str, text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {type(text).__name__}")
