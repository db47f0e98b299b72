"""Records a person's answers to a run's open questions (A2, A3, E3, H3, R3)."""

from safepoint._engine import recording, wording
from safepoint._engine.activation import Recorder
from safepoint._engine.inputs import Answer, Answers, Denial, Edited
from safepoint._engine.state import Call, Conversation, Question
from safepoint._errors import NotOpen, Refused
from safepoint._journal import records
from safepoint.machines import call as machine
from safepoint.machines.call import Outcome, QuestionKind


def take_all(run: Recorder, answers: Answers) -> None:
    """Raises `Refused` at the first bad one, and the caller then saves nothing."""
    check_open(run, answers)
    # A no to a sub-agent's call closes the questions beneath it.
    for question_id in filter(run.state.questions.__contains__, list(run.state.questions)):
        conversation, call, question = run.state.open_question(question_id)
        if question_id in answers:
            check(run, call, question, answers[question_id])
            record(run, conversation, call, question, answers[question_id])
        elif has_expired(run, question):
            deny(run, conversation, call, wording.EXPIRED)


def check_all(run: Recorder, answers: Answers) -> None:
    check_open(run, answers)
    for question_id, answer in answers.items():
        check(run, *run.state.open_question(question_id)[1:], answer)


def check_open(run: Recorder, answers: Answers) -> None:
    for question_id in answers:
        if question_id not in run.state.questions:
            raise NotOpen(
                f"{question_id!r} is not an open question of this run: it is unknown, closed or "
                f"already answered. The open ones are: {', '.join(run.state.questions) or 'none'}"
            )


def superseded() -> NotOpen:
    return NotOpen("a later message has closed this run's questions, or will when it goes on")


def check(run: Recorder, call: Call, question: Question, answer: Answer) -> None:
    if has_expired(run, question):
        if answer is True or isinstance(answer, Edited):
            raise NotOpen(
                f"approval {question.id!r} has expired; resume without it, and the model "
                "is told that the call was denied"
            )
    elif not fits(question.kind, answer):
        wanted = "text" if question.kind is QuestionKind.ASK else "True or False (approve or deny)"
        given = "an Edit" if isinstance(answer, Edited) else repr(answer)
        given = "a Deny" if isinstance(answer, Denial) else given
        raise Refused(f"the answer to {question.id!r} must be {wanted}, not {given}")
    elif isinstance(answer, Edited):
        problem = "it has begun with the old ones" if call.attempts else answer.problem
        if problem is not None:
            raise Refused(
                f"the call of {question.id!r} cannot have these arguments ({problem}); "
                "an Edit gives all of them, and the question is still open"
            )


def has_expired(run: Recorder, question: Question) -> bool:
    return question.expires is not None and run.now.wall >= question.expires


def fits(kind: QuestionKind, answer: object) -> bool:
    if isinstance(answer, Edited):
        return kind in (QuestionKind.APPROVAL, QuestionKind.REPEAT)
    if isinstance(answer, bool | Denial):
        return kind is not QuestionKind.ASK
    return isinstance(answer, str) and kind in (QuestionKind.ASK, QuestionKind.UNKNOWN)


def record(
    run: Recorder, conversation: Conversation, call: Call, question: Question, answer: Answer
) -> None:
    kind = question.kind
    by_person = machine.Settle(Outcome.OK, by_person=True)
    reason = answer.reason if isinstance(answer, Denial) else ""
    if has_expired(run, question):
        deny(run, conversation, call, wording.EXPIRED)
    elif kind is QuestionKind.PLAN:
        recording.add(run, records.plan("approve" if answer is True else "reject"))
        if answer is True:
            recording.settle(run, conversation, call, by_person, wording.PLAN_APPROVED)
        else:
            deny(run, conversation, call, wording.with_reason(wording.PLAN_REFUSED, reason))
    elif answer is False or isinstance(answer, Denial):
        deny(run, conversation, call, wording.DENIED, reason)
    elif isinstance(answer, Edited):
        edit = records.answer(conversation.number, call.index, arguments=answer.arguments)
        recording.add(run, edit)
    elif answer is True:
        recording.add(run, records.answer(conversation.number, call.index))
    elif kind is QuestionKind.ASK:
        recording.add(run, records.answer(conversation.number, call.index, answer))
    else:
        recording.settle(run, conversation, call, by_person, answer)


def deny(
    run: Recorder, conversation: Conversation, call: Call, text: str, reason: str = ""
) -> None:
    recording.settle(run, conversation, call, machine.refuse(call.state), text, reason)


def encode(answer: Answer) -> object:
    """As a letter holds it. An edit has been validated by its sender."""
    if isinstance(answer, Denial):
        return {"deny": answer.reason}
    return {"edit": answer.arguments} if isinstance(answer, Edited) else answer


def decode(answer: str | bool | dict[str, str]) -> Answer:
    if isinstance(answer, dict):
        return Denial(answer["deny"]) if "deny" in answer else Edited(answer["edit"])
    return answer
