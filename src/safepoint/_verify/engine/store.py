"""The store's side of the environment: its inbox, and what a write does once it lands."""

from safepoint._engine import outside
from safepoint._engine.inputs import Answer, Denial, Edited
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import contents, keeper, likeness, resumables, stored, truth
from safepoint._verify.engine.scenario import PERSONS_ANSWER, TOOLS
from safepoint._verify.engine.served import Answers
from safepoint._verify.engine.world import Inbox, Letter, World

TOKEN = 1
ANSWERED, ROOT_ANSWERED = "a letter's answers are saved", "so is one to the root"
LOST_AND_CANCELLED = "a cancel has found it lost"

_FACTS = {
    "host": "host",
    "loop": "loop",
    "ask": "question",
    "park": "wait",
    "result": "results",
    "finish": "finish",
}


def set_letters(world: World, letters: list[Letter]) -> None:
    if tuple(letters) != world.inbox.letters:
        stamp = 0 if world.engine is None else world.inbox.stamp + 1
        world.inbox = Inbox(stamp, tuple(letters))


def post(world: World, letter: Letter) -> None:
    if world.served is None:
        set_letters(world, [*world.inbox.letters, letter])
    else:
        keeper.post(world, letter)


def withdraw(world: World, letter_id: str) -> None:
    if world.served is None:
        set_letters(world, [each for each in world.inbox.letters if each.id != letter_id])
    else:
        keeper.withdraw(world, letter_id)


def declines(world: World, batch: Batch) -> bool:
    if world.served is not None:
        return keeper.try_append(world, batch) is None
    waiting = {letter.id for letter in world.inbox.letters}
    left = [letter for letter in world.messages_in(world.inbox) if letter.id not in batch.take]
    return not waiting.issuperset(batch.take) or (batch.must_drain and bool(left))


def commit(world: World, number: int) -> None:
    """Apply a write that the store accepts."""
    forks, before = world.check.forks, world.stored
    batch = forks.batch(number)
    world.check.shown.append(f"saves {', '.join(record['k'] for record in batch.records)}")
    world.judge("write lands", batch)
    if world.asked is not None:
        _note_answers(world, dict(world.asked.answers or {}))
        world.messages += world.asked.prompt is not None and not world.asked.is_start
        world.asked = None
        if any(record["k"] == "loop" for record in batch.records):
            world.note("loop from the start")
    read_all(world, number)
    world.journal += (number,) if world.check.scenario.keeps_journal else ()
    if batch.status is not None:
        world.lasting -= {LOST_AND_CANCELLED}
    if world.served is None:
        world.status = batch.status or world.status
        set_letters(world, [each for each in world.inbox.letters if each.id not in batch.take])
    else:
        keeper.append(world, batch)
        truth.note_write(world, batch)
    world.judge("write has landed", batch, before)
    if world.caller is not None:
        _answer_caller(world, batch, *world.caller)


def read_all(world: World, number: int) -> None:
    for record in world.check.forks.batch(number).records:
        world.judge(record["k"], record)
        if record["k"] == "receipt":
            _hand_over_receipt(world, record)
        read(world, record)
        if world.served is not None:
            truth.note_record(world, record)
    world.disk = world.check.forks.fold(world.disk, number)


def answers_for(world: World, receipt: Record) -> Answers:
    return next(x.answers for x in keeper.served(world).answerers if x.letter == receipt["id"])


def answers_in(world: World, batch: Batch) -> dict[str, Answer]:
    """Those that this write says it has taken from letters."""
    taken = [r for r in batch.records if r["k"] == "receipt" and "refused" not in r]
    return {id: answer for receipt in taken for id, answer in answers_for(world, receipt)}


def _hand_over_receipt(world: World, receipt: Record) -> None:
    """Its sender returns, or raises."""
    answers, waiting = answers_for(world, receipt), keeper.served(world).answerers
    others = tuple(each for each in waiting if each.letter != receipt["id"])
    keeper.change(world, answerers=others)
    if "refused" not in receipt:
        _note_answers(world, dict(answers))
    world.note(ANSWERED)
    for number, call in world.stored.questions():
        if call.question is not None and call.question[0] in dict(answers):
            world.note(f"{call.id} is answered")
            world.note(ANSWERED if number else ROOT_ANSWERED)


def _note_answers(world: World, answers: dict[str, Answer]) -> None:
    """They are being saved, so what people have said now counts."""
    if True in answers.values():
        world.note("said yes")
    for number, call in world.stored.questions():
        assert call.question is not None
        (question_id, kind), deed = call.question, world.deed(number, call)
        if call.name in TOOLS and (answer := answers.get(question_id)) is not None:
            world.set_deed(
                deed._replace(
                    permits=deed.permits + (answer is True and kind != "approval"),
                    approved=deed.approved or answer is True or isinstance(answer, Edited),
                    denied=answer is False or isinstance(answer, Denial),
                    answered=deed.answered or answer == PERSONS_ANSWER,
                )
            )


def read(world: World, record: Record) -> None:
    fact = _FACTS.get(record["k"])
    world.facts |= {fact} if fact else set()
    _update_deeds(world, record)
    _update_coming(world, record)
    _update_resumables(world, record)
    world.stored = stored.after(world.stored, record)


def _update_coming(world: World, record: Record) -> None:
    kind, number = record["k"], record.get("n", 0)
    if kind in ("reply", "summary"):
        world.set_coming(number, world.coming(number)._replace(bill=None))
    elif kind in ("user", "custom") and "text" in record:
        world.set_coming(number, world.coming(number)._replace(is_compacted=False))


def _update_resumables(world: World, record: Record) -> None:
    if record["k"] == "signal":
        world.resumables = resumables.with_signal(world.resumables, record)
        world.sending = tuple(each for each in world.sending if each != record["id"])
    elif record["k"] in ("step", "await", "wake", "start"):
        call = world.stored.call_of(record)
        key = world.deed(record.get("n", 0), call).key
        world.resumables = resumables.after(world.resumables, key, call, record)
        if record["k"] == "step":
            _note_mark(world, record["event"], f"{call.id} {record['name']}")


def _note_mark(world: World, event: str, name: str) -> None:
    if world.checkpoint is not None and event in ("start", "withdraw"):
        since = list(world.checkpoint.marks_since)
        if event == "start":
            since.append(name)
        elif name in since:
            since.remove(name)
        world.checkpoint = world.checkpoint._replace(marks_since=tuple(since))


def _update_deeds(world: World, record: Record) -> None:
    kind, number = record["k"], record.get("n", 0)
    if kind == "history":
        contents.note_import(world)
    if kind == "child_end" and record["status"] != "completed":
        beneath = world.stored.subtree(number)
        for deed in world.deeds:
            if deed.agent in beneath and deed.marks and not TOOLS[deed.tool].rules.read_only:
                world.set_deed(deed._replace(hidden=True))
    if kind in ("ask", "answer", "policy"):
        _note_offer(world, record)
    if kind not in ("start", "withdraw", "result"):
        return
    call = world.stored.call_of(record)
    if call.name not in TOOLS:
        return
    deed = world.deed(number, call)
    if not TOOLS[call.name].rules.read_only:
        _note_mark(world, kind, call.id)
    if kind == "start":
        key = record.get("key") or deed.key or call.key
        source = world.role(number).rules.tools[call.name].source
        deed = deed._replace(arguments=call.arguments, earlier=call.earlier, source=source)
        world.set_deed(deed._replace(marks=deed.marks + 1, key=key, is_void=False))
    elif kind == "withdraw":
        world.set_deed(deed._replace(marks=deed.marks - 1))
    elif record.get("outcome") == "unknown":
        world.set_deed(deed._replace(hidden=True))
    elif "outcome" not in record:
        for first in [each for each in world.deeds if each.hidden and each.key == deed.key]:
            world.set_deed(first._replace(hidden=False))
    elif deed.marks:
        world.set_deed(deed._replace(is_void=True))


def _note_offer(world: World, record: Record) -> None:
    number, call = record.get("n", 0), world.stored.call_of(record)
    deed = world.deed(number, call)
    if record.get("kind") == "repeat":
        world.set_deed(deed._replace(offered=tuple(likeness.first_keys(world, number, call))))
    elif "arguments" in record and deed.offered:
        world.set_deed(deed._replace(offered=()))


def _answer_caller(world: World, batch: Batch, agent: int, owner_lives: bool) -> None:
    """A process that has sent a cancel reads what has been written since."""
    child = world.check.forks.state(world.disk).conversations[agent] if agent else None
    end, is_anothers = outside.find_answer(batch.records, TOKEN, lambda r: outside.ends(child, r))
    if end is not None or is_anothers:
        world.judge("caller is answered", agent, owner_lives, end, outside.outcome(end))
        world.caller = None
