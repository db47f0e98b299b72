"""The stores that ship pass the checker."""

import itertools

import pytest

from safepoint.stores import MemoryStore, PostgresStore, SqliteStore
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


@pytest.mark.service
@pytest.mark.slow
class TestPgBouncer(StoreChecker):
    @pytest.fixture(autouse=True)
    def storage(self, postgres_url, pgbouncer):
        self.url = pgbouncer().url(postgres_url)

    def open_store(self):
        return PostgresStore(self.url)

    def pytest_generate_tests(self, metafunc):
        metafunc.parametrize("store_backend", ["asyncio"])  # the threads are the same as above
