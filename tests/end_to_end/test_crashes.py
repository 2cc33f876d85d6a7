"""A crash of the worker only pauses readers."""

import ctypes
import mmap
import multiprocessing
import os
import random
import shutil
import time
import zlib

import pytest

from harness.data import write_samples
from harness.programs import BIN, wait_until
from harness.readers import walk
from support import MIB, errno_of, error_line, kill_worker, random_bytes, require_root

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
    daemon.run("mount", "s3://data", folder)

    def install_worker(program):
        (installed / "feedline-worker").unlink()
        shutil.copy(program, installed / "feedline-worker")

    install_worker(shutil.which("false"))
    kill_worker(daemon)
    assert errno_of((folder / "file").read_bytes) == "EIO"
    assert "no worker stays up" in daemon.log()
    assert daemon.status()["pid"] is None
    assert "exit status 1" in error_line(daemon.try_run("restart"))

    install_worker(BIN / "feedline-worker")
    daemon.run("restart")
    assert (folder / "file").read_bytes() == b"bytes"


def test_without_resend_a_request_in_flight_fails_and_the_mount_goes_on(bucket, start_daemon, folder):
    bucket.put("data/folder/file", b"bytes")
    daemon = start_daemon(bucket, disable="resend, passthrough, no-open")
    daemon.run("mount", "s3://data", folder, "--profile", "training")
    (folder / "folder").stat()
    bucket.faults(stalls=1)
    bucket.counts()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        listing = pool.apply_async(os.listdir, [folder / "folder"])
        wait_until(lambda: bucket.counts().lists, "the request")
        kill_worker(daemon)
        assert errno_of(listing.get) == "ECONNABORTED"
    bucket.faults()
    assert (folder / "folder/file").read_bytes() == b"bytes"
