import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# `nohup` and a shell's `&` leave these signals ignored, and the processes that tests start would
# inherit that. They do not inherit a handler.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    """The slowest folders go first, so that no worker ends alone on a long file."""
    items.sort(key=lambda item: item.path.parent.name not in ("verify", "soak", "conformance"))


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
