"""Checks that reach across a restore: tokens, effects, steps and usage outlive the state."""

from safepoint._verify.auditor.checks import Check
from safepoint._verify.auditor.findings import Findings
from safepoint._verify.auditor.reading import Record
from safepoint._verify.auditor.state import Call, Run, Signature, signature
from safepoint._verify.auditor.tables import Facts, Tables


class RestoreChecks:
    def __init__(self, findings: Findings) -> None:
        self._report = findings.add
        self._begin: Record | None = None  # the last that this store fenced
        self._copied_begin: Record | None = None
        self._salts: dict[str, Record] = {}
        self._closing: Record | None = None  # the `restored` of the restore under way
        self._effects: dict[str, Call] = {}  # those from before the last restore
        self._listed: set[Signature] = set()  # what a `restored` has as unknown
        self._facts: Facts = {}  # of the steps, waits and signals before the last restore
        self._usage = self._usage_before = (0, 0)  # model calls, and tokens

    def check(self, run: Run, record: Record) -> None:
        match record.kind:
            case "begin":
                self._check_token(record)
            case "reply" | "summary":
                self._count(record["usage"])
            case "run":
                self._salts[record["salt"]] = record
            case "restore":
                self._open(run, record)
            case "restored":
                self._close(run, record)

    def _check_token(self, begin: Record) -> None:
        if begin.is_copy:  # perhaps from another store, whose tokens are its own
            following = begin.following()
            if following and (following.is_replayed or following.kind == "restored"):
                return  # the restore's own copy of the last
            last, self._copied_begin = self._copied_begin, begin
        else:
            last, self._begin = self._begin, begin
        if last and begin["token"] <= last["token"]:
            self._report(Check.tokens_rise, begin, last)

    def _count(self, usage: list[int]) -> None:
        self._usage = self._usage[0] + 1, self._usage[1] + sum(usage)

    def _open(self, run: Run, restore: Record) -> None:
        self._closing = None
        if restore is restore.write[0]:
            closings = (one for one in reversed(restore.write) if one.kind == "restored")
            self._closing = next(closings, None)
        if self._closing is None:
            self._report(Check.restore_is_one_write, restore)
        run.abort_all(restore)
        self._effects.update(run.effects)
        self._facts = run.tables.facts()
        self._usage_before, self._usage = self._usage, (0, 0)
        self._salts, self._listed, self._copied_begin = {}, set(), None

    def _close(self, run: Run, restored: Record) -> None:
        if not restored.is_copy:
            self._report(Check.restore_is_one_write, restored)
        if (first := self._salts.setdefault(restored["salt"], restored)) is not restored:
            self._report(Check.salt_is_fresh, restored, first)
        self._copied_begin = None
        self._listed.update(signature(*call[:2]) for call in restored.get("unknown", ()))
        for _, _, usage, *_ in restored.get("spent", ()):
            self._count(usage)
        if restored is not self._closing:  # the checkpoint had been restored before
            return
        self._check_effects(run, restored)
        kept = Tables()
        kept.merge(restored)
        if kept.facts() != self._facts:
            self._report(Check.restore_keeps_steps, restored, restored.write[0])
        if any(now < before for now, before in zip(self._usage, self._usage_before, strict=True)):
            self._report(Check.restore_keeps_usage, restored, restored.write[0])

    def _check_effects(self, run: Run, restored: Record) -> None:
        started = {*run.effects, *(call.key for call in run.marked)}
        listed: dict[Signature, tuple[str, Call]] = {}  # equal calls are listed once
        for key, call in self._effects.items():
            if key in started:
                continue
            if self._listed.issuperset(call.guarded_as):
                listed[call.signature] = key, call
            else:
                self._report(Check.restore_keeps_effects, restored, call.attempt)
        self._effects = dict(listed.values())
