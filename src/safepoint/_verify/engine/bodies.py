"""The bodies of resumable tools, which take steps and wait, and the timeouts of all calls."""

from collections.abc import Iterator
from typing import Any

from safepoint._engine import commands, inputs
from safepoint._engine.commands import Timer, Verdict
from safepoint._engine.requests import SAFE_POINTS, StopRequest
from safepoint._verify.engine import events, process
from safepoint._verify.engine.scenario import TOOLS, Await, Do, Ending
from safepoint._verify.engine.world import Job, Task, World

JOBS = ("Task", "RunStep", "AnswerBody")
"""The kinds of pending job that a body carries out."""

VALUE, ERROR = '"a value"', '"an error"'
_UNDER_WAY = ("asking", "stepping", "ending its step")
_STEP_FACTS: dict[Ending, dict[str, Any]] = {
    Ending.RETURNS: {"value": VALUE},
    Ending.RAISES: {"error": ERROR, "failed": True},
}


# Timeouts


def is_a_timeout(world: World, timer: Timer) -> bool:
    if timer.slot is None or timer.slot == commands.BACKOFF:
        return False
    return world.stored.conversations[timer.agent].calls[timer.slot].name != "wait"


def time_out(world: World, timer: Timer) -> None:
    assert timer.slot is not None
    world.timers = tuple(each for each in world.timers if each[0] != timer)
    if (job := job_at(world, *timer)) is None:
        process.note_request(world, _child_at(world, timer), StopRequest(SAFE_POINTS, 0, True))
    elif not job.aborted:
        world.running = tuple(x._replace(overdue=True) if x == job else x for x in world.running)
    process.tell(world, inputs.TimerFired(timer))


def _child_at(world: World, timer: Timer) -> int:
    """The record that starts it may not be saved yet."""
    assert world.engine is not None and timer.slot is not None
    state = world.check.forks.state(world.check.forks.live_state(world.engine))
    child = state.conversations[timer.agent].calls[timer.slot].child
    assert child is not None
    return child


# Resumable bodies


def is_resumable(job: Job) -> bool:
    return job.kind == "RunTool" and bool(TOOLS[job.command.call.name].tasks)


def job_at(world: World, agent: int, slot: int | None) -> Job | None:
    tools = (job for job in world.running if job.kind == "RunTool")
    return next((job for job in tools if job.command[:2] == (agent, slot)), None)


def body_of(world: World, place: Any) -> Job:
    job = job_at(world, place.agent, place.slot)
    assert job is not None, "the body is over"
    return job


def _moves(world: World, task: Task) -> tuple[Do | Await, ...]:
    return TOOLS[body_of(world, task).command.call.name].tasks[task.number]


def move_of(world: World, task: Task) -> Do | Await:
    return _moves(world, task)[task.position]


def _tasks_of(world: World, place: Any) -> list[Task]:
    return [task for task in world.tasks if task[:2] == place[:2]]


def asker(world: World, answer: commands.AnswerBody | commands.RunStep) -> Task:
    tasks = (task for task in _tasks_of(world, answer) if task.phase in _UNDER_WAY)
    return next(task for task in tasks if move_of(world, task).name == answer.name)


def _put(world: World, task: Task) -> None:
    others = [each for each in world.tasks if each[:3] != task[:3]]
    world.tasks = tuple(sorted([*others, task]))


def ends(world: World, job: Job) -> Iterator[Any]:
    """What may end the body, or one of its steps."""
    tasks = _tasks_of(world, job.command)
    for task in tasks:
        if task.phase == "stepping":
            move = move_of(world, task)
            assert isinstance(move, Do)
            is_first = f"{job.command.key} {move.name} has ended" not in world.lasting
            endings = move.first_endings if is_first else (Ending.RETURNS,)
            yield from (events.StepEnds(task, ending) for ending in endings)
    if job.aborted:
        yield events.GivesWay(job)
        if any(task.phase in ("stepping", "parked") for task in tasks):
            yield events.GivesWay(job, True)


def go_on(world: World, job: Job) -> None:
    world.pending = tuple(each for each in world.pending if each != job)
    if job.kind == "Task":
        _ask(world, job.command)
    elif job.kind == "RunStep":
        _begin_step(world, job.command)
    else:
        _hear(world, job.command)


def _ask(world: World, task: Task) -> None:
    if task.position == len(_moves(world, task)):
        _end_task(world, task, "returned")
        return
    _put(world, task._replace(phase="asking"))
    match move_of(world, task):
        case Do(name, _, repeatable):
            process.tell(world, inputs.StepAsked(task.agent, task.slot, name, repeatable))
        case Await(name, signal, seconds):
            process.tell(world, inputs.WaitAsked(task.agent, task.slot, name, signal, seconds))


def _begin_step(world: World, offer: commands.RunStep) -> None:
    assert world.engine is not None
    task = asker(world, offer)
    world.engine, begins, given = world.check.forks.begin(world.engine, offer, world.now)
    if begins:
        world.check.shown.append(f"step {offer.name} begins")
        world.judge("RunStep begins", offer)
        step = world.resumables.step(body_of(world, offer).command.key, offer.name)
        world.resumables = world.resumables.with_step(step._replace(is_spent=True))
        _put(world, task._replace(phase="stepping"))
    process.perform(world, given)
    if not begins:
        _end_task(world, task, "stopped")


def end_step(world: World, task: Task, ending: Ending) -> None:
    move, job = move_of(world, task), body_of(world, task)
    assert isinstance(move, Do)
    if len(move.first_endings) > 1:
        world.lasting |= {f"{job.command.key} {move.name} has ended"}
    facts = {} if job.aborted and ending is Ending.RAISES else _STEP_FACTS.get(ending, {})
    _put(world, task._replace(phase="ending its step"))
    process.tell(world, inputs.StepEnded(task.agent, task.slot, move.name, **facts))


def _hear(world: World, answer: commands.AnswerBody) -> None:
    task = asker(world, answer)
    move = move_of(world, task)
    if answer.verdict in (Verdict.PARK, Verdict.STOP):
        _end_task(world, task, "parked" if answer.verdict is Verdict.PARK else "stopped")
    elif (answer.verdict is Verdict.SAVED and answer.error is None) or (
        isinstance(move, Do) and move.is_caught
    ):
        _ask(world, task._replace(position=task.position + 1))
    else:
        _end_task(world, task, "raised" if answer.error else "cannot tell")


def _end_task(world: World, task: Task, how: str) -> None:
    _put(world, task._replace(phase=how))
    job = body_of(world, task)
    phases = [each.phase for each in _tasks_of(world, task)]
    if len(phases) < len(TOOLS[job.command.call.name].tasks) or set(phases) & set(_UNDER_WAY):
        return
    if "stopped" in phases or (job.aborted and {"raised", "cannot tell"} & set(phases)):
        _end_body(world, job, Ending.IS_CUT, stopped="stopped" in phases)
    elif "cannot tell" in phases:
        _end_body(world, job, Ending.CANNOT_TELL)
    elif "raised" in phases:
        _end_body(world, job, Ending.BREAKS_OFF)
    elif "parked" in phases:
        _end_body(world, job, Ending.PARKS, unwinds_question=True)
    else:
        _end_body(world, job, Ending.RETURNS)


def give_way(world: World, job: Job, leaves_its_steps: bool) -> None:
    """A step that runs is cancelled too, unless it is in a task that outlives the body."""
    tasks = _tasks_of(world, job.command)
    if leaves_its_steps and any(task.phase == "parked" for task in tasks):
        _end_body(world, job, Ending.PARKS, unwinds_question=True)
        return
    for task in tasks:
        if task.phase == "stepping" and not leaves_its_steps:
            end_step(world, task, Ending.IS_CUT)
    _end_body(world, job, Ending.IS_CUT)


def _end_body(world: World, job: Job, ending: Ending, **facts: Any) -> None:
    place = job.command[:2]
    parked = [task for task in _tasks_of(world, place) if task.phase == "parked"]
    awaits = tuple(move_of(world, task).name for task in parked)
    world.tasks = tuple(task for task in world.tasks if task[:2] != place)
    world.pending = tuple(x for x in world.pending if x.kind not in JOBS or x.command[:2] != place)
    process.on_tool_end(world, job, ending, awaits=awaits, **facts)
