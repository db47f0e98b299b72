"""Records a person's answers to a run's open questions (A2, A3, E3, H3, R3)."""

from safepoint._engine import recording, wording
from safepoint._engine.activation import Recorder
from safepoint._engine.inputs import Answer, Answers, Denial, Edited
from safepoint._engine.state import Call, Conversation, Question
from safepoint._errors import Refused
from safepoint._journal import records
from safepoint.machines import call as machine
from safepoint.machines.call import Outcome, QuestionKind


def take_all(run: Recorder, answers: Answers) -> None:
    """Raises `Refused` at the first bad one, and the caller then saves nothing."""
    open_ids = list(run.state.questions)
    for question_id in answers:
        if question_id not in run.state.questions:
            raise Refused(
                f"{question_id!r} is not an open question of this run: it is unknown or already "
                f"answered. The open ones are: {', '.join(open_ids) or 'none'}"
            )
    # A no to a sub-agent's call closes the questions beneath it.
    for question_id in filter(run.state.questions.__contains__, open_ids):
        conversation, call, question = run.state.open_question(question_id)
        if has_expired(run, question):
            if (late := answers.get(question_id)) is True or isinstance(late, Edited):
                raise Refused(
                    f"approval {question_id!r} has expired; resume without it, and the model "
                    "is told that the call was denied"
                )
            deny(run, conversation, call, wording.EXPIRED)
        elif question_id in answers:
            take(run, conversation, call, question, answers[question_id])


def has_expired(run: Recorder, question: Question) -> bool:
    return question.expires is not None and run.now.wall >= question.expires


def fits(kind: QuestionKind, answer: object) -> bool:
    if isinstance(answer, Edited):
        return kind in (QuestionKind.APPROVAL, QuestionKind.REPEAT)
    if isinstance(answer, bool | Denial):
        return kind is not QuestionKind.ASK
    return isinstance(answer, str) and kind in (QuestionKind.ASK, QuestionKind.UNKNOWN)


def take(
    run: Recorder, conversation: Conversation, call: Call, question: Question, answer: Answer
) -> None:
    kind = question.kind
    if not fits(kind, answer):
        wanted = "text" if kind is QuestionKind.ASK else "True or False (approve or deny)"
        given = "an Edit" if isinstance(answer, Edited) else repr(answer)
        given = "a Deny" if isinstance(answer, Denial) else given
        raise Refused(f"the answer to {question.id!r} must be {wanted}, not {given}")
    by_person = machine.Settle(Outcome.OK, by_person=True)
    reason = answer.reason if isinstance(answer, Denial) else ""
    if kind is QuestionKind.PLAN:
        recording.add(run, records.plan("approve" if answer is True else "reject"))
        if answer is True:
            recording.settle(run, conversation, call, by_person, wording.PLAN_APPROVED)
        else:
            deny(run, conversation, call, wording.with_reason(wording.PLAN_REFUSED, reason))
    elif answer is False or isinstance(answer, Denial):
        deny(run, conversation, call, wording.with_reason(wording.DENIED, reason))
    elif isinstance(answer, Edited):
        edit(run, conversation, call, question, answer)
    elif answer is True:
        recording.add(run, records.answer(conversation.number, call.index))
    elif kind is QuestionKind.ASK:
        recording.add(run, records.answer(conversation.number, call.index, answer))
    else:
        recording.settle(run, conversation, call, by_person, answer)


def edit(
    run: Recorder, conversation: Conversation, call: Call, question: Question, answer: Edited
) -> None:
    problem = "it has begun with the old ones" if call.attempts else answer.problem
    if problem is not None:
        raise Refused(
            f"the call of {question.id!r} cannot have these arguments ({problem}); "
            "an Edit gives all of them, and the question is still open"
        )
    recording.add(run, records.answer(conversation.number, call.index, arguments=answer.arguments))


def deny(run: Recorder, conversation: Conversation, call: Call, text: str) -> None:
    recording.settle(run, conversation, call, machine.refuse(call.state), text)
