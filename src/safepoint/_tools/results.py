"""Turns what a tool returns or raises into the text that the model reads."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from safepoint._errors import OutcomeUnknown
from safepoint._journal.limits import MEDIA_IN_A_MESSAGE
from safepoint._messages import Media
from safepoint._tools.json_text import JsonText, decoded

MAX_RESULT = 32 * 2**20
"""The most characters in one result (K9)."""
TOO_LONG = f"is longer than the limit of {MAX_RESULT:,} characters"

_HEAD = 1000  # the characters that are shown of a result past the limit
_MAX_CAUSES = 10
_MAX_CAUSE = 2000  # characters, for each error of a group


def with_media(value: Any) -> tuple[str, list[Media]]:
    """The text and the files of a value that is a `Media`, or a list with some among its items."""
    items = [value] if isinstance(value, Media) else value
    if type(items) not in (list, tuple) or not any(isinstance(each, Media) for each in items):
        return as_text(value), []
    lines, files, room = [], [], MEDIA_IN_A_MESSAGE
    for item in items:
        if not isinstance(item, Media):
            lines.append(as_text(item))
        elif len(item.data) > room:
            lines.append(f"[{item.media_type} left out: a result's files are limited to 32 MiB]")
        else:
            files.append(item)
            room -= len(item.data)
    return as_text("\n".join(lines or (f"[{each.media_type}]" for each in files))), files


def as_text(value: Any) -> str:
    """What the model reads of a tool's return value: text as it is, and all else as JSON.

    The tool has acted by now, so a value that cannot be shown gives a text that says so (H12).
    """
    if type(value) is str and len(value) <= MAX_RESULT:
        return value
    try:
        text, is_whole = _render(value)
    except RecursionError:
        cause = "it is nested too deeply"
    except (KeyboardInterrupt, OutcomeUnknown):  # a lazy iterator does the tool's work only now
        raise
    except BaseException as error:  # the value's own methods may raise anything
        cause = describe(error)[:_MAX_CAUSE]
    else:
        if is_whole:
            return text
        return f"The tool ran, but its result {TOO_LONG}. It begins: {text[:_HEAD]}"
    return f"The tool ran, but its result cannot be shown: {cause}"


def _render(value: Any) -> tuple[str, bool]:
    """The value's text or its beginning, and whether that is all of it."""
    if isinstance(value, bytes | bytearray):
        value = decoded(value[: 4 * MAX_RESULT + 4])  # a character has at most four bytes
    if isinstance(value, str):
        text = str.__str__(value)
        return text, len(text) <= MAX_RESULT
    return JsonText(MAX_RESULT).write(value, head=_HEAD)


def sole(error: BaseException) -> BaseException:
    """The error itself, if task groups have wrapped it."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    """The error's type and message. Of an exception group, those of the errors inside it."""
    causes = list(islice(leaves(error), _MAX_CAUSES + 1))
    if len(causes) == 1:
        return _type_and_message(causes[0], MAX_RESULT // 2)
    named = [_type_and_message(cause, _MAX_CAUSE) for cause in causes[:_MAX_CAUSES]]
    return "Several errors: " + "; ".join(named) + "; and more" * (len(causes) > _MAX_CAUSES)


def leaves(error: BaseException) -> Iterator[BaseException]:
    """Each error inside nested exception groups, once and in order."""
    seen, pending = set(), [error]
    while pending:
        error = pending.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        if isinstance(error, BaseExceptionGroup):
            pending += reversed(error.exceptions)
        else:
            yield error


def _type_and_message(error: BaseException, limit: int) -> str:
    name = type(error).__name__
    try:
        # The usual message is the arguments' repr, which expands shared references.
        shown = [argument for argument in error.args if not isinstance(argument, str)]
        if shown and JsonText(MAX_RESULT).is_too_long(shown):
            return f"{name} (its message {TOO_LONG})"
        message = str.__str__(str(error))
    except KeyboardInterrupt:
        raise
    except BaseException:
        return f"{name} (its message cannot be shown)"
    return f"{name}: {message[:limit]}{'...' * (len(message) > limit)}".removesuffix(": ")
