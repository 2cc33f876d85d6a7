"""`feedline prefetch`, and the access hints that a mount takes."""

import fcntl
import os
import random
import subprocess
import zlib
from pathlib import Path

import pytest

from feedline._prefetch.hints import HINT_IOCTL, MESSAGE_BYTES, READ, REQUEST, WHOLE_FILE, SourceHint
from harness.data import write_samples
from harness.programs import wait_until
from support import MIB, counts_once_idle, disk_use, errno_of, error_line, tight_counts

SAMPLE_BYTES = 50_000


def checksum_of(path):
    with open(path, "rb") as file:
        return zlib.crc32(file.read())


@pytest.fixture
def dataset(objects, start_bucket, start_daemon, folder):
    """2,000 samples in a mount whose cache and memory hold a small part of them."""
    names = write_samples(objects, 10, 200, (SAMPLE_BYTES, SAMPLE_BYTES))
    bucket = start_bucket()
    daemon = start_daemon(bucket, cache_size="10MiB", memory="128MiB")
    daemon.run("mount", "s3://data", folder)
    return list(names), daemon, bucket


@tight_counts
def test_the_daemon_stays_a_bounded_window_ahead_and_fetches_each_file_once(
    dataset, folder, objects, tmp_path
):
    names, daemon, bucket = dataset
    order = random.Random(1).sample(names, len(names))
    (tmp_path / "order").write_text("\n".join([*order[:5], "missing/file", *order[5:]]))
    with subprocess.Popen(
        [*daemon.program, "prefetch", folder, "--from-list", tmp_path / "order"], env=daemon.environment
    ) as command:
        wait_until(lambda: daemon.status()["cache"]["fetched_bytes"], "the first fetch")
        prefetched_bytes = counts_once_idle(bucket).bytes
        assert 10 * MIB < prefetched_bytes < 30 * MIB
        for name in order[:100]:
            checksum_of(folder / name)
        assert daemon.status()["cache"]["miss_bytes"] == 0
        assert all(checksum_of(folder / name) == checksum_of(objects / name) for name in order[100:])
    assert command.returncode == 0
    assert prefetched_bytes + counts_once_idle(bucket).bytes <= 1.02 * len(order) * SAMPLE_BYTES
    assert disk_use(daemon.home / "cache") <= 10 * MIB


def test_a_list_past_the_limit_is_refused(dataset, folder, tmp_path):
    (tmp_path / "order").write_text("a\n" * 200_001)
    assert "limit" in error_line(dataset[1].try_run("prefetch", folder, "--from-list", tmp_path / "order"))


def announce(folder, paths):
    hint = SourceHint(os.fsencode(folder), has_all_ranges=True)
    for position, path in enumerate(map(os.fsencode, paths)):
        hint.unsent.append(READ.pack(position, 0, WHOLE_FILE, position + 1, len(path)) + path)
    ready = set()
    wait_until(lambda: ready.update(hint.exchange(0)) or len(ready) == len(paths), "the reads to be ready")
    return hint


def test_eight_ranks_wait_on_disk_beyond_the_memory_and_the_cached_part_stays(
    objects, bucket, start_daemon, folder
):
    checksums = write_samples(objects, 8, 350, (SAMPLE_BYTES, SAMPLE_BYTES))
    bucket.rescan()
    daemon = start_daemon(bucket, cache_size="100MiB", memory="32MiB")
    daemon.run("mount", "s3://data", folder)
    names = random.Random(1).sample(list(checksums), len(checksums))
    earlier, coming = names[:-320], names[-320:]
    for start in range(0, len(earlier), 200):
        hint = announce(folder, earlier[start : start + 200])
        hint.exchange(2**63)
    for rank in range(8):
        announce(folder, coming[rank::8])
    assert all(checksum_of(folder / name) == checksums[name] for name in coming)
    status = daemon.status()
    assert status["cache"]["miss_bytes"] == 0
    assert status["cache"]["used_bytes"] > 70 * MIB
    unnamed = [
        path for path in Path(f"/proc/{status['pid']}/fd").glob("*") if "/cache/#" in os.path.realpath(path)
    ]
    (spilled,) = (path.stat().st_blocks * 512 for path in unnamed)
    assert 10 * MIB < spilled <= 100 * MIB - disk_use(daemon.home / "cache")


def test_a_hint_reaches_nothing_outside_its_mount_and_a_malformed_one_is_refused(
    objects, bucket, daemon, folder
):
    for name in ("shown/file", "secret"):
        bucket.put(f"data/{name}", b"bytes")
    daemon.run("mount", "s3://data/shown", folder)
    announce(folder, ["../secret", "/secret", "./../secret", "file/../../secret", "\0", "missing", "file"])
    assert daemon.status()["cache"]["fetched_bytes"] == len(b"bytes")

    top = os.open(folder, os.O_RDONLY)
    for request in (REQUEST.pack(1, 0, 0, 2**32 - 1), REQUEST.pack(1, 0, 0, 1) + READ.pack(0, 0, 1, 0, 2000)):
        assert (
            errno_of(
                lambda request=request: fcntl.ioctl(
                    top, HINT_IOCTL, bytearray(request.ljust(MESSAGE_BYTES, b"\0"))
                )
            )
            == "EINVAL"
        )
    assert errno_of(lambda: fcntl.ioctl(top, HINT_IOCTL + 1, bytearray(MESSAGE_BYTES))) == "ENOTTY"
    os.close(top)
