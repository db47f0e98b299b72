"""Writes lines and streaming text. Keys are masked and control characters escaped here."""

import errno
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TextIO

from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style

from safepoint._cli.keys import Keys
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
    """Which source left the current line unfinished. Two screens on one terminal share it."""

    source: Hashable = None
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
        self.file = stream
        self._write_error: str | None = None
        self._console = Console(file=stream)

    def share_cursor(self, other: "Screen") -> None:
        """If both write to the same place, end the other's unfinished line before writing."""
        with suppress(OSError, ValueError):
            mine, theirs = self.file, other.file
            if mine and theirs and os.path.sameopenfile(mine.fileno(), theirs.fileno()):
                self.cursor = other.cursor

    def mark(self, name: str) -> str:
        return _MARKS[name][not self.encoding.lower().startswith("utf")]

    def brief(self, text: str, *, reserved: int = 0) -> str:
        """The start of the text, to fit on one line with `reserved` other characters."""
        room = max((self._console.width if self._console.is_terminal else 200) - reserved, 40)
        text = " ".join(visible(self.keys.mask(text)[: room * 20]).split())
        return text if len(text) <= room else text[: room - 3] + self.mark("more")

    def line(self, *spans: Span) -> None:
        self.end_line()
        self.write(f"{self._render(self.indent, *spans)}\n" if spans else "\n")

    def stream(self, source: Hashable, text: str, prefix: str = "", style: str = "") -> None:
        """Continue the source's line, or else begin one with `prefix`."""
        if not text:
            return
        if self.cursor.source != source:
            self.end_line()
        fresh, pieces = self.cursor.source is None, []
        *whole, last = text.split("\n")
        for content, ending in [*((content, "\n") for content in whole), (last, "")]:
            if content and fresh and (self.indent or prefix):
                pieces.append(self._render(self.indent, (prefix, "dim")))
            pieces += self._render((content, style)) if style else self._safe(content), ending
            fresh = True
        self.cursor.source, self.cursor.screen = (source, self) if last else (None, None)
        self.write("".join(pieces))

    def end_line(self) -> None:
        screen, self.cursor.source, self.cursor.screen = self.cursor.screen, None, None
        if screen is not None:
            screen.write("\n")

    def write(self, text: str) -> None:
        """Write text that is already masked and escaped."""
        if self.file is None or self.is_closed:
            return
        try:
            self.file.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self.file.flush()
        except (OSError, ValueError) as error:
            self.is_closed = True
            if isinstance(error, OSError) and error.errno not in (errno.EPIPE, errno.EIO):
                self._write_error = error.strerror
            with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.file.fileno())  # or the flush at exit complains
            self.on_closed()

    def check(self) -> None:
        """Raise if output was lost, as to a full disk. A reader that left is no failure."""
        if self._write_error is not None:
            raise SafepointError(f"cannot write the output: {self._write_error}")

    def _safe(self, text: str) -> str:
        return visible(self.keys.mask(text))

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
