"""The owner's view of its inbox, and the delivery of messages into the history (Q1-Q3, O4, D3)."""

from collections.abc import Sequence

from safepoint._engine import answers, recording, stopping, writes
from safepoint._engine.activation import Activation, Activity, Agent, Mail, Proposal, Purpose, Stage
from safepoint._engine.commands import DropLetter
from safepoint._engine.inputs import Answered, Inbox, Signalled, StopRequested
from safepoint._engine.requests import Mode, stop_request
from safepoint._errors import DamagedData
from safepoint._journal import records
from safepoint._journal.letters import read_body
from safepoint._journal.records import Record

Request = StopRequested | Signalled | Answered


def update(run: Activation, inbox: Inbox) -> list[Request]:
    """Take in the inbox as it now is, and return the requests in its new letters."""
    if inbox.stamp <= run.stamp:
        return []  # a write has already brought a newer inbox
    try:
        bodies = {each.id: read_body(each) for each in inbox.letters if each.id not in run.letters}
    except DamagedData as error:
        stopping.fail(run, error)
        return []
    known, run.stamp, run.letters, run.queues = run.letters, inbox.stamp, {}, {}
    requests: list[Request] = []
    for letter in inbox.letters:
        body = bodies.get(letter.id)
        if body is None:
            run.letters[letter.id] = known[letter.id]
        else:
            run.letters[letter.id] = Mail(letter.id, letter.queue, letter.body, "cut" in body)
        if letter.queue != "control":
            run.queues.setdefault(letter.queue, []).append(letter.id)
        elif body is not None and body["op"] == "loop":
            run.loop_commands.append(letter.id)
        elif body is not None and body["op"] == "signal":
            requests.append(Signalled(letter.id, body["id"], body["name"], body["value"]))
        elif body is not None and body["op"] == "answer":
            given = {name: answers.decode(each) for name, each in body["answers"].items()}
            requests.append(Answered(letter.id, given, body["sent"]))
        elif body is not None and body["op"] == "cancel":
            requests += read_cancel(run, letter.id, body)
    run.loop_commands = [each for each in run.loop_commands if each in run.letters]
    run.cutting = any(run.letters[each].cuts for each in run.queues.get("steer", ()))
    run.wake(run.root)
    return requests


def on_signal(run: Activation, sent: Signalled) -> None:
    """Its sender waits until it is in the journal, and saves it there itself if the run ends."""
    if run.stage is Stage.OVER:
        return
    if sent.id not in run.state.signals:
        recording.add(run, records.signal(run.now.wall, sent.id, sent.name, sent.value))
        writes.request_save(run, run.root)
    run.commands.append(DropLetter(sent.letter))


def read_cancel(run: Activation, letter_id: str, body: Record) -> list[StopRequested]:
    asked = stop_request(Mode(body["mode"]), body["timeout"], body["recursive"], body["cancels"])
    if body["address"] or asked.mode is not Mode.IMMEDIATE:
        # The run may go on for long, and spent letters must not fill its inbox.
        run.commands.append(DropLetter(letter_id))
    target = run.state.find(tuple(body["address"]))
    return [] if target is None else [StopRequested(target.number, asked)]


def deliver(run: Activation, root: Agent, queue: str) -> None:
    """The history gains the messages in the very write in which the inbox loses them."""
    proposal = delivery(run, Purpose.DELIVER, next_in(run, root, queue))
    root.activity = Activity.PROPOSING
    writes.propose(run, proposal)


def next_in(run: Activation, root: Agent, queue: str) -> list[Mail]:
    waiting = [run.letters[each] for each in run.queues[queue]]
    return waiting[: due([letter.cuts for letter in waiting], queue in root.rules.singly)]


def next_in_all(run: Activation, root: Agent) -> list[Mail]:
    """What each queue gives up next, in the order in which it was sent."""
    chosen = {letter.id for queue in run.queues for letter in next_in(run, root, queue)}
    return [letter for letter in run.letters.values() if letter.id in chosen]


def delivery(run: Activation, purpose: Purpose, taken: Sequence[Mail]) -> Proposal:
    # A run that was moved to this store may have had a message which the store has never seen.
    new = [(each, read_body(each)) for each in taken if each.id not in run.state.delivered]
    for _, body in new:
        recording.add_media(run, body.get("media", ()))
    messages = tuple(records.delivery(body, letter.queue, letter.id) for letter, body in new)
    return Proposal(purpose, messages, take=tuple(letter.id for letter in taken))


def due(cutting: Sequence[bool], singly: bool) -> int:
    """How many messages leave the head of a queue, given which of them ask for a cut."""
    if not singly:
        return len(cutting)
    return max((position + 1 for position, cuts in enumerate(cutting) if cuts), default=1)


def on_delivered(run: Activation, root: Agent, proposal: Proposal) -> None:
    is_a_turn = any(each.get("via") == "follow_up" for each in proposal.records)
    run.has_later_turn |= is_a_turn and root.rounds > 0
    root.steered |= any(each["via"] == "steer" and "text" in each for each in proposal.records)
    if not root.compacts and any("text" in each for each in proposal.records):
        root.is_measured = False  # `compact` has not seen these
