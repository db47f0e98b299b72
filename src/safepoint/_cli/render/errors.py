"""Turns an error into a line for the terminal: its cause, and what to do about it."""

import re

from safepoint._cli.passwords import without_passwords
from safepoint._errors import SafepointError

_ADVICE = {
    401: "Check the API key",
    403: "Check the API key and what it may do",
    404: "Check the model's name and the base URL",
    429: "Wait, or raise the limit",
}
# The library's messages give their advice as Python, which these turn into options.
_AS_OPTIONS = {
    r"Budget\(prices=\{(.*): Price\(.*?\)\}\)": r"--price \1=INPUT/OUTPUT (for a million tokens)",
    r"resume\(model=\.\.\.\)": "--model",
    r"True or False \(approve or deny\), not .*": "given with --approve or --deny",
    r"as agent=": "with --agent",
    r"must be text, not (True|False|a Deny|an Edit)": "must be given with --answer ID=TEXT",
}


def describe(error: BaseException) -> str:
    """An exception's kind and message."""
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def for_command_line(message: str) -> str:
    """The library's message, with options in place of the Python that it suggests."""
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
        advice = f". {_ADVICE[status]}" if status in _ADVICE else ""
        return f"{server} answered {status}{advice}. It said: {_server_message(error)}"
    if hasattr(error, "body") and error.body is not None:
        return f"{server} reported an error: {_server_message(error)}"
    return f"the connection to {server} failed ({_root_cause(error)}). Check that it runs"


def _server_message(error: BaseException) -> str:
    body = getattr(error, "body", None)
    while isinstance(body, dict):
        body = body.get("message") or body.get("error")
    # The adapter takes the key out of the message, but not out of the body.
    return body if isinstance(body, str) and body and body in str(error) else str(error)


def _root_cause(error: BaseException) -> str:
    message = type(error).__name__
    cause: BaseException | None = error
    for _ in range(8):
        if cause is not None:
            message, cause = str(cause) or message, cause.__cause__
    return message.rstrip(".")
