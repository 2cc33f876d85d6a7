"""Waiting requests hold no thread and no large buffer, hold up no others, and can be killed."""

import mmap
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from async_io import has_io_uring, read_at_once
from harness.programs import process_status_field, wait_until
from members import frozen
from support import MIB, random_bytes, require
from waiting import callers, count_of_requests, exit_code

PAGE = 4096
READERS = 1800
CACHED = random_bytes(100_000)

# The worker's threads follow the cores, and some stay idle for a while after a burst.
MAX_THREADS = 150 + 8 * os.cpu_count()


def read_buffered(folder, index):
    with (folder / "large").open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        os.pread(file.fileno(), 2 * PAGE, index * 4 * PAGE)


def read_direct(folder, index):
    file = os.open(folder / "large", os.O_RDONLY | os.O_DIRECT)
    os.preadv(file, [mmap.mmap(-1, PAGE)], index * PAGE)


def submit_with(interface):
    return lambda folder, _: read_at_once(interface, folder / "large", range(0, READERS * PAGE, PAGE), PAGE)


# The work of one thread, and the number of threads.
WAITERS = {
    "buffered": (read_buffered, READERS),
    "direct": (read_direct, READERS),
    "lookups": (lambda folder, index: (folder / f"unlisted/{index}").exists(), READERS),
    "libaio": (submit_with("libaio"), 1),
    "io_uring": (submit_with("io_uring"), 1),
}


def use_cached_file(folder):
    """Makes requests that the kernel can't answer from its own caches."""
    with (folder / "cached").open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert file.read() == CACHED
    assert os.statvfs(folder).f_blocks > 0
    assert not (folder / os.urandom(8).hex()).exists()


def assert_mount_works(folder):
    with callers(lambda _: use_cached_file(folder)) as process:
        assert exit_code(process) == 0


@pytest.fixture
def outage(objects, start_bucket, start_daemon, folder):
    """Returns a function that mounts a bucket, caches one of its files, and makes it fail from then on."""
    (objects / "cached").write_bytes(CACHED)
    (objects / "unlisted").mkdir()
    (objects / "unlisted/file").touch()
    with (objects / "large").open("wb") as file:
        file.truncate(128 * MIB)
    bucket = start_bucket()

    def begin(flag, **settings):
        daemon = start_daemon(bucket, **settings)
        daemon.run("mount", "s3://data", folder, flag, "--ttl", "1h")
        daemon.run("preload", folder / "cached", "--pin")
        os.listdir(folder)
        use_cached_file(folder)
        bucket.faults(errors=1)
        return daemon, bucket

    yield begin
    bucket.faults()


@pytest.mark.parametrize("kind", WAITERS)
def test_waiting_readers_hold_up_nothing_and_can_be_killed(outage, folder, kind):
    require(kind != "io_uring" or has_io_uring(), "io_uring")
    daemon, _ = outage("--profile=serving")
    worker = daemon.status()["pid"]
    work, threads = WAITERS[kind]
    with count_of_requests(folder) as waiting, callers(lambda index: work(folder, index), threads) as readers:
        wait_until(lambda: waiting() >= READERS, "the readers to wait")
        assert_mount_works(folder)
        assert process_status_field(worker, "Threads") < MAX_THREADS
        readers.terminate()
        assert exit_code(readers) == -signal.SIGTERM
        if kind != "buffered":  # Readahead may serve others, so it goes on.
            wait_until(lambda: waiting() == 0, "the requests to end")


def test_readahead_is_given_up_before_it_fills_the_kernels_queue(outage, folder):
    _, bucket = outage("--profile=training")
    with count_of_requests(folder) as waiting, (folder / "large").open("rb", buffering=0) as file:
        offsets = range(0, 5000 * 4 * PAGE, 4 * PAGE)
        for offset in offsets:
            os.posix_fadvise(file.fileno(), offset, 2 * PAGE, os.POSIX_FADV_WILLNEED)
        wait_until(lambda: waiting() <= 4096, "some readahead to end")
        assert_mount_works(folder)
        bucket.faults()
        assert {os.pread(file.fileno(), 2 * PAGE, offset) for offset in offsets} == {bytes(2 * PAGE)}


def write_for_ever(path, all_open):
    block = mmap.mmap(-1, MIB)
    with path.open("wb", buffering=0) as file:
        all_open.wait()
        while True:
            file.write(block)


def request_memory_of(pid):
    (memory,) = (
        path for path in Path(f"/proc/{pid}/fd").iterdir() if "feedline-requests" in os.path.realpath(path)
    )
    return memory.stat().st_blocks * 512


@pytest.mark.parametrize("cache_size", ["32MiB", "160MiB"])
def test_waiting_writers_hold_up_nothing_and_can_be_killed(outage, folder, cache_size):
    count = 70
    all_open = threading.Barrier(count)
    daemon, _ = outage("--write-back", cache_size=cache_size)
    supervisor, worker = daemon.pids()
    # Writers wait only while an upload may make room.
    (folder / "first").write_bytes(bytes(MIB))
    with (
        count_of_requests(folder) as waiting,
        callers(lambda index: write_for_ever(folder / f"{index}.out", all_open), count) as writers,
    ):
        seen = []

        def all_wait():
            seen.append((waiting(), daemon.status()["cache"]["used_bytes"]))
            return len(seen) > 5 and len(set(seen[-5:])) == 1 and seen[-1][0] >= count

        wait_until(all_wait, "the writers to wait")
        assert_mount_works(folder)
        assert process_status_field(worker, "Threads") < MAX_THREADS
        # The smaller cache has no room for one more write of each writer, so those stay in memory.
        if cache_size == "160MiB":
            buffers = 10 + 5 * os.cpu_count()
            wait_until(lambda: request_memory_of(supervisor) < (buffers + 2) * MIB, "free buffers", 20)
        writers.kill()
        assert exit_code(writers) == -signal.SIGKILL


def test_a_sole_caller_that_blocks_its_listener_holds_up_nobody(
    objects, start_bucket, start_daemon, folder, tmp_path
):
    """One thread listens for a sole caller. Here that thread reads a folder whose own daemon is stopped."""
    for name in ("cached", "blocked"):
        (objects / name).write_text(name)
    bucket = start_bucket()
    inner, outer = start_daemon(bucket), start_daemon(bucket)
    inner.run("mount", "s3://data", tmp_path / "inner")
    outer.run("mount", tmp_path / "inner", folder, "--ttl", "1h", "--profile", "serving")
    assert (folder / "cached").read_text() == "cached"
    is_about_to_block = threading.Event()

    def call_alone():
        for _ in range(200):
            (folder / "cached").read_text()
        is_about_to_block.set()
        return (folder / "blocked").read_text()

    with ThreadPoolExecutor() as threads:
        with frozen(inner):
            blocked = threads.submit(call_alone)
            is_about_to_block.wait()
            time.sleep(0.05)
            assert threads.submit((folder / "cached").read_text).result(timeout=30) == "cached"
            assert not blocked.done()
        assert blocked.result() == "blocked"
