"""The three stores pass the checker, and the checker fails stores that break the protocol."""

import itertools
from dataclasses import replace

import pytest

from safepoint._errors import Refused, RunBusy
from safepoint.stores import Claim, MemoryStore, PostgresStore, SqliteStore
from safepoint.testing import _store_probe
from safepoint.testing._store_checker import StoreChecker

_schemas = itertools.count()


class TestMemory(StoreChecker):
    def setup_method(self):
        self.store = MemoryStore()

    def open_store(self):
        return self.store


class TestSqlite(StoreChecker):
    @pytest.fixture(autouse=True)
    def storage(self, tmp_path):
        self.path = tmp_path / "runs.db"

    def open_store(self):
        return SqliteStore(self.path)


@pytest.mark.service
class TestPostgres(StoreChecker):
    @pytest.fixture(autouse=True)
    def storage(self, postgres):
        import psycopg

        schema = f"checker_{next(_schemas)}"  # much cheaper than a database
        with psycopg.connect(postgres.url()) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        self.url = f"{postgres.url()}?options=-csearch_path%3D{schema}"

    def open_store(self):
        return PostgresStore(self.url)


class Unfenced(MemoryStore):
    async def append(self, claim, write):
        live = self._runs[claim.run_id].hold.token
        return await super().append(Claim(claim.run_id, live), write)


class StealsRuns(MemoryStore):
    async def acquire(self, run_id, watcher, *, create=False):
        try:
            return await super().acquire(run_id, watcher, create=create)
        except RunBusy:
            await self.release(Claim(run_id, self._runs[run_id].hold.token))
            return await super().acquire(run_id, watcher, create=create)


class ReusesTokens(MemoryStore):
    async def delete(self, claim):
        await super().delete(claim)
        self._last_token = 0


class IgnoresPosition(MemoryStore):
    async def append(self, claim, write):
        length = self._runs[claim.run_id].length
        return await super().append(claim, replace(write, position=length))


class CompletesOverMessages(MemoryStore):
    async def append(self, claim, write):
        return await super().append(claim, replace(write, must_drain=False))


class TakesWhatIsGone(MemoryStore):
    async def append(self, claim, write):
        waiting = self._runs[claim.run_id].waiting
        take = [letter_id for letter_id in write.take if letter_id in waiting]
        return await super().append(claim, replace(write, take=take))


class ForgetsIds(MemoryStore):
    async def release(self, claim):
        await super().release(claim)
        self._runs[claim.run_id].gone.clear()


class CancelsLaterOwners(MemoryStore):
    async def post(self, run_id, letter):
        if letter.queue == "control":
            letter = replace(letter, token=self._runs[run_id].hold.token)
        return await super().post(run_id, letter)


class LocksCancelOut(MemoryStore):
    async def post(self, run_id, letter):
        if letter.queue == "control" and len(self._runs[run_id].waiting) >= 1000:
            return False
        return await super().post(run_id, letter)


class DropsQuietly(MemoryStore):
    async def post(self, run_id, letter):
        try:
            return await super().post(run_id, letter)
        except Refused:
            return True


class NeverWatches(MemoryStore):
    async def acquire(self, run_id, watcher, *, create=False):
        return await super().acquire(run_id, lambda news: None, create=create)


class CutsNamesAtNul(MemoryStore):
    async def save_checkpoint(self, name, document):
        await super().save_checkpoint(name.partition("\0")[0], document)


class SharesItsJournal(MemoryStore):
    async def acquire(self, run_id, watcher, *, create=False):
        claim, snapshot = await super().acquire(run_id, watcher, create=create)
        return claim, replace(snapshot, entries=self._runs[run_id].entries)


class ListsOldestFirst(MemoryStore):
    async def runs(self):
        return (await super().runs())[::-1]


class KeepsClaimsOnClose(MemoryStore):
    def close(self):
        pass


@pytest.mark.parametrize(
    ("faulty", "check"),
    [
        (Unfenced, "test_an_old_claim_is_fenced_off"),
        (StealsRuns, "test_a_run_has_one_owner"),
        (ReusesTokens, "test_delete_removes_the_run_and_its_inbox"),
        (IgnoresPosition, "test_a_write_must_name_the_next_position"),
        (CompletesOverMessages, "test_a_declined_write_changes_nothing"),
        (TakesWhatIsGone, "test_racing_letters_are_delivered_once"),
        (ForgetsIds, "test_a_repeated_id_changes_nothing"),
        (CancelsLaterOwners, "test_a_control_letter_is_for_one_activation"),
        (LocksCancelOut, "test_the_inbox_is_bounded"),
        (DropsQuietly, "test_the_inbox_is_bounded"),
        (NeverWatches, "test_the_watcher_hears_of_each_change"),
        (CutsNamesAtNul, "test_ids_and_names_are_any_text"),
        (SharesItsJournal, "test_the_journal_keeps_bytes_in_order"),
        (ListsOldestFirst, "test_runs_are_listed_by_their_last_status"),
        (KeepsClaimsOnClose, "test_close_ends_claims_and_keeps_data"),
    ],
)
def test_the_checker_catches(faulty, check, monkeypatch):
    monkeypatch.setattr(_store_probe, "WAIT_SECONDS", 0.01)
    checker = TestMemory()
    checker.store = faulty()
    with pytest.raises(AssertionError):
        getattr(checker, check)("asyncio")
