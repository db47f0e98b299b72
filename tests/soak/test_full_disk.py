import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.soak.crew import scaled

pytestmark = [pytest.mark.slow, pytest.mark.service, pytest.mark.timeout(900)]

# A file system of 4 MiB, in a namespace of the command's own, which goes when the command ends.
MOUNT = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"']


@pytest.mark.rule("H9")
def test_a_full_disk_fails_the_activation(tmp_path, counts):
    disk = tmp_path / "disk"
    disk.mkdir()
    if not shutil.which("unshare") or subprocess.run([*MOUNT, disk, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "cannot mount a private tmpfs: this needs Linux, unshare, and user namespaces"
        )
    times = scaled(30)
    command = [*MOUNT, disk, sys.executable, "-m", "tests.soak.full_disk", disk, str(times)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line in done.stdout.splitlines():
        counts.update(json.loads(line), **{"full disks": 1})
    assert counts["full disks"] == counts["failed activations"] == times
