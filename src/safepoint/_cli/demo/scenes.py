"""The demo's three scenes. Each stops a run in its own way, resumes it, and counts the effects."""

import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from safepoint._api.results import Result
from safepoint._api.run import Run
from safepoint._cli.demo.shop import INDENT, READY, Shop
from safepoint._cli.render import reports
from safepoint._cli.render.screen import Screen
from safepoint._cli.render.transcript import Transcript
from safepoint._driver.events import ToolOutput
from safepoint._engine.requests import SAFE_POINTS
from safepoint._errors import SafepointError

_TIMEOUT = 0.5


@dataclass
class Tally:
    """What a scene came to, beside what it should have."""

    scene: str
    expected_statuses: list[str]
    expected_effects: dict[str, int]
    statuses: list[str] = field(default_factory=list)
    effects: dict[str, int] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return (self.statuses, self.effects) == (self.expected_statuses, self.expected_effects)


class Stage:
    def __init__(self, screen: Screen, folder: Path, *, is_shown: bool) -> None:
        self._screen = screen
        self._folder = folder
        self._is_shown = is_shown
        self.tallies: list[Tally] = []

    async def play(self) -> None:
        screen = self._screen
        screen.line(("safepoint demo", "bold"))
        screen.line(("The model is scripted. The tools, their files and SQLite are real.", "dim"))
        screen.line((f"{screen.mark('act')} marks what the demo does to a run.", "dim"))
        once = {"charges": 1, "receipts": 1}
        scenes = [
            (
                "Stop at a safe point",
                self._stop_at_a_safe_point,
                Tally("safe-point", ["cancelled", "completed"], once),
            ),
            (
                "A timeout that escalates",
                self._let_a_timeout_escalate,
                Tally("timeout", ["cancelled", "completed"], {"attempts": 2, "bookings": 1}),
            ),
            (
                "kill -9 during a tool",
                self._kill_during_a_tool,
                Tally("kill", ["failed", "suspended", "completed"], once),
            ),
        ]
        for number, (title, act, tally) in enumerate(scenes, 1):
            screen.line()
            screen.line((f"{number}. {title}", "bold"))
            screen.indent = INDENT
            self.tallies.append(tally)
            with closing(Shop(self._folder, tally.scene)) as shop:
                await act(shop)
                tally.effects = {name: len(shop.lines(name)) for name in tally.expected_effects}
            self._show_count(tally)
            screen.indent = ""
        screen.line()
        if all(tally.ok for tally in self.tallies):
            screen.line(("Three stops, and no work was lost or done twice.", "bold green"))
        else:
            screen.line(("A scene went wrong. That is a fault in safepoint.", "bold red"))

    async def _stop_at_a_safe_point(self, shop: Shop) -> None:
        def stop(run: Run) -> None:
            self._act("Cancel at the next safe point. The charge in flight may finish.")
            run.cancel(SAFE_POINTS)
            shop.bank_answers.set()

        await self._watch(shop.agent.start("Fill order 1.", run_id=shop.scene), stop)
        self._act("Resume.")
        await self._watch(shop.agent.resume(shop.scene))

    async def _let_a_timeout_escalate(self, shop: Shop) -> None:
        def stop(run: Run) -> None:
            self._act(f"Cancel at the next safe point, or else in {_TIMEOUT} s.")
            run.cancel(SAFE_POINTS, timeout=_TIMEOUT)

        await self._watch(shop.agent.start("Ship order 2.", run_id=shop.scene), stop)
        self._act("Resume. The tool is idempotent, so it runs again with the same key.")
        await self._watch(shop.agent.resume(shop.scene))

    async def _kill_during_a_tool(self, shop: Shop) -> None:
        command = [sys.executable, "-P", "-m", Shop.__module__, str(self._folder)]
        stdout = None if self._is_shown and not self._screen.is_closed else subprocess.DEVNULL
        child = await anyio.open_process(command, stdout=stdout, start_new_session=True)
        try:
            assert child.stderr is not None
            said = BufferedByteReceiveStream(child.stderr)
            await said.receive_until(READY, 1 << 20)
        except anyio.IncompleteRead:
            last_words = said.buffer.decode(errors="replace")[-300:]
            raise SafepointError(f"the demo's second process ended early: {last_words}") from None
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            with anyio.CancelScope(shield=True):
                await child.aclose()
        self._act("kill -9 the process that runs it, before the result is saved.")
        self._show_status(await shop.agent.runs.result(shop.scene))
        self._act("Resume in another process.")
        shop.bank_answers.set()
        result = await self._watch(shop.agent.resume(shop.scene))
        if result.questions:
            self._act("Deny it: the file shows that the money went.")
            answers = {question.id: False for question in result.questions}
            await self._watch(shop.agent.resume(shop.scene, answers=answers))

    async def _watch(self, run: Run, on_progress: Callable[[Run], None] | None = None) -> Result:
        async with run:
            async for event in Transcript(self._screen, self._screen).events(run):
                if isinstance(event, ToolOutput) and on_progress is not None:
                    on_progress(run)
            result = await run.wait()
        self._show_status(result)
        return result

    def _act(self, words: str) -> None:
        self._screen.line((f"{self._screen.mark('act')} {words}", "bold blue"))

    def _show_status(self, result: Result) -> None:
        status = result.status.value
        self.tallies[-1].statuses.append(status)
        ending = ": its process is gone" if status == "failed" else reports.ending(result)
        self._screen.line((status.capitalize() + ending, reports.status_style(status)))
        for question in result.questions:
            self._screen.line((f"? {question.question}", "yellow"))

    def _show_count(self, tally: Tally) -> None:
        counts = [
            reports.count(found, name.removesuffix("s"))
            + ("" if found == (due := tally.expected_effects[name]) else f" (should be {due})")
            for name, found in tally.effects.items()
        ]
        mark, style = ("ok", "bold green") if tally.ok else ("bad", "bold red")
        line = f"{self._screen.mark(mark)} Counted in the files: {', '.join(counts)}"
        self._screen.line((line, style))
