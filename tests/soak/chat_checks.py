"""Compares what the store holds after the serving soak with the logs of what really happened."""

import asyncio
import json
from collections import Counter

import safepoint as sp
from safepoint._journal.codec import records_in
from safepoint._journal.records import HANDED_OVER
from safepoint._verify import auditor
from tests.soak.chats import is_answer, outcomes_in, said_in


def check(site, run_ids, killed):
    """The life of one process, which logs the counts if all is well."""

    async def load(store):
        runs = sp.Runs(store)
        return [(await runs.result(each), await store.read(each)) for each in run_ids]

    with site.open() as store:
        results, snapshots = zip(*asyncio.run(load(store)), strict=True)
    assert not site.lines("surprises"), site.lines("surprises")[0]
    histories = {result.run_id: result.messages for result in results}
    counts = Counter()
    check_messages(site, histories, counts)
    check_effects(site, histories, counts)
    check_stops(site, counts)
    check_readers(site, histories, counts)
    check_journals(site, snapshots, killed, counts)
    for line in site.lines("complaints"):  # a lease can run out on a busy machine
        assert "OwnershipLost" in line and site.store.startswith("postgresql://"), line
        counts["leases lost"] += 1
    site.log("counts", json.dumps(counts))


def rows(site, name):
    return [line.split() for line in site.lines(name)]


def check_messages(site, histories, counts):
    for run_id, messages in histories.items():
        sent = {text: way for text, way in rows(site, "accepted") if text.startswith(f"{run_id}/")}
        said = said_in(messages)
        assert sorted(said) == sorted(sent), f"{run_id} was sent {[*sent]}, and holds {said}"
        for ways in ("follow_up",), ("steer", "interrupt"):
            queued = [text for text in sent if sent[text] in ways]
            assert [text for text in said if sent[text] in ways] == queued, f"out of order: {said}"
        answers = [message.text.split()[2:] for message in messages if is_answer(message)]
        answered = [text for answer in answers for text in answer]
        assert all(answers) and answered == said, f"{said} were answered as {answers}"
        counts["messages"] += len(sent)
        counts["of them steering"] += sum(way != "follow_up" for way in sent.values())
    counts["repeated ids"] = len(site.lines("repeats"))


def check_effects(site, histories, counts):
    outcomes = {
        key: found for each in histories.values() for key, found in outcomes_in(each).items()
    }
    effects = Counter(map(tuple, rows(site, "effects")))
    approved = {what for what, _, answer in rows(site, "answers") if answer == "True"}
    for key, times in effects.items():
        assert times == 1, f"{key} took effect {times} times"
        assert {"ok", "unknown"} & {*outcomes.get(key, ())}, f"{key} acted: {outcomes.get(key)}"
        assert key[0] == "charge" or key[1] in approved, f"{key} was never approved"
    for key, found in outcomes.items():
        assert "ok" not in found or key in effects, f"{key} is ok, and never took effect"
    counts["effects"] = len(effects)
    counts["unknown outcomes"] = sum("unknown" in found for found in outcomes.values())
    counts.update(f"{kind}s answered" for _, kind, _ in rows(site, "answers"))


def check_stops(site, counts):
    work = [(run_id, float(time)) for run_id, time in rows(site, "work")]
    for run_id, since, until, has_crashed in rows(site, "stops"):
        times = [
            time for each, time in work if each == run_id and float(since) < time < float(until)
        ]
        assert not times, f"{run_id} was stopped at {since}, and went on at {times}"
        counts["stops"] += 1
        counts["stops of crashed runs"] += has_crashed == "True"


def check_readers(site, histories, counts):
    readers = {seen["run_id"]: seen for seen in map(json.loads, site.lines("readers"))}
    for run_id, messages in histories.items():
        seen = readers[run_id]
        text = "".join(message.text for message in messages if message.role == "assistant")
        assert seen["text"] == text, f"a reader has {seen['text']!r}, and the history {text!r}"
        assert seen["said"] == said_in(messages), f"a reader was told of {seen['said']}"
        counts["returns of readers"] += seen["returns"]
        counts["withdrawn replies"] += seen["discards"]


def check_journals(site, snapshots, killed, counts):
    lost = set()
    for snapshot in snapshots:
        run_id, token = snapshot.info.run_id, None
        findings = auditor.audit(snapshot.entries, run_id)
        assert not findings, f"{run_id}: {findings[0]}"
        assert (snapshot.info.status, [*snapshot.inbox.letters]) == ("completed", []), run_id
        for record in records_in(snapshot.entries, run_id):
            token = record["token"] if record["k"] == "begin" else token
            if record["k"] == "end" and record.get("reason") == "owner_lost":
                lost.add((run_id, str(token)))
            counts["hand-overs"] += record["k"] == "end" and record.get("detail") == HANDED_OVER
            counts["answers to active runs"] += record["k"] == "receipt"
    counts["activations lost"] = len(lost)
    for pid in killed:
        claims = {(run_id, token) for run_id, token, _ in rows(site, f"activations-{pid}")}
        counts["kills that hit active runs"] += bool(claims & lost)
