"""Members of the last release are upgraded one by one, while each reads a dataset and counts under a lock."""

import fcntl
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event

from harness.baseline import baseline_programs
from harness.cluster import Etcd, member_settings, members_of, wait_for_members
from harness.daemon import Daemon
from harness.pattern import PatternObject, samples
from harness.programs import BIN, wait_until
from results import check_equal
from workloads.context import WorkloadContext

LAST_RELEASE = "fd8b370"
MEMBERS = 3
SECONDS_PER_STEP = 5


def _install(programs: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for program in programs.glob("feedline*"):
        if program.is_file():
            (folder / program.name).unlink(missing_ok=True)
            os.link(program, folder / program.name)


def _work(home: Path, files: list[PatternObject], done: Event) -> int:
    """Returns how often it has counted. Any error or wrong byte ends the benchmark."""
    generator, counted = random.Random(home.name), 0
    while not done.is_set():
        for file in generator.sample(files, 10):
            file.check(0, file.size, (home / "images" / file.name).read_bytes())
        with (home / "work/lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (home / f"work/counts/{len(os.listdir(home / 'work/counts'))}").touch()
        counted += 1
    return counted


def rolling_upgrade(context: WorkloadContext) -> None:
    files, old = samples(20, 100), baseline_programs(LAST_RELEASE)
    homes = [context.scratch / str(number) for number in range(MEMBERS)]
    with ExitStack() as stack:
        bucket = stack.enter_context(context.bucket())
        etcd = stack.enter_context(Etcd(context.scratch / "etcd", "peers"))
        bucket.add_pattern_objects("images/all", files)
        for name in ("lock", "counts/0"):
            bucket.put(f"work/{name}", b"")
        members = []
        for home in homes:
            members.append(
                stack.enter_context(Daemon(home / "state", bucket.environment, **member_settings(etcd)))
            )
            home.mkdir()
            _install(old, home / "bin")
            members[-1].program = [str(home / "bin/feedline")]
            members[-1].run("mount", "s3://images/all", home / "images")
            members[-1].run("mount", "s3://work", home / "work", "--read-write", "--ttl", "never")
        wait_for_members(members)
        members[0].run("preload", "s3://images/all", "--pin")

        done = Event()
        with ThreadPoolExecutor(MEMBERS) as pool:
            workers = [pool.submit(_work, home, files, done) for home in homes]
            try:
                for home, member in zip(homes, members, strict=True):
                    time.sleep(SECONDS_PER_STEP)
                    _install(BIN, home / "bin")
                    member.run("restart")
                    if member is members[0]:
                        wait_until(
                            lambda: all(
                                any("protocol" in (one["problem"] or "") for one in members_of(side))
                                for side in members
                            ),
                            "both releases to name the cause",
                        )
                time.sleep(SECONDS_PER_STEP)
            finally:
                done.set()
            counted = sum(worker.result() for worker in workers)
        wait_for_members(members)
        check_equal(len(os.listdir(homes[0] / "work/counts")), 1 + counted, "A lock")
        context.results.add("A rolling upgrade: counts under a lock, none lost", "Feedline", counted)
        bucket.counts()
        members[1].run("preload", "s3://images/all")
        fetched = bucket.counts().bytes / sum(file.size for file in files)
        context.results.add(
            "A rolling upgrade: share of a pin that is fetched again afterwards", "Feedline", fetched
        )
