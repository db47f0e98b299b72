"""Shows a run's events as they come."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from safepoint._api.run import Run
from safepoint._cli.render.screen import Screen, Span
from safepoint._cli.secrets import StreamFilter
from safepoint._driver.events import (
    Event,
    Flow,
    IterationStarted,
    Reader,
    ToolFinished,
    ToolOutput,
    ToolStarted,
)
from safepoint._messages import Address, TextDelta
from safepoint.machines.call import Outcome

_LONGEST_WAIT = 200  # characters that a child holds back while another has the line


def label(address: Address) -> str:
    return f"[{'/'.join(address)}] " if address else ""


def call_line(screen: Screen, name: str, arguments: str, *, less: int = 0) -> list[Span]:
    shown = "" if arguments == "{}" else screen.brief(arguments, less=less + len(name) + 4)
    return [(f"{screen.mark('call')} {screen.brief(name)}", "cyan"), (f" {shown}".rstrip(), "dim")]


def result_line(screen: Screen, name: str, outcome: str, text: str, *, less: int = 0) -> list[Span]:
    head = f"{screen.mark('ok' if outcome == Outcome.OK else 'bad')} {screen.brief(name)}"
    if outcome != Outcome.OK and (word := outcome.replace("_", " ")) not in text[:30].lower():
        head += f" ({word})"
    head += ":" * bool(text.strip())
    style = {"ok": "green", "failed": "red"}.get(outcome, "yellow")
    return [(head, style), (f" {screen.brief(text, less=less + len(head) + 2)}".rstrip(), "dim")]


class _Reader(Reader):
    """Also tells which reply or call the last text came from, so that two never share a line."""

    source: Flow

    def _take(self, flow: Flow) -> Event | None:
        self.source = flow
        return super()._take(flow)


@dataclass
class _Voice:
    filter: StreamFilter
    waiting: str = ""


class Transcript:
    """The root's replies go to `out`, and all else to `aside`."""

    def __init__(self, out: Screen, aside: Screen) -> None:
        self._out = out
        self._aside = aside
        self._voices: dict[Flow, _Voice] = {}

    async def events(self, run: Run) -> AsyncIterator[Event]:
        """Show each event, and then yield it."""
        reader = _Reader(run._opened().feed, children=True)
        async for event in reader:
            if isinstance(event, TextDelta | ToolOutput):
                self._speak(reader.source, event.text)
            else:
                self._finish_voices()
                self._announce(event)
            yield event
        self._out.end_line()
        self._aside.end_line()

    def _speak(self, flow: Flow, text: str) -> None:
        if flow not in self._voices:
            self._finish_voices()
            self._voices[flow] = _Voice(StreamFilter(self._out.keys))
        voice = self._voices[flow]
        voice.waiting += voice.filter.feed(text)
        speaker = self._aside.cursor.speaker
        # Children that talk at once take turns by lines, not by tokens.
        if flow.address and flow.call is None and speaker in self._voices and speaker is not flow:
            is_long = len(voice.waiting) > _LONGEST_WAIT
            ready = len(voice.waiting) if is_long else voice.waiting.rfind("\n") + 1
        else:
            ready = len(voice.waiting)
        self._write(flow, voice.waiting[:ready])
        voice.waiting = voice.waiting[ready:]

    def _finish_voices(self) -> None:
        for flow in [flow for flow in self._voices if flow.closed_at >= 0]:
            voice = self._voices[flow]
            if voice.filter.length == len(flow.text):  # else the reader has more of it to give
                self._write(flow, voice.waiting + voice.filter.rest())
                del self._voices[flow]

    def _write(self, flow: Flow, text: str) -> None:
        if flow.call is not None:
            prefix = f"{label(flow.address)}  {self._aside.mark('bar')} "
            self._aside.flow(flow, text, prefix, "dim")
        elif flow.address:
            self._aside.flow(flow, text, label(flow.address))
        else:
            self._out.flow(flow, text)

    def _announce(self, event: Event) -> None:
        screen, who = self._aside, label(event.address)
        less = len(who) + len(screen.indent)
        match event:
            case ToolStarted(call):
                spans = call_line(screen, call.name, call.arguments, less=less)
            case ToolFinished(result):
                spans = result_line(screen, result.name, result.outcome, result.text, less=less)
            case IterationStarted(iteration, limit, objective):
                head = f"Iteration {iteration} of {limit}"
                spans = [(head, "bold magenta"), (f" {screen.brief(objective, less=24)}", "dim")]
            case _:
                return
        screen.line((who, "dim"), *spans)
