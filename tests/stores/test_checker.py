"""The checker fails a store that breaks any clause of the contract."""

import re
from pathlib import Path

import pytest

from safepoint.stores import MemoryStore, SqliteStore
from safepoint.testing import StoreChecker, _store_probe
from tests.stores.faulty import FAULTS

CONTRACT = Path(__file__).parents[2] / "spec/store.md"
CHECKS = sorted(
    (name for name in dir(StoreChecker) if name.startswith("test_")),
    key=lambda name: ("is_bounded" in name, "random" in name),  # the two long ones last
)


def is_caught(make_store, checks=CHECKS):
    """Only by an assertion: any other error might be a slip in the fault itself."""
    for name in checks:
        checker, store = StoreChecker(), make_store()
        checker.open_store = lambda store=store: store
        try:
            getattr(checker, name)("asyncio")
        except AssertionError:
            return True
        except Exception:
            continue
    return False


def test_every_clause_has_a_fault():
    clauses = CONTRACT.read_text("utf-8").partition("## Clauses")[2]
    assert set(re.findall(r"^\| `(.+?)` \|", clauses, re.M)) == {one.clause for one in FAULTS}


def test_a_sound_store_is_not_caught():
    assert not is_caught(MemoryStore)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda one: f"{one.clause}-{one.function.__name__}")
def test_the_checker_catches(fault, monkeypatch):
    monkeypatch.setattr(_store_probe, "WAIT_SECONDS", 0.01)
    checks = CHECKS
    if fault.clause == "bounded":
        monkeypatch.setattr(_store_probe, "TEST_SECONDS", 0.2)
        checks = ["test_a_run_has_one_owner"]
    assert is_caught(fault.store, checks)


def test_the_checker_catches_a_close_that_ends_the_claims_of_others(tmp_path):
    stores = [SqliteStore(tmp_path / "runs.db") for _ in range(2)]
    for store in stores:
        store.close = lambda: [SqliteStore.close(one) for one in stores]
    checker = StoreChecker()
    checker.open_store = iter(stores).__next__
    with pytest.raises(AssertionError, match="close leaves"):
        checker.test_close_leaves_the_claims_of_others("asyncio")
