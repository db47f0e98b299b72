"""Driver processes: starting them, speaking to them, sharing them between cases, ending them."""

import asyncio
import contextlib
import itertools
import os
import signal
from collections.abc import Callable, Sequence
from typing import Protocol

from pydantic import ValidationError

from safepoint._conformance import protocol
from safepoint._conformance.checks import ALL_CHOICES, CHOICES
from safepoint._conformance.protocol import (
    Command,
    End,
    Feature,
    Init,
    Message,
    Ok,
    Output,
    Ping,
    Ready,
)
from safepoint._errors import Refused

_MAX_LINE = 1 << 20
_MAX_EVENTS = 5_000  # in one case, which needs a few dozen
_STDERR_KEPT = 2_000
_GROUP_POLLS = 100
# A command that has started once is not hung when it starts slowly beside its copies.
_LATER_STARTS_ALLOWANCE = 4


class DriverFault(Refused):
    """The driver broke the protocol, which says nothing about its runtime."""


class Listener(Protocol):
    def on_event(self, event: Output | End) -> None: ...
    def on_fault(self, fault: Exception) -> None: ...


class Driver:
    """One process, in a process group of its own. It serves one case at a time."""

    ready: Ready

    def __init__(self, process: asyncio.subprocess.Process, timeout: float) -> None:
        self.fault: DriverFault | None = None
        self.killed = False
        self._process = process
        self._timeout = timeout
        self._listener: Listener | None = None
        self._events = 0
        self._activations: set[str] = set()
        self._ids = itertools.count(1)
        self._answers: dict[int | None, asyncio.Future[Message | None]] = {}
        self._stderr = b""
        self._stderr_reader = asyncio.create_task(self._read_stderr())
        self._stdout_reader = asyncio.create_task(self._read_stdout())

    async def greet(self, timeout: float) -> None:
        ready = await self._exchange(Init(type="init", protocol=protocol.VERSION), None, timeout)
        assert isinstance(ready, Ready)
        if ready.protocol != protocol.VERSION:
            raise DriverFault(
                f"The driver speaks protocol {ready.protocol}, and this harness speaks "
                f"{protocol.VERSION}. Use the release of safepoint that it was written for."
            )
        if unknown := sorted(set(ready.promises) - {ALL_CHOICES, *CHOICES}):
            raise DriverFault(
                f"The driver promises {unknown[0][:80]!r}, which is not a choice. "
                f"The choices are {', '.join(CHOICES)}."
            )
        if Feature.REPEAT_GUARD in ready.features and not ready.outcome_unknown:
            raise DriverFault(
                f"The driver declares {Feature.REPEAT_GUARD}, so it must also list in "
                "`outcome_unknown` the words by which the model can tell such a call."
            )
        self.ready = ready

    def serve(self, listener: Listener | None) -> None:
        self._listener = listener
        self._events = 0

    def send(self, command: Command) -> None:
        if self.fault:
            raise self.fault
        if isinstance(command, protocol.Begin):
            self._activations.add(command.activation)
        assert self._process.stdin
        self._process.stdin.write(command.model_dump_json().encode() + b"\n")

    async def ask(self, command_with_id: Callable[[int], Command]) -> None:
        """Send a command, and wait for its `ok`."""
        id = next(self._ids)
        await self._exchange(command_with_id(id), id, self._timeout)

    async def ping(self) -> None:
        await self.ask(lambda id: Ping(type="ping", id=id))

    def kill(self) -> None:
        """Send SIGKILL to the process and to all that it started."""
        if not self.killed:
            self.killed = True
            self._stdout_reader.cancel()
            self._stderr_reader.cancel()
            # macOS answers EPERM for a group that holds only a zombie.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def reap(self) -> None:
        """Kill the process, and wait until it is gone and its locks are free."""
        self.kill()
        # `wait` also waits for the pipes, which a flood keeps full, and asyncio has no public
        # way to close them.
        transport = self._process._transport  # type: ignore[attr-defined]  # noqa: SLF001
        for descriptor in (0, 1, 2):
            transport.get_pipe_transport(descriptor).close()
        await self._process.wait()
        # Behind a wrapper such as `npm run`, the runtime is no child of ours and cannot be waited
        # for. The bound is for a container whose first process leaves zombies in the group.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for _ in range(_GROUP_POLLS):
                os.killpg(self._process.pid, 0)
                await asyncio.sleep(0.01)

    async def _exchange(self, command: Command, id: int | None, timeout: float) -> Message:
        answer: asyncio.Future[Message | None] = asyncio.Future()
        self._answers[id] = answer
        self.send(command)
        await asyncio.wait([answer], timeout=timeout)
        if not answer.done():
            self._fail(
                f"The driver did not answer {command.model_dump_json()} within {timeout:g} s. "
                "It must flush stdout after each line, and go on reading stdin while a run is "
                "active. If it is only slow, raise --timeout."
            )
        if self.fault:
            raise self.fault
        message = answer.result()
        assert message is not None
        return message

    async def _read_stdout(self) -> None:
        assert self._process.stdout
        for number in itertools.count(1):
            try:
                line = await self._process.stdout.readline()
            except ValueError:
                return self._fail(
                    f"Line {number} of the driver's output is over 1 MiB long. "
                    "End each message with a newline, and send logs to stderr."
                )
            if not line:
                return await self._report_exit()
            if mistake := self._take(line):
                shown = line[:200].decode(errors="replace").strip()
                return self._fail(f"Line {number} of the driver's output, `{shown}`, {mistake}")
        return None

    def _take(self, line: bytes) -> str | None:
        """Act on one line, or say what is wrong with it."""
        try:
            message = protocol.MESSAGES.validate_json(line)
        except ValidationError as error:
            return _diagnose(error)
        if isinstance(message, Ready | Ok):
            answer = self._answers.pop(message.id if isinstance(message, Ok) else None, None)
            if answer is None:
                return (
                    "answers no open command. Answer each once: `init` with `ready`, others by id."
                )
            answer.set_result(message)
            return None
        if message.activation not in self._activations:
            return "names an unknown activation. Copy `activation` from the start or resume."
        self._events += 1
        if self._events > _MAX_EVENTS:
            return f"is one of over {_MAX_EVENTS} events in one case. Is it printing in a loop?"
        if self._listener:
            self._listener.on_event(message)
        return None

    async def _read_stderr(self) -> None:
        assert self._process.stderr
        while chunk := await self._process.stderr.read(1 << 16):
            self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]

    async def _report_exit(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(self._timeout, 5)):
                await self._process.wait()
                await asyncio.wait([self._stderr_reader])
        code = self._process.returncode
        what = "closed its stdout" if code is None else f"exited with status {code}"
        self._fail(f"The driver {what}. It must keep serving commands until its stdin closes.")

    def _fail(self, message: str) -> None:
        if self.fault or self.killed:
            return
        if last_lines := self._stderr.decode(errors="replace").strip().splitlines()[-4:]:
            message += f" Its stderr ends: {' | '.join(map(str.strip, last_lines))[-500:]}"
        self.fault = DriverFault(message)
        self.kill()
        for answer in self._answers.values():
            answer.set_result(None)
        self._answers.clear()
        if self._listener:
            self._listener.on_fault(self.fault)


def _diagnose(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["type"] in ("json_invalid", "dict_type"):
        return "is not a JSON object. Print one object a line on stdout, and logs on stderr."
    if first["type"].startswith("union_tag"):
        return 'needs a "type" that is one of ready, ok, output and ended.'
    field = ".".join(map(str, first["loc"][1:]))
    return f"has a bad `{field}`: {first['msg']}."


class Pool:
    """Lends drivers to cases. Starting one is slow, so they are reused and a spare is kept."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        self._command = command
        self._timeout = timeout
        self._proven = False
        self._all: set[Driver] = set()
        self._starting: set[asyncio.Task[None]] = set()
        self._idle: asyncio.Queue[Driver | Exception] = asyncio.Queue()
        self._waiting = 0

    async def take(self, *, spare: bool = False) -> Driver:
        """A driver for one case. With `spare`, another is started for the case to take later."""
        self._waiting += 1
        try:
            while self._idle.qsize() + len(self._starting) < self._waiting + spare:
                self._starting.add(asyncio.create_task(self._start()))
            taken = await self._idle.get()
        finally:
            self._waiting -= 1
        if isinstance(taken, Exception):
            raise taken
        if taken.fault:  # it broke the protocol while no case was listening
            raise taken.fault
        return taken

    def give_back(self, driver: Driver) -> None:
        driver.serve(None)
        self._idle.put_nowait(driver)

    async def discard(self, driver: Driver) -> None:
        await driver.reap()
        self._all.discard(driver)

    async def close(self) -> None:
        for task in self._starting:
            task.cancel()
        for driver in self._all:
            driver.kill()
        await asyncio.gather(*self._starting, return_exceptions=True)
        await asyncio.gather(*map(self.discard, list(self._all)))

    async def _start(self) -> None:
        started: Driver | Exception
        try:
            started = Driver(await self._spawn(), self._timeout)
            self._all.add(started)
            await started.greet(self._timeout * (_LATER_STARTS_ALLOWANCE if self._proven else 1))
            self._proven = True
        except Exception as error:
            started = error
        self._starting -= {asyncio.current_task()}
        self._idle.put_nowait(started)

    async def _spawn(self) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        try:
            return await asyncio.create_subprocess_exec(
                *self._command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                limit=_MAX_LINE,
                start_new_session=True,
            )
        except OSError as error:
            raise DriverFault(
                f"Cannot start {self._command[0]!r}: {error.strerror}. "
                "Give the driver's whole command after `--`, such as: -- python driver.py"
            ) from None
