"""A journal that is damaged or too large is refused, and no journal crashes the auditor."""

import random

import pytest

from safepoint._errors import DamagedData, Refused
from safepoint._journal import codec
from safepoint._verify.auditor import Check, audit, examine
from safepoint._verify.auditor.findings import MAX_FINDINGS
from safepoint._verify.auditor.reading import MAX_BYTES, MAX_ENTRIES
from tests.verify.auditor.forging import (
    FORMAT,
    HEADER,
    OPEN,
    RESTORE,
    entries,
    flat,
    loop,
    record,
    reply,
    restored,
    result,
    start,
    user,
    view,
    wait,
)
from tests.verify.auditor.test_forgeries import CASES, SCOUT_PAID, WAITING


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (codec.encode([user()])[:-1], "wrong checksum"),
        (b"", "wrong checksum"),
        (bytes(4), "not JSON"),
        (codec.encode(user()), "valid list"),
        (codec.encode([7]), "damaged"),
        (codec.encode([record("novel")]), "upgrade safepoint"),
        (codec.encode([HEADER | {"format": 2}]), "upgrade safepoint"),
        (codec.encode([start(i=-1)]), "start.i"),
        (codec.encode([start(i="0")]), "start.i"),
        (codec.encode([reply(["novel", 1])]), "reply.parts"),
        (codec.encode([loop("novel")]), "loop's event"),
        (codec.encode([loop("command", command={"action": "stop"})]), "loop's event"),
        (codec.encode([loop("activate", max_iterations="3")]), "loop's event"),
    ],
)
def test_a_damaged_entry_is_named(entry, cause):
    with pytest.raises(DamagedData, match=f"entry 1 of run 'r' .*{cause}"):
        audit([*entries(OPEN), entry], "r")


def test_a_journal_past_a_limit_is_refused_before_it_is_decoded():
    with pytest.raises(Refused, match=r"has 1,000,001 entries, .* at most 1,000,000"):
        audit([b""] * (MAX_ENTRIES + 1))
    with pytest.raises(Refused, match="at most 1,073,741,824"):
        audit([bytes(MAX_BYTES // 1024)] * 1025)


def test_views_that_keep_doubling_are_refused(monkeypatch):
    monkeypatch.setattr("safepoint._verify.auditor.views.MAX_MESSAGES", 1000)
    doublings = [view([0, 2**power], [0, 2**power]) for power in range(64)]
    with pytest.raises(Refused, match="more than 1,000 messages"):
        audit(entries(OPEN, FORMAT, *doublings))


def test_the_audit_stops_at_its_limit_of_failures():
    records, findings = examine(entries(OPEN, *[user("steer")] * 500))
    assert (records, len(findings)) == (len(OPEN) + MAX_FINDINGS, MAX_FINDINGS)


def test_warnings_do_not_hide_a_failure():
    repeats = [[reply("pay"), start()], result()] * (MAX_FINDINGS + 20)
    *warnings, failure = audit(entries(*SCOUT_PAID, *repeats, user("steer")))
    assert [warning.is_warning for warning in warnings] == [True] * MAX_FINDINGS
    assert failure.check is Check.delivered_once


@pytest.mark.parametrize("address", ["", "scout", "scout-²", "scout-" + "9" * 5000, "scout--1"])
def test_an_address_that_is_no_childs_is_a_finding(address):
    (finding,) = audit(entries(*WAITING, wait(address)))
    assert finding.check is Check.waits_for_its_own_children


def test_records_in_any_order_give_findings_and_no_crash():
    chooser = random.Random(0)
    journals = [flat(*case.before, case.forged) for case in CASES]
    stock = [one for journal in journals for one in journal]
    found = set()
    for _ in range(1000):
        records = list(chooser.choice(journals))
        for _ in range(chooser.randint(1, 6)):
            place = chooser.randint(0, len(records))
            records[place : place + chooser.randint(0, 1)] = chooser.sample(
                stock, chooser.randint(0, 2)
            )
        writes = [[RESTORE, *records, restored()]] if chooser.random() < 0.3 else records
        found |= {finding.check for finding in audit(entries(*writes))}
    assert len(found) > len(Check) * 0.8
