"""`make gpu`, on whatever device this machine has."""

import subprocess
import sys

from tests import samples


def test_every_module_and_command_agrees_with_the_cpu():
    words = [sys.executable, "-m", "benchmarks.devices", "--small"]
    done = subprocess.run(words, cwd=samples.ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(job in done.stdout for job in ("fit encoder", "fit classifier", "extract", "teach", "closed form"))
