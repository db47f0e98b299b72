"""The first write of an activation, for a start or a resume (H4, K6, R1, A2).

`Refused` is raised before anything is saved, so the run stays as it was.
"""

from collections.abc import Iterable

from safepoint._engine import (
    answers,
    children,
    inbox,
    loops,
    models,
    planning,
    recording,
    serving,
    stopping,
    writes,
)
from safepoint._engine.activation import Activation, Proposal, Purpose, Recorder, Stage
from safepoint._engine.inputs import Now, Open, Opening
from safepoint._engine.requests import ABANDON
from safepoint._engine.rules import AgentRules
from safepoint._engine.state import ROOT, Conversation, State
from safepoint._errors import Refused, RunBusy
from safepoint._journal import data, records
from safepoint._journal.letters import Letter
from safepoint._journal.records import Record
from safepoint.machines import lifecycle, schedule
from safepoint.machines.lifecycle import Status


class NotDue(Refused):
    """The run has come to rest, with the status that is this error's message."""


class GaveUp(Refused):
    """The run has crashed its owners too often. Its failure is saved."""


def overtaken() -> RunBusy:
    return RunBusy("the run was stopped, or its messages changed, just as it opened: try again")


def record_opening(run: Activation, opened: Open) -> None:
    asked, root = opened.opening, run.root
    rules = root.rules
    if asked.only_if_due and not serving.is_due(
        opened.status, opened.state, opened.schedule, run.now.wall
    ):
        raise NotDue(lifecycle.as_seen(Status(opened.status), has_owner=False))
    if rules.session is not None and (asked.model or asked.instructions or asked.iterations):
        raise Refused(
            "a protected agent takes no model, instructions or iterations: its loop has them"
        )
    run.state, root.conversation = opened.state, opened.state.root
    run.nonce, run.chosen_model = opened.nonce, asked.model
    run.requeues, run.was_served = asked.requeues, opened.schedule != schedule.initial
    take_over(run, asked.is_start, opened.nonce)
    if serving.gives_up(opened, run.state):
        raise GaveUp(f"it has crashed its owner {run.state.crashes} times with no progress")
    is_first = run.state.status is Status.IDLE or serving.has_never_run(run.state)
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
    check_order(asked, opened.schedule, opened.inbox.letters)
    record_input(run, asked, opened.schedule)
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


def save_opening(run: Activation, opened: Open) -> None:
    """The messages that have closed what was open join the history in this very write."""
    run.stage, proposal = Stage.OPENING, Proposal(Purpose.OPEN)
    if serving.is_superseded(opened.schedule) and opened.opening.prompt is None:
        proposal = inbox.delivery(run, Purpose.OPEN, inbox.next_in_all(run, run.root))
        run.lacks_its_messages = opened.opening.only_if_due and not proposal.take
        if run.lacks_its_messages:
            stopping.request(run, run.root, ABANDON)
    event = serving.resuming(opened)
    writes.propose(run, proposal._replace(status=Status.RUNNING.value, event=event))


def save_giving_up(run: Activation) -> None:
    run.stage = Stage.ENDING
    writes.propose(run, Proposal(Purpose.END, status=Status.FAILED.value, event=schedule.End()))


def take_over(run: Recorder, is_new: bool, salt: str) -> None:
    """Head a new journal, or record that the last owner of an old one was lost (R1)."""
    if is_new:
        recording.add(run, records.run(salt))
    elif run.state.status in lifecycle.ACTIVE:
        recording.add(run, records.end(run.now.wall, Status.FAILED.value, reason="owner_lost"))


def check_order(asked: Opening, served: schedule.State, waiting: Iterable[Letter]) -> None:
    """No answer passes a message that was sent before it."""
    has_messages = any(letter.queue != "control" for letter in waiting)
    if asked.answers and serving.is_to_be_closed(served, has_messages):
        raise answers.superseded()


def record_input(run: Recorder, asked: Opening, served: schedule.State) -> None:
    if asked.prompt is not None and asked.answers:
        raise Refused("give answers or a prompt, not both: a prompt closes the open questions")
    if asked.prompt is not None or serving.is_superseded(served):
        for conversation in run.state.conversations.values():  # background children's calls too
            recording.close_calls(run, conversation)
    if asked.prompt is not None:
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
        if call.problem is None and not rules.has_tool(call.request.name):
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


def queue(
    state: State, asked: Opening, now: Now, salt: str, served: schedule.State = schedule.initial
) -> tuple[list[Record], str]:
    """The records and the status that save a prompt or answers, and leave the run due."""
    run = Recorder(state, now)
    take_over(run, asked.is_start, salt)
    record_input(run, asked, served)
    return run.queued.records, Status.IDLE.value
