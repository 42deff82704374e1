"""Timing a piece of work, or running it in a process of its own."""

import io
import os
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
RELEASE, RELEASE_COMMIT = "0.1.0", "70de092"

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


def now():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work):
    start = now()
    result = work()
    return now() - start, result


def release_folder(scratch):
    """The first release, from this repository's history."""
    if not (folder := scratch / "release").exists():
        archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE_COMMIT], capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder
