"""The thread that polls the database for all who wait on a run's progress, with one query."""

import threading
import time
from collections.abc import Container, Hashable
from typing import cast

from safepoint.stores import _live
from safepoint.stores._database import Database, NoStore
from safepoint.stores._encoding import verified_entries
from safepoint.stores._following import FollowRequest, Update
from safepoint.stores._jobs import Job, copy_error, start_thread
from safepoint.stores._live import Mark
from safepoint.stores._record import unknown_run
from safepoint.stores._serving import Progress
from safepoint.stores._signal import wake_all

_POLL_SECONDS = 0.02
_LEAST_PAUSE = 0.002
_FEW = 32  # with more followers, a poll costs too much to make it early


class Follower(Job):
    __slots__ = ("deadline", "given", "known", "request")

    def __init__(self, run_id: str, mark: Mark, content: bool) -> None:
        super().__init__(mark.is_behind)
        self.given = mark
        self.deadline = self.since + _live.FOLLOW_SECONDS
        self.move_to(FollowRequest(run_id, mark, content))

    def move_to(self, request: FollowRequest) -> None:
        """Also past changes that it need not wake for."""
        run_id, mark, content = self.request = request
        self.known = run_id, content, mark.key, mark.pulse, mark.length, mark.piece


class Poller:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._followers: dict[Follower, None] = {}  # oldest first; only copies are iterated
        self._wanted = threading.Event()  # somebody follows
        self._hurried = threading.Event()  # somebody may well be behind
        self._thread: threading.Thread | None = None
        self._is_closing = False

    def add(self, follower: Follower) -> None:
        """Not for two threads at once, and not after `close`."""
        self._followers[follower] = None
        if not self._wanted.is_set():
            self._wanted.set()
        if follower.given.info is None:
            self._hurried.set()
        if self._thread is None:
            self._thread = start_thread("poller", self._serve)

    def remove(self, follower: Follower) -> None:
        self._followers.pop(follower, None)

    def note_changes(self, run_ids: Container[str]) -> None:
        """Spares those who wait for an end in this same process the time until the next poll."""
        if len(followers := self._followers) <= _FEW and any(
            each.request.run_id in run_ids for each in followers.copy()
        ):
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
        followers = list(self._followers.copy())
        if not followers:
            return
        try:
            self._update(followers)
        except Exception as error:  # without this thread, every follower would wait for ever
            for follower in followers:
                follower.error = copy_error(error)
        now, answered = time.monotonic(), []
        for follower in followers:
            if not (follower.result or follower.error):
                mark = follower.request.mark
                if mark.info is None or not (is_last or follower.deadline <= now):
                    continue
                follower.result = Progress(mark.info, [], [], mark)
            self.remove(follower)
            answered.append(follower.finish)
        wake_all(answered)

    def _update(self, followers: list[Follower]) -> None:
        alike: dict[Hashable, list[Follower]] = {}
        for follower in followers:
            alike.setdefault(follower.known, []).append(follower)
        groups = list(alike.values())
        for place, found in self._look([group[0].request for group in groups]).items():
            for follower in groups[place]:
                _tell(follower, found)

    def _look(self, requests: list[FollowRequest]) -> dict[int, Progress | Exception]:
        try:
            with self._database.transaction():
                found = self._database.follow(requests)
        except NoStore:
            return {place: unknown_run(request.run_id) for place, request in enumerate(requests)}
        results: dict[int, Progress | Exception] = {}
        for place, update in found.items():
            try:
                results[place] = _progress(requests[place], update)
            except Exception as error:  # it fails only the followers of this run
                results[place] = error
        return results


def _tell(follower: Follower, found: Progress | Exception) -> None:
    if isinstance(found, Exception):
        follower.error = copy_error(found)
    elif follower.given.is_behind(found):
        follower.result = found
    else:
        follower.move_to(follower.request._replace(mark=cast(Mark, found.mark)))


def _progress(request: FollowRequest, update: Update) -> Progress:
    mark, row = request.mark, update.row
    if row is None:
        assert mark.info is not None
        after = Mark(mark.birth, mark.info, mark.length, update.last_piece, mark.key, mark.pulse)
        return Progress(mark.info, [], update.pieces, after)
    row.must_exist()
    if mark.info is not None and (mark.key, mark.birth) != (row.key, row.birth):
        raise unknown_run(request.run_id)
    if row.length < mark.length:  # it was made again, or the database has been set back
        raise unknown_run(request.run_id)
    info, length = row.info(), row.length if request.content else mark.length
    entries = verified_entries(request.run_id, update.entries, length - mark.length)
    after = Mark(row.birth, info, length, update.last_piece, row.key, update.pulse)
    return Progress(info, entries, update.pieces, after)
