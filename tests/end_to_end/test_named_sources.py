"""Named sources, and the tree feedline:// that shows them."""

import json
import mmap
import os
import threading

import pytest

from harness.programs import repeat_in_background, wait_until
from support import MIB, client_of, errno_of, error_line, kill_worker, objects_in, random_bytes


@pytest.fixture
def models(objects):
    for version in (1, 2):
        (objects / f"v{version}/sub").mkdir(parents=True)
        (objects / f"v{version}/sub/weights").write_bytes(random_bytes(8 * MIB, version))
        (objects / f"v{version}/only{version}").write_text(str(version))
        (objects / f"v{version}/config").write_text(str(version))


def test_names_come_and_go_in_a_running_mount_and_outlive_the_daemon(models, objects, daemon, folder):
    daemon.run("mount", "feedline://", folder)
    assert os.listdir(folder) == []
    assert not (folder / "model").exists()
    daemon.run("source", "add", " Model/", "s3://data/v1/")
    daemon.run("source", "add", "local", f"file://{objects}/v2", "--read-write")
    daemon.run("source", "add", "one", "gs://data/v2/config")
    assert sorted(os.listdir(folder)) == ["local", "model", "one"]
    assert [(folder / name / "config").read_text() for name in ("local", "model", "one")] == ["2", "1", "2"]
    assert os.listdir(folder / "one") == ["config"]
    daemon.run("source", "remove", "LOCAL")
    assert not (folder / "local/config").exists()

    daemon.run("stop")
    daemon.run("mount", "feedline://model/sub", folder, AWS_ENDPOINT_URL="http://127.0.0.1:1")
    assert (folder / "weights").read_bytes() == random_bytes(8 * MIB, 1)
    assert json.loads(daemon.run("source", "list", "--json")) == [
        {"name": "model", "source": "s3://data/v1", "mode": "read-only"},
        {"name": "one", "source": "gs://data/v2/config", "mode": "read-only"},
    ]
    assert (daemon.home / "sources").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("profile", ["serving", "training"])
@pytest.mark.parametrize("source", ["feedline://", "feedline://model"])
def test_a_replacement_shows_at_once_and_open_files_keep_their_version(
    models, daemon, folder, source, profile
):
    daemon.run("source", "add", "model", "s3://data/v1")
    daemon.run("mount", source, folder, "--profile", profile, "--ttl", "never")
    model = folder / "model" if source == "feedline://" else folder
    assert (model / "config").read_text() == "1"
    assert not (model / "only2").exists()
    with (
        (model / "sub/weights").open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping,
    ):
        daemon.run("source", "add", "model", "s3://data/v2", "--replace")
        assert [(model / name).read_text() for name in ("config", "only2")] == ["2", "2"]
        assert not (model / "only1").exists()
        assert (model / "sub/weights").read_bytes() == random_bytes(8 * MIB, 2)
        kill_worker(daemon)
        assert file.read(MIB) == random_bytes(8 * MIB, 1)[:MIB]
        daemon.run("source", "remove", "model")
        assert os.listdir(folder) == []
        daemon.run("restart")
        assert mapping[:] == random_bytes(8 * MIB, 1)
    wait_until(
        lambda: b"local-secret" not in (daemon.home / "sources").read_bytes(), "the old secrets to go", 20
    )
    daemon.run("source", "add", "model", "s3://data/v1")
    assert (model / "only1").read_text() == "1"


@pytest.mark.parametrize("source", ["feedline://", "feedline://model"])
def test_a_reader_sees_no_gap_while_the_source_is_switched(models, daemon, folder, source):
    daemon.run("source", "add", "model", "s3://data/v1")
    daemon.run("mount", source, folder)
    config, seen = folder / ("model/config" if source == "feedline://" else "config"), set()
    with repeat_in_background(lambda: seen.add(config.read_text())):
        for round_number in range(20):
            daemon.run("source", "add", "model", f"s3://data/v{2 - round_number % 2}", "--replace")
    assert seen == {"1", "2"}


@pytest.mark.parametrize("flag", ["--read-write", "--write-back"])
def test_a_writable_tree_writes_to_the_sources_that_allow_it(models, bucket, daemon, folder, flag, tmp_path):
    (tmp_path / "local").mkdir()
    daemon.run("source", "add", "model", "s3://data/v1")
    daemon.run("source", "add", "out", "s3://data/out", "--read-write")
    daemon.run("source", "add", "local", f"file://{tmp_path}/local", "--read-write")
    daemon.run("mount", "feedline://", folder, flag)
    (folder / "out/folder").mkdir()
    with (folder / "out/folder/draft").open("wb", buffering=0) as file:
        file.write(b"before ")
        kill_worker(daemon)
        daemon.run("source", "add", "out", "s3://data/next", "--read-write", "--replace")
        file.write(b"after")
    (folder / "out/first").write_text("new")
    (folder / "out/first").rename(folder / "out/second")
    (folder / "local/file").write_bytes((folder / "model/config").read_bytes())
    for change in [
        (folder / "new").mkdir,
        (folder / "model/new").touch,
        (folder / "model/config").unlink,
        lambda: (folder / "model/config").write_text(""),
    ]:
        assert errno_of(change) == "EROFS"
    assert errno_of(lambda: (folder / "out/second").rename(folder / "local/second")) == "EXDEV"
    daemon.run("sync", folder)
    written = {key: data for key, data in objects_in(bucket).items() if not key.startswith("v")}
    assert written == {"out/folder/": b"", "out/folder/draft": b"before after", "next/second": b"new"}
    assert (tmp_path / "local/file").read_text() == "1"
    assert "read-only" in error_line(daemon.try_run("mount", "feedline://model", tmp_path / "other", flag))


def test_an_unreachable_source_blocks_no_other(models, start_bucket, start_daemon, folder):
    near, far = start_bucket(), start_bucket()
    daemon = start_daemon(near)
    daemon.run("source", "add", "near", "s3://data/v1")
    daemon.run("source", "add", "far", "s3://data/v2", AWS_ENDPOINT_URL=far.endpoint)
    far.faults(stalls=1)
    daemon.run("stop")
    daemon.run("mount", "feedline://", folder)
    waiting = [threading.Thread(target=(folder / "far/config").read_text) for _ in range(20)]
    for thread in waiting:
        thread.start()
    assert all(entry.is_dir() and entry.stat() for entry in os.scandir(folder))
    assert (folder / "near/config").read_text() == "1"
    assert client_of(daemon).get_object(Bucket="near", Key="only1")["Body"].read() == b"1"
    daemon.run("source", "add", "third", "s3://data/v2")
    assert all(thread.is_alive() for thread in waiting)
    far.faults()
    for thread in waiting:
        thread.join()


def test_commands_take_names_and_paths_of_the_tree(models, bucket, daemon, folder):
    for version in (1, 2):
        daemon.run("source", "add", f"v{version}", f"s3://data/v{version}")
    daemon.run("mount", "feedline://", folder)
    assert daemon.run("preload", folder).count("Cached 3 files") == 2
    assert "Evicted 8.0 MiB" in daemon.run("evict", folder / "v1/sub")
    assert "Cached 1 file" in daemon.run("preload", "feedline://v1/sub/weights")
    assert (folder / "v2/config").read_text() == "2"
    bucket.put("data/v2/config", b"changed")
    daemon.run("refresh", "feedline://v2")
    assert (folder / "v2/config").read_text() == "changed"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("source add taken s3://data/v2", 1, "--replace"),
        ("source add a/b s3://data/v2", 2, "can't be a source's name"),
        ("source add .. s3://data/v2", 2, "can't be a source's name"),
        (f"source add {'a' * 64} s3://data/v2", 2, "up to 63"),
        ("source add new s3://data/typo", 1, "nothing there"),
        ("source add taken s3://data/typo --replace", 1, "nothing there"),
        ("source add new feedline://taken", 2, "Name the store"),
        ("source add new s3://data/v1/config --read-write", 2, "one object"),
        ("source add new file:///", 1, "lead into itself"),
        ("source remove missing", 1, "no source named"),
        ("preload feedline://missing", 1, "no source named"),
        ("preload feedline://taken/../v2", 2, '".."'),
    ],
)
def test_a_mistake_gets_one_clear_error_and_changes_nothing(models, daemon, folder, arguments, status, words):
    daemon.run("source", "add", "taken", "s3://data/v1")
    daemon.run("mount", "feedline://", folder)
    assert words in error_line(daemon.try_run(*arguments.split()), status)
    assert daemon.run("source", "list").split() == ["taken", "read-only", "s3://data/v1"]


def test_a_damaged_list_of_sources_is_reported_and_not_overwritten(models, daemon, folder):
    daemon.run("source", "add", "model", "s3://data/v1")
    damaged = (daemon.home / "sources").read_bytes()[:-9]
    (daemon.home / "sources").write_bytes(damaged)
    daemon.run("restart")
    assert "cannot be read" in error_line(daemon.try_run("source", "add", "other", "s3://data/v2"))
    assert (daemon.home / "sources").read_bytes() == damaged
    daemon.run("mount", "s3://data/v1", folder)


def test_a_shell_that_points_at_the_endpoint_cannot_make_a_loop(models, daemon):
    daemon.run("source", "add", "model", "s3://data/v1")
    done = daemon.try_run("source", "add", "model", "s3://model", "--replace", **daemon.client_environment())
    assert "feedline env" in error_line(done)
