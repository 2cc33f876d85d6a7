"""`feedline unsent`, and which other changes wait behind one that the bucket refuses."""

import json
import os

import pytest

from harness.programs import wait_until
from support import errno_of, error_line, objects_in


@pytest.fixture(autouse=True)
def _existing_object(objects):
    (objects / "old").write_bytes(b"old")


def unsent(daemon, *arguments):
    return {
        change["path"]: change["state"] for change in json.loads(daemon.run("unsent", *arguments, "--json"))
    }


@pytest.fixture
def _refused_shard(bucket, daemon, folder):
    """The bucket refuses the upload of first/shard, so the marker file first/done has to wait."""
    daemon.run("mount", "s3://data", folder, "--write-back")
    bucket.faults(denied="data/first/shard")
    for run in ("first", "second"):
        (folder / run).mkdir()
        (folder / run / "shard").write_text(f"{run} shard")
        (folder / run / "done").write_text("done")
    assert "feedline unsent" in daemon.try_run("sync").stderr


@pytest.mark.usefixtures("_refused_shard")
def test_a_refused_change_blocks_only_its_marker_until_it_is_retried(bucket, daemon, folder):
    assert list(objects_in(bucket)) == ["first/", "old", "second/", "second/done", "second/shard"]
    failed, blocked = json.loads(daemon.run("unsent", "--json"))
    assert "AccessDenied" in failed.pop("cause")
    assert failed == {
        "path": "s3://data/first/shard",
        "action": "put",
        "bytes": 11,
        "state": "failed",
        "waits_for": None,
    }
    assert (blocked["state"], blocked["waits_for"]) == ("blocked", "s3://data/first/shard")
    for typed in (f"{folder}/first/", f" {folder}/first", "S3://data/first/"):
        assert len(unsent(daemon, typed)) == 2
    assert unsent(daemon, folder / "second") == unsent(daemon, folder / "firs") == {}
    assert "waits for" in daemon.run("unsent")

    again = daemon.try_run("unsent", "retry", folder / "first")
    assert (again.returncode, "AccessDenied" in again.stderr) == (1, True)
    bucket.faults()
    daemon.run("unsent", "retry", folder / "first")
    assert objects_in(bucket)["first/done"] == b"done"
    assert daemon.run("unsent") == "Nothing is unsent\n"


@pytest.mark.usefixtures("_refused_shard")
def test_discarding_saves_the_bytes_and_loses_nothing_else(bucket, daemon, folder, tmp_path):
    shard = folder / "first/shard"
    assert "mount" in error_line(daemon.try_run("unsent", "discard", shard, "--save-to", folder / "here"), 2)
    assert "nothing is unsent" in error_line(daemon.try_run("unsent", "discard", folder / "second"))
    assert "Nothing was discarded" in error_line(
        daemon.try_run("unsent", "discard", shard, "--save-to", "/dev/null/x")
    )
    assert daemon.try_run("unsent", "discard").returncode == 2

    daemon.run("unsent", "discard", shard, "--save-to", tmp_path / "saved")
    assert (tmp_path / "saved/shard").read_text() == "first shard"
    wait_until(lambda: not shard.exists(), "the name to go")
    daemon.run("sync")
    assert [key for key in objects_in(bucket) if key.startswith("first/")] == ["first/", "first/done"]


@pytest.mark.usefixtures("_refused_shard")
def test_a_folder_is_discarded_by_its_address_after_the_mount_has_gone(daemon, folder, tmp_path):
    daemon.run("unmount", folder)
    daemon.run("stop")
    daemon.run("unsent", "discard", "s3://data/first", "--save-to", tmp_path / "saved")
    assert sorted(os.listdir(tmp_path / "saved")) == ["done", "shard"]
    wait_until(lambda: not list((daemon.home / "cache/unsent").iterdir()), "the journal's removal")


@pytest.mark.parametrize("how", ["another mount", "a mount above", "a named source", "retry"])
def test_newer_credentials_take_over_the_queue(bucket, daemon, folder, tmp_path, how):
    daemon.run("mount", "s3://data/work", folder, "--write-back")
    assert os.listdir(folder) == []
    bucket.faults(keys="newer")
    (folder / "result").write_text("bytes")
    (folder / "result").chmod(0o700)
    assert daemon.try_run("sync").returncode == 1

    command = {
        "another mount": ["mount", "s3://data/work", tmp_path / "second", "--write-back"],
        "a mount above": ["mount", "s3://data", tmp_path / "second", "--read-write"],
        "a named source": ["source", "add", "work", "s3://data/work", "--read-write"],
        "retry": ["unsent", "retry", folder],
    }
    daemon.run(*command[how], AWS_ACCESS_KEY_ID="newer")
    daemon.run("sync")
    bucket.faults()
    assert objects_in(bucket)["work/result"] == b"bytes"


def test_mkdir_returns_once_the_bucket_has_the_folder(bucket, daemon, folder):
    daemon.run("mount", "s3://data", folder, "--read-write")
    bucket.faults(denied="data/closed")
    (folder / "open").mkdir()
    assert bucket.history() == [("+data/open/", 0)]
    assert errno_of((folder / "closed").mkdir) == "EACCES"
    assert sorted(os.listdir(folder)) == ["old", "open"]


def test_a_deletion_whose_response_is_lost_is_no_conflict(bucket, daemon, folder):
    for number in range(10):
        bucket.put(f"data/{number}", b"x")
    daemon.run("mount", "s3://data", folder, "--read-write")
    bucket.faults(lost=0.5, seed=1)
    for number in range(10):
        (folder / str(number)).unlink()
    daemon.run("sync")
    assert list(objects_in(bucket)) == ["old"]
