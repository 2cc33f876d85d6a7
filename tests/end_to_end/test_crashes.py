"""A crash of the worker only pauses readers."""

import ctypes
import mmap
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import zlib
from contextlib import ExitStack

import pytest

from async_io import read_at_once
from harness.data import write_samples
from harness.programs import BIN, wait_until
from harness.readers import walk
from support import MIB, errno_of, error_line, kill_worker, random_bytes, require_root
from waiting import callers, count_of_requests, exit_code, wait_for_requests

LARGE = random_bytes(40 * MIB)


def read_until(stop, rounds, job, folder, checksums):
    """Reads with the access pattern `job`, and drops the page cache so that each read reaches the daemon."""
    generator = random.Random(job)
    with (
        (folder / "large").open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapping,
    ):
        while not stop.is_set():
            offset = generator.randrange(len(LARGE) - MIB)
            mapping.madvise(mmap.MADV_DONTNEED)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            if job == "list":
                assert walk(folder / "set") == sorted(checksums)
            elif job == "map":
                assert mapping[offset : offset + MIB] == LARGE[offset : offset + MIB]
            elif job == "reopen":
                with (folder / "large").open("rb") as again:
                    assert os.pread(again.fileno(), MIB, offset) == LARGE[offset : offset + MIB]
            else:
                name = generator.choice(list(checksums))
                with (folder / "set" / name).open("rb") as sample:
                    assert zlib.crc32(sample.read()) == checksums[name]
                    os.posix_fadvise(sample.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            rounds.value += 1


@pytest.mark.parametrize("profile", ["training", "serving"])
def test_no_reader_notices_20_kills_and_a_restart(objects, start_bucket, start_daemon, folder, profile):
    checksums = write_samples(objects / "set", 5, 100)
    (objects / "large").write_bytes(LARGE)
    daemon = start_daemon(start_bucket(delay="10ms"), cache_size="56MiB")
    daemon.run("mount", "s3://data", folder, "--profile", profile, "--ttl", "1s")
    inode = (folder / "large").stat().st_ino
    context = multiprocessing.get_context("fork")
    stop = context.Event()
    rounds = {job: context.Value(ctypes.c_long) for job in ("list", "map", "reopen", "samples")}
    readers = [
        context.Process(target=read_until, args=(stop, rounds[job], job, folder, checksums)) for job in rounds
    ]
    for reader in readers:
        reader.start()
    try:
        for kill in range(21):
            time.sleep(random.Random(kill).random() / 5)
            kill_worker(daemon) if kill < 20 else daemon.run("restart")
        before = {job: count.value for job, count in rounds.items()}
        wait_until(
            lambda: all(rounds[job].value > before[job] + 1 for job in rounds), "the readers to go on", 20
        )
    finally:
        stop.set()
        for reader in readers:
            reader.join()
    assert [reader.exitcode for reader in readers] == [0] * len(readers)
    assert daemon.status()["restarts"] == 21
    assert (folder / "large").stat().st_ino == inode


def test_a_file_in_passthrough_opens_again_after_a_kill_and_after_an_evict(bucket, daemon, folder):
    require_root()
    bucket.put("data/large.pt", LARGE)
    daemon.run("preload", "s3://data")
    daemon.run("mount", "s3://data", folder)
    with (folder / "large.pt").open("rb") as held:
        kill_worker(daemon)
        assert (folder / "large.pt").read_bytes() == LARGE
        assert daemon.status()["cache"]["hit_bytes"] == 0
        daemon.run("evict", "s3://data")
        assert (folder / "large.pt").read_bytes() == LARGE
        assert held.read() == LARGE


def test_a_worker_that_cannot_start_ends_in_errors_until_a_restart(bucket, daemon, folder, tmp_path):
    installed = tmp_path / "bin"
    installed.mkdir()
    for program in ("feedline", "feedline-worker", "feedline-aws"):
        shutil.copy(BIN / program, installed)
    daemon.program = [str(installed / "feedline")]
    bucket.put("data/file", b"bytes")
    bucket.put("data/folder/file", b"")
    daemon.run("mount", "s3://data", folder)
    (folder / "folder").stat()

    def install_worker(program):
        (installed / "feedline-worker").unlink()
        shutil.copy(program, installed / "feedline-worker")

    def list_in_vain(_):
        assert errno_of(lambda: os.listdir(folder / "folder")) == "EIO"

    install_worker(shutil.which("false"))
    bucket.faults(errors=1)
    with count_of_requests(folder) as waiting, callers(list_in_vain) as reader:
        wait_for_requests(waiting, 1)
        kill_worker(daemon)
        assert exit_code(reader) == 0
    bucket.faults()
    assert errno_of((folder / "file").read_bytes) == "EIO"
    assert "no worker stays up" in daemon.log()
    assert daemon.status()["pid"] is None
    assert "exit status 1" in error_line(daemon.try_run("restart"))

    install_worker(BIN / "feedline-worker")
    daemon.run("restart")
    assert (folder / "file").read_bytes() == b"bytes"


def restart_worker(daemon):
    restarts = daemon.status()["restarts"]
    kill_worker(daemon)
    wait_until(lambda: daemon.status()["restarts"] > restarts, "the next worker")


@pytest.fixture
def without_resend(bucket, start_daemon):
    """Such a daemon uses nothing that kernels before Linux 6.9 lack."""
    yield lambda **settings: start_daemon(bucket, disable="resend, passthrough", **settings)
    bucket.faults()


def test_waiting_reads_are_answered_by_a_later_worker(bucket, without_resend, folder):
    bucket.put("data/large", LARGE[: 4 * MIB])
    bucket.put("data/listed/file", b"")
    bucket.put("data/searched/file", b"bytes")
    daemon = without_resend()
    daemon.run("mount", "s3://data", folder)
    os.listdir(folder)
    bucket.faults(errors=1)
    checks = [
        lambda: read_at_once("libaio", folder / "large", [3 * MIB], MIB) == [LARGE[3 * MIB : 4 * MIB]],
        lambda: os.listdir(folder / "listed") == ["file"],
        lambda: (folder / "searched/file").stat().st_size == 5,
    ]

    def check(index):
        assert checks[index]()

    with count_of_requests(folder) as waiting, callers(check, len(checks)) as readers:
        wait_for_requests(waiting, len(checks))
        restart_worker(daemon)
        daemon.run("restart")
        bucket.faults()
        assert exit_code(readers) == 0


def test_waiting_writes_are_finished_by_a_later_worker(bucket, without_resend, folder):
    """The first writers wait with their bytes on disk. The others wait with them in memory."""
    count = 24
    # The open files alone must fit the cache, since no upload can free their bytes.
    contents = [LARGE[index * MIB :][: 900_000 + index] for index in range(count)]
    bucket.put("data/stays", b"")
    daemon = without_resend(cache_size="32MiB")
    daemon.run("mount", "s3://data", folder, "--write-back")
    os.listdir(folder)
    bucket.faults(errors=1)

    def write(index):
        for round_number in range(3):
            (folder / f"{index}.{round_number}").write_bytes(contents[index])

    # An upload has to be under way, or a full cache would fail the writes.
    (folder / "first").write_bytes(LARGE[: 14 * MIB])
    with count_of_requests(folder) as waiting, callers(write, count) as writers:
        wait_for_requests(waiting, count * 2 // 3)
        restart_worker(daemon)
        restart_worker(daemon)
        bucket.faults()
        assert exit_code(writers) == 0
    daemon.run("sync")
    assert all(bucket.get(f"data/{index}.{n}") == contents[index] for index in range(count) for n in range(3))


def test_an_interrupt_reaches_the_next_worker(bucket, without_resend, folder):
    """The kernel interrupts a request only at its first signal, which here is one that the caller handles."""
    bucket.put("data/folder/file", b"")
    daemon = without_resend()
    daemon.run("mount", "s3://data", folder)
    os.listdir(folder)
    bucket.faults(errors=1)
    script = "import os, signal; signal.signal(signal.SIGUSR1, print); os.listdir('mnt/folder')"
    with (
        count_of_requests(folder) as waiting,
        subprocess.Popen([sys.executable, "-c", script], cwd=folder.parent) as reader,
    ):
        try:
            wait_for_requests(waiting, 1)
            reader.send_signal(signal.SIGUSR1)
            restart_worker(daemon)
            assert reader.poll() is None
            reader.kill()
            assert reader.wait(30) == -signal.SIGKILL
        finally:
            bucket.faults()


def test_an_external_worker_answers_what_the_last_left_and_readers_can_be_killed_meanwhile(
    bucket, without_resend, folder
):
    bucket.put("data/folder/file", b"")
    daemon = without_resend(external_worker="true")
    daemon.home.mkdir()
    socket = daemon.home / "control.sock"

    def list_folder(_):
        assert os.listdir(folder / "folder") == ["file"]

    with ExitStack() as processes:

        def start(*command):
            process = processes.enter_context(subprocess.Popen(command, env=daemon.environment))
            processes.callback(process.kill)
            return process

        start(BIN / "feedline", "serve")
        wait_until(socket.exists, "the supervisor")
        worker = start(BIN / "feedline-worker", socket)
        daemon.run("mount", "s3://data", folder)
        os.listdir(folder)
        bucket.faults(errors=1)
        with (
            count_of_requests(folder) as waiting,
            callers(list_folder) as killed,
            callers(list_folder) as reader,
        ):
            wait_for_requests(waiting, 2)
            worker.kill()
            worker.wait()
            killed.kill()
            assert exit_code(killed) == -signal.SIGKILL
            bucket.faults()
            start(BIN / "feedline-worker", socket)
            assert exit_code(reader) == 0
        daemon.run("stop")
