"""Makes the records of a checkpoint from before one of a run's messages (M5, K4).

It is the journal up to that message, and then what a rewind to there would add. So whatever may
have acted since is guarded in the checkpoint itself, also if that is forked or moved.
"""

import hashlib

from safepoint._engine import ledger, restoring
from safepoint._engine.inputs import Now
from safepoint._engine.state import ROOT, State
from safepoint._errors import Refused
from safepoint._journal.records import Record
from safepoint._journal.transcript import Transcript


def before(life: list[Record], index: int, run_id: str) -> list[Record]:
    present = ledger.read(life, f"run {run_id!r}")
    count = len(present.transcript.root.all_messages())
    if not -count <= index < count:
        raise Refused(f"run {run_id!r} has {count} messages, so none has the index {index}")
    saved = up_to(life, index % count)
    wall = max(record.get("t", 0) for record in life)
    salt = hashlib.sha256(f"{present.state.salt} {len(saved)} {len(life)}".encode()).hexdigest()
    draft = restoring.Draft(saved, Now(wall, 0), salt[:32])
    attempts = restoring.attempts_in(life)
    earlier = [each for each in attempts if each.position < len(saved)]
    restoring.carry_over(draft, present.state, attempts[len(earlier) :], earlier, [])
    return [*saved, *draft.run.queued.records]


def up_to(life: list[Record], index: int) -> list[Record]:
    """The records before the first that makes this message, or a later result of its batch."""
    so_far = ledger.Ledger(State(), Transcript())
    messages, position = so_far.transcript.root.messages, 0
    while True:
        count, record = len(messages), life[position]
        so_far.apply(record)
        if record["k"] == "history" and len(messages) > index:
            return [*life[:position], _imported_before(record, index)]
        is_a_result = record["k"] == "result" and record.get("n", ROOT) == ROOT
        if count + record["i"] >= index if is_a_result else len(messages) > index:
            return life[: _start_of_its_act(life, position)]
        position += 1


def _start_of_its_act(life: list[Record], position: int) -> int:
    """Some records may not be left without the one that follows them."""
    made, earlier = life[position], position - 1
    if made["k"] == "result":
        while life[earlier]["k"] in ("user", "instructions") and "n" in life[earlier]:
            earlier -= 1  # the task of a background child that this call has started
        is_its_act = life[earlier]["k"] in ("child", "plan", "loop") and "settled" in made
        return earlier if is_its_act else position
    while life[earlier]["k"] == "media" or _opens_a_round(life[earlier]):
        earlier -= 1
    return earlier + 1


def _opens_a_round(record: Record) -> bool:
    return bool(record["k"] == "loop" and record["event"]["op"] == "round")


def _imported_before(record: Record, index: int) -> Record:
    """An imported call cannot be left open, so a cut among its results takes the call too."""
    messages = record["messages"]
    while messages[index]["role"] == "tool":
        index -= 1
    return record | {"messages": messages[:index]}
