"""How the scripted model understands what a runtime tells it about its calls.

It cannot read prose. It knows a result by its marker, "not run" and "outcome unknown" by the
phrases that the driver declared, and a note by the call, the argument or the tool that it names.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from safepoint._conformance.history import History, Told, marker, without_markers
from safepoint._conformance.protocol import Ready
from safepoint._conformance.script import CHARGE, UPSERT, agent_of


class Reader:
    def __init__(self, ready: Ready, tools: Mapping[str, str]) -> None:
        """`tools` gives the tool of each call in the script, by mark."""
        self._ready = ready
        self._tools = tools
        self._boilerplate: dict[str, set[str]] = {}

    def read(
        self, history: History, started: Collection[str], repeated: Collection[str]
    ) -> History:
        """The history with its `told`, given the calls that have begun and that were made twice."""
        told: dict[str, Told] = {}
        for mark, text in [*_results(history), *self._notes(history, started, repeated)]:
            told[mark] = max(self._understand(mark, text), told.get(mark, Told.NOTHING))
        return replace(history, told=told)

    def _understand(self, mark: str, text: str) -> Told:
        if marker("result", mark) in text:
            return Told.RESULT
        beneath = (other for other in self._tools if other != mark and other.startswith(mark))
        if _says(text, self._ready.outcome_unknown) or any(_names(text, m) for m in beneath):
            return Told.UNKNOWN
        if _says(text, self._ready.not_run):
            return Told.NOT_RUN
        if f"[text-{mark}" in text:  # a sub-agent's answer that broke off
            return Told.UNCLEAR
        if not text.strip():
            return Told.NOTHING
        return Told.FAILED if self._ready.outcome_unknown else Told.UNCLEAR

    def _notes(
        self, history: History, started: Collection[str], repeated: Collection[str]
    ) -> Iterator[tuple[str, str]]:
        """What stands in place of a call: text that was not in the agent's first request."""
        texts = [history.instructions, *(m.text for m in history.messages if m.role != "tool")]
        usual = self._boilerplate.setdefault(
            history.agent, {without_markers(line) for text in texts for line in text.splitlines()}
        )
        own = [mark for mark in self._tools if agent_of(mark) == history.agent]
        gone = [mark for mark in own if mark not in history.calls or mark in repeated]
        for text in texts:
            lines = [line for line in text.splitlines() if without_markers(line) not in usual]
            note = "\n".join(lines)
            added = "\n".join(line for line in lines if not self._is_a_reminder(line, usual))
            named = [mark for mark in own if _names(note, mark)]
            for mark in gone:
                if mark in named:
                    about_it = "\n".join(line for line in lines if _names(line, mark))
                    yield mark, note if len(named) == 1 else about_it
                elif mark in started and not named and self._hints_at(added, mark):
                    yield mark, note

    def _is_a_reminder(self, line: str, usual: Collection[str]) -> bool:
        """Whether the line is a usual one with other numbers, or a list of the tools on offer."""
        if _without_numbers(without_markers(line)) in map(_without_numbers, usual):
            return True
        unused = {CHARGE, UPSERT} - set(self._tools.values())
        return _says(line, unused) and not _says(line, self._ready.outcome_unknown)

    def _hints_at(self, note: str, mark: str) -> bool:
        return _says(note, [self._tools[mark], *self._ready.outcome_unknown])


def _results(history: History) -> Iterator[tuple[str, str]]:
    marks = {call.id: call.mark for message in history.messages for call in message.calls}
    for message in history.messages:
        if message.role == "tool" and (mark := marks.get(message.result_of or "")):
            yield mark, message.text


def _without_numbers(line: str) -> str:
    return re.sub("[0-9a-f]+", lambda run: run[0] if run[0].isalpha() else "0", line)


def _says(text: str, phrases: Collection[str]) -> bool:
    return any(phrase.casefold() in text.casefold() for phrase in phrases)


def _names(text: str, mark: str) -> bool:
    """Whether the text holds the call's argument, id or result."""
    return bool(re.search(rf"(?<![\w-]){mark}(?![\w-])|call_{mark}_|\[(task|result)-{mark}]", text))
