"""Checks of the arguments that users give. Each returns the value, or raises with the cause."""

from collections.abc import Mapping
from typing import Any

from safepoint._journal.limits import LABELS, NAME_CHARACTERS
from safepoint._messages import Address, Model


def check_seconds(name: str, seconds: float) -> float:
    if not 0 <= seconds <= 1e9:
        raise ValueError(f"{name} must be from zero to a billion seconds, not {seconds}")
    return seconds


def check_span(name: str, seconds: float) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise TypeError(f"{name} must be a number of seconds or None, not {seconds!r:.60}")
    if not 0 < seconds <= 1e9:
        raise ValueError(f"{name} must be above zero and at most a billion seconds, not {seconds}")
    return seconds


def check_count(name: str, value: float) -> int:
    if isinstance(value, bool) or not (value > 0 and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number above zero, not {value!r}")
    return int(value)


def check_text(what: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {type(text).__name__}")
    if not text or text.isspace():
        raise ValueError(f"{what} is blank")
    return text


def check_name(what: str, name: object) -> str:
    if len(text := check_text(what, name)) > NAME_CHARACTERS:
        raise ValueError(f"{what} is longer than the limit of {NAME_CHARACTERS:,} characters")
    return str.__str__(text)


def check_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    if labels is None:
        return {}
    if not isinstance(labels, Mapping):
        raise TypeError(f'labels must be a dict such as {{"user": "u7"}}, not {labels!r:.60}')
    if len(labels) > LABELS:
        raise ValueError(f"there are {len(labels):,} labels, and the limit is {LABELS}")
    return {
        check_name("a label's name", name): check_name(f"the label {name!r}", value)
        for name, value in labels.items()
    }


def check_model(model: Any) -> Model:
    if not isinstance(getattr(model, "name", None), str) or not hasattr(model, "stream"):
        raise TypeError(
            "a model is an object with a name and stream(request), such as "
            f"safepoint.adapters.openai.OpenAIChat(name), not {type(model).__name__}"
        )
    checked: Model = model
    return checked


def check_address(address: Address) -> Address:
    if isinstance(address, str):
        raise TypeError(f"an address is a tuple of ids, such as ({address!r},)")
    return tuple(address)
