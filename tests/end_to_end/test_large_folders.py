"""A few names in a folder of many pages cost a probe each, and many names earn a listing."""

import os
import stat

import pytest

from harness.data import write_weights
from harness.readers import read_mapped
from support import MIB, counts_once_idle, errno_of, remount, tight_counts

FILES = 40_000
PAGES = FILES // 1000


def sample(number):
    return f"sample-{number:08}.jpg"


@pytest.fixture
def large_bucket(bucket):
    bucket.generate("data/", FILES)
    return bucket


@tight_counts
def test_a_few_names_are_probed_and_many_earn_a_listing(large_bucket, daemon, folder):
    large_bucket.put("data/zone/inner", b"bytes")
    large_bucket.put("data/zone", b"hidden by the folder")
    large_bucket.put("data/zoom.rclonelink", sample(7).encode())
    daemon.run("mount", "s3://data", folder)
    large_bucket.counts()
    assert (folder / sample(31_000)).read_bytes() == b"x"
    assert (folder / "zone/inner").read_bytes() == b"bytes"
    assert (folder / "feedline~file~zone").read_bytes() == b"hidden by the folder"
    assert (folder / "zoom").read_bytes() == b"x"
    assert errno_of((folder / "new").stat) == "ENOENT"
    assert counts_once_idle(large_bucket).lists <= 8

    large_bucket.put("data/new", b"bytes")
    daemon.run("refresh", folder / "new")
    assert (folder / "new").read_bytes() == b"bytes"
    for number in range(0, FILES, 20):
        assert (folder / sample(number)).stat().st_size == 1
    assert PAGES <= counts_once_idle(large_bucket).lists <= 4 * PAGES


def test_a_write_ends_a_probe_that_found_nothing_also_for_the_next_daemon(large_bucket, daemon, folder):
    flags = ("--read-write", "--ttl", "never")
    daemon.run("mount", "s3://data", folder, *flags)
    (folder / "written").write_bytes(b"bytes")
    (folder / "written").chmod(0o700)
    daemon.run("unmount", folder)
    daemon.run("stop")
    daemon.run("mount", "s3://data", folder, *flags)
    assert (folder / "written").read_bytes() == b"bytes"
    assert stat.S_IMODE((folder / "written").stat().st_mode) == 0o700
    (folder / sample(5)).unlink()
    names = os.listdir(folder)
    assert (len(names), "written" in names, sample(5) in names) == (FILES, True, False)


@tight_counts
def test_shards_in_a_large_folder_are_prefetched_without_listing_it(
    objects, start_bucket, start_daemon, folder
):
    shards = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for name in shards:
        write_weights(objects / name, 24, 2 * MIB)
    bucket = start_bucket()
    bucket.generate("data/", FILES)
    start_daemon(bucket).run("mount", "s3://data", folder)
    bucket.counts()
    assert read_mapped([folder / shards[0]]) == read_mapped([objects / shards[0]])
    counts = counts_once_idle(bucket)
    assert counts.bytes == sum((objects / name).stat().st_size for name in shards)
    assert counts.lists <= 4


@tight_counts
def test_members_probe_a_large_folder_until_one_has_listed_it(large_bucket, cluster):
    members = cluster.mounted(large_bucket, "s3://data")
    counts_once_idle(large_bucket)
    for member in members:
        assert (member.folder / sample(30_000)).stat().st_size == 1
    assert counts_once_idle(large_bucket).lists <= 2 + len(members)

    first, *others = members
    assert len(os.listdir(first.folder)) == FILES
    counts_once_idle(large_bucket)
    for member in others:
        remount(member, "s3://data", member.folder)
        large_bucket.counts()
        assert (member.folder / sample(20_000)).stat().st_size == 1
        assert large_bucket.counts().lists == 0
