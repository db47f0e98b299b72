"""What a person types at the terminal: steering during a run, and answers between activations."""

import os
import select
import sys
from collections.abc import Callable
from datetime import UTC, datetime

import anyio

from safepoint._api.results import Question
from safepoint._api.run import Run
from safepoint._cli.inputs import Answer, read_edit
from safepoint._cli.render.lines import label
from safepoint._cli.render.reports import EDITABLE
from safepoint._cli.render.screen import Screen
from safepoint._errors import Refused, SafepointError
from safepoint._tools.policies import Deny, Edit
from safepoint.machines.call import QuestionKind

_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}

EditCheck = Callable[[str, Edit], str | None]
"""Given a question's id and an edit, it says what is wrong with that."""


def is_terminal() -> bool:
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return os.name == "posix" and all(stream and stream.isatty() for stream in streams)


def _in_foreground() -> bool:
    """False in a background job, which the system would stop if it read its terminal."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True  # the terminal controls no jobs of ours


class Keyboard:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    async def steer(self, run: Run) -> None:
        """Send each typed line to the run, until this task is cancelled."""
        while (line := await self._line()) is not None:
            if not line.strip():
                continue
            try:
                with anyio.CancelScope(shield=True):
                    sent = await run.steer(line)
            except SafepointError as error:
                self._screen.line((f"Not sent: {error}", "red"))
            else:
                when = "before its next reply" if sent.run_active else "when the run resumes"
                self._screen.line((f"Queued. The model reads it {when}.", "dim"))

    async def ask(
        self, questions: list[Question], answers: dict[str, Answer], check: EditCheck
    ) -> bool:
        """Fill in `answers`, and return whether the person answered all the questions."""
        import termios

        if not _in_foreground():
            return False
        termios.tcflush(0, termios.TCIFLUSH)  # what was typed before a question does not answer it
        for question in questions:
            self._screen.line((f"? {label(question.address)}{question.question}", "bold yellow"))
            if (answer := await self._answer(question, check)) is None:
                return False
            answers[question.id] = answer
        for question in questions:
            if question.expires_at is not None and question.expires_at <= datetime.now(UTC):
                self._screen.line((f"The approval of {question.call.name} has expired.", "yellow"))
                del answers[question.id]
        return True

    async def _answer(self, question: Question, check: EditCheck) -> Answer | None:
        if question.kind is QuestionKind.ASK:
            return await self._prompt("Your answer: ")
        takes_result = question.kind is QuestionKind.UNKNOWN
        takes_edit = question.kind in EDITABLE
        hint = "  n REASON tells the model why" + ", and e JSON edits the arguments" * takes_edit
        self._screen.line((hint, "dim"))
        prompt = "y, n, or =TEXT to give its result: " if takes_result else "Approve? [y/n] "
        while (line := await self._prompt(prompt)) is not None:
            if takes_result and line.startswith("="):
                return line[1:].strip()
            if line.lower() in _YES_OR_NO:
                return _YES_OR_NO[line.lower()]
            word, _, rest = line.partition(" ")
            if word.lower() in ("n", "no"):
                return Deny(rest.strip())
            wants_edit = takes_edit and word.lower() in ("e", "edit")
            if wants_edit and (edit := self._edit(question, rest, check)) is not None:
                return edit
        return None

    def _edit(self, question: Question, text: str, check: EditCheck) -> Edit | None:
        try:
            if (problem := check(question.id, edit := read_edit(text))) is None:
                return edit
        except Refused as error:
            problem = str(error)
        self._screen.line((f"  Not edited: {' '.join(problem.split())}", "red"))
        return None

    async def _prompt(self, prompt: str) -> str | None:
        while True:
            self._screen.stream(self, f"  {prompt}")
            line = await self._line()
            if line is None or line.strip():
                return line and line.strip()

    async def _line(self) -> str | None:
        """The next line, or None at the end of input."""
        typed = b""
        while not typed.endswith(b"\n"):
            await anyio.wait_readable(0)
            if not _in_foreground():
                await anyio.sleep(0.5)
            elif select.select([0], [], [], 0)[0]:  # a tool may have read it meanwhile
                try:
                    piece = os.read(0, 65536)
                except OSError:
                    return None
                if not piece:
                    return None
                typed += piece
        self._screen.cursor.source = self._screen.cursor.screen = None  # the echo ended the line
        return typed.decode(sys.stdin.encoding, "replace").rstrip("\r\n")
