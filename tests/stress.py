"""`make stress`: kills each command that writes, runs it in pairs, and fills its disk.

After each fault, whatever is there must be whole, nothing that was there may be lost, and running the command again
must end as an unbroken run does. Half the kills come at random moments. The others come just before a random change to
the disk, as those are too brief to be hit by chance. The full disk is a small tmpfs, so this needs Linux and the right
to mount one in a user namespace.
"""

import argparse
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # Forking is safe only without thread pools.

import cli
import commands.stage  # noqa: F401
import fewforge.reports.page  # noqa: F401  Imported before forking, so that kills fall in the work and not in imports.
from fewforge import Classifier
from fewforge.utils.files import file_digest
from tests import stress_jobs
from tests.stress_jobs import check_whole, is_same

CHANGES = ("os.rename", "os.remove", "os.link", "os.symlink", "os.mkdir", "os.rmdir")
CHANGE_MARK = "<change>"
PAGE_BYTES = 4096
TRIES_PER_FAULT = 10
ROOMY = "1g"


class Process:
    """A command in a forked process, with its cache in `out`. It kills itself before its change number `fatal`."""

    def __init__(self, words, out, environment=None, fatal=None):
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.id = os.fork()
        if self.id:
            return
        status = 1
        try:
            os.environ.update(environment or {}, FEWFORGE_CACHE=str(out / "cache"))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(self.log.fileno(), 2)
            sys.addaudithook(self._watcher(out, fatal))
            status = cli.main(list(map(str, words)))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    @staticmethod
    def _watcher(out, fatal):
        changes = count()

        def watch(event, details):
            is_change = event in CHANGES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
            if is_change and any(str(out) in str(detail) for detail in details[:2]):
                os.write(2, CHANGE_MARK.encode())
                if next(changes) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)

        return watch

    def wait(self):
        _, status, usage = os.wait4(self.id, 0)
        # On a busy machine, the clock's time would put most kills after the end.
        self.status, self.seconds = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
        with self.log:
            self.log.seek(0)
            said = self.log.read()
        self.changes, self.said = said.count(CHANGE_MARK), said.replace(CHANGE_MARK, "")
        return self

    def succeed(self):
        assert self.wait().status == 0, self.said
        return self


class Trial:
    """One job's unbroken run, and the faults that are compared with it. Each fault returns whether it struck."""

    def __init__(self, job, root, rng):
        self.job, self.root, self.rng = job, root, rng
        out = self.new_folder()
        self.before = job.result(out) if job.all_or_nothing else None
        earlier = {(path, path.stat().st_mtime_ns) for path in files_in(out)}
        unbroken = self.start(out).succeed()
        self.changes, self.seconds, self.expected = unbroken.changes, unbroken.seconds, job.result(out)
        self.growth = sum(pages_of(path) for path in files_in(out) if (path, path.stat().st_mtime_ns) not in earlier)
        assert not (job.all_or_nothing and is_same(self.before, self.expected)), "the job changes nothing"

    def new_folder(self, mounted=False):
        out = Path(tempfile.mkdtemp(dir=self.root))
        if mounted:
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={ROOMY}", "tmpfs", out], check=True)
        self.job.prepare(out)
        self.kept = {file_digest(path) for pattern in self.job.kept for path in out.glob(pattern)}
        assert self.kept or not self.job.kept
        return out

    def start(self, out, fatal=None):
        return Process(self.job.words(out), out, self.job.environment, fatal)

    def check(self, out):
        check_whole(out, self.root)
        assert self.kept <= {file_digest(path) for path in files_in(out)}, "a file was lost"
        if self.job.all_or_nothing:
            result = self.job.result(out)
            assert is_same(result, self.before) or is_same(result, self.expected), "it is neither old nor new"

    def recover(self, out):
        self.check(out)
        if not (self.job.works_once and is_same(self.job.result(out), self.expected)):
            self.start(out).succeed()
        self.check(out)
        assert is_same(self.job.result(out), self.expected), "it ends otherwise than an unbroken run"

    def kill(self, number):
        out = self.new_folder()
        if number % 2:
            process = self.start(out)
            time.sleep(self.rng.uniform(0, self.seconds))
            os.kill(process.id, signal.SIGKILL)
        else:
            process = self.start(out, fatal=self.rng.randrange(self.changes))
        assert process.wait().status in (0, -signal.SIGKILL), process.said
        finished = {path: path.stat().st_mtime_ns for pattern in self.job.resumed for path in out.glob(pattern)}
        self.recover(out)
        assert finished == {path: path.stat().st_mtime_ns for path in finished}, "finished work was redone"
        shutil.rmtree(out)
        return process.status != 0

    def pair(self, _):
        out = self.new_folder()
        processes = [process.wait() for process in [self.start(out), self.start(out)]]
        statuses = sorted(process.status for process in processes)
        assert statuses == [0, 2 if self.job.works_once else 0], [process.said for process in processes]
        self.check(out)
        assert is_same(self.job.result(out), self.expected), "two runs end otherwise than one"
        shutil.rmtree(out)
        return True

    def full_disk(self, _):
        out = self.new_folder(mounted=True)
        resize(out, shutil.disk_usage(out).used + max(1, int(self.rng.random() ** 2 * self.growth)))
        process = self.start(out).wait()
        assert process.status == 0 or (process.status == 2 and stress_jobs.ADVICE.search(process.said)), process.said
        if process.status == 0:
            assert is_same(self.job.result(out), self.expected), "it claims a success"
        resize(out, ROOMY)
        self.recover(out)
        subprocess.run(["umount", "--lazy", out], check=True)
        return process.status == 2 or "without the cache" in process.said


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def pages_of(path):
    return -(-path.lstat().st_size // PAGE_BYTES) * PAGE_BYTES


def resize(mount, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", mount], check=True)


def mixed_pair(root, rng):
    """Two commands edit one model, while others read it. Both edits must be in it."""
    out = Path(tempfile.mkdtemp(dir=root))
    model = shutil.copytree(root / "model", out / "model")
    old = Classifier.load(model).classes_.tolist()
    commands = [
        ["teach", root / "more", "--from", model, "--out", model],
        ["teach", "--from", model, "--out", model, "--rename", f"{old[0]}=renamed"],
        ["export", model, "--bundle", out / "bundle"],
        ["classify", model, root / "pile", "--html", out / "page.html"],
    ]
    processes = []
    for words in rng.sample(commands, len(commands)):
        processes.append(Process(words, out))
        time.sleep(rng.uniform(0, 0.3))
    for process in processes:
        process.succeed()
    check_whole(out, root)
    added = [folder.name for folder in (root / "more").iterdir()]
    assert Classifier.load(model).classes_.tolist() == sorted([*old[1:], "renamed", *added])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=6, help="for each command")
    parser.add_argument("--pairs", type=int, default=3, help="for each command")
    parser.add_argument("--full-disks", type=int, default=3, help="for each command")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the commands whose names hold this")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp(
            "unshare",
            ["unshare", "--map-root-user", "--mount", sys.executable, "-m", "tests.stress", "--inside", *sys.argv[1:]],
        )
    totals, failed = Counter(), []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        root = Path(name)
        os.environ["FEWFORGE_CACHE"] = str(root / "cache")
        jobs = stress_jobs.jobs(root, lambda words: Process(words, root).succeed())
        inputs = {path: file_digest(path) for path in files_in(root) if "cache" not in path.parts}
        for name, job in jobs.items():
            if not re.search(options.only, name):
                continue
            try:
                counts = survive(Trial(job, root, random.Random(f"{options.seed} {name}")), options)
            except Exception:
                traceback.print_exc()
                failed.append(name)
                continue
            totals += counts
            print(f"{name} survived {listed(counts)}", flush=True)
        for number in range(options.pairs):
            mixed_pair(root, random.Random(f"{options.seed} {number}"))
            totals["mixed groups"] += 1
        assert inputs == {path: file_digest(path) for path in inputs}, "an input was changed"
    print(f"In all: {listed(totals)}")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


def survive(trial, options):
    """A fault that came too late to strike is tried again."""
    counts = Counter()
    faults = {"kills": (trial.kill, options.kills), "pairs": (trial.pair, options.pairs)}
    if trial.job.needs_space:
        faults["full disks"] = trial.full_disk, options.full_disks
    for name, (fault, wanted) in faults.items():
        for _ in range(TRIES_PER_FAULT * wanted):
            if counts[name] < wanted:
                counts[name] += fault(counts[name])
        assert counts[name] == wanted, f"too few {name} struck"
    return counts


def listed(counts):
    return ", ".join(f"{number} {fault}" for fault, number in counts.items())


if __name__ == "__main__":
    main()
