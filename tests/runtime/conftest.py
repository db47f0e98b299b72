import pytest
import trio.testing

from tests.support.runs import Effects, Gate


@pytest.fixture
def effects():
    return Effects()


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def on_virtual_clock():
    """Runs an async function on trio, with a clock that jumps whenever all tasks are idle."""
    return lambda main: trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
