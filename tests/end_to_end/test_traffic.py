"""How many requests, bytes and how much disk space reading takes."""

import os
import zlib
from contextlib import closing

import pytest

from harness.data import write_samples, write_weights
from harness.programs import repeat_in_background
from harness.readers import Loader, read_mapped, read_sequentially, walk
from support import MIB, counts_once_idle, disk_use, random_bytes, remount, tight_counts, total_size


@pytest.fixture
def loader():
    with closing(Loader()) as loader:
        yield loader


@tight_counts
def test_a_cold_epoch_fetches_once_and_a_restart_fetches_nothing(
    loader, objects, start_bucket, start_daemon, folder
):
    checksums = write_samples(objects, 20, 100)
    bucket = start_bucket(delay="20ms")
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data", folder)
    assert loader.epoch(folder, walk(folder)) == checksums
    counts = bucket.counts()
    assert counts.bytes <= 1.05 * total_size(objects)
    assert counts.heads <= 1
    assert counts.lists <= 25
    assert daemon.status()["cache"]["miss_bytes"] < total_size(objects) / 2

    daemon.run("stop")
    daemon.run("mount", "s3://data", folder, "--ttl", "1h")
    assert loader.epoch(folder, walk(folder)) == checksums
    counts = bucket.counts()
    assert counts.gets == 0
    assert counts.lists <= 2


@pytest.mark.slow
def test_half_a_dataset_stays_cached_until_another_dataset_evicts_it(
    loader, objects, start_bucket, start_daemon, folder
):
    old = write_samples(objects / "old", 20, 100)
    new = write_samples(objects / "new", 10, 60)
    limit = total_size(objects / "old") // 2
    bucket = start_bucket()
    daemon = start_daemon(bucket, cache_size=str(limit), memory="32MiB")
    daemon.run("mount", "s3://data", folder)

    def share_fetched(name, checksums):
        remount(daemon, "s3://data", folder)
        bucket.counts()
        assert loader.epoch(folder / name, list(checksums)) == checksums
        return bucket.counts().bytes / total_size(objects / name)

    def check_disk():
        assert disk_use(daemon.home / "cache") <= limit

    with repeat_in_background(check_disk):
        assert [share_fetched("old", old) for _ in range(3)][-1] <= 0.55
        assert [share_fetched("new", new) for _ in range(3)][-1] <= 0.05


@tight_counts
def test_an_idle_dataset_in_the_same_mount_is_evicted(loader, objects, start_bucket, start_daemon, folder):
    old = write_samples(objects / "old", 10, 60)
    new = write_samples(objects / "new", 10, 40)
    bucket = start_bucket()
    daemon = start_daemon(bucket, cache_size="28MB", memory="32MiB")
    daemon.run("mount", "s3://data", folder)
    assert loader.epoch(folder / "old", list(old)) == old
    assert loader.epoch(folder / "new", list(new)) == new
    daemon.run("stop")
    daemon.run("mount", "s3://data", folder)
    bucket.counts()
    assert loader.epoch(folder / "new", list(new)) == new
    assert bucket.counts().bytes <= 0.25 * total_size(objects / "new")


@tight_counts
def test_a_few_small_reads_trigger_little_prefetch(objects, start_bucket, start_daemon, folder):
    checksums = write_samples(objects, 4, 100)
    for name in ("archive.tar", "model.safetensors"):
        with (objects / name).open("wb") as file:
            file.truncate(512 * MIB)
    bucket = start_bucket()
    start_daemon(bucket).run("mount", "s3://data", folder)
    for name in list(checksums)[:3]:
        assert zlib.crc32((folder / name).read_bytes()) == checksums[name]
    assert counts_once_idle(bucket).gets <= 32
    for name in ("archive.tar", "model.safetensors"):
        with (folder / name).open("rb") as file:
            assert file.read(4096) == bytes(4096)
        assert counts_once_idle(bucket).bytes <= 32 * MIB


@tight_counts
def test_reading_weights_prefetches_their_sibling_shards_and_nothing_else(
    objects, start_bucket, start_daemon, folder
):
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for name in (*shards, "other.safetensors"):
        write_weights(objects / name, 24, 2 * MIB)
    bucket = start_bucket()
    start_daemon(bucket).run("mount", "s3://data", folder)
    assert read_mapped([folder / shards[0]]) == read_mapped([objects / shards[0]])
    assert counts_once_idle(bucket).bytes == sum((objects / name).stat().st_size for name in shards)
    assert read_mapped([folder / shards[1]]) == read_mapped([objects / shards[1]])
    assert bucket.counts().gets == 0


@tight_counts
def test_a_file_larger_than_the_cache_passes_through_once(objects, start_bucket, start_daemon, folder):
    (objects / "large").write_bytes(random_bytes(200 * MIB))
    bucket = start_bucket()
    daemon = start_daemon(bucket, cache_size="16MiB")
    daemon.run("mount", "s3://data", folder)
    assert read_sequentially([folder / "large"], every_byte=True) == read_sequentially(
        [objects / "large"], every_byte=True
    )
    assert bucket.counts().bytes <= 1.05 * 200 * MIB
    assert disk_use(daemon.home / "cache") <= 16 * MIB


def test_many_small_folders_are_listed_in_bulk(bucket, daemon, folder):
    bucket.generate("data/", 20_000, 5)
    daemon.run("mount", "s3://data", folder)
    assert len(walk(folder)) == 20_000
    assert bucket.counts().lists < 1000


@tight_counts
def test_listing_one_folder_lists_no_other(bucket, daemon, folder):
    bucket.generate("data/", 1000, 5)
    daemon.run("mount", "s3://data", folder)
    bucket.counts()
    assert len(os.listdir(folder)) == 200
    assert counts_once_idle(bucket).lists == 1
