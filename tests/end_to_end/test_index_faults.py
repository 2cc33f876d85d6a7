"""Damage to the disk cache's index loses only the damaged records, and pins survive it."""

import random
import subprocess
from contextlib import contextmanager, suppress

import pytest

from support import MIB, kill_daemon, random_bytes, require_root
from volumes import files_in, flip_bit, write_files

FILE_BYTES = 5000
PINNED = {f"{number}.bin": random_bytes(FILE_BYTES, number) for number in range(300)}

# A page of the index holds fewer records than this.
RECORDS_ON_A_PAGE = 40


@pytest.fixture
def dataset(objects):
    write_files(objects / "pinned", PINNED)
    write_files(objects / "other", {"large.bin": random_bytes(3 * MIB)})


def pinned_bytes(daemon):
    return daemon.status()["cache"]["pinned_bytes"]


def gets_to_read_pinned_files(daemon, bucket, folder):
    bucket.counts()
    daemon.run("mount", "s3://data/pinned", folder)
    assert files_in(folder) == PINNED
    daemon.run("unmount", folder)
    return bucket.counts().gets


@pytest.mark.parametrize("location", ["record", "header", "anywhere"])
def test_a_flipped_bit_spares_the_other_pinned_files(dataset, bucket, daemon, folder, location):
    daemon.run("preload", "s3://data/pinned", "--pin")
    kill_daemon(daemon)
    name = b"\0p150.bin\0"
    indexes = [path for path in daemon.home.glob("cache/index*.db*") if name in path.read_bytes()]
    index = max(indexes, key=lambda path: path.stat().st_size)
    stored = index.read_bytes()
    offsets = {
        "record": stored.rindex(name) + len(name) + 10,
        "header": 1,
        "anywhere": random.Random(1).randrange(len(stored)),
    }
    flip_bit(index, offsets[location])

    gets = gets_to_read_pinned_files(daemon, bucket, folder)
    assert gets <= (RECORDS_ON_A_PAGE if location == "anywhere" else 0)
    assert pinned_bytes(daemon) >= (len(PINNED) - gets) * FILE_BYTES


@contextmanager
def small_disk(folder):
    require_root()
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


def fill_disk(disk):
    with suppress(OSError), (disk / "filler").open("ab", buffering=0) as filler:
        while filler.write(bytes(MIB)):
            pass


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
def test_evict_on_a_full_disk_frees_only_what_it_names(
    dataset, bucket, start_daemon, folder, tmp_path, stopped
):
    with (
        small_disk(tmp_path / "disk") as disk,
        start_daemon(bucket, cache_dir=str(disk / "cache"), cache_size="1GiB") as daemon,
    ):
        daemon.run("preload", "s3://data/pinned", "--pin")
        daemon.run("preload", "s3://data/other", "--pin")
        if stopped:
            daemon.run("stop")
        fill_disk(disk)
        daemon.run("evict", "s3://data/other")
        assert pinned_bytes(daemon) == len(PINNED) * FILE_BYTES

        fill_disk(disk)
        daemon.run("restart")
        assert gets_to_read_pinned_files(daemon, bucket, folder) == 0
        assert pinned_bytes(daemon) == len(PINNED) * FILE_BYTES
