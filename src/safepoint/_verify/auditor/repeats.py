"""Checks of the repeat guard: a call that may have acted is not made again unasked.

Calls are compared by their JSON alone. The runtime also knows each tool's defaults and identity,
so it guards more than is demanded here, and its doing so is no finding.
"""

from collections import defaultdict

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Call, Conversation, Run, Signature, signature


class _Guard:
    """Calls that are guarded in the whole run, each with the records that show why."""

    def __init__(self) -> None:
        self.causes: dict[Signature, tuple[Record | None, Record]] = {}
        self.by_key: dict[str, set[Signature]] = defaultdict(set)

    def add(self, call: Signature, key: str, attempt: Record | None, cause: Record) -> None:
        self.causes.setdefault(call, (attempt, cause))
        self.by_key[key].add(call)

    def add_call(self, call: Call, attempt: Record | None, cause: Record) -> None:
        for each in call.guarded_as:
            self.add(each, call.key, attempt, cause)

    def causes_for(self, call: Call) -> tuple[Record | None, ...]:
        if not self.causes:
            return ()
        return next(filter(None, map(self.causes.get, call.compared_as)), ())

    def lift(self, call: Call) -> None:
        if self.causes:
            for lifted in (call.signature, *self.by_key.pop(call.key, ())):
                self.causes.pop(lifted, None)


class RepeatChecks:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._unknown = _Guard()
        self._abandoned = _Guard()  # begun beneath a sub-agent that did not complete
        self._beneath: dict[Conversation, list[Call]] = defaultdict(list)
        # For each call, the background children beneath which it was begun.
        self._background: dict[Signature, dict[Conversation, Call]] = defaultdict(dict)
        self._sources: set[tuple[str, str]] = set()  # tools and keys that a repeat may take

    def check(self, run: Run, record: Record) -> None:
        while run.unreviewed:
            self._note_attempt(run.unreviewed.pop())
        match record.kind:
            case "start":
                self._check_start(run.call(record), record)
            case "child" | "wait":
                mark = run.call(record).mark
                if mark and mark.get("key", run.call(record).own_key) != run.call(record).own_key:
                    run.report(Check.sub_agents_take_no_key, record, mark)
            case "result":
                self._note_result(run.call(record), record)
            case "child_end":
                self._note_end(run.conversation(record), record)
            case "restored":
                for name, arguments, key in record.get("unknown", ()):
                    self._unknown.add(signature(name, arguments), key, None, record)
                    self._sources.add((name, key))
            case "history":
                self._note_imported(record)

    def _check_start(self, call: Call, start: Record) -> None:
        report = self._run.report
        key = start.get("key", call.key)
        is_borrowed = key != call.own_key
        is_approved = call.approval and (call.attempt or not call.is_unwarned)
        is_allowed = bool(start.get("repeatable") or is_approved)
        if is_borrowed and (call.name, key) not in self._sources:
            report(Check.key_has_a_source, start)
        if start.get("read_only"):
            return
        if call.conversation.parent:  # a background child's call is guarded while it runs
            self._sources.add((call.name, key))
        causes = self._unknown.causes_for(call)
        is_declared_new = is_approved and start.get("key") == call.own_key  # it is only alike
        if (causes or is_borrowed) and not is_allowed:
            report(Check.repeat_needs_approval, start, *causes)
        elif call.attempt or key in self._unknown.by_key or is_declared_new:
            return
        elif causes and not is_borrowed:
            report(Check.repeat_keeps_its_key, start, *causes)
        elif not is_borrowed and (unreported := self._unreported(call)):
            report(Check.unreported_work_is_guarded, start, *unreported)

    def _unreported(self, call: Call) -> tuple[Record | None, ...]:
        """The records of an equal call, if one was begun where this agent has not heard of it."""
        if causes := self._abandoned.causes_for(call):
            return causes
        for each in call.compared_as if self._background else ():
            if (begun := self._background.get(each)) and (causes := self._unheard(call, begun)):
                return causes
        return ()

    def _unheard(self, call: Call, begun: dict[Conversation, Call]) -> tuple[Record | None, ...]:
        own = set()
        child = call.conversation.background
        while child:
            own.add(child)
            child = _above(child)
        while other := next((child for child in reversed(begun) if child not in own), None):
            if not other.is_reported:
                return other.opening, begun[other].attempt
            earlier = begun.pop(other)
            if above := _above(other):  # which has heard of it, and has yet to pass that on
                begun.setdefault(above, earlier)
        return ()

    def _note_attempt(self, call: Call) -> None:
        conversation = call.conversation
        if call.doubt:
            self._sources.add((call.name, call.key))
        if conversation.parent:
            self._beneath[conversation].append(call)
        if conversation.background:
            for each in call.guarded_as:
                self._background[each].setdefault(conversation.background, call)

    def _note_imported(self, history: Record) -> None:
        calls: dict[str, tuple[str, str]] = {}
        for position, message in enumerate(history["messages"]):
            for part in message["parts"]:
                match part:
                    case ["call", id, name, arguments]:
                        calls[id] = name, arguments
                    case ["result", id, _, _, "unknown", _] if id in calls:
                        key = f"{self._run.salt}-imported-{position}"
                        self._unknown.add(signature(*calls[id]), key, None, history)
                        self._sources.add((calls[id][0], key))

    def _note_result(self, call: Call, result: Record) -> None:
        if "outcome" not in result.fields:
            self._unknown.lift(call)
            self._abandoned.lift(call)
        elif result["outcome"] == "unknown":
            self._unknown.add_call(call, call.attempt or call.mark, result)
            self._sources.add((call.name, call.key))

    def _note_end(self, child: Conversation, end: Record) -> None:
        calls = self._beneath.pop(child, [])
        if end["status"] != "completed":
            for call in calls:
                self._abandoned.add_call(call, call.attempt, end)
        elif child.parent and child.parent is not self._run.root:
            # The shorter list joins the longer, so that a deep tree is not copied at each level.
            shorter, longer = sorted((calls, self._beneath[child.parent]), key=len)
            longer += shorter
            self._beneath[child.parent] = longer


def _above(child: Conversation) -> Conversation | None:
    return child.parent.background if child.parent else None
