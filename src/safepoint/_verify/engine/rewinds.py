"""Takes a checkpoint from before one of a run's messages, and goes back to it."""

from safepoint._engine import ledger, restoring, rewinding
from safepoint._engine.writes import Batch
from safepoint._errors import Refused
from safepoint._journal.records import Record
from safepoint._messages import Message
from safepoint._verify.engine import people, store
from safepoint._verify.engine.world import Checkpoint, World


def _life(world: World) -> list[Record]:
    return restoring.lives_of(people.records_of(world, world.journal))[-1]


def _messages(records: list[Record]) -> list[Message]:
    return ledger.read(records, "the run").transcript.root.all_messages()


def indexes(world: World) -> range:
    """Of every message, and one too many."""
    return range(len(_messages(_life(world))) + 1)


def go_back(world: World, how: str, index: int) -> None:
    life = _life(world)
    try:
        saved = rewinding.before(life, index, "r")
    except Refused:
        world.judge("checkpoint is taken", index, _messages(life), None)
        return
    world.judge("checkpoint is taken", index, _messages(life), _messages(saved))
    then = World(0, 0, check=world.check)
    for record in saved:
        store.read(then, record)
    hidden = {deed[:2]: deed.hidden for deed in then.deeds}
    deeds = tuple(x._replace(hidden=hidden[x[:2]]) for x in world.deeds if x[:2] in hidden)
    journal = (world.check.forks.keep_batch(Batch(saved, 0)),)
    waiting = tuple(world.messages_in(world.inbox))
    world.checkpoint = Checkpoint(
        journal, then.stored, waiting, deeds, world.messages, before=index
    )
    people.restore(world, how)
