import gc
import os
import signal
from pathlib import Path

import pytest
import trio._core._run
from hypothesis import HealthCheck, settings

from safepoint._journal import codec

TESTS = Path(__file__).parent

# These go first, so that no worker ends alone on a long file, and waits overlap with work.
LONGEST = (
    "temporal",
    "examples/test_coding_agent.py",
    "soak",
    "verify/test_exploration.py",
    "verify/test_contracts.py",
    "examples/test_chat.py",
    "verify",
    "conformance/test_safepoint.py",
    "spec/test_models.py",
    "simulator",
    "real_model",
    "cli",
    "conformance",
    "adapters",
    "stores",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.environ.get("PYTHONPATH"), str(TESTS / "support" / "startup")])
)

# `nohup` and a shell's `&` leave these signals ignored, and the processes that tests start would
# inherit that. They do not inherit a handler.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected lives to the end, so no garbage collection need scan it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("service"):
            item.add_marker(pytest.mark.slow)
    ranks = {path: rank(path) for path in {item.path for item in items}}
    items.sort(key=lambda item: ranks[item.path])


def rank(path):
    found = (number for number, name in enumerate(LONGEST) if path.is_relative_to(TESTS / name))
    return next(found, len(LONGEST))


@pytest.fixture(autouse=True)
def seeded_trio():
    """trio shuffles its ready tasks at random, so a test would take another course each time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        trio._core._run._r.seed(0)  # Hypothesis holds this object
        yield


@pytest.fixture
def decoded(monkeypatch):
    """The journal entries that are decoded."""
    entries, decode = [], codec.decode
    monkeypatch.setattr(codec, "decode", lambda e, *more: entries.append(e) or decode(e, *more))
    return entries


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
