"""Running a measurement in a process of its own."""

import os
import subprocess
import sys

# A child starts with its parent's peak memory, so a small process goes between.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20)
"""


def measured(*words, **environment):
    """Run Python, and return its peak memory in GiB and the lines that it printed."""
    # These settings would hold scikit-learn to an old kernel.
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS")}
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, words)]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    *lines, memory = done.stdout.splitlines()
    return float(memory), lines
