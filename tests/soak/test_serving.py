"""Two hosts on one store are killed and restarted, while people chat and readers come and go."""

import json
import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.soak import chat_checks, chats
from tests.soak.crew import PATIENCE, Crew, portions, scaled
from tests.soak.workload import Site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

CHATS = 8
MESSAGES_PER_KILL = 20
KILLS_PER_RESTART = 5
KILLS_PER_SET = 10  # that one set of chats takes, which keeps the journals short


class Deployment:
    """Two hosts, one process of people and one of readers."""

    def __init__(self, crew, run_ids, seed):
        self._crew, self._site, self._chooser = crew, crew.site, random.Random(seed)
        self.killed, self._others = [], []
        self._hosts = [self._start_host() for _ in range(2)]
        self._others = [crew.start(life, run_ids, seed) for life in (chats.chat, chats.read)]

    def await_messages(self, count):
        self._until(lambda: len(self._site.lines("accepted")) >= count)

    def kill_a_host(self):
        self._until(lambda: any(map(self._is_at_work, self._hosts)))
        time.sleep(self._chooser.uniform(0, 0.2))  # about one turn, so any part of it may be hit
        victim = self._chooser.choice(self._until(lambda: [*filter(self._is_at_work, self._hosts)]))
        self._crew.kill(victim)
        self.killed.append(victim.pid)
        self._hosts[self._hosts.index(victim)] = self._start_host()

    def restart_in_turn(self):
        for place, host in enumerate(self._hosts):
            host.terminate()
            self._crew.expect(host)
            self._hosts[place] = self._start_host()

    def wind_down(self):
        for process in self._others:
            self._crew.dismiss(process)
            self._crew.expect(process)
        for host in self._hosts:
            host.terminate()
            self._crew.expect(host)

    def _start_host(self):
        host = self._crew.start(chats.serve, self._chooser.choice((0.02, 20)))
        self._until(lambda: str(host.pid) in self._site.lines("ready"))
        return host

    def _is_at_work(self, host):
        return chats.is_at_work(self._site, host.pid)

    def _until(self, condition):
        """For a state of other processes, which their logs show."""
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert time.monotonic() < deadline, f"no progress; see {self._site.folder}"
            assert all(each.is_alive() for each in self._others), "a client has died; see stderr"
            time.sleep(0.01)
        return found


@pytest.mark.rule("V1", "V2", "V3", "H3")
def test_two_hosts_through_kills_and_rolling_restarts(store, tmp_path, counts):
    for seed, kills in enumerate(portions(scaled(100), KILLS_PER_SET)):
        site = Site(store, Path(tempfile.mkdtemp(dir=tmp_path)))
        run_ids = [f"{site.folder.name}-{number}" for number in range(CHATS)]
        with closing(Crew(site)) as crew:
            deployment = Deployment(crew, run_ids, seed)
            for number in range(kills):
                deployment.await_messages(MESSAGES_PER_KILL * number + CHATS)
                deployment.kill_a_host()
                counts["kills"] += 1
                if number % KILLS_PER_RESTART == 2:
                    deployment.await_messages(MESSAGES_PER_KILL * (number + 1))
                    deployment.restart_in_turn()
                    counts["rolling restarts"] += 1
            deployment.await_messages(MESSAGES_PER_KILL * kills)
            deployment.wind_down()
            crew.expect(crew.start(chat_checks.check, run_ids, deployment.killed))
        counts.update(json.loads(site.lines("counts")[0]))
    assert counts["kills that hit active runs"] >= 0.8 * counts["kills"]
    for what in "stops", "repeated ids", "approvals answered", "returns of readers":
        assert counts[what], f"there were no {what}"
