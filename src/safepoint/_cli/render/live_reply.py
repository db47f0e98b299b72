"""Shows the root's reply in a timeline while it streams, for `safepoint show --follow`."""

from datetime import datetime

from safepoint._cli.keys import StreamMasker
from safepoint._cli.render.screen import Screen
from safepoint._cli.render.timeline import Item
from safepoint._cli.render.timeline_text import show_item

_MARGIN = 20  # the timeline's clock and label


class LiveReply:
    def __init__(self, screen: Screen, *, full: bool) -> None:
        self._screen = screen
        self._full = full
        self._masker = StreamMasker(screen.keys)
        self._pieces: list[str] = []
        self._needs_label = True

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._write(self._masker.feed(text))

    def show(self, item: Item) -> None:
        """Any item of the timeline. A reply that has streamed is finished, and not repeated."""
        if self._pieces and not item["address"] and item["event"] == "reply":
            shown = "".join(self._pieces)
            if item["text"].startswith(shown):
                self.add(item["text"][len(shown) :])
                self._finish(_remark_on(item))
                return
        if not item["address"] and item["event"] in ("reply", "ended"):
            self.withdraw()
        show_item(self._screen, item, full=self._full)
        self._needs_label = True

    def withdraw(self) -> None:
        if self._pieces:
            self._finish("(that text is withdrawn)")

    def _finish(self, remark: str) -> None:
        self._write(self._masker.finish())
        self._screen.end_line()
        if remark:
            self._screen.line(" " * _MARGIN, (remark, "yellow"))
        self._masker, self._pieces, self._needs_label = StreamMasker(self._screen.keys), [], True

    def _write(self, text: str) -> None:
        if self._needs_label and (text := text.lstrip("\n")):
            first, newline, text = text.partition("\n")
            label = f"{datetime.now().astimezone():%H:%M:%S}  model".ljust(_MARGIN)
            self._screen.stream(self, first + newline, label)
            self._needs_label = False
        self._screen.stream(self, text, " " * _MARGIN)


def _remark_on(reply: Item) -> str:
    if reply["truncated"]:
        return "(cut by the token limit)"
    return "(cut off)" if reply["partial"] else ""
