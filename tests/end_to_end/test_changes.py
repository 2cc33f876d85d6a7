"""Objects that change, appear and vanish."""

import ctypes
import os
import signal
import subprocess
import sys
import time

import pytest

from support import MIB, errno_of, random_bytes, tight_counts

OLD, NEW = random_bytes(64 * MIB, 1), random_bytes(64 * MIB, 2)


@pytest.mark.parametrize("profile", ["training", "serving"])
@pytest.mark.parametrize("how", ["ttl", "refresh"])
def test_changes_in_the_bucket_show_after_the_ttl_or_a_refresh(bucket, daemon, folder, profile, how):
    for key in ("a/changed", "a/deleted", "a/kept", "gone/file", "turns"):
        bucket.put(f"data/{key}", b"old")
    daemon.run("mount", "s3://data", folder, "--profile", profile, "--ttl", "1s" if how == "ttl" else "never")
    assert {path.read_bytes() for path in folder.rglob("*") if path.is_file()} == {b"old"}
    assert not (folder / "a/new").exists()
    kept = (folder / "a/kept").stat().st_ino

    for key in ("a/deleted", "gone/file", "turns"):
        bucket.delete(f"data/{key}")
    for key in ("a/changed", "a/new", "turns/file"):
        bucket.put(f"data/{key}", b"new")
    time.sleep(1) if how == "ttl" else daemon.run("refresh", folder)

    assert [(folder / key).read_bytes() for key in ("a/changed", "a/new", "turns/file")] == [b"new"] * 3
    assert not (folder / "a/deleted").exists()
    assert not (folder / "gone").exists()
    assert sorted(os.listdir(folder / "a")) == ["changed", "kept", "new"]
    assert (folder / "a/kept").stat().st_ino == kept


@pytest.mark.parametrize("profile", ["training", "serving"])
@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_an_open_file_never_mixes_versions(bucket, daemon, folder, profile, change):
    bucket.put("data/other", b"")
    bucket.put("data/large", OLD)
    daemon.run("mount", "s3://data", folder, "--profile", profile)
    with (folder / "large").open("rb") as file:
        assert file.read(100) == OLD[:100]
        bucket.put("data/large", NEW) if change == "replaced" else bucket.delete("data/large")
        assert errno_of(lambda: os.pread(file.fileno(), 100, 60 * MIB)) == "ESTALE"
        if change == "replaced":
            assert (folder / "large").read_bytes() == NEW
        else:
            assert not (folder / "large").exists()
        assert os.pread(file.fileno(), 100, 0) == OLD[:100]
        assert errno_of(lambda: os.pread(file.fileno(), 100, 60 * MIB)) == "ESTALE"


def test_a_mapping_of_a_replaced_object_gives_sigbus(bucket, daemon, folder):
    bucket.put("data/large", OLD)
    daemon.run("mount", "s3://data", folder)
    with (folder / "large").open("rb") as file:
        bucket.put("data/large", NEW)
        script = (
            "import mmap, resource; resource.setrlimit(4, (0, 0)); mmap.mmap(0, 0, prot=mmap.PROT_READ)[-1]"
        )
        assert (
            subprocess.run([sys.executable, "-c", script], stdin=file, check=False).returncode
            == -signal.SIGBUS
        )


def test_each_entry_is_listed_once_while_the_folder_changes(bucket, daemon, folder):
    bucket.generate("data/", 5000)
    bucket.faults(seed=1, short_pages=0.5)
    daemon.run("mount", "s3://data", folder)
    seen = []
    for entry in os.scandir(folder):
        seen.append(entry.name)
        if len(seen) % 1000 == 0:
            bucket.delete(f"data/{entry.name}")
            bucket.generate(f"data/new-{len(seen)}-", 50)
            daemon.run("refresh" if len(seen) % 2000 else "restart", *([folder] if len(seen) % 2000 else []))
            os.listdir(folder)
    assert len(seen) == len(set(seen))
    assert sum(name.startswith("sample") for name in seen) == 5000


def test_seekdir_and_rewinddir_return_to_the_same_entries(bucket, daemon, folder):
    bucket.generate("data/", 2000)
    daemon.run("mount", "s3://data", folder)
    libc = ctypes.CDLL(None)
    libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
    libc.telldir.restype = ctypes.c_long
    stream = ctypes.c_void_p(libc.opendir(bytes(folder)))

    def read(count):
        return [ctypes.string_at(entry + 19) for _ in range(count) if (entry := libc.readdir(stream))]

    first = read(777)
    middle = libc.telldir(stream)
    rest = read(5000)
    libc.seekdir(stream, ctypes.c_long(middle))
    assert read(5000) == rest
    libc.rewinddir(stream)
    assert read(5000) == first + rest
    assert len(set(first + rest)) == 2002
    libc.closedir(stream)


@tight_counts
def test_a_folder_in_use_is_listed_again_before_it_expires(bucket, daemon, folder):
    bucket.put("data/file", b"bytes")
    daemon.run("mount", "s3://data", folder, "--ttl", "2s")
    (folder / "file").stat()
    bucket.counts()
    time.sleep(5)
    assert bucket.counts().lists == 1
