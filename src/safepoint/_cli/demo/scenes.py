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
from safepoint._engine.requests import SAFE_POINTS
from safepoint._errors import SafepointError
from safepoint._events import ToolOutput

_TIMEOUT = 0.5


@dataclass
class SceneOutcome:
    """The statuses and effects of a scene, beside those that it should have."""

    scene: str
    expected_statuses: list[str]
    expected_effects: dict[str, int]
    statuses: list[str] = field(default_factory=list)
    effects: dict[str, int] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return (self.statuses, self.effects) == (self.expected_statuses, self.expected_effects)


class Demo:
    def __init__(self, screen: Screen, folder: Path, *, is_shown: bool) -> None:
        self._screen = screen
        self._folder = folder
        self._is_shown = is_shown
        self.outcomes: list[SceneOutcome] = []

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
                SceneOutcome("safe-point", ["cancelled", "completed"], once),
            ),
            (
                "A timeout that escalates",
                self._let_a_timeout_escalate,
                SceneOutcome("timeout", ["cancelled", "completed"], {"attempts": 2, "bookings": 1}),
            ),
            (
                "kill -9 during a tool",
                self._kill_during_a_tool,
                SceneOutcome("kill", ["failed", "suspended", "completed"], once),
            ),
        ]
        for number, (title, play_scene, outcome) in enumerate(scenes, 1):
            screen.line()
            screen.line((f"{number}. {title}", "bold"))
            screen.indent = INDENT
            self.outcomes.append(outcome)
            with closing(Shop(self._folder, outcome.scene)) as shop:
                await play_scene(shop)
                outcome.effects = {name: len(shop.lines(name)) for name in outcome.expected_effects}
            self._show_count(outcome)
            screen.indent = ""
        screen.line()
        if all(outcome.ok for outcome in self.outcomes):
            screen.line(("Three stops, and no work was lost or done twice.", "bold green"))
        else:
            screen.line(("A scene went wrong. That is a fault in safepoint.", "bold red"))

    async def _stop_at_a_safe_point(self, shop: Shop) -> None:
        def stop(run: Run) -> None:
            self._narrate("Cancel at the next safe point. The charge in flight may finish.")
            run.cancel(SAFE_POINTS)
            shop.bank_answers.set()

        await self._watch(shop.agent.start("Fill order 1.", run_id=shop.scene), stop)
        self._narrate("Resume.")
        await self._watch(shop.agent.resume(shop.scene))

    async def _let_a_timeout_escalate(self, shop: Shop) -> None:
        def stop(run: Run) -> None:
            self._narrate(f"Cancel at the next safe point, or else in {_TIMEOUT} s.")
            run.cancel(SAFE_POINTS, timeout=_TIMEOUT)

        await self._watch(shop.agent.start("Ship order 2.", run_id=shop.scene), stop)
        self._narrate("Resume. The tool is idempotent, so it runs again with the same key.")
        await self._watch(shop.agent.resume(shop.scene))

    async def _kill_during_a_tool(self, shop: Shop) -> None:
        command = [sys.executable, "-P", "-m", Shop.__module__, str(self._folder)]
        stdout = None if self._is_shown and not self._screen.is_closed else subprocess.DEVNULL
        child = await anyio.open_process(command, stdout=stdout, start_new_session=True)
        try:
            assert child.stderr is not None
            stderr = BufferedByteReceiveStream(child.stderr)
            await stderr.receive_until(READY, 1 << 20)
        except anyio.IncompleteRead:
            output = stderr.buffer.decode(errors="replace")[-300:]
            raise SafepointError(f"the demo's second process ended early: {output}") from None
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            with anyio.CancelScope(shield=True):
                await child.aclose()
        self._narrate("kill -9 the process that runs it, before the result is saved.")
        self._show_status(await shop.agent.runs.result(shop.scene))
        self._narrate("Resume in another process.")
        shop.bank_answers.set()
        result = await self._watch(shop.agent.resume(shop.scene))
        if result.questions:
            self._narrate("Deny it: the file shows that the money went.")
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

    def _narrate(self, words: str) -> None:
        self._screen.line((f"{self._screen.mark('act')} {words}", "bold blue"))

    def _show_status(self, result: Result) -> None:
        status = result.status.value
        self.outcomes[-1].statuses.append(status)
        ending = ": its process is gone" if status == "failed" else reports.ending(result)
        self._screen.line((status.capitalize() + ending, reports.status_style(status)))
        for question in result.questions:
            self._screen.line((f"? {question.question}", "yellow"))

    def _show_count(self, outcome: SceneOutcome) -> None:
        counts = [
            reports.count(found, name.removesuffix("s"))
            + (
                ""
                if found == (expected := outcome.expected_effects[name])
                else f" (should be {expected})"
            )
            for name, found in outcome.effects.items()
        ]
        mark, style = ("ok", "bold green") if outcome.ok else ("bad", "bold red")
        line = f"{self._screen.mark(mark)} Counted in the files: {', '.join(counts)}"
        self._screen.line((line, style))
