"""Volumes under damage, interruptions and bad input."""

import json
import signal
import subprocess

import pytest

from harness.programs import wait_until
from support import (
    MIB,
    disk_use,
    errno_of,
    error_line,
    kill_daemon,
    kill_worker,
    objects_in,
    random_bytes,
    require_root,
    tight_counts,
)
from volumes import SAMPLE, file_system_type, files_in, flip_bit, kernel_files, versions, write_files

STORE_FLAGS = ("--store", "s3://data/store")
LARGE = {f"part-{number}": random_bytes(4 * MIB, number) for number in range(24)}
LARGE_BYTES = 96 * MIB


@pytest.fixture
def remote_volume(objects, start_bucket, start_daemon):
    """A bucket with a volume, and a daemon that has none of the volume cached."""
    write_files(objects / "set", SAMPLE)
    bucket = start_bucket()
    start_daemon(bucket).run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    return bucket, start_daemon(bucket)


@pytest.fixture
def slow_source(objects, start_bucket, start_daemon):
    """A source that takes a few seconds to read, and a daemon."""
    write_files(objects / "set", LARGE)
    bucket = start_bucket(rate="30MB")
    return bucket, start_daemon(bucket, memory="64MiB")


def start_command(daemon, *arguments):
    def interruptible():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [*daemon.program, *arguments]
    return subprocess.Popen(
        command, env=daemon.environment, stderr=subprocess.PIPE, text=True, preexec_fn=interruptible
    )


def wait_for_bytes(bucket, field, least):
    seen = []
    wait_until(lambda: seen.append(getattr(bucket.counts(), field)) or sum(seen) >= least, "the transfer")


def damage_object(bucket, part, offset):
    """Changes a bit of the largest object whose key has `part`. Returns its path and its good bytes."""
    found = [(key, data) for key, data in objects_in(bucket).items() if part in key]
    key, data = max(
        found, key=lambda item: (SAMPLE["model.safetensors"][10 * MIB : 11 * MIB] in item[1], len(item[1]))
    )
    bucket.put(f"data/{key}", data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
    return f"data/{key}", data


def test_a_damaged_pack_is_reported_and_never_served(remote_volume, folder):
    bucket, daemon = remote_volume
    path, good = damage_object(bucket, "/data/data/", 3 * MIB)
    assert "is damaged" in error_line(daemon.try_run("preload", "volume://data", *STORE_FLAGS))
    assert '1 file: "model.safetensors"' in error_line(daemon.try_run("volume", "verify", "data"))
    daemon.run("mount", "volume://data", folder)
    assert file_system_type(folder) == "fuse.feedline"
    assert errno_of((folder / "model.safetensors").read_bytes) == "EIO"
    assert (folder / "edge/one-piece").read_bytes() == SAMPLE["edge/one-piece"]
    bucket.delete(path)
    assert "missing" in error_line(daemon.try_run("volume", "verify", "data"))
    bucket.put(path, good)
    daemon.run("preload", "volume://data")
    assert files_in(folder) == SAMPLE


def test_a_damaged_index_never_reaches_the_kernel(remote_volume, objects, folder):
    bucket, daemon = remote_volume
    damage_object(bucket, "/indexes/", 20_000)
    assert "index is damaged" in error_line(daemon.try_run("mount", "volume://data", folder, *STORE_FLAGS))
    daemon.run("volume", "create", "own", objects / "set")
    daemon.run("mount", "volume://own", folder)
    daemon.run("unmount", folder)
    index, [data] = kernel_files(daemon.home / "cache/volumes/local/volumes/own")
    flip_bit(index, 20_000)
    assert "index is damaged" in error_line(daemon.try_run("mount", "volume://own", folder))
    flip_bit(index, 20_000)
    with data.open("r+b") as file:
        file.truncate(MIB)
    assert "cut short" in error_line(daemon.try_run("mount", "volume://own", folder))
    assert file_system_type(folder) is None
    daemon.run("volume", "delete", "own")
    assert disk_use(daemon.home / "cache/volumes/local") < 100_000


def test_a_damaged_copy_is_repaired_from_the_repository(remote_volume, folder):
    _, daemon = remote_volume
    daemon.run("preload", "volume://data", *STORE_FLAGS)
    [volume_folder] = (daemon.home / "cache/volumes/copies").glob("*/volumes/data")
    index, [data] = kernel_files(volume_folder)
    flip_bit(data, 10 * MIB)
    flip_bit(index, 20_000)
    assert "fetched again" in daemon.run("volume", "verify", "data")
    daemon.run("mount", "volume://data", folder)
    assert files_in(folder) == SAMPLE


@tight_counts
def test_a_copy_that_was_changed_is_checked_before_the_kernel_gets_it(remote_volume, folder):
    require_root()
    bucket, daemon = remote_volume
    daemon.run("preload", "volume://data", *STORE_FLAGS)
    [volume_folder] = (daemon.home / "cache/volumes/copies").glob("*/volumes/data")
    _, [data] = kernel_files(volume_folder)
    flip_bit(data, 10 * MIB)
    daemon.run("mount", "volume://data", folder)
    assert files_in(folder) == SAMPLE
    daemon.run("unmount", folder)

    bucket.counts()
    daemon.run("preload", "volume://data")
    assert bucket.counts().bytes < 3 * MIB
    daemon.run("mount", "volume://data", folder)
    assert file_system_type(folder) == "erofs"
    assert files_in(folder) == SAMPLE


def test_a_wrong_key_reads_nothing_of_a_preloaded_volume(remote_volume, folder):
    bucket, daemon = remote_volume
    daemon.run("preload", "volume://data", *STORE_FLAGS)
    bucket.faults(keys="local")
    error_line(daemon.try_run("mount", "volume://data@1", folder, AWS_ACCESS_KEY_ID="stranger"))
    bucket.stop()
    error_line(daemon.try_run("mount", "volume://data@1", folder, AWS_ACCESS_KEY_ID="stranger"))
    assert file_system_type(folder) is None


def test_transient_faults_of_the_bucket_change_nothing(objects, start_bucket, start_daemon, folder):
    write_files(objects / "set", SAMPLE)
    bucket = start_bucket()
    daemon = start_daemon(bucket)
    bucket.faults(errors=0.1, cuts=0.2, lost=0.4)
    daemon.run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    daemon.run("preload", "volume://data")
    daemon.run("mount", "volume://data", folder)
    assert files_in(folder) == SAMPLE
    assert versions(daemon) == [("data", 1)]


@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
@pytest.mark.slow
def test_an_interrupted_build_commits_no_version_and_resumes(how, slow_source, folder):
    bucket, daemon = slow_source
    command = ("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    with start_command(daemon, *command) as first:
        wait_for_bytes(bucket, "received", 56 * MIB)
        first.send_signal(signal.SIGINT) if how == "Ctrl-C" else kill_daemon(daemon)
    assert first.returncode != 0
    assert versions(daemon, *STORE_FLAGS) == []
    bucket.counts()
    daemon.run(*command)
    counts = bucket.counts()
    assert max(counts.bytes, counts.received) < LARGE_BYTES - 24 * MIB
    daemon.run("mount", "volume://data@1", folder)
    assert files_in(folder) == LARGE
    assert (
        sum(len(data) for key, data in objects_in(bucket).items() if key.startswith("store/"))
        < LARGE_BYTES + MIB
    )


def test_a_build_and_a_preload_outlast_their_worker(slow_source, start_daemon, folder):
    bucket, daemon = slow_source
    with start_command(daemon, "volume", "create", "data", "s3://data/set", *STORE_FLAGS) as building:
        wait_for_bytes(bucket, "received", 24 * MIB)
        kill_worker(daemon)
    assert building.returncode == 0
    other = start_daemon(bucket)
    bucket.counts()
    with start_command(other, "preload", "volume://data", *STORE_FLAGS) as preloading:
        wait_for_bytes(bucket, "bytes", 8 * MIB)
        kill_worker(other)
    assert preloading.returncode == 0
    other.run("mount", "volume://data", folder)
    assert files_in(folder) == LARGE


@pytest.mark.parametrize("key", ["part-9", "part-0", "added"])
def test_a_source_that_changes_during_a_build_gives_no_version(key, slow_source, folder):
    bucket, daemon = slow_source
    with start_command(daemon, "volume", "create", "data", "s3://data/set") as building:
        wait_for_bytes(bucket, "bytes", 24 * MIB)
        bucket.put(f"data/set/{key}", b"changed")
        assert "changed while it was being sealed" in building.stderr.read()
    assert versions(daemon) == []
    bucket.counts()
    daemon.run("volume", "create", "data", "s3://data/set")
    assert bucket.counts().bytes < 32 * MIB
    daemon.run("mount", "volume://data", folder)
    assert files_in(folder) == LARGE | {key: b"changed"}


def test_a_full_disk_is_reported_and_left_as_it_was(objects, daemon, tmp_path):
    require_root()
    write_files(objects / "set", SAMPLE)
    store = tmp_path / "small"
    store.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", store], check=True)
    try:
        assert "No space left" in error_line(
            daemon.try_run("volume", "create", "data", objects / "set", "--store", store)
        )
        assert files_in(store) == {}
    finally:
        subprocess.run(["umount", store], check=True)


def test_a_record_cannot_make_this_machine_seal_its_own_files(daemon, start_daemon, bucket, tmp_path):
    bucket.put("data/other", b"")
    write_files(tmp_path / "private", {"secret": b"secret"})
    daemon.run("volume", "create", "data", tmp_path / "private", *STORE_FLAGS)
    other = start_daemon(bucket)
    assert "name it after the volume" in error_line(other.try_run("volume", "update", "data", *STORE_FLAGS))
    record = json.loads(bucket.get("data/store/volumes/data/versions/1"))
    bucket.put("data/store/volumes/data/versions/2", json.dumps(record | {"format": 2}).encode())
    assert "Upgrade" in error_line(other.try_run("preload", "volume://data", *STORE_FLAGS))


def test_bad_input_is_refused_with_its_cause(daemon, folder, tmp_path):
    write_files(tmp_path / "set", {"file": b"bytes"})
    daemon.run("volume", "create", "data", tmp_path / "set")
    for status, words, *arguments in [
        (1, "exists already", "volume", "create", "data", tmp_path / "set"),
        (1, "nothing there", "volume", "create", "other", tmp_path / "missing"),
        (1, "no such volume", "volume", "update", "other"),
        (1, "no such volume", "volume", "delete", "other"),
        (1, "no such volume", "mount", "volume://other", folder),
        (1, "no version 2", "mount", "volume://data@2", folder),
        (1, "no version 2", "volume", "delete", "data@2"),
        (1, "no version 2", "volume", "verify", "data@2"),
        (2, "count from 1", "mount", "volume://data@0", folder),
        (2, "count from 1", "volume", "delete", "data@latest"),
        (2, "can't be a volume's name", "volume", "create", "../up", tmp_path / "set"),
        (2, "next number", "volume", "update", "data@1"),
        (2, "can't be a store", "volume", "create", "other", tmp_path / "set", "--store", "hf://a/b"),
        (2, "Keep them apart", "volume", "create", "other", tmp_path / "set", "--store", tmp_path / "set/in"),
        (2, "read-only", "mount", "volume://data", folder, "--read-write"),
        (2, "preloaded whole", "preload", "volume://data", "--keep-for", "1h"),
        (2, "--store", "mount", "s3://data", folder, *STORE_FLAGS),
    ]:
        assert words in error_line(daemon.try_run(*arguments), status)
    assert versions(daemon) == [("data", 1)]
