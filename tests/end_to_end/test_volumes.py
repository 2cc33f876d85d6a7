"""Creating, updating, mounting and deleting volumes."""

import json
import mmap
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.programs import REPOSITORY, wait_until
from support import (
    MIB,
    counts_once_idle,
    disk_use,
    errno_of,
    error_line,
    has_exited,
    kill_daemon,
    kill_worker,
    mount_table,
    random_bytes,
    require_root,
    s3_client,
    tight_counts,
    tree_of,
)
from volumes import SAMPLE, file_system_type, files_in, fsck, mount_type_and_options, versions, write_files

STORE_FLAGS = ("--store", "s3://data/store")
SAMPLE_BYTES = sum(map(len, SAMPLE.values()))


@pytest.fixture
def source(objects):
    write_files(objects / "set", SAMPLE)
    return objects / "set"


def packs_in(bucket):
    listed = s3_client(bucket).list_objects_v2(Bucket="data", Prefix="store/volumes/data/data/")
    return {row["Key"]: row["Size"] for row in listed.get("Contents", [])}


def test_a_local_volume_shows_its_source_as_it_was(source, daemon, folder, tmp_path):
    require_root()
    (source / "link").symlink_to("edge/257")
    (source / "hollow").mkdir(0o700)
    (source / "tiny.txt").chmod(0o755)
    before = tree_of(source, times=True)
    assert "data@1" in daemon.run("volume", "create", "data", source)
    shutil.rmtree(source)
    daemon.run("mount", "volume://data", folder)
    kind, options = mount_type_and_options(folder)
    assert kind == "erofs"
    assert {"ro", "nosuid", "nodev"} <= options
    assert tree_of(folder, times=True) == before
    [mount] = daemon.status()["mounts"]
    assert (mount["source"], mount["file_system"]) == ("volume://data@1", "erofs")
    assert files_in(fsck(daemon.home / "cache/volumes/local/volumes/data", 1, tmp_path / "out")) == SAMPLE
    daemon.run("unmount", folder)
    assert daemon.status()["mounts"] == []


@pytest.mark.parametrize("kind", ["minio", "seaweedfs", "gcs", "azurite"])
def test_each_cloud_can_be_the_source_and_the_repository(kind, request, unique_name, start_daemon, folder):
    server = request.getfixturevalue(kind)
    files = {"a/one": random_bytes(9 * MIB), "two": b"2", "a/three": random_bytes(5000, 1)}
    server.fill(unique_name, {f"set/{key}": data for key, data in files.items()})
    creator, user = start_daemon(server), start_daemon(server)
    store = ("--store", f"{server.scheme}://{unique_name}/store")
    creator.run("volume", "create", "data", f"{server.scheme}://{unique_name}/set", *store)
    server.fill(unique_name, {"set/a/three": random_bytes(6000, 2)})
    creator.run("volume", "update", "data")
    creator.run("volume", "delete", "data@2")
    user.run("mount", "volume://data", folder, *store)
    assert files_in(folder) == files
    assert "intact" in user.run("volume", "verify", "data")
    creator.run("volume", "delete", "data")
    assert [key for key in server.objects(unique_name) if not key.startswith("set/")] == []


@tight_counts
def test_an_update_fetches_and_stores_only_what_changed(source, bucket, daemon, tmp_path):
    daemon.run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    model = bytearray(SAMPLE["model.safetensors"])
    model[5 * MIB] ^= 1
    changed = {
        "model.safetensors": bytes(model),
        "new": random_bytes(100_000, 9),
        "copy": SAMPLE["edge/one-piece"],
    }
    for key, data in changed.items():
        bucket.put(f"data/set/{key}", data)
    bucket.delete("data/set/edge/4096")
    bucket.counts()
    assert "data@2" in daemon.run("volume", "update", "data")
    counts = bucket.counts()
    assert counts.bytes < sum(map(len, changed.values())) + 200_000
    assert MIB + 100_000 < counts.received < MIB + 300_000
    assert "unchanged" in daemon.run("volume", "update", "data")
    assert versions(daemon) == [("data", 1), ("data", 2)]
    second = {key: data for key, data in (SAMPLE | changed).items() if key != "edge/4096"}
    for number, files in ((1, SAMPLE), (2, second)):
        daemon.run("mount", f"volume://data@{number}", tmp_path / f"v{number}")
        assert files_in(tmp_path / f"v{number}") == files


def test_a_mount_is_usable_at_once_and_fetches_what_is_read(source, bucket, daemon, start_daemon, folder):
    daemon.run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    other = start_daemon(bucket)
    bucket.counts()
    other.run("mount", "volume://data@1", folder, *STORE_FLAGS)
    assert file_system_type(folder) == "fuse.feedline"
    assert (folder / "edge/257").read_bytes() == SAMPLE["edge/257"]
    assert not (folder / "nothing").exists()
    assert errno_of(lambda: (folder / "new").touch()) == "EROFS"
    assert counts_once_idle(bucket).bytes < 2 * MIB
    with (folder / "model.safetensors").open("rb") as file:
        assert file.read(1000) == SAMPLE["model.safetensors"][:1000]
        kill_worker(other)
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
            assert mapped[:] == SAMPLE["model.safetensors"]
    assert files_in(folder) == SAMPLE


def test_packs_that_were_evicted_are_prefetched_again(objects, start_bucket, start_daemon, folder):
    write_files(objects / "set", {"large": random_bytes(48 * MIB)})
    bucket = start_bucket()
    start_daemon(bucket).run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    other = start_daemon(bucket)
    other.run("mount", "volume://data", folder, *STORE_FLAGS)
    with (folder / "large").open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for piece in range(8):
            os.pread(file.fileno(), 1, piece * MIB)
        assert counts_once_idle(bucket).bytes >= 48 * MIB
        other.run("evict", "s3://data/store")
        os.pread(file.fileno(), 1, 20 * MIB)
        assert counts_once_idle(bucket).bytes >= 24 * MIB


@pytest.mark.parametrize("disabled", ["", "file-mounts"])
@pytest.mark.alone
def test_after_a_preload_the_kernel_needs_neither_daemon_nor_repository(
    disabled, source, bucket, daemon, start_daemon, folder
):
    require_root()
    daemon.run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    other = start_daemon(bucket, disable=disabled)
    other.run("preload", "volume://data", *STORE_FLAGS)
    assert [row["preloaded"] for row in json.loads(other.run("volume", "list", "--json"))] == [True]
    bucket.stop()
    before = set(Path("/sys/class/bdi").glob("erofs-*/read_ahead_kb"))
    other.run("mount", "volume://data@1", folder)
    assert file_system_type(folder) == "erofs"
    added = set(Path("/sys/class/bdi").glob("erofs-*/read_ahead_kb")) - before
    assert [path.read_text() for path in added] == ([] if disabled else ["4096\n"])
    assert ("/dev/loop" in mount_table()[-1][0]) == bool(disabled)
    kill_daemon(other)
    assert files_in(folder) == SAMPLE
    other.run("source", "list")
    assert [mount["path"] for mount in other.status()["mounts"]] == [str(folder)]
    pids = other.pids()
    os.kill(pids[0], signal.SIGTERM)
    wait_until(lambda: all(map(has_exited, pids)), "the daemon's end")
    assert file_system_type(folder) == "erofs"
    other.run("unmount", folder)
    assert file_system_type(folder) is None


@tight_counts
def test_a_second_version_downloads_only_its_difference(source, bucket, daemon, start_daemon, folder):
    daemon.run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    other = start_daemon(bucket)
    bucket.counts()
    other.run("preload", "volume://data", *STORE_FLAGS)
    assert bucket.counts().gets < 12
    bucket.put("data/set/new", random_bytes(MIB, 11))
    daemon.run("volume", "update", "data")
    bucket.counts()
    other.run("preload", "volume://data@2")
    assert MIB < bucket.counts().bytes < MIB + 200_000
    assert SAMPLE_BYTES < disk_use(other.home / "cache") < SAMPLE_BYTES + 4 * MIB
    other.run("mount", "volume://data", folder)
    other.run("evict", "volume://data")
    assert files_in(folder) == SAMPLE | {"new": random_bytes(MIB, 11)}
    other.run("unmount", folder)
    wait_until(lambda: disk_use(other.home / "cache") < MIB, "the copy to go")
    assert versions(other) == [("data", 1), ("data", 2)]


def test_delete_frees_what_no_version_or_mount_uses(source, daemon, start_daemon, bucket, folder, tmp_path):
    store = tmp_path / "store"
    daemon.run("volume", "create", "data", source, "--store", store)
    (source / "model.safetensors").write_bytes(random_bytes(3 * MIB, 12))
    daemon.run("volume", "update", "data")
    # The mount belongs to another daemon, which the deleting daemon doesn't know of.
    other = start_daemon(bucket)
    other.run("mount", "volume://data@1", folder, "--store", store)
    assert "mount" in daemon.run("volume", "delete", "data@1")
    assert versions(daemon) == [("data", 2)]
    assert files_in(folder) == SAMPLE
    assert disk_use(store) > 23 * MIB
    other.run("unmount", folder)
    wait_until(lambda: disk_use(store) < 7 * MIB, "the space to be freed")
    daemon.run("volume", "verify", "data")
    assert files_in(fsck(store / "volumes/data", 2, tmp_path / "out")) == files_in(source)
    daemon.run("volume", "delete", "data")
    assert files_in(store) == {}


def test_a_mounted_versions_packs_stay_in_the_bucket_and_no_number_is_reused(source, bucket, daemon, folder):
    daemon.run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    first = packs_in(bucket)
    bucket.put("data/set/new", random_bytes(9 * MIB, 13))
    daemon.run("volume", "update", "data")
    daemon.run("mount", "volume://data@2", folder)
    daemon.run("volume", "delete", "data@2")
    assert (folder / "new").read_bytes() == random_bytes(9 * MIB, 13)
    daemon.run("unmount", folder)
    wait_until(lambda: packs_in(bucket) == first, "the packs to go")
    assert "data@3" in daemon.run("volume", "update", "data")


@pytest.mark.parametrize("where", ["bucket", "folder"])
def test_two_builders_at_once_each_commit_whole_or_not_at_all(
    where, minio, unique_name, start_daemon, tmp_path
):
    minio.fill(unique_name, {})
    store = ("--store", f"s3://{unique_name}/store" if where == "bucket" else str(tmp_path / "store"))
    daemons = [start_daemon(minio) for _ in range(2)]

    def both(verb, round_number):
        sources = [tmp_path / f"source-{round_number}-{side}" for side in range(2)]
        for side, source in enumerate(sources):
            write_files(
                source,
                {"shared": random_bytes(MIB), "own": random_bytes(2 * MIB, 2 * round_number + side + 1)},
            )
        with ThreadPoolExecutor() as pool:
            return list(
                pool.map(
                    lambda daemon, source: daemon.try_run("volume", verb, "data", source, *store),
                    daemons,
                    sources,
                )
            )

    created = sorted(both("create", 0), key=lambda done: done.returncode)
    assert created[0].returncode == 0
    assert "exists already" in error_line(created[1])
    for round_number in (1, 2, 3):
        assert [done.stderr for done in both("update", round_number)] == ["", ""]
    rows = json.loads(daemons[0].run("volume", "list", "--json", *store))
    assert [row["version"] for row in rows] == list(range(1, 8))
    for row in rows:
        daemons[0].run("mount", f"volume://data@{row['version']}", tmp_path / f"v{row['version']}", *store)
        assert files_in(tmp_path / f"v{row['version']}") == files_in(
            Path(row["source"].removeprefix("file://"))
        )


def test_a_read_only_disk_is_mounted_in_place_by_many(source, bucket, daemon, start_daemon, tmp_path):
    require_root()
    daemon.run("volume", "create", "data", source, "--store", tmp_path / "store")
    disk, attached = tmp_path / "disk.img", tmp_path / "attached"
    attached.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-d", tmp_path / "store", disk, "64M"], check=True)
    subprocess.run(["mount", "-o", "ro,loop", disk, attached], check=True)
    machines = [start_daemon(bucket, store=str(attached)) for _ in range(3)]
    try:
        for number, machine in enumerate(machines):
            machine.run("mount", "volume://data", tmp_path / f"m{number}")
            machine.run("preload", "volume://data")
            assert file_system_type(tmp_path / f"m{number}") == "erofs"
            assert files_in(tmp_path / f"m{number}") == SAMPLE
            assert disk_use(machine.home) < MIB
        assert "Read-only file system" in error_line(machines[0].try_run("volume", "delete", "data"))
    finally:
        for machine in machines:
            machine.run("stop")
        subprocess.run(["umount", attached], check=True)


@tight_counts
def test_members_know_the_repository_and_fetch_each_pack_once(source, bucket, cluster):
    members = cluster.start(bucket)
    members[0].run("volume", "create", "data", "s3://data/set", *STORE_FLAGS)
    stored = sum(packs_in(bucket).values())
    bucket.counts()
    members[1].run("mount", "volume://data", members[1].folder)
    assert files_in(members[1].folder) == SAMPLE
    for member in members:
        member.run("preload", "volume://data")
    assert stored <= counts_once_idle(bucket).bytes < stored + MIB


def test_a_volume_is_never_evicted_and_counts_against_the_cache(
    source, bucket, start_daemon, folder, tmp_path
):
    bucket.put("data/other/large", random_bytes(60 * MIB, 14))
    daemon = start_daemon(bucket, cache_size="40MiB")
    daemon.run("volume", "create", "data", source)
    daemon.run("mount", "s3://data/other", tmp_path / "other")
    assert (tmp_path / "other/large").read_bytes() == random_bytes(60 * MIB, 14)
    assert disk_use(daemon.home / "cache") <= 40 * MIB
    assert "volume delete" in error_line(daemon.try_run("evict", "volume://data"))
    assert "--cache-size" in error_line(daemon.try_run("volume", "create", "more", "s3://data/other"))
    assert disk_use(daemon.home / "cache/volumes") < SAMPLE_BYTES + 2 * MIB
    daemon.run("stop")
    daemon.run("mount", "volume://data", folder)
    assert files_in(folder) == SAMPLE


@pytest.mark.slow
def test_many_updates_never_need_more_files_than_the_kernel_takes(daemon, folder, tmp_path):
    require_root()
    source = tmp_path / "growing"
    for number in range(132):
        write_files(source, {str(number): random_bytes(5000, number)})
        daemon.run("volume", "update" if number else "create", "log", source)
    daemon.run("mount", "volume://log@132", folder)
    assert file_system_type(folder) == "erofs"
    assert files_in(folder) == files_in(source)


def test_case_blanks_and_trailing_slashes_in_names_are_ignored(source, daemon, folder, tmp_path):
    daemon.run("Volume", "Create", " My-Data/ ", f"file://{source}/", "--store", f"{tmp_path}/store/")
    daemon.run("mount", "VOLUME://my-data@1/\n", folder)
    assert "unchanged" in daemon.run("volume", "update", "volume://MY-DATA")
    assert "my-data@1" in daemon.run("preload", folder / "edge")
    assert daemon.run("volume", "list").startswith("my-data@1  409 files")


def test_the_golden_repository_opens(daemon, folder, tmp_path):
    store = shutil.copytree(REPOSITORY / "tests/golden/volume-format-1", tmp_path / "store")
    assert "2 versions" in daemon.run("volume", "verify", "golden", "--store", store)
    daemon.run("mount", "volume://golden@2", folder, "--store", store)
    expected = {
        "tiny": b"tiny\n",
        "zeros": bytes(2 * MIB + 5),
        "folder/kept": b"kept\n" * 1000,
        "folder/new": b"new\n" * 100,
    }
    assert files_in(folder) == expected
    assert os.readlink(folder / "link") == "folder/kept"
    assert files_in(fsck(store / "volumes/golden", 2, tmp_path / "out")) == expected
