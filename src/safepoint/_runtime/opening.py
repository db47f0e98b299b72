"""The first write of an activation, for a start or a resume (H4, K6, R1, A2).

An error here comes before anything is saved, so the run stays as it was.
"""

import uuid
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from safepoint._api.hooks import Budget
from safepoint._engine.ledger import FORMAT
from safepoint._errors import Refused
from safepoint._journal import data
from safepoint._messages import Model, Opaque
from safepoint._prices import check_priced
from safepoint._runtime.answers import Answers, take_answers
from safepoint._runtime.conversation import Conversation, ModelRef, Record
from safepoint._runtime.journal import Journal
from safepoint._runtime.planning import entering
from safepoint._runtime.scribe import Scribe, now
from safepoint._runtime.watch import given_prices
from safepoint.machines import lifecycle

if TYPE_CHECKING:
    from safepoint._api.agent import Agent


class NotDue(Refused):
    """The run has come to rest, with the status that is this error's message."""


@dataclass(slots=True, kw_only=True)
class Opening:
    """What the caller asked for."""

    is_start: bool
    prompt: str | None = None
    iterations: int | None = None  # the prompt is a loop's objective
    data: dict[str, Any] | None = None
    answers: Answers | None = None
    model: Model | None = None
    instructions: str | None = None
    forgettable: bool = False  # nobody but this process could ask for the run again
    only_if_due: bool = False  # by a scheduler, which may ask more than once
    hands_over: bool = False  # a pause leaves the run due, for another process to take
    note: Record | None = None  # the command line's options, to show in a later resume


def record_opening(journal: Journal, agent: "Agent", asked: Opening, token: int) -> None:
    ledger = journal.ledger
    scribe = Scribe(journal, ledger.root)
    take_over(scribe, asked.is_start)
    is_first = ledger.status is lifecycle.Status.IDLE
    begin = {"k": "begin", "t": now(), "token": token, "max_rounds": agent._max_rounds}
    scribe.add(begin if asked.note is None else begin | {"note": asked.note})
    instructions = asked.instructions
    if is_first and instructions is None:
        instructions = agent._instructions
    if instructions is not None and instructions != ledger.root.instructions:
        scribe.add({"k": "instructions", "text": instructions})
    if asked.data:
        scribe.add({"k": "data", "changes": data.changes({}, asked.data)})
    if is_first and agent._plan is not None and agent._plan.start:
        scribe.add(entering(agent._plan))
    record_input(scribe, asked)
    if agent._depth > agent._max_depth:
        raise Refused(
            f"sub-agents are nested {agent._depth} deep, past max_depth={agent._max_depth}; "
            "nest fewer, or raise it on the root agent"
        )
    _check_fit(agent, ledger.root, asked.model)
    _check_prices(agent, ledger.root, asked.model)


def take_over(scribe: Scribe, is_new: bool) -> None:
    """Head a new journal, or record that the last owner of an old one was lost (R1)."""
    if is_new:
        scribe.add({"k": "run", "format": FORMAT, "salt": uuid.uuid4().hex})
    elif scribe.journal.ledger.status in lifecycle.ACTIVE:
        scribe.add({"k": "end", "t": now(), "status": "failed", "reason": "owner_lost"})


def record_input(scribe: Scribe, asked: Opening) -> None:
    if asked.prompt is not None:
        if asked.answers:
            raise Refused("give answers or a prompt, not both: a prompt closes the open questions")
        for talk in scribe.journal.ledger.conversations:  # background children's calls too
            Scribe(scribe.journal, talk).close_calls()
        if asked.iterations is None:
            scribe.user(asked.prompt, "prompt")
    if scribe.journal.ledger.questions or asked.answers:
        take_answers(scribe.journal, asked.answers or {})


def ref_of(model: Model) -> ModelRef:
    return ModelRef(str(getattr(model, "provider", "")), str(model.name))


def choose_model(agent: "Agent", talk: Conversation, chosen: Model | None) -> Model:
    """The saved model, unless the caller has chosen one. Its children may then change too."""
    if chosen is not None and talk.parent is None:
        return chosen
    for model in agent._models:
        if ref_of(model) == talk.model:
            return model
    if chosen is None and talk.model.name:
        known = ", ".join(str(ref_of(model)) for model in agent._models)
        raise Refused(
            f"{_who(talk)} used model {talk.model}, and this agent knows only {known}. "
            "Add it to models=[...], or choose one with resume(model=...)"
        )
    return agent._models[0]


def bind_model(agent: "Agent", scribe: Scribe, chosen: Model | None) -> Model:
    talk = scribe.talk
    model = choose_model(agent, talk, chosen)
    ref = ref_of(model)
    if ref != talk.model:
        scribe.add({"k": "model", "provider": ref.provider, "name": ref.name})
    for position, maker in talk.opaque_at:
        message = talk.visible[position]
        kept = [
            part
            for part in message.content
            if not isinstance(part, Opaque) or part.provider == ref.provider or maker == ref
        ]
        if len(kept) != len(message.content):
            talk.visible[position] = replace(message, content=tuple(kept))
    return model


def _check_fit(agent: "Agent", talk: Conversation, chosen: Model | None) -> None:
    """The agent has all that the open calls and children need."""
    choose_model(agent, talk, chosen)
    tools = agent._toolbox(is_root=talk.parent is None).by_name
    for one in talk.open_calls():
        if one.problem is None and one.request.name not in tools:
            raise Refused(
                f"{_who(talk)} has an open call to tool {one.request.name!r}, which this agent "
                "lacks. Add the tool, or resume with a prompt to close the call"
            )
    for child in talk.children:
        if child.end is None:
            if child.name not in agent._sub_agents:
                raise Refused(
                    f"{_who(talk)} has an unfinished sub-agent {child.name!r}, which this agent "
                    "lacks. Add it with as_tool"
                )
            _check_fit(agent._sub_agents[child.name], child, chosen)


def _check_prices(agent: "Agent", talk: Conversation | None, chosen: Model | None) -> None:
    """Every model under a money budget has a price (S3)."""
    if any(isinstance(hook, Budget) and hook.cost is not None for hook in agent._hooks):
        models = {ref_of(member._models[0]) for member in _descendants(agent)}
        if talk is None:
            models.add(ref_of(agent._models[0]))
        else:
            models.add(ref_of(choose_model(agent, talk, chosen)))
            models.update(spent.model for spent in talk.subtree_spent())
        for model in sorted(models):
            check_priced(model, given_prices(agent._hooks))
    for sub_agent in set(agent._sub_agents.values()):
        _check_prices(sub_agent, None, None)


def _descendants(agent: "Agent") -> set["Agent"]:
    children = set(agent._sub_agents.values())
    return children.union(*map(_descendants, children))


def _who(talk: Conversation) -> str:
    return f"sub-agent {'/'.join(talk.address)}" if talk.address else "this run"
