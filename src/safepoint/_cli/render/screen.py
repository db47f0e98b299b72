"""Writes lines and streaming text. All of it is made safe here, whoever wrote it."""

import errno
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TextIO

from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style

from safepoint._cli.secrets import Keys
from safepoint._errors import SafepointError
from safepoint._text import visible

Span = str | tuple[str, str]
"""Text, or text and its style. Never markup."""

_MARKS = {
    "call": ("→", "->"),
    "ok": ("✓", "ok"),
    "bad": ("✗", "!!"),
    "bar": ("│", "|"),
    "more": ("…", "..."),
    "dot": ("·", "-"),
    "act": ("●", "*"),
    "branch": ("├─ ", "|- "),
    "last": ("└─ ", "`- "),
}


class Cursor:
    """Who has left the current line unfinished. Two streams to one place share a cursor."""

    speaker: Hashable = None
    screen: "Screen | None" = None


class Screen:
    """One output stream. Once its reader has gone, writing does nothing."""

    def __init__(self, stream: TextIO | None, keys: Keys, *, indent: str = "") -> None:
        self.keys = keys
        self.cursor = Cursor()
        self.on_closed: Callable[[], object] = lambda: None
        self.is_closed = False
        self.indent = indent
        self.encoding: str = getattr(stream, "encoding", None) or "ascii"
        self.is_terminal = stream is not None and stream.isatty()
        self._stream = stream
        self._fault: str | None = None
        self._console = Console(file=stream)

    def follow(self, other: "Screen") -> None:
        """Keep off the other's unfinished lines, if both lead to the same place."""
        with suppress(OSError, ValueError):
            mine, theirs = self._stream, other._stream
            if mine and theirs and os.path.sameopenfile(mine.fileno(), theirs.fileno()):
                self.cursor = other.cursor

    def mark(self, name: str) -> str:
        return _MARKS[name][not self.encoding.lower().startswith("utf")]

    def brief(self, text: str, *, less: int = 0) -> str:
        """The start of the text, to fit on one line with `less` other characters."""
        room = max((self._console.width if self._console.is_terminal else 200) - less, 40)
        text = " ".join(visible(self.keys.hide(text)[: room * 20]).split())
        return text if len(text) <= room else text[: room - 3] + self.mark("more")

    def line(self, *spans: Span) -> None:
        self.end_line()
        self.write(f"{self._render(self.indent, *spans)}\n" if spans else "\n")

    def flow(self, speaker: Hashable, text: str, prefix: str = "", style: str = "") -> None:
        """Go on with the speaker's line, or else begin one with `prefix`."""
        if not text:
            return
        if self.cursor.speaker != speaker:
            self.end_line()
        fresh, pieces = self.cursor.speaker is None, []
        *whole, last = text.split("\n")
        for content, ending in [*((content, "\n") for content in whole), (last, "")]:
            if content and fresh and (self.indent or prefix):
                pieces.append(self._render(self.indent, (prefix, "dim")))
            pieces += self._render((content, style)) if style else self._safe(content), ending
            fresh = True
        self.cursor.speaker, self.cursor.screen = (speaker, self) if last else (None, None)
        self.write("".join(pieces))

    def end_line(self) -> None:
        screen, self.cursor.speaker, self.cursor.screen = self.cursor.screen, None, None
        if screen is not None:
            screen.write("\n")

    def write(self, text: str) -> None:
        """For text that is already safe."""
        if self._stream is None or self.is_closed:
            return
        try:
            self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self._stream.flush()
        except (OSError, ValueError) as error:
            self.is_closed = True
            if isinstance(error, OSError) and error.errno not in (errno.EPIPE, errno.EIO):
                self._fault = error.strerror
            with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())  # or the flush at exit complains
            self.on_closed()

    def check(self) -> None:
        """A reader may leave when it likes, but output lost to a full disk is a failure."""
        if self._fault is not None:
            raise SafepointError(f"cannot write the output: {self._fault}")

    def _safe(self, text: str) -> str:
        return visible(self.keys.hide(text))

    def _render(self, *spans: Span) -> str:
        colours = COLOR_SYSTEMS.get(self._console.color_system or "")
        pairs = ((span, "") if isinstance(span, str) else span for span in spans)
        return "".join(
            self._style(style).render(self._safe(text), color_system=colours)
            for text, style in pairs
        )

    def _style(self, name: str) -> Style:
        style = Style.parse(name or "none")
        return style.without_color if self._console.no_color else style
