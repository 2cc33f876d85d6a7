"""Objects whose keys can't be paths show under escaped names, and work like any other."""

import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import counts_once_idle, objects_in, tight_counts
from tables import load_and_read
from volumes import files_in

PATHS = {
    "set/good.jpg": "good.jpg",
    "set//lead.jpg": "feedline~name~/lead.jpg",
    "set/a//1.jpg": "a/feedline~name~/1.jpg",
    "set/a/./2.jpg": "a/feedline~name~./2.jpg",
    "set/a/../3.jpg": "a/feedline~name~../3.jpg",
    "set/both": "feedline~file~both",
    "set/both/4.jpg": "both/4.jpg",
    "set/bytes/": "bytes/feedline~file~",
    "set/.feedline-notes": "feedline~name~.feedline-notes",
    "set/feedline~file~both": "feedline~name~feedline~file~both",
    f"set/{'x' * 300}.jpg": f"feedline~part~{'x' * 200}/feedline~name~{'x' * 100}.jpg",
}
FILES = {path: key.encode() for key, path in PATHS.items()}


@pytest.fixture
def odd_keys(bucket):
    for key in PATHS:
        bucket.put(f"data/{key}", key.encode())


@tight_counts
def test_escaped_names_are_listed_preloaded_and_read(odd_keys, bucket, daemon, folder):
    daemon.run("preload", "s3://data/set")
    assert bucket.counts().gets == len(PATHS)
    daemon.run("mount", "s3://data/set", folder)
    assert files_in(folder) == FILES
    assert bucket.counts().gets == 0
    assert "shown under escaped names" in daemon.log()


@pytest.mark.parametrize("path", ["feedline~file~both", "a/feedline~name~"])
def test_commands_take_escaped_paths(odd_keys, bucket, daemon, folder, path):
    daemon.run("mount", "s3://data/set", folder)
    daemon.run("preload", folder / path, "--pin")
    (named,) = [name for name in FILES if name == path or name.startswith(f"{path}/")]
    assert daemon.status()["cache"]["pinned_bytes"] == len(FILES[named])
    bucket.counts()
    assert (folder / named).read_bytes() == FILES[named]
    assert bucket.counts().gets == 0
    daemon.run("evict", folder / path)
    assert daemon.status()["cache"]["pinned_bytes"] == 0


def test_one_object_with_a_long_name_can_be_mounted(odd_keys, daemon, folder):
    key = max(PATHS, key=len)
    daemon.run("mount", f"s3://data/{key}", folder)
    assert files_in(folder) == {PATHS[key]: key.encode()}


@pytest.mark.parametrize(("scheme", "kind"), [("gs", "gcs"), ("az", "azurite")])
def test_gcs_and_azure_show_escaped_names_too(scheme, kind, request, unique_name, start_daemon, folder):
    server = request.getfixturevalue(kind)
    # A client's URL can't carry the other keys to these servers.
    keys = ["set/a//1.jpg", "set/both", "set/both/4.jpg", max(PATHS, key=len)]
    server.fill(unique_name, {key: key.encode() for key in keys})
    start_daemon(server).run("mount", f"{scheme}://{unique_name}/set", folder)
    assert files_in(folder) == {PATHS[key]: key.encode() for key in keys}


@tight_counts
def test_members_fetch_each_escaped_name_once(odd_keys, bucket, cluster):
    for member in cluster.mounted(bucket, "s3://data/set", count=2):
        assert files_in(member.folder) == FILES
    assert counts_once_idle(bucket).gets == len(PATHS)


def test_escaped_names_go_into_a_volume(odd_keys, daemon, folder):
    daemon.run("volume", "create", "odd", "s3://data/set")
    daemon.run("mount", "volume://odd", folder)
    assert files_in(folder) == FILES


def test_files_with_escaped_names_go_into_a_table(bucket, daemon):
    keys = ["part.parquet", "/part.parquet", "a//part.parquet", "b", "b/part.parquet", f"{'x' * 300}.parquet"]
    for number, key in enumerate(keys):
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table({"id": [number]}), sink)
        bucket.put(f"data/table/{key}", sink.getvalue().to_pybytes())
    assert sorted(load_and_read(daemon, "s3://data/table")["id"].to_pylist()) == list(range(len(keys)))


def test_a_writable_mount_replaces_renames_and_deletes_escaped_names(odd_keys, bucket, daemon, folder):
    bucket.put("data/outside", b"stays")
    daemon.run("mount", "s3://data/set", folder, "--read-write", "--ttl", "0")
    (folder / "a/feedline~name~/1.jpg").write_bytes(b"new")
    assert bucket.get("data/set/a//1.jpg") == b"new"
    (folder / "bytes/feedline~file~").rename(folder / "named")
    assert bucket.get("data/set/named") == b"set/bytes/"
    shutil.rmtree(folder / "both")
    for name in os.listdir(folder):
        (shutil.rmtree if (folder / name).is_dir() else os.unlink)(folder / name)
    daemon.run("sync")
    assert objects_in(bucket) == {"outside": b"stays"}


def test_a_link_and_a_file_with_one_name_both_show(daemon, tmp_path, folder):
    source = tmp_path / "source"
    source.mkdir()
    (source / "twin").write_bytes(b"file")
    (source / "twin.rclonelink").write_bytes(b"target")
    daemon.run("mount", f"file://{source}", folder)
    assert files_in(folder) == {"twin": b"file"}
    assert os.readlink(folder / "feedline~link~twin") == "target"
