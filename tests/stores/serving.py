"""What the tests of labels, schedules and live text share."""

import itertools
import queue

from safepoint.machines.schedule import End, Resume
from safepoint.stores import Letter, Write
from safepoint.stores._serving import LiveUpdate, Piece, Sending, ServedWrite

_ids = itertools.count()


class Source:
    def __init__(self):
        self._news = queue.SimpleQueue()

    def say(self, stream, offset, text):
        self._news.put(Piece(stream, offset, text))

    def drop(self, stream):
        self._news.put(stream)

    def take(self):
        news = [self._news.get() for _ in range(self._news.qsize())]
        pieces = [each for each in news if isinstance(each, Piece)]
        return (
            LiveUpdate(pieces, [each for each in news if isinstance(each, str)]) if news else None
        )


class Owner:
    """A claim, and the position of its next write."""

    def __init__(self, store, claim, snapshot):
        self.store, self.claim, self.snapshot = store, claim, snapshot
        self.position = snapshot.info.length

    async def write(self, status=None, event=None, labels=None, **more):
        fields = {
            "position": self.position,
            "entry": b"%d" % self.position,
            "stamp": -1,
            "status": status,
        }
        if event is None and labels is None:
            write = Write(**fields, **more)
        else:
            event = event or (Resume() if status == "running" else End())
            write = ServedWrite(**fields, **more, event=event, labels=labels or {})
        written = await self.store.append(self.claim, write)
        self.position += written.accepted
        return written.accepted

    def share(self):
        source = Source()
        self.store._share_live(self.claim, source)
        return source

    async def release(self):
        await self.store.release(self.claim)


async def own(store, run_id, *, create=False):
    return Owner(store, *await store.acquire(run_id, lambda inbox: None, create=create))


async def start(store, run_id, labels=None):
    owner = await own(store, run_id, create=True)
    await owner.write("running", labels=labels)
    return owner


async def make(store, run_id, status="completed", labels=None):
    owner = await own(store, run_id, create=True)
    await owner.write(status, labels=labels)
    await owner.release()


async def send(store, run_id, labels=None, *, agent="bot", letter_id=None):
    letter = Letter(letter_id or f"m{next(_ids)}", "follow_up", b"hello")
    return await store._send_letter(run_id, Sending(letter, agent, labels or {}, b"header"))


async def end(store, run_id, status="completed", event=None):
    """One activation, which takes all that waits."""
    owner = await own(store, run_id)
    await owner.write(status, event, take=[each.id for each in owner.snapshot.inbox.letters])
    await owner.release()


async def listed(store, labels=None, status=None, limit=None, before=None):
    page = await store._page_of_runs(labels or {}, status, limit, before)
    return [each.info.run_id for each in page]
