"""Claims about runs that hosts serve: sending, stopping, crashing and being due."""

from typing import Any

from safepoint._engine import commands, serving
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import events, hosts, keeper, truth
from safepoint._verify.engine.claims.declaring import MODEL_BEGINS, claim, given, goal, situation
from safepoint._verify.engine.stored import Stored
from safepoint._verify.engine.world import World
from safepoint.machines import schedule


def _is_scheduled(world: World) -> bool:
    return schedule.is_due(keeper.served(world).schedule, world.wall)


@claim("V1", "each served step")
def no_run_is_stranded(world: World) -> bool | None:
    """At every instant, whoever dies next, a run is due if a send, an answer, a signal, a time,
    a crash or a hand-over has made it so and no person has stopped it since.
    """
    return given(truth.is_due(world), _is_scheduled(world))


@claim("V2", "each served step")
def due_only_with_cause(world: World) -> bool | None:
    """No other run is due: not one that is stopped or has failed, nor one whose message waits
    for an answer.
    """
    return given(not truth.is_due(world), not _is_scheduled(world))


@claim("V1", "each served step")
def wait_returns_exactly_at_rest(world: World) -> bool:
    """A run counts as at rest when it has no owner, and is neither due nor queued for a worker."""
    kept = keeper.served(world)
    is_queued = truth.is_due(world) if kept.agent is not None else world.status == "idle"
    is_at_rest = serving.is_at_rest(world.status or "", kept.token, kept.schedule, world.wall)
    return is_at_rest == (kept.token is None and not is_queued)


@claim("V2", "begin")
def host_resumes_no_stopped_run(world: World, begin: Record) -> bool | None:
    """No host's first write lands after a person's stop, though the host took the run before."""
    return given(truth.AS_A_HOST in world.facts, not (world.served and truth.of(world).is_stopped))


@claim("V1", "write lands")
def message_closes_what_is_open(world: World, batch: Batch) -> bool | None:
    """An opening delivers messages exactly if a send has found the run at rest or stopped, or has
    come after its question, or has outlasted its rounds.
    """
    if truth.AS_A_HOST not in world.facts or batch.status != "running":
        return None
    return bool(batch.take) == (
        truth.of(world).is_superseded and truth.WITHDRAWN not in world.facts
    )


@claim("V1", "write has landed")
def superseded_run_has_nothing_open(world: World, batch: Batch, before: Stored) -> bool | None:
    """That write closes each open call, at any depth."""
    return given(batch.status == "running" and batch.take, not any(world.stored.open_calls()))


@claim("V1", MODEL_BEGINS)
def withdrawn_message_starts_no_work(world: World, offer: commands.CallModel) -> bool | None:
    """A run that is due only for messages which have been withdrawn calls no model."""
    return given(truth.AS_A_HOST in world.facts, truth.WITHDRAWN not in world.facts)


@claim("V1", "is sent again")
def known_id_changes_nothing(world: World, before: Any) -> bool:
    """A message that is sent again makes no run due, and undoes no stop."""
    return bool(before == (world.served, world.status, world.inbox))


@claim("V1", "stopper looks")
def later_send_outranks_a_stop(world: World, goes_on: bool) -> bool:
    """A stop's sender sees it through, unless a send, an answer or a resume has come since."""
    return goes_on == truth.of(world).is_stopped


@claim("V2", "write begins")
def crash_loop_ends(world: World, batch: Batch) -> bool | None:
    """A host leaves a run failed exactly if it has crashed `max_attempts` times with no progress,
    and no message has taken the place of what it was doing.
    """
    if hosts.CRASHED not in world.facts or world.asked is None or "deposed" in world.facts:
        return None
    assert world.asked.max_attempts is not None
    is_spent = truth.of(world).crashes + 1 >= world.asked.max_attempts
    return (batch.status == "failed") == (is_spent and "prompted" not in world.facts)


@claim("V2", "openings have failed")
def last_try_alone_gives_up(world: World, is_outage: bool, verdicts: list[bool]) -> bool:
    """A host gives up at its `max_attempts`-th failure to open a run, and never in an outage."""
    return not any(verdicts[:-1]) and verdicts[-1] != is_outage


@claim("V2", "host gives up")
def only_a_due_run_is_given_up(world: World, fails_it: bool) -> bool:
    """A host that gives up fails the run exactly if that is still due."""
    return fails_it == truth.is_due(world)


@claim("V2", "worker has given up")
def given_up_run_leaves_the_queue(world: World, is_live: bool, was_due: bool) -> bool:
    """A run that a worker gives up is neither due nor left as idle. A live one goes on."""
    if is_live:
        return truth.is_due(world) == was_due
    is_left_idle = world.status == "idle" and keeper.served(world).errand is None
    return not (_is_scheduled(world) or is_left_idle)


@claim("V2", MODEL_BEGINS)
def sent_run_has_its_instructions(world: World, offer: commands.CallModel) -> bool | None:
    """A run that a send has made gets the agent's instructions, even after a host gave up on it."""
    wanted = world.role(0).rules.instructions
    if truth.AS_A_HOST not in world.facts or wanted is None:
        return None
    return world.check.forks.state(world.disk).root.instructions == wanted


@claim("O2", "former owner has moved")
def former_owner_changes_nothing(world: World, has_changed_the_run: bool) -> bool:
    """A host whose lease has run out can neither write, nor free the run of its new owner."""
    return not has_changed_the_run


@goal("V2", events.Resumes, events.AnswersAtRest, events.AwaitedSignalComes, events.WakeTimeComes)
def hosts_bring_the_run_to_rest(world: World) -> bool:
    """With no help from people, hosts work on a run until it is no longer due."""
    return world.served is not None and truth.is_due(world)


@situation("former owner has moved")
def two_hosts_after_a_send_a_stop_and_a_crash(
    world: World, has_changed_the_run: bool
) -> bool | None:
    kinds = {
        kind.__name__
        for kind in (events.SendsThroughHost, events.StopsThroughStore, events.Crashes)
    }
    return given(world.engine is not None and kinds <= world.lasting, True)
