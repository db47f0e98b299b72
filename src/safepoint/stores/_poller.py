"""The one thread of a store that looks out for all who follow runs, with one query (V3)."""

import threading
import time
from collections.abc import Hashable

from safepoint._errors import SafepointError
from safepoint.stores import _live
from safepoint.stores._database import Ask, Database, News, NoStore, verified_entries
from safepoint.stores._jobs import Job, copy_error, start_thread
from safepoint.stores._live import Mark
from safepoint.stores._record import unknown_run
from safepoint.stores._serving import Progress

_POLL_SECONDS = 0.02
_LEAST_PAUSE = 0.002


class Follower(Job):
    __slots__ = ("ask", "deadline", "given")

    def __init__(self, run_id: str, mark: Mark, content: bool) -> None:
        super().__init__(mark.is_behind)
        self.given = mark
        self.ask = Ask(run_id, mark, content)  # moves on with changes that are no news to it
        self.deadline = self.since + _live.FOLLOW_SECONDS


class Poller:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._followers: dict[str, set[Follower]] = {}
        self._wanted = threading.Event()  # somebody follows
        self._hurried = threading.Event()  # somebody is known to be behind
        self._thread: threading.Thread | None = None
        self._is_closing = False

    def add(self, follower: Follower) -> None:
        """Not for two threads at once, and not after `close`."""
        with self._lock:
            self._followers.setdefault(follower.ask.run_id, set()).add(follower)
        if not self._wanted.is_set():
            self._wanted.set()
        if follower.given.info is None:
            self._hurried.set()
        if self._thread is None:
            self._thread = start_thread("poller", self._serve)

    def remove(self, follower: Follower) -> None:
        with self._lock:
            others = self._followers.get(follower.ask.run_id, set())
            others.discard(follower)
            if not others:
                self._followers.pop(follower.ask.run_id, None)

    def note_change(self, run_id: str) -> None:
        if run_id in self._followers:
            self._hurried.set()

    def close(self) -> None:
        """Every follower gets a last answer."""
        self._is_closing = True
        self._wanted.set()
        self._hurried.set()
        if self._thread is not None:
            self._thread.join()

    def _serve(self) -> None:
        while not self._is_closing:
            self._hurried.clear()
            started = time.monotonic()
            self._poll(is_last=False)
            time.sleep(_LEAST_PAUSE)
            self._hurried.wait(started + _POLL_SECONDS - time.monotonic())
            self._wanted.clear()
            if not (self._followers or self._is_closing):
                self._wanted.wait()
        self._poll(is_last=True)

    def _poll(self, *, is_last: bool) -> None:
        alike: dict[Hashable, list[Follower]] = {}
        with self._lock:
            for followers in self._followers.values():
                for follower in followers:
                    run_id, mark, content = follower.ask
                    known = (run_id, content, mark.pulse, mark.length, mark.piece)
                    alike.setdefault(known, []).append(follower)
        if not alike:
            return
        groups = list(alike.values())
        found = self._look([group[0].ask for group in groups])
        now, done = time.monotonic(), []
        for place, group in enumerate(groups):
            progress = found.get(place)
            for follower in group:
                if _settle(follower, progress, is_last or follower.deadline <= now):
                    self.remove(follower)
                    done.append(follower)
        for follower in done:
            follower.finish()

    def _look(self, asks: list[Ask]) -> dict[int, Progress | Exception]:
        try:
            with self._database.transaction():
                found = self._database.follow(asks)
        except NoStore:
            return {place: unknown_run(ask.run_id) for place, ask in enumerate(asks)}
        except Exception as error:
            return dict.fromkeys(range(len(asks)), error)
        results: dict[int, Progress | Exception] = {}
        for place, news in found.items():
            try:
                results[place] = _progress(asks[place], news)
            except SafepointError as error:
                results[place] = error
        return results


def _settle(follower: Follower, found: Progress | Exception | None, is_late: bool) -> bool:
    """Say whether it has its answer."""
    if isinstance(found, Exception):
        follower.error = copy_error(found)
        return True
    if found is None:
        mark = follower.ask.mark
        if is_late and mark.info is not None:
            follower.result = Progress(mark.info, [], [], mark)
    elif is_late or follower.given.is_behind(found):
        follower.result = found
    elif isinstance(found.mark, Mark):
        follower.ask = follower.ask._replace(mark=found.mark)
    return follower.result is not None


def _progress(ask: Ask, news: News) -> Progress:
    mark, row = ask.mark, news.row
    if row is None:
        assert mark.info is not None
        return Progress(mark.info, [], news.pieces, mark._replace(piece=news.last_piece))
    row.must_exist()
    if mark.info is not None and (mark.key, mark.birth) != (row.key, row.birth):
        raise unknown_run(ask.run_id)
    if row.length < mark.length:  # it was made again, or the database has been set back
        raise unknown_run(ask.run_id)
    info, length = row.info(), row.length if ask.content else mark.length
    entries = verified_entries(ask.run_id, news.entries, length - mark.length)
    after = Mark(row.birth, info, length, news.last_piece, row.key, news.pulse)
    return Progress(info, entries, news.pieces, after)
