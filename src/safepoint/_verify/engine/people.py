"""What people and other processes do to a run: resume it, stop it, write to it, and restore it."""

from collections.abc import Iterator
from itertools import product

from safepoint._engine import inputs, opening, outside, restoring
from safepoint._engine.inputs import Denial, Edited, Opening
from safepoint._engine.outside import Route
from safepoint._engine.writes import Batch
from safepoint._errors import Refused
from safepoint._journal import letters, records
from safepoint._journal.records import Record
from safepoint._verify.engine import (
    contents,
    events,
    keeper,
    process,
    signals,
    store,
    stored,
    truth,
)
from safepoint._verify.engine.scenario import (
    APPROVAL_SECONDS,
    INVALID,
    OTHER_MODEL,
    PERSONS_ANSWER,
    TOOLS,
    Ending,
    order,
)
from safepoint._verify.engine.served import Answers
from safepoint._verify.engine.snapshots import Sealed
from safepoint._verify.engine.stored import Call
from safepoint._verify.engine.world import Checkpoint, Deed, Job, Letter, World
from safepoint.machines import loop_events

GRANT = "00000000-0000-4000-8000-000000000001"
OPERATION = "00000000-0000-4000-8000-000000000002"
GARBLED_COMMAND = letters.loop_command(["stop"], GRANT)  # type: ignore[arg-type]

_HOST_CHANGES: dict[str, inputs.HostChange | None] = {
    "save": None,
    "set state": inputs.SetState(Sealed(records.host({}, None))),
    "stop loop": inputs.StopLoop(),
    "grant": inputs.GrantLoop(GRANT, ("stop",), None, None),
    "bad grant": inputs.GrantLoop(GRANT, ("stop",), loop_events.MAX_ITERATIONS, None),
    "revoke": inputs.RevokeGrant(),
}


# Resuming


def has_expired(world: World, call: Call) -> bool:
    return call.expires is not None and world.wall >= call.expires


def may_be_edited(world: World, number: int, call: Call) -> bool:
    return call.name in TOOLS and not (call.is_edited or world.deed(number, call).marks)


def ways_to_answer(world: World) -> Iterator[Answers]:
    return product(*choices_of_answers(world))


def choices_of_answers(world: World) -> list[list[tuple[str, inputs.Answer]]]:
    """For each open question that has not expired."""
    choices = []
    for number, call in world.stored.questions():
        assert call.question is not None
        question_id, kind = call.question
        edits = world.check.scenario.edits
        options: list[inputs.Answer] = [True]
        if (
            kind == "unknown"
            and TOOLS[call.name].rules.timeout
            and world.deed(number, call).permits
        ):
            options = []  # it might time out for ever
        if world.check.scenario.refuses:
            options.append(Denial("Not now.") if edits else False)
        if kind in ("approval", "repeat") and may_be_edited(world, number, call):
            options += map(Edited, edits)
        if kind == "ask" or not has_expired(world, call):
            options = (
                [PERSONS_ANSWER]
                if kind == "ask"
                else options + [PERSONS_ANSWER] * (kind == "unknown")
            )
            choices.append([(question_id, option) for option in options])
    return choices


def resume(world: World, answers: Answers) -> None:
    if world.status is None:
        start = world.check.scenario.start
        open_run(world, start._replace(data=start.data and Sealed(start.data)))
    elif world.stored.conversations[0].model == OTHER_MODEL.name:
        open_run(world, Opening(answers=Sealed(answers), model=OTHER_MODEL), "another model")
    else:
        open_run(world, Opening(answers=Sealed(answers)))


def prompt(world: World, event: events.Prompts) -> None:
    asked = contents.PROMPT_WITH_PICTURE if event.with_picture else Opening(prompt="Go on.")
    open_run(world, asked._replace(iterations=event.iterations))


def otherwise(world: World, how: str) -> None:
    """Resume with another agent of the scenario, with another model, or with wrong answers."""
    asking = [call for _, call in world.stored.questions()]
    questions = [call.question for call in asking if call.question is not None]
    wrong: dict[str, Answers] = {
        "an unknown answer": (("q0", True),),
        "answers of the wrong kind": tuple((id, kind == "ask" or "Yes.") for id, kind in questions),
        "approvals however late": tuple((id, True) for id, kind in questions if kind != "ask"),
        "answers and a prompt": tuple((id, False) for id, _ in questions),
        "invalid edits": tuple((id, Edited(order(INVALID), "no")) for id, _ in questions),
        "edits whatever is asked": tuple((id, Edited(order(9))) for id, _ in questions),
        "denials whatever is asked": tuple((id, Denial("")) for id, _ in questions),
    }
    asked = Opening(
        answers=Sealed(wrong.get(how, ())),
        prompt="Go on." if how == "answers and a prompt" else None,
        model=OTHER_MODEL if how == "another model" else None,
        instructions="Be brief." if how == "another model" else None,
        only_if_due=how == "as a worker",
        requeues=how == "as a worker",
    )
    open_run(world, asked, how)


def open_run(world: World, asked: Opening, how: str = "") -> None:
    scenario = world.check.scenario
    world.engine = world.check.forks.new_engine(scenario.variants.get(how, scenario.root.rules))
    world.facts = frozenset(
        {how} - {""} | ({"prompted"} if asked.prompt and not asked.is_start else set())
    )
    rows = enumerate(world.stored.conversations)
    world.turns = tuple((number, each.turn) for number, each in rows if each.turn is not None)
    world.calls_at_start = ()
    if any(world.role(n).cap is not None for n in range(len(world.stored.conversations))):
        world.calls_at_start = tuple(
            x.model_calls + x.summaries for x in world.stored.conversations
        )
    if any(call.wait for _, call in world.stored.open_calls()):
        world.wall += world.wall == 0  # so that a lease which began again would be a later one
    process.tell(world, inputs.CallbackAdded())
    token = store.TOKEN + (world.caller is not None)
    state, status = world.disk, world.status or ""
    opened = inputs.Open(asked, state, status, world.inbox, token, "0")  # type: ignore[arg-type]
    if world.served is not None:
        world.facts |= {"prompted"} if truth.of(world).is_superseded else set()
        if asked.answers and (truth.of(world).is_superseded or truth.has_unsettled_message(world)):
            world.note("answers come too late")
        token = keeper.acquire(world, create=asked.is_start)
        opened = opened._replace(token=token, schedule=world.served.schedule)
    world.pending = (Job("Open", opened),)
    world.asked = asked


def enqueue(world: World) -> None:
    asked = Opening(is_start=world.status is None, prompt="Go on.")
    state = world.check.forks.state(world.disk)
    queued, status = opening.queue(state, asked, world.now, "0")
    world.messages += 1
    world.note("prompted")
    store.commit(world, world.check.forks.keep_batch(Batch(queued, 0, status)))
    world.judge("is enqueued")
    world.end_process()


# Stopping


def stop(world: World, event: events.Stops) -> None:
    request, agent, remotely = event
    if not remotely:
        process.note_request(world, agent, request)
        world.handles |= {agent}
        process.tell(world, inputs.StopRequested(agent, request))
        return
    assert world.status is not None
    conversation = world.check.forks.state(world.disk).conversations[agent]
    owner = None if world.engine is None or "released" in world.facts else store.TOKEN
    route = outside.route(world.status, owner, request, conversation if agent else None)
    world.judge("cancel is routed", route, event, owner is not None)
    if route is Route.DEQUEUE and owner is None:
        world.status = "cancelled"
    elif route in (Route.END_WAIT, Route.END_LOST) and owner is None:
        signals.cancel_at_rest(world)
    elif route is Route.POST:
        body = outside.cancel_letter(request, conversation.address)
        world.caller = world.caller or (agent, True)
        post(world, Letter(f"c{world.budget}", "control", body, request=(agent, request)), False)


def lose_ownership(world: World, told: bool) -> None:
    world.note("deposed")
    if told:
        if world.stored.end is not None:
            world.note("late error")
        process.note_error(world, process.OWNERSHIP_LOST)
        process.tell(world, inputs.OwnerChanged(process.OWNERSHIP_LOST))


def crash(world: World) -> None:
    for job in world.running:
        if job.kind == "RunTool":
            deed = world.deed(job.command.agent, job.command.call)
            world.set_deed(deed._replace(ending=Ending.IS_CUT))
    world.threads = frozenset()
    if world.served is not None:
        keeper.run_out_lease(world)
    world.end_process()


def make_unreadable(world: World, job: Job) -> None:
    world.pending = tuple(each for each in world.pending if each != job)
    world.note("unwritable")
    if job.kind == "Open":
        process.note_error(world, process.STORE_ERROR)
        process.tell(world, inputs.Failed(process.STORE_ERROR))
    else:
        process.tell(world, inputs.Found(None))


# Letters, and the host


def send(world: World, event: events.Sends) -> None:
    letter_id = f"m{world.messages}"
    world.messages += 1
    if event.body == "garbled":
        body = GARBLED_COMMAND
    elif event.body == "picture":
        body = letters.message(contents.LETTER_WITH_PICTURE, event.cuts)
    elif event.queue == "control":
        loop = world.check.forks.state(world.disk).loop
        assert loop is not None
        target = {"generation": loop.generation, "expected_revision": loop.core.control}
        body = letters.loop_command(
            {"action": event.body, "operation_id": OPERATION, **target}, GRANT
        )
    else:
        fields = {"type": "Note", "data": 1} if event.body == "custom" else {"text": letter_id}
        body = b"" if event.body == "damaged" else letters.message(fields, event.cuts)
    if event.body == "seen before":
        letter_id = min(world.stored.delivered)
    post(world, Letter(letter_id, event.queue, body, event.cuts), event.heard_late)


def post(world: World, letter: Letter, heard_late: bool) -> None:
    store.post(world, letter)
    process.announce(world, heard_late)


def withdraw(world: World, heard_late: bool) -> None:
    store.withdraw(world, world.inbox.letters[0].id)
    process.announce(world, heard_late)


def ask_as_host(world: World, what: str) -> None:
    process.tell_of_data(world)
    world.tickets |= {what}
    world.lasting |= {"loop stopped"} if what == "stop loop" else set()
    process.tell(world, inputs.HostAsked(what, _HOST_CHANGES[what]))


def let_time_pass(world: World) -> None:
    world.wall += APPROVAL_SECONDS * 1000


# Checkpoints


def take_checkpoint(world: World) -> None:
    waiting = tuple(world.messages_in(world.inbox))
    held = (world.journal, world.stored, waiting, world.deeds, world.messages)
    world.checkpoint = Checkpoint(*held, resumables=world.resumables)


def records_of(world: World, journal: tuple[int, ...]) -> list[Record]:
    return [record for batch in journal for record in world.check.forks.batch(batch).records]


def restore(world: World, how: str) -> None:
    checkpoint, forks = world.checkpoint, world.check.forks
    assert checkpoint is not None
    saved = restoring.lives_of(records_of(world, checkpoint.journal))[-1]
    draft = restoring.Draft(saved, world.now, str(world.restores + 1))
    kept, waiting = [x.id for x in checkpoint.letters], [x.id for x in world.inbox.letters]
    try:
        restoring.check_not_empty(draft)
        if how == "fork":
            restoring.fork(draft)
        else:
            restoring.replace(draft, "r", records_of(world, world.journal), kept, how == "rewind")
            restoring.check_waiting(draft, "r", waiting, kept, how == "rewind")
    except Refused:
        world.judge("restore is decided", how, False)
        return
    world.judge("restore is decided", how, True)
    before = world.stored
    world.stored, world.restores = checkpoint.stored, world.restores + 1
    if how == "fork" and checkpoint.before is None:
        world.deeds, world.resumables = checkpoint.deeds, checkpoint.resumables
    else:
        world.deeds = _rewound(world, checkpoint)
    for record in draft.run.queued.records:
        if how == "fork":
            store.read(world, record)
        else:  # its marks stand for attempts that the deeds already hold
            world.stored = stored.after(world.stored, record)
    number = forks.keep_batch(Batch(draft.all_records(), 0))
    world.disk = forks.fold(world.disk, number)
    world.journal = (number,) if how == "fork" else (*world.journal, number)
    world.status, world.checkpoint = draft.run.state.status.value, None
    store.set_letters(world, list(checkpoint.letters))
    world.judge("is restored", how, before)


def _rewound(world: World, checkpoint: Checkpoint) -> tuple[Deed, ...]:
    """Whatever has begun since the checkpoint has left the history, and not the world."""
    then = {deed[:2]: deed for deed in checkpoint.deeds}
    still_open = {(call.id, number) for number, call in checkpoint.stored.open_calls()}
    deeds = []
    for deed in world.deeds:
        old = then.get(deed[:2])
        if deed[:2] in still_open:
            marks = max(deed.marks, old.marks if old else 0)
            deeds.append(deed._replace(marks=marks, ending=Ending.IS_CUT, hidden=False))
        else:
            may_have_acted = deed.marks > 0 and not TOOLS[deed.tool].rules.read_only
            deeds.append(old or deed._replace(hidden=may_have_acted, agent=0))
    return tuple(deeds)
