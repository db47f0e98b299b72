"""Chooses the model of a conversation (K6)."""

from safepoint._engine import recording
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.commands import CHOSEN_MODEL
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import ROOT, Conversation, State
from safepoint._errors import Refused
from safepoint._journal import records
from safepoint._journal.models import ModelRef


def choose(rules: AgentRules, conversation: Conversation, chosen: ModelRef | None) -> int:
    """The saved model, unless the caller has chosen one. Sub-agents may then change theirs too."""
    check_kind(rules, conversation)
    if chosen is not None and conversation.number == ROOT:
        return CHOSEN_MODEL
    if conversation.model in rules.models:
        return rules.models.index(conversation.model)
    if chosen is None and conversation.model.name and rules.session is None:
        raise Refused(
            f"{who(conversation)} used model {conversation.model}, and this agent knows only "
            f"{', '.join(map(str, rules.models))}. "
            "Add it to models=[...], or choose one with resume(model=...)"
        )
    return 0


def reference(rules: AgentRules, choice: int, chosen: ModelRef | None) -> ModelRef:
    return chosen if chosen is not None and choice == CHOSEN_MODEL else rules.models[choice]


def of_root(rules: AgentRules, state: State, chosen: ModelRef | None) -> ModelRef:
    return reference(rules, choose(rules, state.root, chosen), chosen)


def bind(run: Activation, agent: Agent) -> None:
    agent.model = choose(agent.rules, agent.conversation, run.chosen_model)
    model = reference(agent.rules, agent.model, run.chosen_model)
    if model != agent.conversation.model:
        recording.add(run, records.model(agent.number, *model))
    if agent.rules.session is not None and agent.conversation.session is None:
        recording.add(run, records.session(agent.number, agent.rules.session))


def check_kind(rules: AgentRules, conversation: Conversation) -> None:
    """One kind of loop cannot replay another's turn, nor read what that has kept (X2)."""
    if conversation.model.name and conversation.session != rules.session:
        was, now = (kind or "safepoint" for kind in (conversation.session, rules.session))
        raise Refused(
            f"{who(conversation)} was run by an agent of the kind {was!r}, and this one is of the "
            f"kind {now!r}. Use that agent, or start a new run with its messages as history="
        )


def who(conversation: Conversation) -> str:
    return f"sub-agent {'/'.join(conversation.address)}" if conversation.address else "this run"
