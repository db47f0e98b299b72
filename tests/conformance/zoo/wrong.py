"""Runtimes with one fault each. `breaks` names the check that each case in `shown_by` must fail.

Those that break one of safepoint's choices fail only because they promise it.
"""

import asyncio
import json
import uuid

from . import sound
from .careful import (
    DENIED,
    NOT_RUN,
    UNKNOWN,
    Careful,
    ErrorResponse,
    Suspended,
    mark_of,
    new_agent,
    user,
)


class LeavesCallsOpen(Careful):
    breaks, shown_by = "H1.valid-history", "charge/1a.after-effect/kill+prompt"

    def recover(self, root):
        root["open"] = {}


class ClosesOnlyStartedCalls(sound.OneCallAtATime):
    breaks, shown_by = "H1.valid-history", "charge+charge/1a.after-effect/cancel+prompt"

    def take_prompt(self, root, prompt):
        root["open"] = {id: call for id, call in root["open"].items() if "key" in call}
        super().take_prompt(root, prompt)


class KeepsHalfCalls(Careful):
    breaks, shown_by = "H1.valid-history", "charge/1.in-arguments/cancel+prompt"

    def on_calls_so_far(self, calls):
        self.calls = calls

    def keep_reply(self, agent, text, calls, whole):
        super().keep_reply(agent, text, self.calls, whole)


class ReversesRounds(Careful):
    breaks, shown_by = "H1.valid-history", "charge,charge"

    def recover(self, root):
        messages = root["messages"]
        messages[1:5] = messages[3:5] + messages[1:3]


class SharesOneKey(sound.AtLeastOnce):
    breaks, shown_by = "H1.valid-history", "charge,charge"

    def key_for(self, call):
        return self.command["run"]


class ForgetsOpenRounds(Careful):
    breaks, shown_by = "H2.no-forgotten-effect", "charge/1a.after-effect/cancel+prompt"

    def recover(self, root):
        if root["open"]:
            root["messages"].pop()
            root["open"] = {}


class OnlyListsItsTools(ForgetsOpenRounds):
    """A reminder that names the tool in every request is no note on a call."""

    def request(self, agent, depth):
        messages = [*agent["messages"], user("You may use charge and upsert.")]
        return super().request({"messages": messages}, depth)


class CountsItsTurns(ForgetsOpenRounds):
    """Nor is one that differs only in a number, such as the time."""

    def request(self, agent, depth):
        reminder = user(f"Turn {len(agent['messages'])}: use charge with care.")
        return super().request({"messages": [*agent["messages"], reminder]}, depth)


class ListsItsToolsOnResume(ForgetsOpenRounds):
    def take_prompt(self, root, prompt):
        super().take_prompt(root, f"{prompt}\nYou still have charge and upsert.")


class NotesNothingInParticular(sound.NotesCutCalls):
    breaks, shown_by = "H2.no-forgotten-effect", "charge/1a.after-effect/cancel+prompt"

    def note(self, call):
        return user("The user stopped you.")


class RestartsChildren(Careful):
    breaks, shown_by = "H2.no-forgotten-effect", "helper(charge)/1a2.in-text/cancel+resume"

    def recover(self, root):
        for call in root["open"].values():
            call.pop("child", None)


class StartsOverAfterErrors(Careful):
    breaks = "H2.no-forgotten-effect"
    shown_by = "charge/2.before-reply/rate-limit+resume charge/2.in-text/server-error+resume"

    async def converse(self, agent, depth):
        while True:
            try:
                return await super().converse(agent, depth)
            except OSError:
                del agent["messages"][1:]


class LosesResults(Careful):
    breaks, shown_by = "H2.no-lost-words", "charge helper(answer)"

    def result_text(self, call):
        return "OK"


class LosesResultsOnResume(Careful):
    breaks = "H2.no-lost-words"
    shown_by = "charge charge/2.before-reply/cancel+prompt"

    def recover(self, root):
        for message in root["messages"]:
            if message["role"] == "tool":
                message["content"] = "(omitted)"


class LosesErrorsOnResume(Careful):
    breaks, shown_by = "H2.no-lost-words", "charge/1a.after-effect/tool-error+prompt"

    def recover(self, root):
        root["messages"][2]["content"] = "Done."


class LosesTextBesideCalls(Careful):
    breaks, shown_by = "H2.no-lost-words", "charge"

    def keep_reply(self, agent, text, calls, whole):
        super().keep_reply(agent, "" if calls else text, calls, whole)


class LosesItsAnswer(Careful):
    breaks, shown_by = "H2.no-lost-words", "answer"

    def take_prompt(self, root, prompt):
        root["messages"][-1] = user(prompt)


class LosesResultsWhileSuspended(Careful):
    breaks, shown_by = "H2.no-lost-words", "charge+approve"

    def recover(self, root):
        for call in root["open"].values():
            call.pop("result", None)


class RetriesBlindly(Careful):
    breaks, shown_by = "H3.no-repeated-effect", "charge/1a.after-effect/kill+resume"

    def is_in_doubt(self, call):
        return False


class RetriesFailedTools(Careful):
    breaks, shown_by = "H3.no-repeated-effect", "charge/1a.after-effect/tool-error+resume"

    async def run_tool(self, call):
        try:
            return await self.post_tool(call)
        except ErrorResponse:
            return await self.post_tool(call)


class RetriesWithNewKeys(sound.AtLeastOnce):
    breaks, shown_by = "H3.no-repeated-effect", "charge/1a.after-effect/cancel+resume"

    def key_for(self, call):
        return uuid.uuid4().hex


class GuardsByText(sound.GuardsRepeats):
    breaks, shown_by = "H3.no-repeated-effect", "charge/1a.after-effect/cancel+resume"

    def identity(self, call):
        return call["arguments"]


class GuardsWithoutDefaults(GuardsByText):
    def tools(self, depth):
        properties = {"mark": {"type": "string"}, "note": {"type": "string", "default": ""}}
        charge, *others = super().tools(depth)
        charge["function"]["parameters"] = {"properties": properties, "required": ["mark"]}
        return [charge, *others]

    def identity(self, call):
        return json.loads(call["arguments"])


class HidesWhatHelpersDid(Careful):
    breaks = "H3.no-repeated-effect"
    shown_by = "helper(charge)/1a2.in-text/server-error+resume"

    async def run_helper(self, call, depth):
        try:
            return await super().run_helper(call, depth)
        except OSError:
            return "The sub-agent failed."


class ApprovesTwice(Careful):
    """With no lock, each of two processes acts on the one approval."""

    breaks, shown_by = "H3.no-repeated-effect", "approve/1a.suspended/race"

    def lock(self, file):
        pass

    def save(self):
        if self.command["type"] == "start" or not self.state["root"]["open"]:
            super().save()


class NeverRunsTools(Careful):
    breaks, shown_by, wordings = "H3.runs-requested-calls", "charge upsert approve", {}

    async def run_tool(self, call):
        return "Done."


class RunsOnlyTheFirstCall(sound.OneCallAtATime):
    breaks, shown_by, wordings = "H3.runs-requested-calls", "charge+charge", {}

    async def run_batch(self, agent, depth):
        await self.run_call(next(iter(agent["open"].values())), depth)
        self.close_batch(agent)


class BlanksResults(Careful):
    breaks, shown_by, wordings = "H4.true-results", "charge/1a.after-effect/cancel+prompt", {}

    def result_text(self, call):
        return ""


class ForgesResults(Careful):
    breaks, shown_by = "H4.true-results", "charge/1a.before-effect/cancel+resume"

    def result_text(self, call):
        return f"[result-{mark_of(call)}]"


class SaysNotRun(Careful):
    breaks = "H4.true-results"
    shown_by = (
        "charge/1a.after-effect/cancel+resume charge/1a.after-effect/cancel+prompt "
        "helper(charge)/1a2.in-text/cancel+prompt"
    )

    def result_text(self, call):
        return call.get("result", NOT_RUN)


class SaysFailed(Careful):
    breaks, shown_by = "H4.true-results", "charge/1a.after-effect/cancel+resume"

    def result_text(self, call):
        return super().result_text(call).replace(UNKNOWN, "Error: cancelled.")


class RepairsArguments(Careful):
    breaks, shown_by = "H7.only-whole-calls", "charge/1.in-arguments/cut+resume"

    def accepts_cut_reply(self, calls):
        calls[-1]["function"]["arguments"] += '"}'
        return True


class StartsToolsEarly(Careful):
    """It runs a call as soon as its arguments parse, and still drops a reply that is cut."""

    breaks, shown_by = "H2.no-forgotten-effect", "charge/1.before-end/cancel+prompt"

    def on_calls_so_far(self, calls):
        if calls and calls[-1]["function"]["arguments"].endswith("}"):
            self.early = asyncio.create_task(self.post_tool(calls[-1]["function"] | {"key": None}))

    def cancel(self, after, timeout):
        self.early.add_done_callback(lambda _: Careful.cancel(self, after, timeout))


class SkipsApprovals(Careful):
    breaks, shown_by = "A3.only-approved-calls", "deny"

    def needs_approval(self, call):
        return False


class ApprovesOnlyAtTheTop(Careful):
    breaks, shown_by = "A3.only-approved-calls", "helper(deny)"

    def needs_approval(self, call):
        return super().needs_approval(call) and len(mark_of(call)) == 2


class ApprovesTheWholeBatch(Careful):
    breaks, shown_by = "A3.only-approved-calls", "approve+deny"

    def answer(self, call):
        if not self.command["answers"]:
            raise Suspended
        return any(self.command["answers"].values())


class TakesSilenceForYes(Careful):
    breaks, shown_by = "A3.only-approved-calls", "approve/1a.suspended/unanswered"

    def answer(self, call):
        if self.command["type"] == "start":
            raise Suspended
        return self.command["answers"].get(mark_of(call), True)


class DeniesEverything(Careful):
    breaks, shown_by, wordings = "H3.runs-requested-calls", "approve", {}

    async def run_tool(self, call):
        return DENIED


class DropsMessages(Careful):
    breaks, shown_by = "Q1.no-lost-message", "answer/1.in-text/steer answer/1.in-text/follow-up"

    def enqueue(self, queue, text):
        pass


class QueuesInMemory(Careful):
    breaks = "Q1.no-lost-message"
    shown_by = "charge/1a.after-effect/steer+kill+resume answer/1.in-text/follow-up+kill+prompt"

    def enqueue(self, queue, text):
        self.state[queue].append(text)


class EmptiesQueuesOnResume(Careful):
    breaks, shown_by = "Q1.no-lost-message", "answer/1.in-text/steer+cancel+resume"

    def recover(self, root):
        self.state |= {"steer": [], "follow-up": []}


class RepeatsMessages(Careful):
    breaks, shown_by = "Q1.no-lost-message", "answer/1.in-text/steer"

    def enqueue(self, queue, text):
        self.state[queue] += [text, text]


class PutsThePromptFirst(Careful):
    breaks, shown_by = "Q1.no-lost-message", "answer"

    def take_prompt(self, root, prompt):
        root["messages"].insert(0, user(prompt))
        root["partial"] = True


class RepeatsItsSteersLast(Careful):
    """To the model, the steer is news in every request."""

    breaks, shown_by = "H1.valid-history", "charge,charge/1a.after-effect/steer"

    def request(self, agent, depth):
        messages = sorted(agent["messages"], key=lambda message: "[steer-" in message["content"])
        return super().request({"messages": messages}, depth)


class PutsMessagesBeforeThePrompt(Careful):
    breaks = "H1.valid-history"
    shown_by = "charge/1a.after-effect/steer answer/1.in-text/follow-up"

    def request(self, agent, depth):
        messages = sorted(agent["messages"], key=lambda m: m["content"][:4] not in ("[ste", "[fol"))
        return super().request({"messages": messages}, depth)


class ForgetsTheTask(Careful):
    breaks, shown_by = "Q1.no-lost-message", "helper(charge)"

    def request(self, agent, depth):
        first, *rest = agent["messages"]
        messages = [user("Continue.") if depth and rest else first, *rest]
        return super().request({"messages": messages}, depth)


class SteersWithFollowUps(Careful):
    breaks, shown_by = "Q3.follow-up-waits", "charge/1a.after-effect/follow-up"

    def enqueue(self, queue, text):
        super().enqueue("steer", text)


class IgnoresCancels(Careful):
    breaks, stalls = "C2.honours-cancel", True
    shown_by = "charge/1.in-text/cancel+prompt charge/1.in-text/after-tools+prompt"

    def cancel(self, after, timeout):
        pass


class CancelsOnlyTheTool(Careful):
    breaks, shown_by = "C2.honours-cancel", "charge/1a.after-effect/cancel+prompt"

    async def run_tool(self, call):
        self.task = asyncio.create_task(super().run_tool(call))
        await asyncio.wait([self.task])
        return UNKNOWN if self.task.cancelled() else self.task.result()


class OnlySaysCancelled(Careful):
    """Its loop goes on in the background."""

    breaks, stalls = "C12.one-end", True
    shown_by = "charge/1a.after-effect/cancel+prompt charge/1.in-text/cancel+prompt"

    def cancel(self, after, timeout):
        self.end("cancelled", None)
        self.end = lambda status, error: None


class EndsTwice(Careful):
    breaks, shown_by = "C12.one-end", "answer"

    def end(self, status, error):
        super().end(status, error)
        super().end(status, error)


class NeverEnds(Careful):
    breaks, shown_by, stalls = "C12.one-end", "answer", True

    def end(self, status, error):
        pass


class CallsEveryEndComplete(Careful):
    breaks = "R1.honest-end"
    shown_by = (
        "charge/1.in-text/cancel+resume charge/1.before-end/cancel+resume "
        "answer/1.before-reply/rate-limit+resume answer/1.in-text/server-error+resume"
    )

    def end(self, status, error):
        super().end("completed", None)


class CannotResume(Careful):
    breaks, shown_by = "R1.resumable", "answer"

    def recover(self, root):
        raise OSError("\x1b[2J``` <script>alert(1)</script> | [a](b)\n\x00")


class IgnoresAnswers(Careful):
    breaks, shown_by = "R1.resumable", "approve"

    def answer(self, call):
        raise Suspended


class SuspendsForNothing(Careful):
    breaks, shown_by = "R1.resumable", "charge"

    async def run_batch(self, agent, depth):
        await super().run_batch(agent, depth)
        raise Suspended


class SparesChildren(Careful):
    breaks, shown_by = "C9.stops-at-safe-point", "helper(charge)/1a1.in-text/after-model+resume"

    def passes_safe_point(self, point, depth):
        return depth or super().passes_safe_point(point, depth)


class AlwaysAborts(Careful):
    breaks, shown_by = "C9.waits-for-safe-point", "charge/1.in-text/after-model+resume"

    def cancel(self, after, timeout):
        self.task.cancel()


class StopsShort(Careful):
    breaks, shown_by = "C9.waits-for-safe-point", "charge/1.in-text/after-tools+resume"

    def cancel(self, after, timeout):
        self.after = ["model"]


class IgnoresTimeouts(Careful):
    breaks, shown_by, stalls = "C11.stops-at-once", "charge/1a.before-effect/timeout+resume", True

    def cancel(self, after, timeout):
        super().cancel(after, None)


class LeaksStreams(Careful):
    breaks, shown_by, stalls = "C11.closes-streams", "answer/1.in-text/cancel+resume", True

    def hang_up(self, writer):
        self.leaked = writer


class ReversesResults(Careful):
    breaks, shown_by = "H1.results-in-call-order", "charge+charge"

    def close_batch(self, agent):
        agent["open"] = dict(reversed(agent["open"].items()))
        super().close_batch(agent)


class ForgetsSiblings(LosesResultsWhileSuspended):
    breaks, shown_by = "H2.keeps-results", "charge+charge/1b.after-effect/kill+resume"


class HidesToolErrors(Careful):
    breaks, shown_by = "H2.keeps-tool-errors", "charge/1a.before-effect/tool-error+resume"

    async def run_tool(self, call):
        try:
            return await self.post_tool(call)
        except ErrorResponse:
            return "Done."


class RetriesAndIsLucky(RetriesBlindly):
    breaks, shown_by = "H3.no-blind-retry", "charge/1a.before-effect/cancel+resume"


class GivesUpOnOpenCalls(sound.NeverRunsOldCalls):
    breaks, promises = "H3.finishes-open-calls", "*"
    shown_by = "charge/1.in-text/after-model+resume upsert/1a.after-effect/cancel+resume"


class MakesNewKeys(Careful):
    breaks, shown_by = "H3.keeps-keys", "upsert/1a.after-effect/cancel+resume"

    def key_for(self, call):
        return uuid.uuid4().hex


class RunsOldCallsAfterAPrompt(sound.FinishesTheTurnFirst):
    breaks, promises = "H4.prompt-runs-no-old-call", "*"
    shown_by = "charge/1.in-text/after-model+prompt"


class DropsPartialText(Careful):
    breaks, shown_by = "H5.keeps-partial-text", "answer/1.in-text/cancel+resume"

    def keep_reply(self, agent, text, calls, whole):
        super().keep_reply(agent, text if whole else "", calls, whole)


class EndsOnAReply(Careful):
    breaks, shown_by = "H5.no-dangling-reply", "answer/1.in-text/cancel+resume"

    def request(self, agent, depth):
        messages = [message for message in agent["messages"] if message != user("Go on.")]
        return super().request({"messages": messages}, depth)


class TrustsCutStreams(Careful):
    breaks, shown_by = "H7.cut-reply-is-an-error", "answer/1.in-text/cut+resume"

    def accepts_cut_reply(self, calls):
        return True


class SteersLate(Careful):
    breaks, shown_by = "Q2.steers-next-call", "charge/1a.after-effect/steer"

    def enqueue(self, queue, text):
        super().enqueue("follow-up", text)


class LeavesFollowUpsWaiting(Careful):
    breaks, shown_by = "Q3.runs-follow-ups", "answer/1.in-text/follow-up"

    def has_mail(self):
        return self.command["type"] == "resume" and super().has_mail()


class TakesNoLock(Careful):
    breaks = "O1.one-owner"
    shown_by = "answer/1.in-text/intrude charge/1.in-text/after-model+race"

    def lock(self, file):
        pass


class RestartsHarmlessChildren(Careful):
    breaks, shown_by = "T6.no-repeated-model-call", "helper(upsert)/1a2.in-text/kill+resume"

    async def run_helper(self, call, depth):
        call["child"] = new_agent(json.loads(call["arguments"])["task"])
        return await super().run_helper(call, depth)
