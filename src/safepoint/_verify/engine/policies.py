"""The `before_call` policies of the environment's agents."""

from collections.abc import Iterable, Iterator
from typing import Any

from safepoint._engine import inputs
from safepoint._verify.engine import events, process
from safepoint._verify.engine.scenario import Ruling, meaning
from safepoint._verify.engine.world import Job, World

POLICY_ERROR = RuntimeError("a policy raises")


def ruling(world: World, owners: Iterable[int], tool: str, arguments: str) -> Ruling:
    """Each sees the edits before it, and the first denial decides."""
    so_far = Ruling()
    for owner in owners:
        policy = world.role(owner).policy
        own = policy.get(meaning(so_far.arguments or arguments)) or policy.get(tool, Ruling())
        if own.denial is not None:
            return Ruling(own.denial)
        so_far = Ruling(None, own.ask or so_far.ask, own.arguments or so_far.arguments)
    return so_far._replace(arguments=None) if so_far.arguments == arguments else so_far


def ends(job: Job) -> Iterator[Any]:
    yield events.PoliciesAnswer(job)  # perhaps before an abort has reached them
    if job.aborted:
        yield from (events.GivesWay(job), events.GivesWay(job, True))


def answer(world: World, job: Job) -> None:
    agent, slot, call, owners = job.command
    said = ruling(world, owners, call.name, call.arguments)
    world.note(f"{call.id} was vetted as {call.arguments}")
    process.finish(world, job, inputs.Consulted(agent, slot, True, *said))


def give_way(world: World, job: Job, raises: bool) -> None:
    error = POLICY_ERROR if raises else None
    process.finish(
        world, job, inputs.Consulted(job.command.agent, job.command.slot, False, error=error)
    )


def fail(world: World, job: Job) -> None:
    process.note_error(world, POLICY_ERROR)
    give_way(world, job, raises=True)
