import threading
from contextlib import contextmanager


@contextmanager
def stalled(store):
    """Holds the committer, so that all that is sent meanwhile makes one batch."""
    go = threading.Event()
    store._handle.start()._queue.put(go.wait)
    try:
        yield
    finally:
        go.set()
