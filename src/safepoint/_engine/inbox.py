"""The owner's view of its inbox, and the delivery of messages into the history (Q1-Q3, O4, D3)."""

from collections.abc import Sequence

from safepoint._engine import recording, stopping, writes
from safepoint._engine.activation import Activation, Activity, Agent, Mail, Proposal, Purpose, Stage
from safepoint._engine.commands import DropLetter
from safepoint._engine.inputs import Inbox, Signalled, StopRequested
from safepoint._engine.requests import Mode, stop_request
from safepoint._errors import DamagedData
from safepoint._journal import records
from safepoint._journal.letters import read_body
from safepoint._journal.records import Record


def update(run: Activation, inbox: Inbox) -> list[StopRequested | Signalled]:
    """Take in the inbox as it now is, and return the requests in its new letters."""
    if inbox.stamp <= run.stamp:
        return []  # the watcher's news was overtaken by a write's
    try:
        bodies = {each.id: read_body(each) for each in inbox.letters if each.id not in run.letters}
    except DamagedData as error:
        stopping.fail(run, error)
        return []
    known, run.stamp, run.letters, run.queues = run.letters, inbox.stamp, {}, {}
    requests: list[StopRequested | Signalled] = []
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
        writes.has_to_wait(run, run.root)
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
    waiting = [run.letters[each] for each in run.queues[queue]]
    taken = waiting[: due([letter.cuts for letter in waiting], queue in root.rules.singly)]
    # A run that was moved to this store may have had a message which the store has never seen.
    new = [letter for letter in taken if letter.id not in run.state.delivered]
    bodies = {letter.id: read_body(letter) for letter in new}
    for body in bodies.values():
        recording.add_media(run, body.get("media", ()))
    messages = tuple(records.delivery(body, queue, letter_id) for letter_id, body in bodies.items())
    root.activity = Activity.PROPOSING
    writes.propose(run, Proposal(Purpose.DELIVER, messages, take=tuple(x.id for x in taken)))


def due(cutting: Sequence[bool], singly: bool) -> int:
    """How many messages leave the head of a queue, given which of them ask for a cut."""
    if not singly:
        return len(cutting)
    return max((position + 1 for position, cuts in enumerate(cutting) if cuts), default=1)


def on_delivered(root: Agent, proposal: Proposal) -> None:
    root.steered |= any(each["via"] == "steer" and "text" in each for each in proposal.records)
    if not root.compacts and any("text" in each for each in proposal.records):
        root.is_measured = False  # `compact` has not seen these
