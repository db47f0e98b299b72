"""Plays a case's events on the shipped machines, and observes what its format asks for."""

from typing import Any, Literal, NamedTuple, Protocol

from safepoint._engine.loop_commands import parse
from safepoint._verify.vectors import charts
from safepoint._verify.vectors.engine_player import EnginePlayer
from safepoint._verify.vectors.fold_player import FoldPlayer
from safepoint._verify.vectors.reading import Case
from safepoint.machines import cancel, interrupt, loop_events, loop_manager, loop_state, tree


class Player(Protocol):
    def play(self, event: dict[str, Any]) -> dict[str, Any]:
        """The observation after the event. Raises a ValueError if the event is malformed."""


def player_for(case: Case) -> Player:
    """A fresh player. Raises a ValueError if the case's machine or settings are wrong."""
    if case.machine == "engine":
        return EnginePlayer(case.settings.get("rules"))
    if case.machine == "fold":
        return FoldPlayer()
    known = charts.modules()
    if case.machine not in known:
        names = ", ".join([*known, "engine", "fold"])
        raise ValueError(f"unknown machine {case.machine!r:.40}; there are {names}")
    if case.settings.get("level") == "chart":
        return charts.ChartPlayer(known[case.machine])
    if case.settings.get("level") == "manager" and case.machine == "loop":
        return ManagerPlayer()
    if "level" in case.settings or case.machine not in ("cancel", "loop"):
        raise ValueError(f'this case of {case.machine} needs "level": "chart"')
    return ControllerPlayer() if case.machine == "cancel" else LoopPlayer(case.settings.get("host"))


class _Bare(NamedTuple):
    """An event that has no fields."""


class _Request(NamedTuple):
    mode: list[Literal["immediate", "after_model", "after_tools"]]
    recursive: bool = False
    timeout_ms: int | None = None


class _Advance(NamedTuple):
    ms: int


class _Command(NamedTuple):
    command: dict[str, Any]
    new_generation: str | None = None


class _JudgedCommand(NamedTuple):
    command: dict[str, Any]
    new_generation: str | None = None
    sender: loop_events.Sender = loop_events.Sender.MODEL
    grant_id: str | None = None
    plan_mode: bool = False
    replayed_approval: bool = False
    work_open: bool = False
    output_limit: int | None = None


_CONTROLLER_OPS = {
    "request": _Request,
    "advance": _Advance,
    "register": _Bare,
    "interrupted": _Bare,
    "finished": _Bare,
}
_LOOP_OPS = {"round": _Bare, "command": _Command, "answer": _Bare, "host_stop": _Bare}
_MANAGER_OPS = {
    "activate": loop_events.Activate,
    "round": loop_events.Round,
    "answer": loop_events.Answer,
    "command": _JudgedCommand,
    "host_stop": loop_events.HostStop,
    "grant": loop_events.Grant,
    "revoke": loop_events.Revoke,
    "complete": loop_events.Complete,
}
_LOOP_FIELDS = (
    "status",
    "objective",
    "pending_objective",
    "objective_revision",
    "control_revision",
    "applied_revision",
    "stop_requested",
    "iterations_started",
    "iterations_completed",
    "rounds_started",
    "max_iterations",
    "max_total_rounds",
)


class ControllerPlayer:
    """One controller with no children, on a clock that counts milliseconds."""

    def __init__(self) -> None:
        self.node = tree.initial
        self.now = 0
        self.fired: list[int] = []  # how often each callback has run
        self.has_handle = False

    def play(self, event: dict[str, Any]) -> dict[str, Any]:
        fields = charts.decode(_CONTROLLER_OPS, event)
        contributed = not cancel.is_final(self.node.asked)
        self.node, effects = tree.step(self.node, self._translate(event["op"], fields))
        for effect in effects:
            if isinstance(effect, interrupt.Fire):
                for number in range(effect.first, effect.stop):
                    self.fired[number] += 1
        seen = cancel.observe(self.node.asked)
        del seen["deadline"]
        seen["interrupt_sent"] = tree.is_interrupted(self.node)
        seen["fired"] = list(self.fired)
        if not self.has_handle:
            seen["outcome"] = None
        if isinstance(fields, _Request):
            seen["contributed"] = contributed
        return seen

    def _translate(self, op: str, fields: Any) -> Any:
        if isinstance(fields, _Request):
            if not fields.mode:
                raise ValueError("mode must name immediate or at least one safe point")
            self.has_handle = True
            mode = [] if "immediate" in fields.mode else fields.mode
            timeout = fields.timeout_ms or 0
            return cancel.Request(
                "after_model" in mode, "after_tools" in mode, fields.recursive, timeout, self.now
            )
        if isinstance(fields, _Advance):
            if fields.ms < 0:
                raise ValueError("ms must not be negative")
            self.now += fields.ms
            return cancel.Tick(self.now)
        if op == "register":
            self.fired.append(0)
            return interrupt.Register()
        return cancel.Stopped() if op == "interrupted" else cancel.Finished()


class ManagerPlayer:
    """The loop's manager, over any number of activations."""

    def __init__(self) -> None:
        self.state = loop_manager.initial

    def play(self, event: dict[str, Any]) -> dict[str, Any]:
        fields = charts.decode(_MANAGER_OPS, event)
        if isinstance(fields, _JudgedCommand):
            verdict = self._command(fields)
            reply: Any = {"error": verdict.refusal} if verdict.refusal else verdict.document
        else:
            self.state, admission = loop_manager.step(self.state, fields)
            reply = admission and admission._asdict()
        if isinstance(fields, loop_events.Answer):
            reply = {"work_follows": loop_manager.work_follows(self.state)}
        return {"reply": reply, "loop": loop_state.snapshot(self.state)}

    def _command(self, fields: _JudgedCommand) -> loop_manager.Verdict:
        request = parse(fields.command)
        if isinstance(request, loop_manager.Verdict):
            return request
        command = loop_events.Command(
            request,
            loop_events.Origin(fields.sender, fields.grant_id),
            fields.new_generation,
            fields.plan_mode,
            fields.replayed_approval,
            fields.work_open,
            fields.output_limit,
        )
        self.state, verdict = loop_manager.step(self.state, command)
        assert isinstance(verdict, loop_manager.Verdict)
        return verdict


class LoopPlayer:
    """One activation in which the model manages the loop. It shows less than the manager does."""

    def __init__(self, host: Any) -> None:
        if not isinstance(host, dict) or host.keys() != set(loop_events.Activate._fields):
            raise ValueError('"host" must be an object with max_iterations and max_total_rounds')
        loop_events.check_ceilings(**host)
        self.manager = ManagerPlayer()
        self.manager.play({"op": "activate", **host})

    def play(self, event: dict[str, Any]) -> dict[str, Any]:
        charts.decode(_LOOP_OPS, event)  # refuses what only the manager's vectors have
        seen = self.manager.play(event)
        reply, report = seen["reply"], seen["loop"]
        if event["op"] != "command":
            reply = {"admitted": reply["admitted"]} if event["op"] == "round" else None
        shown = report["status"] and {name: report[name] for name in _LOOP_FIELDS}
        return {"reply": reply, "loop": shown}
