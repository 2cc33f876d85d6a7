"""Unchanged large files of a writable mount are read by the kernel itself."""

import os

from harness.programs import wait_until
from support import MIB, kill_worker, random_bytes, require_root


def is_read_by_kernel(daemon, path):
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = daemon.status()["cache"]["hit_bytes"]
        file.read()
        return daemon.status()["cache"]["hit_bytes"] == before


def test_a_file_has_passthrough_until_it_is_written_and_its_readers_keep_their_version(
    bucket, daemon, folder
):
    require_root()
    daemon.run("mount", "s3://data", folder, "--write-back")
    path, data = folder / "weights", random_bytes(20 * MIB)
    path.write_bytes(data)
    daemon.run("sync")
    wait_until(lambda: is_read_by_kernel(daemon, path), "passthrough")
    with path.open("rb", buffering=0) as reader:
        kill_worker(daemon)
        path = path.rename(folder / "renamed")
        assert path.read_bytes() == data
        daemon.run("sync")
        wait_until(lambda: is_read_by_kernel(daemon, path), "passthrough after the rename")
        with path.open("rb", buffering=0) as second:
            with path.open("r+b") as writer:
                writer.write(b"head")
            assert path.read_bytes() == b"head" + data[4:]
            daemon.run("sync")
            assert reader.read() == second.read() == data
    assert bucket.get("data/renamed") == b"head" + data[4:]
    wait_until(lambda: is_read_by_kernel(daemon, path), "passthrough for the new version")
    with path.open("rb"):
        os.truncate(path, 4)
    assert path.read_bytes() == b"head"
