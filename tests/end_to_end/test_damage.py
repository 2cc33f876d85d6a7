"""Damage to the disk cache causes only cache misses."""

import os
import shutil
import subprocess

import pytest

from harness.data import write_samples
from harness.programs import wait_until
from support import MIB, kill_worker, random_bytes, remount, require_root

LARGE = random_bytes(20 * MIB)


def flip_many_bits(path):
    with path.open("r+b") as file:
        for offset in range(100, path.stat().st_size, 3001):
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)


DAMAGE = {
    "flipped": flip_many_bits,
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "deleted": os.unlink,
}


@pytest.fixture
def dataset(objects):
    write_samples(objects, 2, 30)
    (objects / "large.pt").write_bytes(LARGE)
    return objects


def assert_same(folder, dataset):
    subprocess.run(["diff", "-r", folder, dataset], check=True)


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("files", ["data*/*/*", "index*.db*", "catalog.db*"])
@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_damage_is_a_cache_miss_and_is_repaired(dataset, bucket, daemon, folder, damage, files, running):
    daemon.run("preload", "s3://data")
    if not running:
        daemon.run("stop")
    for path in (daemon.home / "cache").glob(files):
        DAMAGE[damage](path)
    daemon.run("mount", "s3://data", folder)
    assert_same(folder, dataset)

    daemon.run("restart")
    daemon.run("preload", "s3://data")
    bucket.counts()
    remount(daemon, "s3://data", folder)
    assert_same(folder, dataset)
    assert bucket.counts().gets == 0


def test_the_whole_cache_may_be_removed(dataset, daemon, folder):
    daemon.run("preload", "s3://data/class-000")
    shutil.rmtree(daemon.home / "cache")
    daemon.run("mount", "s3://data", folder)
    assert_same(folder, dataset)


@pytest.mark.parametrize("damage", ["flipped", "truncated"])
def test_a_file_in_passthrough_is_right_from_its_next_open(dataset, daemon, folder, damage):
    require_root()
    daemon.run("preload", "s3://data/large.pt")
    daemon.run("mount", "s3://data", folder, "--profile", "serving")
    with (folder / "large.pt").open("rb") as held:
        assert held.read() == LARGE
        assert daemon.status()["cache"]["hit_bytes"] == 0
        DAMAGE[damage](*daemon.home.glob("cache/data*/*/*"))
        assert (folder / "large.pt").read_bytes() == LARGE


def test_kills_in_mid_write_leave_no_wrong_byte(dataset, start_bucket, start_daemon, folder):
    daemon = start_daemon(start_bucket(rate="4MB"))
    daemon.run("mount", "s3://data", folder, "--preload")
    for _ in range(3):
        wait_until(
            lambda: daemon.status()["cache"]["fetched_bytes"] > MIB or not daemon.status()["preloads"],
            "bytes",
        )
        kill_worker(daemon)
    assert_same(folder, dataset)


def test_reads_pass_through_a_full_disk(dataset, bucket, start_daemon, folder, tmp_path):
    require_root()
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
    try:
        with start_daemon(bucket, cache_dir=str(disk), cache_size="1GiB") as daemon:
            for _ in range(2):
                daemon.run("mount", "s3://data", folder)
                assert_same(folder, dataset)
                daemon.run("stop")
            assert "No space left" in daemon.log()
    finally:
        subprocess.run(["umount", "-l", disk], check=True)
