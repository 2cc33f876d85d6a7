"""`feedline preload`, pins and `feedline evict`."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from harness.data import write_samples
from harness.programs import wait_until
from support import MIB, counts_once_idle, error_line, kill_worker, random_bytes, tight_counts, total_size


@pytest.fixture
def samples(objects):
    return write_samples(objects / "set", 4, 50)


def read_all(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@tight_counts
def test_a_preload_serves_a_later_mount_and_evict_undoes_it(samples, objects, bucket, daemon, folder):
    assert "200 files" in daemon.run("preload", "s3://data/set")
    assert bucket.counts().bytes == total_size(objects)
    daemon.run("mount", "s3://data", folder)
    assert read_all(folder) == read_all(objects)
    assert bucket.counts().gets == 0

    daemon.run("evict", folder / "set/class-001")
    assert read_all(folder) == read_all(objects)
    assert bucket.counts().bytes == total_size(objects / "set/class-001")


@tight_counts
def test_a_list_may_have_a_bom_crlf_blanks_duplicates_and_folders(samples, objects, bucket, daemon, tmp_path):
    first, second = list(samples)[:2]
    (tmp_path / "list").write_bytes(f"\ufeff{first}\r\n\r\n  ./{second} \r\n{first}\r\nclass-003/".encode())
    assert "52 files" in daemon.run("preload", "s3://data/set/", "--from-list", tmp_path / "list")
    assert bucket.counts().gets == 52
    for line, status in (("no/such.jpg", 1), ("../outside", 2), ("/absolute", 2)):
        (tmp_path / "list").write_text(line)
        assert line in error_line(
            daemon.try_run("preload", "s3://data/set", "--from-list", tmp_path / "list"), status
        )


def test_a_pin_survives_a_full_cache_and_a_restart(samples, objects, bucket, start_daemon):
    bucket.put("data/other", random_bytes(12 * MIB))
    daemon = start_daemon(bucket, cache_size="16MiB")
    daemon.run("preload", "s3://data/set", "--pin")
    daemon.run("stop")
    assert "does not fit" in error_line(daemon.try_run("preload", "s3://data/other", "--pin"))
    assert "cache is full" in daemon.run("preload", "s3://data/other")
    assert daemon.status()["cache"]["pinned_bytes"] == total_size(objects)
    bucket.counts()
    daemon.run("preload", "s3://data/set")
    assert bucket.counts().gets == 0

    daemon.run("evict", "s3://data/set")
    daemon.run("preload", "s3://data/other", "--pin")
    assert daemon.status()["cache"]["pinned_bytes"] == 12 * MIB


def test_a_pin_larger_than_the_cache_fetches_nothing(samples, bucket, start_daemon):
    daemon = start_daemon(bucket, cache_size="4MiB")
    assert "--cache-size" in error_line(daemon.try_run("preload", "s3://data/set", "--pin", "--detach"))
    assert bucket.counts().gets == 0


def test_keep_for_pins_only_for_its_duration(samples, objects, daemon):
    daemon.run("preload", "s3://data/set/class-000", "--keep-for", "1h")
    daemon.run("preload", "s3://data/set/class-001", "--keep-for", "1s")
    pinned_bytes = total_size(objects / "set/class-000")
    wait_until(lambda: daemon.status()["cache"]["pinned_bytes"] == pinned_bytes, "the short pin to end")


@pytest.fixture
def slow_bucket(objects, start_bucket):
    """A bucket that takes seconds to send its object."""
    (objects / "large").write_bytes(random_bytes(64 * MIB))
    return start_bucket(rate="3MB")


@tight_counts
def test_ctrl_c_ends_the_bar_and_the_fetching_and_a_second_run_resumes(slow_bucket, start_daemon):
    daemon = start_daemon(slow_bucket)
    terminal, child_terminal = pty.openpty()
    with subprocess.Popen(
        [*daemon.program, "preload", "s3://data"],
        env=daemon.environment,
        stderr=child_terminal,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # A shell's background job inherits an ignored SIGINT.
    ) as command:
        shown = b""
        while b"[######" not in shown:
            shown += os.read(terminal, 4096)
        command.send_signal(signal.SIGINT)
    assert b"left" in shown
    wait_until(lambda: not daemon.status()["preloads"], "the preload to end")
    assert counts_once_idle(slow_bucket).bytes < 64 * MIB
    daemon.run("preload", "s3://data")
    assert 0 < slow_bucket.counts().bytes <= 48 * MIB


def test_a_detached_preload_outlives_its_command_and_its_worker(slow_bucket, objects, start_daemon, folder):
    daemon = start_daemon(slow_bucket)
    daemon.run("mount", "s3://data", folder, "--preload")
    assert daemon.status()["preloads"][0]["source"] == "s3://data"
    kill_worker(daemon)
    wait_until(lambda: "Cached 1 file" in daemon.log(), "the preload")
    slow_bucket.counts()
    assert (folder / "large").read_bytes() == (objects / "large").read_bytes()
    assert slow_bucket.counts().gets == 0


@tight_counts
def test_one_archived_object_is_reported_and_the_rest_is_fetched(samples, bucket, daemon):
    archived = next(iter(samples))
    bucket.faults(archived=f"data/set/{archived}")
    message = error_line(daemon.try_run("preload", "s3://data/set"))
    assert Path(archived).name in message
    assert "archived" in message
    bucket.faults()
    bucket.counts()
    daemon.run("preload", "s3://data/set")
    assert bucket.counts().gets == 1
