"""The tools by which a model starts sub-agents, and waits for those in the background (T1, T7)."""

import json
from typing import TYPE_CHECKING, Any

import anyio

from safepoint._runtime.batch import settle_at_once
from safepoint._runtime.control import Work
from safepoint._runtime.conversation import Call, Conversation, Record
from safepoint._runtime.scribe import now
from safepoint._tools.tool import OwnTool, object_schema, text_argument
from safepoint.machines import wait
from safepoint.machines.call import Outcome

if TYPE_CHECKING:
    from safepoint._api.agent import Agent
    from safepoint._runtime.runner import Runner

WAIT = "wait_for_children"


class SubAgent(OwnTool):
    def __init__(self, agent: "Agent", name: str, description: str, background: bool) -> None:
        if background:
            description += f" Runs in the background: get its result with {WAIT}."
        task = {"type": "string", "description": "The whole task. The agent sees nothing else."}
        super().__init__(name, description, object_schema(["task"], task=task))
        self.agent = agent
        self.at_once = background

    def _prepare(self, arguments: str) -> dict[str, Any]:
        task = text_argument(super()._prepare(arguments), "task")
        if not task.strip():
            raise ValueError("task is blank")
        return {"task": task}

    def apply(self, runner: "Runner", one: Call, arguments: dict[str, Any]) -> None:
        child = runner.children.create(one, self.agent, arguments["task"], background=True)
        settle_at_once(runner, one, json.dumps({"child": child.address[-1], "status": "running"}))

    async def run(self, runner: "Runner", one: Call, arguments: dict[str, Any]) -> None:
        children = runner.children
        talk = one.child or children.create(one, self.agent, arguments["task"], background=False)
        await children.run(one, talk)


class WaitForChildren(OwnTool):
    at_once = False

    def __init__(self, lease: float) -> None:
        super().__init__(
            WAIT,
            "Wait for sub-agents that run in the background, and get their results.",
            object_schema(
                [],
                children={
                    "type": "array",
                    "items": {"type": "string"},
                    "description": "Their ids. By default, all whose results you have not had.",
                },
                until={
                    "type": "string",
                    "enum": [until.value for until in wait.Until],
                    "description": "all (the default), any one, or the first_error (else all).",
                },
            ),
        )
        self._lease = lease

    def _prepare(self, arguments: str) -> dict[str, Any]:
        given = super()._prepare(arguments)
        ids, until = given.get("children") or [], given.get("until") or "all"
        if not isinstance(ids, list) or not all(isinstance(name, str) for name in ids):
            raise ValueError("children must be a list of ids")
        if until not in tuple(wait.Until):
            raise ValueError(f"until must be one of {', '.join(wait.Until)}")
        return {"children": list(dict.fromkeys(ids)), "until": until}

    async def run(self, runner: "Runner", one: Call, arguments: dict[str, Any]) -> None:
        known = {talk.address[-1]: talk for talk in runner.talk.children if talk.background}
        if one.wait is None:
            ids = arguments["children"] or [name for name, c in known.items() if not c.reported]
            if strangers := [name for name in ids if name not in known]:
                text = f"There is no child {strangers[0]!r}. The children are: {', '.join(known)}"
                runner.scribe.finish(one, text, Outcome.FAILED)
                return
            record: Record = {"k": "wait", "i": one.index, "t": now(), "children": ids}
            lease = record["t"] + int(self._lease * 1000)
            runner.scribe.add(record | {"until": arguments["until"], "lease": lease})
            await runner.save()
        assert one.wait is not None
        awaited = [known[name] for name in one.wait["children"]]
        woken_by = await _sleep(runner, one.wait, awaited)
        if woken_by is None:
            runner.scribe.abort(one)
            return
        report: Record = {"children": [_standing(talk) for talk in awaited]}
        if woken_by is wait.Effect.WAKE_WITH_NOTICE:
            report["notice"] = "The wait's time is up. The children go on running."
        ended = {"reports": [talk.number for talk in awaited if talk.end is not None]}
        runner.scribe.finish(one, json.dumps(report, ensure_ascii=False), Outcome.OK, ended)


async def _sleep(
    runner: "Runner", record: Record, awaited: list[Conversation]
) -> wait.Effect | None:
    """What woke the parent, or None if it is stopped, or all that it waits for have stopped."""
    running = [talk for talk in awaited if talk.end is None]
    state, effects = wait.step(
        wait.initial,
        wait.Register(
            wait.Until(record["until"]),
            len(running),
            len(awaited) - len(running),
            any(map(_is_error, awaited)),
            record["lease"],
        ),
    )
    work = Work(runner.signals.chores)
    runner.signals.works[work] = None
    if runner.is_cut_short():
        work.abort()
    with work.scope, anyio.move_on_after((record["lease"] - now()) / 1000) as lease:
        while not effects and any(talk in runner.children.in_background for talk in running):
            await runner.changed.wait()
            for talk in [talk for talk in running if talk.end is not None]:
                running.remove(talk)
                state, woken = wait.step(state, wait.ChildEnded(_is_error(talk)))
                effects += woken
    del runner.signals.works[work]
    if lease.cancelled_caught:
        effects += wait.step(state, wait.Tick(record["lease"]))[1]
    return effects[0] if effects else None


def _is_error(talk: Conversation) -> bool:
    return talk.end is not None and talk.end["status"] != "completed"


def _standing(talk: Conversation) -> Record:
    if talk.end is None:
        return {"child": talk.address[-1], "status": "running"}
    return {"child": talk.address[-1], "status": talk.end["status"], "result": talk.end["text"]}
