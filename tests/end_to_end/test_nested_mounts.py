"""Changes show, and mounts inside a mount survive them, also where the kernel can't expire a name."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from support import client_of, errno_of, require_root


@contextmanager
def bind_mount(source, target):
    subprocess.run(["mount", "--bind", source, target], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--quiet", target], check=False)


@pytest.fixture(params=["", "expire-only"])
def daemon(request, bucket, start_daemon):
    require_root()
    for key in ("run/scratch/hidden", "run/config", "run/changed", "run/gone/last", "run/kind/last"):
        bucket.put(f"data/{key}", b"old")
    return start_daemon(bucket, disable=request.param)


@pytest.fixture
def start_nested_mounts(folder, tmp_path, monkeypatch):
    """Yields a function that bind-mounts a folder and a file beneath run/, and makes run/ the working folder.

    That function returns a check that both mounts and the working folder are still intact.
    """
    (tmp_path / "volume").mkdir()
    (tmp_path / "volume/own").write_text("own")

    def check():
        assert os.getcwd() == str(folder / "run")
        assert os.listdir(folder / "run/scratch") == ["own"]
        assert (folder / "run/config").read_text() == "own"

    def start():
        stack.enter_context(bind_mount(tmp_path / "volume", folder / "run/scratch"))
        stack.enter_context(bind_mount(tmp_path / "volume/own", folder / "run/config"))
        monkeypatch.chdir(folder / "run")
        return check

    with ExitStack() as stack:
        yield start
    monkeypatch.undo()


def cache_old_entries(run):
    assert (run / "changed").read_bytes() == (run / "gone/last").read_bytes() == b"old"
    assert (run / "kind").is_dir()
    assert not (run / "new").exists()


def assert_changed(run):
    assert (run / "changed").read_bytes() == (run / "new/file").read_bytes() == b"newer"
    assert errno_of(lambda: os.listdir(run / "gone")) == "ENOENT"
    assert (run / "kind").is_file()


@pytest.mark.parametrize("flags", [["--profile", "training"], ["--read-write"]])
def test_nested_mounts_survive_a_refresh(flags, bucket, daemon, folder, start_nested_mounts):
    daemon.run("mount", "s3://data", folder, "--ttl", "never", *flags)
    check_nested = start_nested_mounts()
    cache_old_entries(folder / "run")
    for name in ("gone", "kind"):
        bucket.delete(f"data/run/{name}/last")
    for key in ("changed", "new/file", "kind"):
        bucket.put(f"data/run/{key}", b"newer")
    daemon.run("refresh", folder)
    check_nested()
    assert_changed(folder / "run")
    check_nested()


def test_nested_mounts_survive_writes_through_the_endpoint(daemon, folder, start_nested_mounts):
    daemon.run("source", "add", "data", "s3://data", "--read-write")
    daemon.run("mount", "s3://data", folder, "--ttl", "never")
    check_nested = start_nested_mounts()
    cache_old_entries(folder / "run")
    s3 = client_of(daemon)
    for key in ("gone/last", "kind/last"):
        s3.delete_object(Bucket="data", Key=f"run/{key}")
    for key in ("changed", "new/file", "kind"):
        s3.put_object(Bucket="data", Key=f"run/{key}", Body=b"newer")
    check_nested()
    assert_changed(folder / "run")
    check_nested()


def test_nested_mounts_survive_a_rename_that_fails(daemon, folder, start_nested_mounts):
    daemon.run("mount", "s3://data", folder, "--read-write")
    check_nested = start_nested_mounts()
    (folder / "other").mkdir()
    assert errno_of(lambda: os.rename(folder / "other", folder / "run")) == "ENOTEMPTY"
    daemon.run("evict", folder)  # This returns once the kernel has received all earlier invalidations.
    check_nested()


def test_a_replaced_source_still_shows_at_once(daemon, folder):
    daemon.run("source", "add", "data", "s3://data/run/gone")
    daemon.run("mount", "feedline://", folder)
    assert os.listdir(folder / "data") == ["last"]
    daemon.run("source", "add", "data", "s3://data/run/scratch", "--replace")
    assert os.listdir(folder / "data") == ["hidden"]
