"""The first write of an activation, for a start or a resume (H4, K6, R1, A2).

`Refused` is raised before anything is saved, so the run stays as it was.
"""

from safepoint._engine import alarms, answers, children, loops, models, planning, recording, writes
from safepoint._engine.activation import Activation, Proposal, Purpose, Recorder, Stage
from safepoint._engine.inputs import Now, Open, Opening
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import ROOT, Conversation, State
from safepoint._errors import Refused
from safepoint._journal import data, records
from safepoint._journal.records import Record
from safepoint.machines import lifecycle
from safepoint.machines.lifecycle import Status


class NotDue(Refused):
    """The run has come to rest, with the status that is this error's message."""


def is_due(status: str, state: State, now: int) -> bool:
    """Whether a scheduler may take the run up. `status` is the store's."""
    wake_time = alarms.wake_time(state) if status == Status.SUSPENDED else None
    return lifecycle.is_due(Status(status)) or (wake_time is not None and wake_time <= now)


def record_opening(run: Activation, opened: Open) -> None:
    asked, root = opened.opening, run.root
    rules = root.rules
    if asked.only_if_due and not is_due(opened.status, opened.state, run.now.wall):
        raise NotDue(opened.status)
    run.state, root.conversation = opened.state, opened.state.root
    run.nonce, run.chosen_model = opened.nonce, asked.model
    take_over(run, asked.is_start, opened.nonce)
    is_first = run.state.status is Status.IDLE
    recording.add(run, records.begin(run.now.wall, opened.token, rules.max_rounds, asked.note))
    instructions = asked.instructions
    if is_first and instructions is None:
        instructions = rules.instructions
    if instructions is not None and instructions != root.conversation.instructions:
        recording.add(run, records.instructions(ROOT, instructions))
    if asked.data:
        recording.add(run, records.data(data.changes({}, asked.data)))
    if is_first and rules.plan is not None and rules.plan.start:
        recording.add(run, planning.entering(rules.plan, run.now.wall))
    record_input(run, asked)
    if rules.depth > rules.max_depth:
        raise Refused(
            f"sub-agents are nested {rules.depth} deep, past max_depth={rules.max_depth}; "
            "nest fewer, or raise it on the root agent"
        )
    check_fit(run, rules, root.conversation)
    children.activate(run, root)
    children.enrol_descendants(run, root)
    if rules.loop or asked.iterations or run.state.loop:
        loops.activate(run, asked.iterations)
    if asked.iterations is not None and asked.prompt is not None:
        loops.start(run, asked.prompt, asked.iterations)


def save_opening(run: Activation) -> None:
    run.stage = Stage.OPENING
    writes.propose(run, Proposal(Purpose.OPEN, status=Status.RUNNING.value))


def take_over(run: Recorder, is_new: bool, salt: str) -> None:
    """Head a new journal, or record that the last owner of an old one was lost (R1)."""
    if is_new:
        recording.add(run, records.run(salt))
    elif run.state.status in lifecycle.ACTIVE:
        recording.add(run, records.end(run.now.wall, Status.FAILED.value, reason="owner_lost"))


def record_input(run: Recorder, asked: Opening) -> None:
    if asked.prompt is not None:
        if asked.answers:
            raise Refused("give answers or a prompt, not both: a prompt closes the open questions")
        for conversation in run.state.conversations.values():  # background children's calls too
            recording.close_calls(run, conversation)
        recording.add_media(run, asked.media)
        if asked.history:
            recording.add(run, records.history(asked.history))
        if asked.iterations is None:
            recording.add(run, records.user(ROOT, asked.prompt, "prompt", asked.content))
    answers.take_all(run, asked.answers or {})


def check_fit(run: Activation, rules: AgentRules, conversation: Conversation) -> None:
    """The agent has all that the open calls and children need."""
    models.choose(rules, conversation, run.chosen_model)
    for call in conversation.open_calls():
        if call.problem is None and call.request.name not in rules.tools:
            raise Refused(
                f"{models.who(conversation)} has an open call to tool {call.request.name!r}, "
                "which this agent lacks. Add the tool, or resume with a prompt to close the call"
            )
        if call.key in run.state.steps and not rules.tools[call.request.name].resumable:
            raise Refused(
                f"{models.who(conversation)} has an open call to tool {call.request.name!r} that "
                "has taken steps, and the tool is not resumable now. Make it so, or resume with "
                "a prompt to close the call"
            )
    for child in run.state.open_children(conversation):
        child_rules = rules.sub_agent(child.name)
        if child_rules is None:
            raise Refused(
                f"{models.who(conversation)} has an unfinished sub-agent {child.name!r}, "
                "which this agent lacks. Add it with as_tool"
            )
        check_fit(run, child_rules, child)


def queue(state: State, asked: Opening, now: Now, salt: str) -> tuple[list[Record], str]:
    """The records and the status that save a prompt or answers, and leave the run due."""
    run = Recorder(state, now)
    take_over(run, asked.is_start, salt)
    record_input(run, asked)
    return run.queued.records, Status.IDLE.value
