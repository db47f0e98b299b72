"""The lines for tool calls and their results, in a live run and in a stored one."""

from collections.abc import Iterable, Mapping
from typing import Any

from safepoint._cli.render.screen import Screen, Span
from safepoint._messages import Address, Media
from safepoint.machines.call import Outcome


def label(address: Address) -> str:
    """The prefix of a sub-agent's lines. The root has none."""
    return f"[{'/'.join(address)}] " if address else ""


def media_json(files: Iterable[Media]) -> list[dict[str, Any]]:
    return [{"type": file.media_type, "bytes": len(file.data)} for file in files]


def with_media(text: str, files: Iterable[Mapping[str, Any]]) -> str:
    """The files of `media_json` come first, since a long text is cut to fit its line."""
    names = [f"[{file['type']}, {file['bytes']:,} bytes]" for file in files]
    return " ".join(filter(None, [*names, text]))


def call_line(screen: Screen, name: str, arguments: str, *, reserved: int = 0) -> list[Span]:
    shown = "" if arguments == "{}" else screen.brief(arguments, reserved=reserved + len(name) + 4)
    return [(f"{screen.mark('call')} {screen.brief(name)}", "cyan"), (f" {shown}".rstrip(), "dim")]


def result_line(
    screen: Screen, name: str, outcome: str, text: str, *, reserved: int = 0
) -> list[Span]:
    head = f"{screen.mark('ok' if outcome == Outcome.OK else 'bad')} {screen.brief(name)}"
    if outcome != Outcome.OK and (word := outcome.replace("_", " ")) not in text[:30].lower():
        head += f" ({word})"
    head += ":" * bool(text.strip())
    style = {"ok": "green", "failed": "red"}.get(outcome, "yellow")
    return [
        (head, style),
        (f" {screen.brief(text, reserved=reserved + len(head) + 2)}".rstrip(), "dim"),
    ]
