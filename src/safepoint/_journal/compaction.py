"""Makes a shorter view into one that may be sent, and into the record of it (M1, M3)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from safepoint._journal.content import Encoder, check_history
from safepoint._journal.view import CLIP_ON_OVERFLOW, View, clip, size_of
from safepoint._messages import Media, Message, Part, Text, ToolCall, ToolResult
from safepoint.machines.call import Outcome

LEFT_OUT = "[Earlier messages of this conversation are left out here.]"
_SUMMARY = "A summary of them:"
_UNKNOWN = "These earlier calls may or may not have taken effect. Check before you make one again:"
_ARGUMENTS_SHOWN = 300


def note_of(call: ToolCall) -> str:
    """What a view says of a call whose outcome is unknown, once its result is left out."""
    return f"- {call.name}({clip(call.arguments, _ARGUMENTS_SHOWN)}): outcome unknown"


def tail_start(view: Sequence[Message], keep: int, was_refused: bool) -> int:
    """Where the last `keep` messages begin, with their calls and all that is unanswered.

    After a refusal something has to go, even if that is the last batch.
    """
    keep = min(keep, len(view) // 2) if was_refused else keep
    unanswered = _unanswered_from(view)
    start = min(max(len(view) - keep, 0), unanswered)
    while 0 < start < len(view) and view[start].role == "tool":
        start -= 1
    if was_refused and start <= (first := _first_droppable(view)) < unanswered:
        later = (at for at in range(first + 1, unanswered) if view[at].role != "tool")
        return next(later, unanswered)
    return start


def _first_droppable(view: Sequence[Message]) -> int:
    prompt = _first_prompt(view)
    others = (at for at, each in enumerate(view) if each is not prompt and not _is_a_mark(each))
    return next(others, len(view))


def droppable(view: View, start: int) -> int:
    """The size of what a summary would stand for: none, if that were only the last summary."""
    messages, prompt = view.messages, _first_prompt(view.messages)
    if start <= _first_droppable(messages):
        return 0
    kept = [*messages[start:], *filter(None, [prompt])]
    return max(view.characters - sum(map(size_of, kept)), 1)


def as_text(messages: Sequence[Message]) -> str:
    """For a model to summarize. As text it needs no tools, and suits any provider."""
    return "\n\n".join(
        f"{message.role}: {line}"
        for message in messages
        for line in map(_line, message.content)
        if line
    )


def _line(part: Part) -> str:
    match part:
        case Text():
            return part.text
        case Media():
            return f"({part.media_type})"
        case ToolCall():
            return f"calls {part.name}({clip(part.arguments, CLIP_ON_OVERFLOW)})"
        case ToolResult():
            return f"{part.name} ({part.outcome}): {clip(part.text, CLIP_ON_OVERFLOW)}"
    return ""


def completed(
    old: Sequence[Message],
    proposed: Sequence[Message],
    notes: Mapping[str, None],
    summary: str = "",
) -> list[Message]:
    """The proposed view with all that every view keeps, or a ValueError if it is no history."""
    prompt = _first_prompt(old)
    head = [] if prompt is None else [prompt]
    unanswered = [each for each in old[_unanswered_from(old) :] if each is not prompt]
    body = _without_orphans(proposed)
    check_history([*head, *body], "what compact returned")
    if any(each.role == "custom" for each in body):
        raise ValueError("what compact returned is invalid: a model is sent no custom message")
    if prompt is not None:
        _remove_prompt(body, prompt, old)
    start = _unanswered_from(body)
    body[start:] = [each for each in body[start:] if each not in unanswered]
    new = [*head, *body, *unanswered]
    if not new or new[-1].role == "assistant":
        raise ValueError("what compact returned is invalid: it ends with the model's own reply")
    lost = _lost_notes(new, notes)
    if summary or lost or _lacks_a_mark(old, new):
        lines = [LEFT_OUT, *([_SUMMARY, summary] if summary else []), *([_UNKNOWN] * bool(lost))]
        new.insert(len(head), Message("user", (Text("\n".join([*lines, *lost])),), synthetic=True))
    return new


def _remove_prompt(messages: list[Message], prompt: Message, old: Sequence[Message]) -> None:
    """Or a copy of it. A later message that says the same is another one."""
    for position, each in enumerate(messages):
        if each.role != "user":
            return
        if each is prompt or (each == prompt and all(each is not other for other in old)):
            del messages[position]
            return


def _lacks_a_mark(old: Sequence[Message], new: Sequence[Message]) -> bool:
    """A message that is only reworded needs none."""
    if any(map(_is_a_mark, new)):
        return False
    fewer = Counter(each.role for each in old) - Counter(each.role for each in new)
    return bool(fewer) or any(map(_is_a_mark, old))


def encoded(old: Sequence[Message], new: Sequence[Message], encoder: Encoder) -> list[Any]:
    """Each run of the old view's messages as `[start, stop]`, and each other message whole."""
    positions = {id(message): position for position, message in enumerate(old)}
    items: list[Any] = []
    for message in new:
        position = positions.get(id(message))
        if position is None:
            items.append(encoder.message(message))
        elif items and isinstance(items[-1], list) and items[-1][1] == position:
            items[-1][1] += 1
        else:
            items.append([position, position + 1])
    return items


def _first_prompt(view: Sequence[Message]) -> Message | None:
    return next((each for each in view if each.role == "user" and not each.synthetic), None)


def _unanswered_from(view: Sequence[Message]) -> int:
    start = len(view)
    while start and view[start - 1].role == "user" and not _is_a_mark(view[start - 1]):
        start -= 1
    return start


def _is_a_mark(message: Message) -> bool:
    return message.synthetic and message.text.startswith(LEFT_OUT)


def _without_orphans(messages: Sequence[Message]) -> list[Message]:
    """A slice such as `messages[-10:]` may begin among the results of a reply."""
    kept: list[Message] = []
    for message in messages:
        before = getattr(kept[-1], "role", None) if kept else None
        if getattr(message, "role", None) != "tool" or before in ("assistant", "tool"):
            kept.append(message)
    return kept


def _lost_notes(view: Sequence[Message], notes: Mapping[str, None]) -> list[str]:
    if not notes:
        return []
    shown: set[str] = set()
    calls: dict[str, ToolCall] = {}
    for message in view:
        calls |= {call.id: call for call in message.tool_calls}
        first = message.content[0]
        if isinstance(first, ToolResult) and first.outcome is Outcome.UNKNOWN:
            shown.add(note_of(calls[first.call_id]))
    marks = "".join(each.text for each in view if _is_a_mark(each))
    return [note for note in notes if note not in shown and note not in marks]
