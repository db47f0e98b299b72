"""Words an error for the terminal: its cause, and the way out."""

import re

from safepoint._cli.loading import describe
from safepoint._cli.secrets import without_passwords
from safepoint._errors import SafepointError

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
