"""The store's contract, spec/store.md, as tests for any store."""

from importlib.util import find_spec
from typing import Any

import anyio

from safepoint.stores import Store
from safepoint.testing._store_comparison import compare_with_memory
from safepoint.testing._store_inbox_checks import InboxChecks
from safepoint.testing._store_ownership_checks import OwnershipChecks
from safepoint.testing._store_probe import check, expect, start
from safepoint.testing._store_run_checks import RunChecks


class StoreChecker(RunChecks, OwnershipChecks, InboxChecks):
    """Subclass it as `TestSomething` in a pytest module, and write `open_store`.

    Every test runs on asyncio, and on trio if that is installed.
    """

    def open_store(self) -> Store:
        """Open this test's storage, which starts empty. Each call must reach the same storage."""
        raise NotImplementedError("a subclass of StoreChecker must define open_store")

    def pytest_generate_tests(self, metafunc: Any) -> None:
        if "store_backend" in metafunc.fixturenames:
            metafunc.parametrize("store_backend", ["asyncio", *["trio"] * bool(find_spec("trio"))])

    @check
    @staticmethod
    async def test_random_calls_get_the_answers_of_the_memory_store(
        store: Store, other: Store
    ) -> None:
        await compare_with_memory(store, other)

    def test_a_store_serves_one_event_loop_after_another(self, store_backend: str) -> None:
        store = self.open_store()
        try:
            owner = anyio.run(start, store, backend=store_backend)
            anyio.run(owner.write)
            found = anyio.run(store.read, "run", backend=store_backend)
            expect(found.info.length, 2, "a claim outlives its event loop")
        finally:
            store.close()
