"""Shows a run's events as they come."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from safepoint._api.run import Run
from safepoint._cli.internals import reader_of
from safepoint._cli.keys import StreamMasker
from safepoint._cli.render.lines import call_line, label, media_json, result_line, with_media
from safepoint._cli.render.screen import Screen
from safepoint._driver.feed import TextStream
from safepoint._events import (
    Event,
    IterationStarted,
    ReplyDiscarded,
    ToolFinished,
    ToolOutput,
    ToolStarted,
)
from safepoint._messages import TextDelta

_MAX_BUFFERED = 200  # characters that a sub-agent holds back while another has the line


@dataclass
class _Stream:
    """The text of one reply, or of one tool's output, that has yet to be shown."""

    masker: StreamMasker
    buffered: str = ""


class Transcript:
    """The root's replies go to `out`, and all else to `err`. Thinking is not shown."""

    def __init__(self, out: Screen, err: Screen) -> None:
        self._out = out
        self._err = err
        self._streams: dict[TextStream, _Stream] = {}

    async def events(self, run: Run) -> AsyncIterator[Event]:
        """Show each event, and then yield it."""
        reader = reader_of(run)
        async for event in reader:
            if isinstance(event, TextDelta | ToolOutput):
                self._show_text(reader.source, event.text)
            else:
                self._finish_streams()
                self._show_event(event)
            yield event
        self._out.end_line()
        self._err.end_line()

    def _show_text(self, flow: TextStream, text: str) -> None:
        if flow not in self._streams:
            self._finish_streams()
            self._streams[flow] = _Stream(StreamMasker(self._out.keys))
        stream = self._streams[flow]
        stream.buffered += stream.masker.feed(text)
        line_owner = self._err.cursor.source
        # Sub-agents that write at once take turns by lines, not by tokens.
        if (
            flow.address
            and flow.call is None
            and line_owner in self._streams
            and line_owner is not flow
        ):
            is_long = len(stream.buffered) > _MAX_BUFFERED
            ready = len(stream.buffered) if is_long else stream.buffered.rfind("\n") + 1
        else:
            ready = len(stream.buffered)
        self._write(flow, stream.buffered[:ready])
        stream.buffered = stream.buffered[ready:]

    def _finish_streams(self) -> None:
        for flow in [flow for flow in self._streams if flow.closed_at >= 0]:
            stream = self._streams[flow]
            if stream.masker.length == len(flow.text):  # else the reader has more of it to give
                self._write(flow, stream.buffered + stream.masker.finish())
                del self._streams[flow]

    def _write(self, flow: TextStream, text: str) -> None:
        if flow.call is not None:
            prefix = f"{label(flow.address)}  {self._err.mark('bar')} "
            self._err.stream(flow, text, prefix, "dim")
        elif flow.address:
            self._err.stream(flow, text, label(flow.address))
        else:
            self._out.stream(flow, text)

    def _show_event(self, event: Event) -> None:
        screen, prefix = self._err, label(event.address)
        reserved = len(prefix) + len(screen.indent)
        match event:
            case ToolStarted(call):
                spans = call_line(screen, call.name, call.arguments, reserved=reserved)
            case ToolFinished(result):
                text = with_media(result.text, media_json(result.media))
                spans = result_line(screen, result.name, result.outcome, text, reserved=reserved)
            case ReplyDiscarded(text, address, reason):
                if not address:  # the next attempt's text must not run on from this one's
                    self._out.end_line()
                withdrawn = " Its text is withdrawn." * bool(text)
                spans = [(f"The model call failed ({reason}).{withdrawn} Trying again.", "yellow")]
            case IterationStarted(iteration, limit, objective):
                head = f"Iteration {iteration} of {limit}"
                spans = [
                    (head, "bold magenta"),
                    (f" {screen.brief(objective, reserved=24)}", "dim"),
                ]
            case _:
                return
        screen.line((prefix, "dim"), *spans)
