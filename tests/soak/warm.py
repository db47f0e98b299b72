"""What the fork server imports, so that a process is at work within milliseconds of its start."""

import asyncio
import importlib

import safepoint as sp
from safepoint.testing import ScriptedModel

for name in (
    "pytest",  # a child runs the top of the script that started the tests
    "safepoint._api.runs",
    "safepoint.stores._postgres",
    "safepoint.stores._postgres_tables",
    "safepoint.stores._sqlite",
    "safepoint.stores._sqlite_tables",
    "tests.soak.chat_checks",
    "tests.soak.workload",
):
    importlib.import_module(name)

asyncio.run(sp.Agent(ScriptedModel(["Warm."])).run("Warm up."))
