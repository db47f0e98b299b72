"""Records a person's answers to a run's open questions (A2, A3, H3, R3)."""

from collections.abc import Mapping

from safepoint._errors import Refused
from safepoint._runtime import scribe as words
from safepoint._runtime.conversation import Call, Record
from safepoint._runtime.journal import Journal
from safepoint._runtime.scribe import Scribe, now
from safepoint.machines import call
from safepoint.machines.call import Outcome, QuestionKind

Answers = Mapping[str, str | bool]


def take_answers(journal: Journal, answers: Answers) -> None:
    """Raises `Refused` at the first bad one, and the caller then saves nothing."""
    questions = journal.ledger.questions
    for question_id in answers:
        if question_id not in questions:
            raise Refused(
                f"{question_id!r} is not an open question of this run: it is unknown or already "
                f"answered. The open ones are: {', '.join(questions) or 'none'}"
            )
    for question_id, (talk, one) in list(questions.items()):
        assert one.question is not None
        scribe, answer = Scribe(journal, talk), answers.get(question_id)
        if now() >= one.question.get("expires", float("inf")):
            if answer is True:
                raise Refused(
                    f"approval {question_id!r} has expired; resume without it, and the model "
                    "is told that the call was denied"
                )
            scribe.settle(one, call.refuse(one.state), words.EXPIRED)
        elif question_id in answers:
            _take(scribe, one, one.question, answer)


def _take(scribe: Scribe, one: Call, question: Record, answer: object) -> None:
    kind = QuestionKind(question["kind"])
    takes_text = kind in (QuestionKind.ASK, QuestionKind.UNKNOWN)
    if isinstance(answer, str) and takes_text:
        if kind is QuestionKind.ASK:
            scribe.add({"k": "answer", "i": one.index, "text": answer})
        else:
            scribe.settle(one, call.Settle(Outcome.OK, by_person=True), answer)
    elif not isinstance(answer, bool) or kind is QuestionKind.ASK:
        wanted = "text" if kind is QuestionKind.ASK else "True or False (approve or deny)"
        raise Refused(f"the answer to {question['id']!r} must be {wanted}, not {answer!r}")
    elif kind is QuestionKind.PLAN:
        scribe.add({"k": "plan", "event": "approve" if answer else "reject"})
        if answer:
            text = "The plan is approved, and plan mode is off. Carry it out."
            scribe.settle(one, call.Settle(Outcome.OK, by_person=True), text)
        else:
            text = "Denied: a person refused the plan. Design it anew, and submit it again."
            scribe.settle(one, call.refuse(one.state), text)
    elif answer:
        scribe.add({"k": "answer", "i": one.index})
    else:
        scribe.settle(one, call.refuse(one.state), words.DENIED)
