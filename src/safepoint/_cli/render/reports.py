"""Describes a run's result, questions and waiting messages, as text and as JSON."""

from dataclasses import asdict, replace
from typing import Any

from pydantic_core import to_jsonable_python

from safepoint._api.messages import WaitingMessage
from safepoint._api.results import Question, Result
from safepoint._cli.render import waits
from safepoint._cli.render.lines import label, media_json
from safepoint._cli.render.screen import Screen
from safepoint._engine.requests import Mode
from safepoint._messages import Usage
from safepoint.machines.call import QuestionKind
from safepoint.machines.lifecycle import Status

EDITABLE = (QuestionKind.APPROVAL, QuestionKind.REPEAT)
TRUNCATED = "The token limit cut the last reply."

_STATUS_STYLES = {"completed": "green", "failed": "red", "running": "cyan"}


def status_style(status: str) -> str:
    return _STATUS_STYLES.get(status, "yellow")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def tokens(usage: Usage) -> str:
    about = "about " * usage.estimated
    return f"{about}{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"


def loop_progress(loop: dict[str, Any]) -> str:
    return (
        f"Loop {loop['status'].replace('_', ' ')}: {loop['iterations_completed']} of "
        f"{count(loop['max_iterations'], 'iteration')}, {count(loop['rounds_started'], 'round')}"
    )


def ending(result: Result) -> str:
    """How the activation ended, as words that follow its status: " at a safe point", say."""
    if result.status is Status.CANCELLED and (cancel := result.cancel) is not None:
        if cancel.timed_out:
            return " when the timeout passed with no safe point"
        return (
            " at once" if cancel.escalated or cancel.mode is Mode.IMMEDIATE else " at a safe point"
        )
    if (suspension := result.suspension) is None:
        return ""
    if suspension.reason == "question":
        return f" with {count(len(result.questions), 'open question')}"
    if suspension.reason == "wait":
        return f" with {count(len(result.waits), 'open wait')}"
    cause = {"pause": "a pause", "restored": "a restore", "max_rounds": "its limit on rounds"}
    by = suspension.hook or cause.get(suspension.reason, suspension.reason)
    return f" by {by}: {suspension.detail}" if suspension.detail else f" by {by}"


def notes(result: Result) -> list[str]:
    """Why a stored run has failed, and whether its last reply is whole."""
    lines = [TRUNCATED] * result.truncated
    if result.error == "owner_lost":
        lines.append("Its process was lost while it ran. It can be resumed.")
    elif result.error is not None:
        lines.append(f"It failed with {result.error}. It can be resumed.")
    return lines


def ways_to_answer(question: Question) -> list[str]:
    """The options that answer it, as lines."""
    text, verdict = f"--answer {question.id}=TEXT", f"--approve {question.id}"
    if question.kind is QuestionKind.ASK:
        return [text]
    verdict += f" or --deny {question.id}"
    ways = [f"{verdict}, or {text}" if question.kind is QuestionKind.UNKNOWN else verdict]
    edit = f" or --edit {question.id}=JSON" * (question.kind in EDITABLE)
    return [*ways, f"also --deny {question.id}=REASON{edit}"]


def show_question(screen: Screen, question: Question) -> None:
    screen.line((f"? {label(question.address)}{question.question}", "yellow"))
    for ways in ways_to_answer(question):
        screen.line(f"  {ways}")


def question_json(question: Question) -> dict[str, Any]:
    expires_at = question.expires_at and question.expires_at.isoformat()
    return asdict(question) | {"expires_at": expires_at}


def has_unstreamed_output(result: Result) -> bool:
    """As when a protected agent ends on an output tool."""
    if result.output is None:
        return False
    last = next((each for each in reversed(result.messages) if each.role == "assistant"), None)
    return not (last and last.text)


def output_json(result: Result) -> Any:
    return to_jsonable_python(
        result.output, bytes_mode="base64", inf_nan_mode="null", fallback=repr
    )


def result_json(result: Result) -> dict[str, Any]:
    cancel = None
    if result.cancel is not None:
        modes = str(result.cancel.mode.name).lower().split("|")
        cancel = asdict(result.cancel) | {"mode": modes}
    return {
        "run_id": result.run_id,
        "status": result.status.value,
        "text": result.text,
        **({} if result.output is None else {"output": output_json(result)}),
        "usage": asdict(result.usage),
        "questions": [question_json(question) for question in result.questions],
        "cancel": cancel,
        "suspension": result.suspension and asdict(result.suspension),
        "plan": result.plan and asdict(result.plan),
        "loop": result.loop,
        "waits": [waits.as_json(wait) for wait in result.waits],
        "wake_at": result.wake_at and result.wake_at.isoformat(),
        "truncated": result.truncated,
        "error": result.error,
    }


def waiting_json(message: WaitingMessage) -> dict[str, Any]:
    custom = message.custom and {"type": message.custom.type, "data": message.custom.data}
    fields = asdict(replace(message, custom=None, media=()))
    return fields | {"custom": custom, "media": media_json(message.media)}
