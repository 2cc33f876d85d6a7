"""Each way to read a file, under each profile."""

import ctypes
import mmap
import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.programs import wait_until
from support import MIB, errno_of, random_bytes, remount, require_root, tight_counts

LARGE = random_bytes(5 * MIB + 123)


@pytest.fixture(params=["training", "serving"])
def mounted(request, bucket, daemon, folder):
    for key, data in {
        "large.dat": LARGE,
        "large.safetensors": LARGE,
        "a/b/small": b"small",
        "empty": b"",
    }.items():
        bucket.put(f"data/{key}", data)
    with open(shutil.which("echo"), "rb") as program:
        bucket.put("data/echo", program.read())
    bucket.put("data/link.rclonelink", b"a/b/small")
    daemon.run("mount", "s3://data", folder, "--profile", request.param)
    return folder


@pytest.fixture(params=["large.dat", "large.safetensors"])
def large(request, mounted):
    return mounted / request.param


def test_read_pread_sendfile_and_direct_reads_give_the_objects_bytes(large, tmp_path):
    with large.open("rb") as file, (tmp_path / "copy").open("wb") as copy:
        assert os.pread(file.fileno(), 100, 3 * MIB - 50) == LARGE[3 * MIB - 50 : 3 * MIB + 50]
        assert os.pread(file.fileno(), 100, len(LARGE) - 10) == LARGE[-10:]
        assert os.pread(file.fileno(), 100, len(LARGE) + 10) == b""
        while os.sendfile(copy.fileno(), file.fileno(), None, MIB):
            pass
    assert (tmp_path / "copy").read_bytes() == LARGE
    assert large.read_bytes() == LARGE
    aligned = mmap.mmap(-1, 2 * MIB)
    with open(os.open(large, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        assert os.preadv(file.fileno(), [aligned], 4096) == 2 * MIB
    assert aligned[:] == LARGE[4096 : 4096 + 2 * MIB]


@pytest.mark.parametrize("access", [mmap.ACCESS_READ, mmap.ACCESS_COPY], ids=["shared", "private"])
def test_a_mapping_is_served_after_the_last_close(large, access):
    with large.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, access=access, trackfd=False)
    with mapping:
        assert mapping[-100:] == LARGE[-100:]
        assert mapping[:] == LARGE


def test_the_tree_shows_as_files_folders_and_links(mounted):
    assert sorted(os.listdir(mounted)) == ["a", "echo", "empty", "large.dat", "large.safetensors", "link"]
    assert (mounted / "link").read_bytes() == b"small"
    assert os.readlink(mounted / "link") == "a/b/small"
    assert (mounted / "empty").read_bytes() == b""
    assert stat.S_ISDIR((mounted / "a/b").stat().st_mode)
    assert (mounted / "a/b/small").stat().st_mtime == 1704067200
    assert subprocess.check_output([mounted / "echo", "hello"]) == b"hello\n"
    assert os.statvfs(mounted).f_bavail > 0

    statx_buffer = ctypes.create_string_buffer(256)
    assert ctypes.CDLL(None).statx(0, bytes(mounted / "large.dat"), 0, 0xFFF, statx_buffer) == 0
    assert int.from_bytes(statx_buffer[40:48], "little") == len(LARGE)

    assert errno_of((mounted / "missing").stat) == "ENOENT"
    assert errno_of((mounted / ("x" * 256)).stat) == "ENAMETOOLONG"
    assert errno_of(lambda: (mounted / "new").write_text("")) == "EROFS"


@tight_counts
def test_64_readers_of_a_cold_file_fetch_it_once(start_bucket, start_daemon, folder):
    bucket = start_bucket(delay="50ms")
    bucket.put("data/large", LARGE)
    daemon = start_daemon(bucket)
    # Each mount has a page cache of its own, so only Feedline can join these reads.
    for number in range(8):
        daemon.run("mount", "s3://data", folder / str(number))
    with ThreadPoolExecutor(64) as pool:
        assert set(pool.map(lambda reader: (folder / f"{reader % 8}/large").read_bytes(), range(64))) == {
            LARGE
        }
    assert bucket.counts().bytes == len(LARGE)


@tight_counts
def test_the_kernel_reads_a_cached_and_checked_file_by_itself(bucket, daemon, folder):
    require_root()
    bucket.put("data/large", LARGE)
    daemon.run("mount", "s3://data", folder)
    assert (folder / "large").read_bytes() == LARGE

    def bypasses_the_worker():
        remount(daemon, "s3://data", folder)
        before = daemon.status()["cache"]
        assert (folder / "large").read_bytes() == LARGE
        return daemon.status()["cache"]["hit_bytes"] == before["hit_bytes"]

    wait_until(bypasses_the_worker, "passthrough")
    assert daemon.status()["mounts"][0]["passthrough"]
    assert bucket.counts().bytes == len(LARGE)


def test_auto_chooses_training_only_for_many_small_files(bucket, daemon, folder):
    for prefix in ("small", "mixed"):
        bucket.generate(f"data/{prefix}/", 300, 10)
    bucket.put("data/mixed/model", bytes(40 * MIB))
    for prefix in ("small", "mixed"):
        daemon.run("mount", f"s3://data/{prefix}", folder / prefix)
    assert [mount["profile"] for mount in daemon.status()["mounts"]] == ["training", "serving"]


def test_a_prefix_is_its_folder_or_else_its_one_object(bucket, daemon, folder):
    for key in ("p/one", "p2/two", "q", "q2"):
        bucket.put(f"data/{key}", key.encode())
    daemon.run("mount", " S3://Data/p/ ", f"{folder}/p/")
    daemon.run("mount", "s3://data/q", folder / "q")
    assert os.listdir(folder / "p") == ["one"]
    assert os.listdir(folder / "q") == ["q"]
    assert (folder / "q/q").read_bytes() == b"q"


def test_a_local_tree_keeps_its_modes_and_links(daemon, folder, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    (tree / os.fsdecode(b"caf\xe9")).write_bytes(LARGE)
    (tree / "private").touch(0o600)
    (tree / "link").symlink_to("/etc/hostname")
    daemon.run("mount", f"file://{tree}", folder)
    assert sorted(os.listdir(folder)) == sorted(os.listdir(tree))
    assert (folder / os.fsdecode(b"caf\xe9")).read_bytes() == LARGE
    assert stat.S_IMODE((folder / "private").stat().st_mode) == 0o600
    assert os.readlink(folder / "link") == "/etc/hostname"
    assert os.listdir(folder / "empty") == []
