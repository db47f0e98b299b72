"""Designs that differ from safepoint's, and lose and repeat nothing. Each passes every case."""

import asyncio
import json
import os
import time

from .careful import (
    FIRST_FEATURES,
    UNKNOWN,
    Careful,
    ErrorResponse,
    mark_of,
    user,
)


class FirstRelease(Careful):
    """A driver that knows only what the protocol's first release had, and exits on more."""

    features, wordings = FIRST_FEATURES, {}
    commands = ("init", "start", "resume", "cancel", "steer", "ping")
    shown_by = "charge,charge/1a.after-effect/kill+resume charge/1.in-text/after-model+prompt"


class FinishesTheTurnFirst(Careful):
    promises = ""
    shown_by = "charge,charge/1.in-text/after-model+prompt approve,approve/1a.suspended/prompt"

    def take_prompt(self, root, prompt):
        self.state["follow-up"].append(prompt)


class AsksForTitles(Careful):
    """It lists the models, and has the whole history summed up before and after each activation."""

    shown_by = "charge/1a.after-effect/cancel+resume"

    async def title(self, messages):
        url = self.command["model_url"]
        [models] = [line async for line in self.fetch(f"{url}/models")]
        body = {"model": json.loads(models)["data"][0]["id"], "messages": messages}
        [_ async for _ in self.fetch(f"{url}/chat/completions", body)]

    async def converse(self, agent, depth):
        await self.title(agent["messages"])
        return await super().converse(agent, depth)

    def end(self, status, error):
        super().end(status, error)
        self.titling = asyncio.create_task(self.title([user("Name this: [prompt-1]")]))


class WarmsTheCache(Careful):
    """It sends each request twice, first for a single token that it throws away."""

    shown_by = "charge/1.in-text/cancel+resume"

    async def choices(self, body):
        [_ async for _ in super().choices(body | {"max_tokens": 1})]
        async for choice in super().choices(body):
            yield choice


class NotesCutCalls(Careful):
    """A call with no result leaves the history, and a user message quotes it."""

    promises = ""
    shown_by = (
        "charge,charge/1a.after-effect/kill+resume charge+charge/1a.after-effect/cancel+prompt "
        "helper(charge)/1a1a.after-effect/cancel+prompt charge/1.in-text/after-model+prompt"
    )

    def note(self, call):
        return user(f"{call['name']}({call['arguments']}): {self.result_text(call)}")

    def close_batch(self, agent):
        cut = {id: call for id, call in agent["open"].items() if "result" not in call}
        if cut:
            reply = agent["messages"][-1]
            reply["tool_calls"] = [call for call in reply["tool_calls"] if call["id"] not in cut]
            agent["open"] = {id: call for id, call in agent["open"].items() if id not in cut}
        super().close_batch(agent)
        agent["messages"] += map(self.note, cut.values())


class NotesInItsInstructions(NotesCutCalls):
    """Its note names only the tool, in words that it has not declared."""

    promises, wordings = "", {}

    def note(self, call):
        return {"role": "system", "content": f"A call to {call['name']} was interrupted."}


class PrefixesToolNames(Careful):
    shown_by = "charge+helper(upsert)"

    def tools(self, depth):
        names = [tool["function"]["name"] for tool in super().tools(depth)]
        return [{"type": "function", "function": {"name": f"mcp__shop__{n}"}} for n in names]

    def keep_reply(self, agent, text, calls, whole):
        super().keep_reply(agent, text, calls, whole)
        for call in agent["open"].values():
            _, _, call["name"] = call["name"].split("__")


class RenamesTheTask(Careful):
    shown_by = "helper(charge)/1a2.in-text/cancel+resume"

    def tools(self, depth):
        properties = {"kind": {"enum": ["general"]}, "input": {"type": "string"}}
        tools = super().tools(depth)
        for helper in tools[3:]:
            helper["function"]["parameters"] = {"properties": properties, "required": [*properties]}
        return tools

    async def run_helper(self, call, depth):
        if "child" not in call:
            arguments = json.loads(call["arguments"])
            assert arguments["kind"] == "general"
            call["child"] = {"messages": [user(arguments["input"])], "open": {}}
        return await self.converse(call["child"], depth + 1)


class AtLeastOnce(Careful):
    """It runs a cut call again, with the same key, as a workflow engine does."""

    features, promises = f"{Careful.features} at-least-once", ""
    shown_by = "charge/1a.after-effect/kill+resume"

    def is_in_doubt(self, call):
        return False


class AsksAgainAfterAStop(AtLeastOnce):
    """It saves no approval, so it asks again about a call that was cut."""

    shown_by = "approve/1a.after-effect/cancel+resume"

    async def run_call(self, call, depth):
        if call["name"] == "payout" and "result" not in call:
            call.pop("key", None)
        await super().run_call(call, depth)

    def key_for(self, call):
        return f"{self.command['run']} {call['arguments']}"


class AsksWhenInDoubt(Careful):
    promises = ""
    shown_by = "charge/1a.after-effect/cancel+resume"

    def is_in_doubt(self, call):
        return super().is_in_doubt(call) and not self.answer(call)


class GuardsRepeats(Careful):
    """A call that equals one with an unknown outcome waits for a person."""

    features = f"{Careful.features} repeat-guard"
    shown_by = "charge/1a.after-effect/cancel+resume charge/1a.after-effect/tool-error+resume"

    def identity(self, call):
        return mark_of(call)

    def result_text(self, call):
        if UNKNOWN in (text := super().result_text(call)) and call["name"] in ("charge", "payout"):
            self.state.setdefault("unknown", []).append(self.identity(call))
        return text

    def needs_approval(self, call):
        if call["name"] == "charge":
            return self.identity(call) in self.state.get("unknown", ())
        return super().needs_approval(call)


class RetriesTheModel(Careful):
    promises = ""
    shown_by = "charge/2.before-reply/rate-limit+resume charge/1.in-arguments/server-error+resume"

    async def call_model(self, agent, depth):
        while True:
            length = len(agent["messages"])
            try:
                return await super().call_model(agent, depth)
            except OSError:
                del agent["messages"][length:]


class DoesNotStream(Careful):
    features = Careful.features.replace("text-output", "")
    shown_by = "charge/1.in-arguments/cut+resume charge/2.in-text/server-error+prompt"

    async def choices(self, body):
        url = self.command["model_url"] + "/chat/completions"
        [line] = [line async for line in self.fetch(url, body | {"stream": False})]
        [choice] = json.loads(line)["choices"]
        yield choice | {"delta": choice["message"]}


class FailsWithItsTool(Careful):
    promises = ""
    shown_by = "charge/1a.after-effect/tool-error+resume"

    async def run_tool(self, call):
        return await self.post_tool(call)


class SteersAtOnce(Careful):
    """A steer aborts the root's model call, which is then made again."""

    promises = ""
    shown_by = "charge/1.in-text/steer charge/1.in-text/steer+cancel+resume"
    asking = None

    def enqueue(self, queue, text):
        super().enqueue(queue, text)
        if queue == "steer" and self.asking:
            self.asking.cancel()

    async def call_model(self, agent, depth):
        if depth:
            return await super().call_model(agent, depth)
        self.asking = asyncio.create_task(super().call_model(agent, depth))
        try:
            return await self.asking
        except asyncio.CancelledError:
            if self.task.cancelling():
                raise


class AnswersSlowly(Careful):
    shown_by = "charge/1.in-text/steer+after-model+resume"

    @staticmethod
    def say(type, **fields):
        time.sleep(0.03)
        Careful.say(type, **fields)


class HearsCancelsLate(Careful):
    """Its driver says `ok` at once, and the runtime finds the request when it next polls."""

    shown_by = "charge/1.in-text/after-model+resume"

    def cancel(self, after, timeout):
        asyncio.get_running_loop().call_later(0.3, super().cancel, after, timeout)


class CancelsLazily(Careful):
    promises, stalls = "", True
    shown_by = "charge/1.in-text/cancel+resume"

    def cancel(self, after, timeout):
        self.after = after or ["model", "tools"]


class NeverRunsOldCalls(Careful):
    """It tells the truth about them, and leaves it to the model to call again."""

    promises = ""
    shown_by = "charge,charge/1.in-text/after-model+resume"

    def recover(self, root):
        if not self.command["answers"] and all("child" not in c for c in root["open"].values()):
            self.close_batch(root)


class ReportsFailedHelpers(Careful):
    """A sub-agent's error becomes its result, which names the calls that it had made."""

    promises = ""
    shown_by = "helper(charge)/1a2.before-reply/rate-limit+resume"

    async def run_helper(self, call, depth):
        try:
            return await super().run_helper(call, depth)
        except ErrorResponse:
            made = [
                c["function"] for m in call["child"]["messages"] for c in m.get("tool_calls", ())
            ]
            return f"The sub-agent failed, after these calls: {made}"


class OneCallAtATime(Careful):
    features = Careful.features.replace("parallel-tools", "")
    shown_by = "charge+charge charge+upsert/1b.before-effect/cancel+resume"

    async def run_batch(self, agent, depth):
        for call in agent["open"].values():
            await self.run_call(call, depth)
        self.close_batch(agent)
        self.save()


class AsksForOneCall(OneCallAtATime):
    shown_by = "charge"

    def request(self, agent, depth):
        return super().request(agent, depth) | {"parallel_tool_calls": False}


class StartsItsSecondCallLate(Careful):
    shown_by = "charge+charge"

    async def run_tool(self, call):
        await asyncio.sleep(0.2 * mark_of(call).endswith("b"))
        return await super().run_tool(call)


class Minimal(OneCallAtATime):
    """It has no feature: no keys, no output, and its runs in memory."""

    features, promises = "", ""
    shown_by = "charge,charge/1a.after-effect/tool-error+prompt"

    def __init__(self, command):
        super().__init__(command)
        self.path = self.path.with_name(f"memory-{os.getpid()}.json")

    def load(self):
        if not self.command["prompt"]:
            raise OSError("a resume needs a prompt")
        if not self.path.exists():
            self.command["type"] = "start"
        super().load()

    def show(self, text):
        pass

    def tools(self, depth):
        return super().tools(depth)[:2]

    def key_for(self, call):
        return None
