"""A run's managed loop (L1-L11): `loop`'s numbers, with the texts, ids, receipts and grants.

Events and `encode_event` are in `loop_events`; `State`, `snapshot` and `status` in `loop_state`.
Start from `initial` and call `step(state, event) -> (state, reply)`. The state comes back as the
same object exactly when nothing changed. Otherwise save `encode_event(event)`, in one write with
what the last column names, and on load fold the saved events with `replay`.

| Event | When | Reply | Saved with |
|---|---|---|---|
| `Activate` | First in each activation | None | |
| `Round` | Just before each model call | `Admission` | its `objective`, as a user message |
| `Answer` | On each final answer | None | the answer |
| `Command` | From the model, a supervisor or the host | `Verdict` | its `text`, as the result |
| `HostStop`, `Grant`, `Revoke` | When the host says so | None | |
| `Complete` | When the activation completes, and at no other end | None | the end |

After an `Answer`, `work_follows` says whether the loop wants another round. If a `Round` is not
admitted, the loop has ended: go on as after a final answer, so deliver a queued message or
complete. Only a `prompted` round is admitted after that, and the run is then an ordinary one.

A round is charged before its model call. If the activation ends before the reply is saved, the
next one's first `Round` says `again`, and takes over that charge: a crash costs the loop nothing.

`would_admit`, `snapshot` and `status` only look. `host_start` builds the host's own command. A
`ValueError` from `step` means that the host gave bad ceilings, a bad grant or no generation id.
"""

from typing import Any, NamedTuple

from safepoint.machines import loop
from safepoint.machines.loop import Effect, Phase, Refusal
from safepoint.machines.loop_events import (
    HOST,
    Action,
    Activate,
    Answer,
    Command,
    Event,
    Grant,
    HostStop,
    Request,
    Revoke,
    Round,
    Sender,
    check_ceilings,
    compact,
    decode_event,
    digest,
    is_uuid,
    request_fault,
    size,
)
from safepoint.machines.loop_state import (
    MAX_STATE_BYTES,
    Objective,
    Operation,
    Receipt,
    State,
    status,
    stored_size,
    validate,
)

__all__: list[str] = []

# Kept free of the state's bound, so that counters can grow and the first stop's receipt fits.
_RESERVED_BYTES = 1024

initial = State()


class Admission(NamedTuple):
    admitted: bool
    objective: str | None = None  # set if the round opened an iteration


class Verdict(NamedTuple):
    """The reply to a command: a receipt, a status, or a refusal."""

    document: dict[str, Any]
    refusal: Refusal | None = None

    @property
    def text(self) -> str:
        return compact(self.document)


_ADMITTED, _NOT_ADMITTED = Admission(True), Admission(False)


def step(state: State, event: Event) -> tuple[State, Any]:
    """The next state, and an `Admission` for a round, a `Verdict` for a command, or else None."""
    if isinstance(event, Round):
        return _round(state, event)
    if isinstance(event, Command):
        return _command(state, event)
    after = _note(state, event)
    return (state if after == state else after), None


def replay(state: State, document: Any) -> State:
    """Fold one saved event. A ValueError if it is malformed, or a command that does not apply."""
    event = decode_event(document)
    after, reply = step(state, event)
    if isinstance(event, Command) and after is state:
        why = reply.refusal or "it changes nothing"
        raise ValueError(f"a saved loop command ({event.request.action}) does not apply: {why}")
    return after


def would_admit(state: State, event: Round = Round()) -> bool:  # noqa: B008
    return _round(state, event)[1].admitted


def work_follows(state: State) -> bool:
    """Whether the loop goes on after the final answer that it was last told of (C9)."""
    return state.core.phase is Phase.RUNNING and would_admit(state)


def host_start(
    state: State,
    objective: str,
    *,
    max_iterations: int,
    max_total_rounds: int,
    operation_id: str,
    new_generation: str,
) -> Command:
    """The host's command to start a loop. Before the first round, it can have every round."""
    request = Request(
        Action.START,
        operation_id,
        expected_generation=state.generation,
        expected_revision=state.core.control,
        objective=objective,
        max_iterations=max_iterations,
        max_total_rounds=max_total_rounds,
    )
    return Command(request, HOST, new_generation)


def refused(refusal: Refusal, detail: str | None = None) -> Verdict:
    document = {"error": refusal.value, "applied": False}
    return Verdict(document | {"detail": detail} if detail else document, refusal)


def _round(state: State, event: Round) -> tuple[State, Admission]:
    if state.core.phase is not Phase.RUNNING:
        if state.halted and not event.prompted:
            return state, _NOT_ADMITTED
        return state._replace(spent=state.spent + 1, halted=False), _ADMITTED
    # One charge is taken over per activation, so that cut rounds cannot go on for ever.
    again = event.again and state.spent == 0
    core, effects = loop.step(state.core, loop.Round(state.host_stopped, again))
    if Effect.ADMIT not in effects:
        return _round(state._replace(core=core, halted=True), event)
    after = state._replace(core=core, spent=state.spent + 1)
    if Effect.OPEN not in effects:
        return after, _ADMITTED
    objective = state.waiting or state.objective
    assert objective is not None
    return after._replace(objective=objective, waiting=None), Admission(True, objective.text)


def _note(state: State, event: Event) -> State:
    if isinstance(event, Answer):
        core, _ = loop.step(state.core, loop.Answer(state.host_stopped))
        return state._replace(core=core, halted=state.halted or core.phase is not state.core.phase)
    if isinstance(event, Activate):
        return activate(state, event)
    if isinstance(event, HostStop):
        return state._replace(host_stopped=True)
    if isinstance(event, Grant):
        _check_grant(event, state.ceilings)
        return state._replace(grant=event, grant_expired=False)
    if isinstance(event, Revoke):
        return state._replace(grant=None, grant_expired=False)
    # A loop that could have no further round ends here, just as if it had asked for one.
    core = state.core
    if not would_admit(state):
        core, _ = loop.step(core, loop.Round(state.host_stopped))
    return state._replace(core=loop.step(core, loop.Complete())[0], halted=False)


def activate(state: State, event: Activate) -> State:
    if any(event):
        check_ceilings(*event)
    limits = event if any(event) else (state.core.max_iterations, state.core.max_rounds)
    core, _ = loop.step(state.core, loop.Resume(*limits))
    after = state._replace(
        core=core,
        ceilings=event,
        host_stopped=state.host_stopped and core.current,
        spent=0,
        grant_expired=state.grant is not None,
    )
    validate(after)
    return after


def _check_grant(grant: Grant, host: Activate) -> None:
    check_ceilings(grant.max_iterations, grant.max_total_rounds)
    if not is_uuid(grant.grant_id):
        raise ValueError(f"a grant's id must be a UUID, not {grant.grant_id!r}")
    if grant.max_iterations > host.max_iterations or grant.max_total_rounds > host.max_total_rounds:
        raise ValueError(
            "a grant's ceilings must be within the host's: "
            f"{host.max_iterations} iterations and {host.max_total_rounds} rounds"
        )


def _command(state: State, event: Command) -> tuple[State, Verdict]:
    """Judge a command in the order of L3, whoever sent it."""
    request = event.request
    if fault := request_fault(request):
        return state, refused(Refusal.INVALID, fault)
    if request.action is Action.STATUS:
        report = status(state, work_open=event.work_open, output_limit=event.output_limit)
        return state, Verdict(report)
    if event.plan_mode:
        return state, refused(Refusal.PLAN_MODE)
    if event.replayed_approval:
        return state, refused(Refusal.REPLAYED_APPROVAL)
    if (verdict := judge_repeat(state, event)) is not None:
        return state, verdict
    if state.host_stopped and request.action is not Action.STOP:
        return state, refused(Refusal.HOST_STOPPED)
    if event.work_open and request.action is Action.START:
        return state, refused(Refusal.WORK_OPEN)
    after = authorize(state, event) or _accept(state, event)
    if isinstance(after, Refusal):
        return state, refused(after)
    verdict = Verdict(after.operations[-1].receipt._asdict())
    if event.output_limit is not None and size(verdict.text) > event.output_limit:
        return state, refused(Refusal.OUTPUT_TOO_LARGE)
    validate(after)
    return after, verdict


def judge_repeat(state: State, event: Command) -> Verdict | None:
    for known in state.operations:
        if known.receipt.operation_id != event.request.operation_id:
            continue
        if not state.core.current:
            return refused(Refusal.NOT_CURRENT)
        if known.origin != event.origin or known.digest != digest(event.request):
            return refused(Refusal.CONFLICT)
        return Verdict(known.receipt._asdict())
    return None


def authorize(state: State, event: Command) -> Refusal | None:
    if event.origin.sender is not Sender.SUPERVISOR:
        return None
    grant = state.grant
    if grant is None or grant.grant_id != event.origin.grant_id:
        return Refusal.NOT_GRANTED
    if event.request.action not in grant.actions:
        return Refusal.NOT_GRANTED
    return Refusal.GRANT_EXPIRED if state.grant_expired else None


def _accept(state: State, event: Command) -> State | Refusal:
    request = event.request
    core, (effect,) = loop.step(state.core, _as_numbers(state, request))
    if isinstance(effect, Refusal):
        return effect
    granted = None
    if event.origin.sender is Sender.SUPERVISOR:
        assert state.grant is not None
        granted = (state.grant.max_iterations, state.grant.max_total_rounds)
        if core.max_iterations > granted[0] or core.max_rounds > granted[1]:
            return Refusal.OVER_GRANT
    named = None if request.objective is None else Objective(request.objective, event.origin)
    if request.action is Action.START:
        if not is_uuid(event.new_generation) or event.new_generation == state.generation:
            raise ValueError(f"a start needs a fresh UUID, not {event.new_generation!r}")
        after = state._replace(
            generation=event.new_generation,
            objective=named,
            waiting=None,
            operations=(),
            halted=False,
        )
    else:
        after = state._replace(waiting=(state.waiting or named) if core.waiting else None)
    assert request.operation_id is not None and after.generation is not None
    applied = core.applied == core.control
    receipt = Receipt(
        request.operation_id,
        after.generation,
        accepted_revision=core.control,
        applied_revision_at_acceptance=core.applied,
        objective_revision=core.objective + core.waiting,
        effective_iteration=None if applied else core.started + 1,
        applied=applied,
    )
    operation = Operation(digest(request), event.origin, receipt, granted)
    after = after._replace(core=core, operations=(*after.operations, operation))
    is_first_stop = core.stop_requested and not state.core.stop_requested
    if not is_first_stop and stored_size(after) > MAX_STATE_BYTES - _RESERVED_BYTES:
        return Refusal.STATE_TOO_LARGE
    return after


def _as_numbers(state: State, request: Request) -> loop.Command:
    core, revision = state.core, request.expected_revision
    assert revision is not None
    if request.action is Action.STOP:
        return loop.Stop(request.generation == state.generation, revision)
    iterations = core.max_iterations if request.max_iterations is None else request.max_iterations
    rounds = core.max_rounds if request.max_total_rounds is None else request.max_total_rounds
    if request.action is Action.START:
        same = request.expected_generation == state.generation
        return loop.Start(same, revision, iterations, rounds, state.spent, *state.ceilings)
    return loop.Update(
        request.generation == state.generation,
        revision,
        iterations,
        rounds,
        names_objective=request.objective is not None,
        objective_differs=state.objective is None or request.objective != state.objective.text,
    )
