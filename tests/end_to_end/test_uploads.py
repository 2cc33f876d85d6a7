"""Which writes reach the bucket, when they do, and at what cost."""

import ctypes
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.programs import wait_until
from support import (
    MIB,
    disk_use,
    errno_of,
    error_line,
    map_existing,
    objects_in,
    random_bytes,
    remount,
    require_root,
)

MODES = ["--read-write", "--write-back"]


@pytest.fixture(autouse=True)
def _existing_object(objects):
    (objects / "old").write_bytes(b"old")


def put_so_far(bucket):
    return [change.removeprefix("+data/") for change, _ in bucket.history() if change.startswith("+")]


def test_the_bucket_shows_a_file_as_of_its_writers_close_or_fsync(bucket, daemon, folder):
    daemon.run("mount", "s3://data", folder, "--read-write")
    with (folder / "old").open("wb", buffering=0) as file:
        file.write(b"one")
        subprocess.run(["true"], pass_fds=[file.fileno()], check=True)
        (folder / "old").read_bytes()
        assert objects_in(bucket) == {"old": b"old"}
        os.fsync(file.fileno())
        file.write(b" two")
        assert objects_in(bucket) == {"old": b"one"}
    assert objects_in(bucket) == {"old": b"one two"}
    (folder / "empty").touch()
    wait_until(lambda: "empty" in objects_in(bucket), "the empty file")


@pytest.mark.parametrize("mode", MODES)
def test_a_large_file_is_sent_while_it_is_written_and_is_never_fetched_or_sent_twice(
    bucket, daemon, folder, mode
):
    daemon.run("mount", "s3://data", folder, mode)
    data, received = random_bytes(100 * MIB), []
    with (folder / "large.tmp").open("wb") as file:
        file.write(data)
        wait_until(lambda: received.append(bucket.counts().received) or sum(received) >= 96 * MIB, "parts")
        assert put_so_far(bucket) == []
    (folder / "small.tmp").write_bytes(data[:5000])
    for name in ("large", "small"):
        (folder / f"{name}.tmp").rename(folder / name)
    remount(daemon, "s3://data", folder)
    assert (folder / "large").read_bytes() == data
    assert (folder / "small").read_bytes() == data[:5000]
    counts = bucket.counts()
    assert (counts.gets, counts.open_uploads) == (0, 0)
    assert sum(received) + counts.received < len(data) + MIB
    assert objects_in(bucket) == {"old": b"old", "large": data, "small": data[:5000]}


def test_a_marker_never_shows_before_its_data(start_bucket, start_daemon, folder):
    bucket = start_bucket(delay="10ms", rate="100MB")
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data", folder, "--write-back")
    bucket.faults(errors=0.1, lost=0.1, seed=1)
    for step in ("first", "second.tmp"):
        (folder / step).mkdir()
        for shard in range(10):
            (folder / step / f"shard-{shard}.bin").write_bytes(random_bytes((10 - shard) * MIB))
        (folder / step / ".metadata.tmp").write_text("index")
        (folder / step / ".metadata.tmp").rename(folder / step / ".metadata")
    daemon.run("sync")
    (folder / "second.tmp").rename(folder / "second")
    daemon.run("sync")
    order = put_so_far(bucket)
    for step in ("first", "second.tmp", "second"):
        assert max(order.index(f"{step}/shard-{shard}.bin") for shard in range(10)) < order.index(
            f"{step}/.metadata"
        )


def test_write_back_works_while_the_bucket_is_down_and_drops_nothing(bucket, daemon, folder):
    daemon.run("mount", "s3://data", folder, "--write-back", "--ttl", "1s")
    assert os.listdir(folder) == ["old"]
    bucket.stop()
    (folder / "job.lock").touch()
    (folder / "job.lock").unlink()
    (folder / "out").mkdir()
    (folder / "out/result.tmp").write_bytes(b"result")
    (folder / "out/result.tmp").rename(folder / "out/result")
    time.sleep(1.5)
    (folder / "old").write_bytes(random_bytes(2 * MIB))
    uploads = daemon.status()["uploads"]
    assert (uploads["files"], uploads["bytes"]) == (3, 2 * MIB + 6)

    daemon.run("evict", folder)
    assert "out/result" in daemon.run("unmount", folder)
    assert "out/result" in daemon.run("stop")
    bucket.start()
    daemon.run("sync")
    assert sorted(put_so_far(bucket)) == ["old", "out/", "out/result"]
    assert objects_in(bucket) == {"old": random_bytes(2 * MIB), "out/": b"", "out/result": b"result"}
    wait_until(lambda: not list((daemon.home / "cache/unsent").iterdir()), "the journal's removal")


@pytest.mark.parametrize("size", [10, 30 * MIB])
def test_a_denied_upload_is_an_error_of_fsync_and_close(bucket, daemon, folder, size):
    daemon.run("mount", "s3://data", folder, "--read-write")
    bucket.faults(denied="data/old")
    file = os.open(folder / "old", os.O_WRONLY | os.O_TRUNC)
    os.write(file, random_bytes(size))
    assert errno_of(lambda: os.fsync(file)) == "EACCES"
    assert errno_of(lambda: os.close(file)) == "EACCES"
    wait_until(lambda: (folder / "old").read_bytes() == b"old", "the old version")
    assert errno_of((folder / "old").unlink) == "EACCES"
    assert errno_of(lambda: (folder / "old").rename(folder / "copy")) == "EACCES"
    (folder / "allowed").write_text("yes")
    assert objects_in(bucket) == {"old": b"old", "copy": b"old", "allowed": b"yes"}
    assert sorted(os.listdir(folder)) == ["allowed", "copy", "old"]


def test_a_bucket_that_stays_down_is_an_error_of_close(bucket, start_daemon, folder):
    start_daemon(bucket, patience="1s").run("mount", "s3://data", folder, "--read-write")
    os.listdir(folder)
    bucket.faults(errors=1)
    assert errno_of(lambda: (folder / "new").write_text("bytes")) == "EIO"


def test_a_denied_write_back_is_reported_and_kept_for_the_next_mount(bucket, daemon, folder):
    daemon.run("mount", "s3://data", folder, "--write-back")
    bucket.faults(denied="data/")
    for name in ("weights", "done"):
        (folder / name).write_text(name)
    failed = daemon.try_run("sync", f"{folder}/")
    assert failed.returncode == 1
    assert all(words in failed.stderr for words in ("s3://data/weights", "AccessDenied", "s3://data/done"))
    assert [failure["path"] for failure in daemon.status()["uploads"]["failed"]] == ["s3://data/weights"]
    assert "weights" in daemon.run("status")

    remount(daemon, "s3://data", folder, "--write-back")
    assert (folder / "weights").read_text() == "weights"
    bucket.faults()
    daemon.run("sync")
    assert objects_in(bucket) == {"old": b"old", "weights": b"weights", "done": b"done"}
    assert daemon.status()["uploads"] == {"files": 0, "bytes": 0, "failed": [], "notices": []}


@contextmanager
def fuse_readers_stopped(pid):
    """Stops only the threads that wait for FUSE requests, as a busy machine may."""
    seize, interrupt, detach, wait_for_threads = 0x4206, 0x4207, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    waits = map_existing(Path.read_text, Path(f"/proc/{pid}/task").glob("*/wchan"))
    threads = [int(path.parent.name) for path, function in waits.items() if function.startswith("fuse_dev")]
    assert threads
    try:
        for thread in threads:
            assert ptrace(seize, thread, None, None) == ptrace(interrupt, thread, None, None) == 0
            os.waitpid(thread, wait_for_threads)
        yield
    finally:
        for thread in threads:
            ptrace(detach, thread, None, None)


def test_the_next_mount_has_the_unsent_writes_before_the_worker_has_seen_the_unmount(bucket, daemon, folder):
    require_root()
    daemon.run("mount", "s3://data", folder, "--write-back")
    bucket.faults(denied="data/")
    (folder / "weights").write_text("weights")
    assert daemon.try_run("sync").returncode == 1
    with ThreadPoolExecutor() as pool, fuse_readers_stopped(daemon.status()["pid"]):
        remounted = pool.submit(remount, daemon, "s3://data", folder, "--write-back")
        wait([remounted], timeout=2)
    remounted.result()
    assert (folder / "weights").read_text() == "weights"
    bucket.faults()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [10, 20 * MIB])
def test_both_versions_survive_a_conflict(minio, unique_name, start_daemon, folder, mode, size):
    minio.fill(unique_name, {"notes": b"base "})
    daemon = start_daemon(minio)
    daemon.run("mount", f"s3://{unique_name}", folder, mode)
    assert (folder / "notes").read_bytes() == b"base "
    file = (folder / "notes").open("ab")
    file.write(random_bytes(size))
    minio.fill(unique_name, {"notes": b"theirs"})
    assert errno_of(file.close) == ("ESTALE" if mode == "--read-write" else None)
    assert "notes.conflict-" in error_line(daemon.try_run("sync"))
    daemon.run("sync")
    both = objects_in(minio, unique_name)
    assert list(both.values()) == [b"theirs", b"base " + random_bytes(size)]
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == both
    assert "Uploads" not in minio.s3.list_multipart_uploads(Bucket=unique_name)


@pytest.mark.slow
def test_writers_wait_for_uploads_when_unsent_bytes_fill_the_cache(start_bucket, start_daemon, folder):
    bucket = start_bucket(rate="100MB")
    daemon = start_daemon(bucket, cache_size="32MiB")
    daemon.run("mount", "s3://data", folder, "--write-back")
    assert shutil.disk_usage(folder).free == 1 << 50
    files = {
        f"part-{number}": random_bytes(6 * MIB if number % 20 == 0 else 200_000, number)
        for number in range(200)
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
        assert disk_use(daemon.home / "cache") <= 32 * MIB
    daemon.run("sync")
    assert objects_in(bucket) == files | {"old": b"old"}

    bucket.faults(denied="data/")
    (folder / "kept").write_bytes(random_bytes(20 * MIB))
    assert errno_of(lambda: (folder / "more").write_bytes(random_bytes(20 * MIB))) == "ENOSPC"
    bucket.faults()
    daemon.run("sync")
    assert objects_in(bucket) == files | {"old": b"old", "kept": random_bytes(20 * MIB)}


def test_a_folder_past_the_limit_is_refused_so_that_mv_copies_it(bucket, daemon, folder):
    bucket.generate("data/many/", 50_001)
    daemon.run("mount", "s3://data", folder, "--read-write")
    assert errno_of(lambda: (folder / "many").rename(folder / "moved")) == "EXDEV"
    assert errno_of((folder / os.fsdecode(b"\xff")).touch) == "EINVAL"
    assert "one object" in error_line(
        daemon.try_run("mount", "s3://data/old", folder.with_name("one"), "--read-write"), 2
    )
    assert bucket.history() == []
