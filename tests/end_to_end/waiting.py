"""Callers that wait in a mount, and the kernel's count of them."""

import multiprocessing
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness.programs import wait_until
from support import require_root


@contextmanager
def count_of_requests(folder):
    """Yields a function that says how many requests of the mount on `folder` have had no reply."""
    require_root()
    control = folder.with_name("fusectl")
    control.mkdir()
    subprocess.run(["mount", "-t", "fusectl", "none", control], check=True)
    try:
        counter = control / str(os.minor(folder.stat().st_dev)) / "waiting"
        yield lambda: int(counter.read_text())
    finally:
        subprocess.run(["umount", control], check=True)


def wait_for_requests(waiting, count):
    """Waits until that many requests have been without a reply for a while."""
    wait_until(lambda: all(time.sleep(0.02) or waiting() >= count for _ in range(5)), "the requests to wait")


def _call_in_threads(work, count):
    threading.stack_size(256 << 10)
    all_started = threading.Barrier(count)

    def call(index):
        all_started.wait()
        work(index)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(call, range(count)))


@contextmanager
def callers(work, count=1):
    """Yields a process in which `count` threads call `work`, each with its index. It exits 1 if any fails."""
    process = multiprocessing.get_context("fork").Process(target=_call_in_threads, args=(work, count))
    process.start()
    try:
        yield process
    finally:
        process.kill()


def exit_code(process):
    """None if the process is stuck. A writer's exit flushes each of its files, perhaps to a busy disk."""
    process.join(120)
    return process.exitcode
