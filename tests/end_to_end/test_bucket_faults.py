"""Errors, throttling and outages of the bucket."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.data import write_samples
from harness.programs import wait_until
from harness.readers import Loader, walk
from support import MIB, errno_of, random_bytes, remount, tight_counts, total_size

LARGE = random_bytes(48 * MIB)


@tight_counts
def test_errors_truncated_bodies_and_stalls_reach_no_reader(objects, start_bucket, start_daemon, folder):
    checksums = write_samples(objects / "set", 10, 60)
    (objects / "large").write_bytes(LARGE)
    bucket = start_bucket()
    bucket.faults(seed=7, errors=0.1, cuts=0.1, stalls=0.01, short_pages=0.3)
    start_daemon(bucket).run("mount", "s3://data", folder)
    with closing(Loader()) as loader:
        assert loader.epoch(folder / "set", walk(folder / "set")) == checksums
    assert (folder / "large").read_bytes() == LARGE
    counts = bucket.counts()
    assert counts.refusals > 30
    assert counts.bytes <= 1.05 * total_size(objects)  # A truncated body is resumed, not fetched again.


def test_throttling_lowers_the_concurrency(start_bucket, start_daemon):
    bucket = start_bucket(delay="10ms")
    bucket.generate("data/", 3000, 1000)
    bucket.faults(limit=16)
    assert "3000 files" in start_daemon(bucket).run("preload", "s3://data")
    assert bucket.counts().refusals < 3000


def test_an_outage_blocks_only_reads_that_are_not_cached(objects, start_bucket, start_daemon, folder):
    for name in ("cached", "cold"):
        (objects / name).write_bytes(name.encode())
    bucket = start_bucket()
    daemon = start_daemon(bucket)
    daemon.run("preload", "s3://data/cached")
    daemon.run("mount", "s3://data", folder, "--ttl", "0")
    assert sorted(os.listdir(folder)) == ["cached", "cold"]
    bucket.stop()
    with ThreadPoolExecutor() as pool:
        cold = pool.submit((folder / "cold").read_bytes)
        try:
            assert (folder / "cached").read_bytes() == b"cached"
            daemon.run("restart")
            assert sorted(os.listdir(folder)) == ["cached", "cold"]
            assert not cold.done()
        finally:
            bucket.start()
        assert cold.result() == b"cold"


def test_a_read_fails_after_its_retry_timeout_and_the_log_says_why(bucket, start_daemon, folder):
    bucket.put("data/file", b"bytes")
    daemon = start_daemon(bucket, patience="1s")
    daemon.run("mount", "s3://data", folder)
    (folder / "file").stat()
    bucket.faults(errors=1)
    assert errno_of((folder / "file").read_bytes) == "EIO"
    assert 'cannot use "file"' in daemon.log()
    assert "--patience" in daemon.log()
    bucket.faults()
    assert (folder / "file").read_bytes() == b"bytes"


@pytest.mark.parametrize(
    "command",
    [
        ["cat", "large"],
        ["cat", "large.pt"],
        ["dd", "if=large", "iflag=direct"],
        ["ls", "folder"],
        ["stat", "folder/file"],
    ],
    ids=" ".join,
)
def test_a_waiting_reader_can_be_killed(bucket, daemon, folder, command):
    for key in ("large", "large.pt", "folder/file"):
        bucket.put(f"data/{key}", LARGE[: 2 * MIB])
    daemon.run("mount", "s3://data", folder)
    os.listdir(folder)
    bucket.faults(errors=1)
    bucket.counts()
    reader = subprocess.Popen(command, cwd=folder)
    wait_until(lambda: bucket.counts().refusals, "the request")
    reader.terminate()
    assert reader.wait(timeout=30) < 0
    bucket.faults()
    wait_until(lambda: daemon.try_run("unmount", folder).returncode == 0, "the mount to be free")


def test_requester_pays_and_archived_objects_work_or_report_the_cause(bucket, daemon, folder):
    for name in ("plain", "frozen"):
        bucket.put(f"data/{name}", b"bytes")
    daemon.run("mount", "s3://data", folder, AWS_REQUEST_PAYER="requester")
    bucket.faults(requester_pays=1, archived="data/frozen")
    assert (folder / "plain").read_bytes() == b"bytes"
    assert errno_of((folder / "frozen").read_bytes) == "EIO"
    assert '"frozen": the object is archived' in daemon.log()
    with pytest.raises(RuntimeError, match="AWS_REQUEST_PAYER"):
        remount(daemon, "s3://data", folder)
