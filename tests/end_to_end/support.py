"""Functions that all end-to-end tests share."""

import errno
import os
import random
import signal
from contextlib import suppress
from pathlib import Path

import pytest

import harness.s3
from harness.programs import wait_until

MIB = 1 << 20
JOBS = Path(__file__).parent / "jobs"

# Marks a test that asserts exact counts of requests or bytes, which is run again if only that assertion
# fails. A busy machine can delay a request until it is hedged. A real regression fails all three runs.
tight_counts = pytest.mark.flaky(reruns=2, only_rerun=r"(?s)^AssertionError.*= Counts\(gets=")


def require(available, what):
    """Skips the test if a prerequisite is not available. In CI, it fails the test instead."""
    if not available:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def require_root():
    require(os.geteuid() == 0, "root")


def random_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def total_size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def map_existing(inspect, paths):
    """Maps each path to `inspect(path)`, without the paths that a running program deletes meanwhile."""
    found = {}
    for path in paths:
        with suppress(FileNotFoundError):
            found[path] = inspect(path)
    return found


def disk_use(folder):
    statuses = map_existing(Path.lstat, folder.rglob("*")).values()
    return sum({status.st_ino: status.st_blocks for status in statuses}.values()) * 512


def errno_of(work):
    """The name of the errno with which `work` fails, or None if it succeeds."""
    try:
        work()
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


def error_line(done, status=1):
    """Asserts that a command failed with one line on stderr, and returns that line."""
    assert done.returncode == status, done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def remount(daemon, source, folder, *flags):
    """Mounts again to empty the kernel's page cache, which would keep reads from reaching the daemon."""
    daemon.run("unmount", folder)
    daemon.run("mount", source, folder, *flags)


def mount_table():
    """A row for each mount. A mount point may not be UTF-8."""
    return [os.fsdecode(line).split(" ") for line in Path("/proc/self/mounts").read_bytes().splitlines()]


def kill_worker(daemon):
    os.kill(daemon.status()["pid"], signal.SIGKILL)


def has_exited(pid):
    try:
        is_zombie = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] == "Z"
        # A zombie's sockets stay open until the last of its other threads has ended.
        return is_zombie and os.listdir(f"/proc/{pid}/task") == [str(pid)]
    except (FileNotFoundError, ProcessLookupError):
        return True


def counts_once_idle(bucket):
    """Waits until the bucket has had no GET for a while, and returns the counts since the last call."""
    seen = []

    def is_idle():
        seen.append(bucket.counts())
        return len(seen) > 30 and not any(counts.gets or counts.bytes for counts in seen[-30:])

    wait_until(is_idle, "the fetching to end")
    return type(seen[0])(*map(sum, zip(*(vars(counts).values() for counts in seen), strict=True)))


def tree_of(root, *, times=False):
    """Each path's mode, its bytes or its link target, and optionally its modification time."""
    tree = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            status = path.lstat()
            content = path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
            time = int(status.st_mtime) if times else None
            tree[str(path.relative_to(root))] = (oct(status.st_mode), content, time)
    return tree


def kill_daemon(daemon):
    pids = daemon.pids()
    for pid in pids:
        with suppress(ProcessLookupError):  # The worker dies with its supervisor.
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: all(map(has_exited, pids)), "the daemon's death")


def objects_in(server, bucket="data"):
    """All objects of a bucket, as an ordinary S3 client reads them."""
    s3 = s3_client(server)
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket)
    keys = [listed["Key"] for page in pages for listed in page.get("Contents", [])]
    return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}


def stored_keys(bucket):
    """The keys of the files that the stand-in's bucket `data` has stored since the last call, in order."""
    changes = (change for change, _ in bucket.history())
    return [change.removeprefix("+data/") for change in changes if change[0] == "+" and change[-1] != "/"]


def s3_client(server, service="s3", **config):
    return harness.s3.s3_client(
        server.environment, service, request_checksum_calculation="when_required", **config
    )


def client_of(daemon, **config):
    """boto3 at the daemon's endpoint, with the settings that `feedline env` gives."""
    return harness.s3.s3_client(daemon.client_environment(), **config)
