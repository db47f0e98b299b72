"""Says where a run stands, in words and in JSON."""

import re
from dataclasses import asdict
from typing import Any

from safepoint._cli.options import describe
from safepoint._cli.screen import Screen
from safepoint._cli.secrets import without_passwords
from safepoint._cli.transcript import label
from safepoint._errors import SafepointError
from safepoint._messages import Usage
from safepoint._runtime.cancelling import Mode
from safepoint._runtime.results import Question, Result
from safepoint.machines.call import QuestionKind
from safepoint.machines.lifecycle import Status

STATUS_STYLES = {"completed": "green", "failed": "red", "running": "cyan"}

_WAYS_OUT = {
    401: "Check the API key",
    403: "Check the API key and what it may do",
    404: "Check the model's name and the base URL",
    429: "Wait, or raise the limit",
}
# The library's messages give the way out in Python.
_AS_OPTIONS = {
    r"Budget\(prices=\{(.*): Price\(.*?\)\}\)": r"--price \1=INPUT/OUTPUT (for a million tokens)",
    r"resume\(model=\.\.\.\)": "--model",
    r"True or False \(approve or deny\), not .*": "given with --approve or --deny",
    r"must be text, not (True|False)": "must be given with --answer ID=TEXT",
}


def status_style(status: str) -> str:
    return STATUS_STYLES.get(status, "yellow")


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
    """How the activation ended, to follow its status."""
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
    cause = {"pause": "a pause", "restored": "a restore", "max_rounds": "its limit on rounds"}
    by = suspension.hook or cause.get(suspension.reason, suspension.reason)
    return f" by {by}: {suspension.detail}" if suspension.detail else f" by {by}"


def ways_to_answer(question: Question) -> str:
    text, verdict = f"--answer {question.id}=TEXT", f"--approve {question.id}"
    if question.kind is QuestionKind.ASK:
        return text
    verdict += f" or --deny {question.id}"
    return f"{verdict}, or {text}" if question.kind is QuestionKind.UNKNOWN else verdict


def show_question(screen: Screen, question: Question) -> None:
    screen.line((f"? {label(question.address)}{question.question}", "yellow"))
    screen.line(f"  {ways_to_answer(question)}")


def question_json(question: Question) -> dict[str, Any]:
    expires_at = question.expires_at and question.expires_at.isoformat()
    return asdict(question) | {"expires_at": expires_at}


def result_json(result: Result) -> dict[str, Any]:
    cancel = None
    if result.cancel is not None:
        modes = str(result.cancel.mode.name).lower().split("|")
        cancel = asdict(result.cancel) | {"mode": modes}
    return {
        "run_id": result.run_id,
        "status": result.status.value,
        "text": result.text,
        "usage": asdict(result.usage),
        "questions": [question_json(question) for question in result.questions],
        "cancel": cancel,
        "suspension": result.suspension and asdict(result.suspension),
        "plan": result.plan and asdict(result.plan),
        "loop": result.loop,
    }


def in_options(message: str) -> str:
    for pattern, replacement in _AS_OPTIONS.items():
        message = re.sub(pattern, replacement, message)
    return message


def explain(error: BaseException) -> str:
    """Why an activation failed. The providers' SDKs are told apart by their errors' shape."""
    if isinstance(error, SafepointError):
        return str(error)
    if isinstance(error, SystemExit | KeyboardInterrupt):
        return f"the agent's own code ended the run: {describe(error)}"
    try:
        url = error.request.url  # type: ignore[attr-defined]
        server = f"the model's server at {without_passwords(str(url))}"
    except (AttributeError, RuntimeError):
        return describe(error)
    if isinstance(status := getattr(error, "status_code", None), int):
        way_out = f". {_WAYS_OUT[status]}" if status in _WAYS_OUT else ""
        return f"{server} answered {status}{way_out}. It said: {_words_of(error)}"
    if hasattr(error, "body") and error.body is not None:
        return f"{server} reported an error: {_words_of(error)}"
    return f"the connection to {server} failed ({_innermost(error)}). Check that it runs"


def _words_of(error: BaseException) -> str:
    body = getattr(error, "body", None)
    while isinstance(body, dict):
        body = body.get("message") or body.get("error")
    # The adapter takes the key out of the message, but not out of the body.
    return body if isinstance(body, str) and body and body in str(error) else str(error)


def _innermost(error: BaseException) -> str:
    words = type(error).__name__
    cause: BaseException | None = error
    for _ in range(8):
        if cause is not None:
            words, cause = str(cause) or words, cause.__cause__
    return words.rstrip(".")
