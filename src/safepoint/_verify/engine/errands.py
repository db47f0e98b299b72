"""A process owns a served run for one write. A send or a stop may come before that lands."""

from safepoint._engine.inputs import Opening
from safepoint._engine.writes import Batch
from safepoint._verify.engine import keeper, store
from safepoint._verify.engine.served import Answerer, Answers, Errand
from safepoint._verify.engine.snapshots import Sealed
from safepoint._verify.engine.world import World


def begin(world: World, kind: str, batch: Batch, answers: Answers = ()) -> None:
    """The run has been acquired."""
    keeper.change(world, errand=Errand(kind, world.check.forks.keep_batch(batch), answers))


def finish(world: World) -> None:
    errand = keeper.served(world).errand
    assert errand is not None
    if store.declines(world, world.check.forks.batch(errand.batch)):
        world.check.shown.append("is declined")
        keeper.change(world, answerers=(*keeper.served(world).answerers, Answerer(errand.answers)))
    else:
        world.asked = Opening(answers=Sealed(errand.answers)) if errand.answers else None
        world.failed = frozenset({0} if errand.kind == "failure" else ())
        if errand.answers:
            world.judge("answers are saved", errand.answers)
        store.commit(world, errand.batch)
    keeper.change(world, errand=None)
    keeper.release(world)
    world.end_process()
