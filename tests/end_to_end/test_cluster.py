"""The members of a cluster fetch each object once, and share their caches, listings and named sources."""

import json
import shutil
import zlib

import pytest

from harness.cluster import TOKEN, members_of, wait_for_members
from harness.data import write_samples
from harness.programs import wait_until
from harness.readers import walk
from harness.s3 import s3_client
from members import cache_status, in_parallel, read_epoch, write_dataset
from support import (
    MIB,
    client_of,
    counts_once_idle,
    error_line,
    kill_daemon,
    random_bytes,
    remount,
    tight_counts,
    total_size,
)


@pytest.mark.parametrize(("scheme", "fixed_list"), [("s3", False), ("s3", True), ("gs", False)])
@tight_counts
def test_members_that_read_a_cold_dataset_at_once_fetch_it_once(
    objects, start_bucket, cluster, scheme, fixed_list
):
    checksums = write_dataset(objects, 600)
    bucket = start_bucket("10ms")
    members = cluster.mounted(bucket, f"{scheme}://data", fixed_list=fixed_list)
    in_parallel(lambda member: read_epoch(member, checksums, members.index(member)), members)

    size = total_size(objects)
    assert size <= counts_once_idle(bucket).bytes <= 1.05 * size
    assert [member["self"] for member in members_of(members[0])].count(True) == 1
    seen = list(map(cache_status, members))
    assert size <= sum(member["fetched_bytes"] for member in seen) <= 1.05 * size
    assert all(member["peer_bytes"] > 0 and member["used_bytes"] >= size for member in seen)
    assert members[0].run("status").count("to peers") == 3


# A large file is placed in chunk groups of 8 MiB. At this size, one chunk group is under 2% of the file.
@pytest.mark.parametrize(
    ("scheme", "shape"), [("s3", (2600, 0)), ("gs", (0, 416 * MIB))], ids=["small files", "one file"]
)
@tight_counts
@pytest.mark.slow
def test_a_dataset_of_twice_a_cache_stays_in_the_cluster(objects, start_bucket, cluster, shape, scheme):
    """Only one member has credentials, so it signs requests for its peers, or sends them the bytes."""
    checksums = write_dataset(objects, *shape)
    size = total_size(objects)
    bucket = start_bucket()
    reader, *_ = members = cluster.start(bucket, cache_size=str(size // 2))
    reader.run("mount", f"{scheme}://data", reader.folder)
    read_epoch(reader, checksums)
    counts_once_idle(bucket)

    remount(reader, f"{scheme}://data", reader.folder)
    read_epoch(reader, checksums, 1)
    assert counts_once_idle(bucket).bytes < 0.02 * size
    assert all(size / 8 < cache_status(member)["used_bytes"] <= size // 2 for member in members)


def test_members_share_one_listing_of_each_folder(objects, start_bucket, cluster):
    names = sorted(write_samples(objects, 40, 5, (1, 9)))
    bucket = start_bucket()
    first, *others = cluster.mounted(bucket, "s3://data")
    assert walk(first.folder) == names
    counts_once_idle(bucket)
    assert [walk(other.folder) for other in others] == [names, names]
    assert bucket.counts().lists == 0


@tight_counts
def test_many_readers_of_one_model_take_it_from_each_other(objects, start_bucket, cluster):
    checksums = write_dataset(objects, 0, 8 * MIB - 20000)
    bucket = start_bucket("100ms")
    members = cluster.mounted(bucket, "s3://data", count=6)
    in_parallel(lambda member: read_epoch(member, checksums), members)

    size = total_size(objects)
    sent = [cache_status(member)["shared_bytes"] for member in members]
    assert counts_once_idle(bucket).bytes <= 1.05 * size
    assert sum(sent) >= 5 * size
    assert max(sent) <= 3 * size


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@tight_counts
def test_a_preload_is_spread_over_the_members(objects, start_bucket, cluster, scheme):
    checksums = write_dataset(objects, 900, 16 * MIB)
    size = total_size(objects)
    bucket = start_bucket()
    members = cluster.start(bucket)
    assert "on 3 members, with 1 replica" in members[0].run("preload", f"{scheme}://data", "--pin")

    assert bucket.counts().bytes == size
    assert all(cache_status(member)["pinned_bytes"] > size / 8 for member in members)
    if scheme == "s3":
        assert all(cache_status(member)["fetched_bytes"] > size / 8 for member in members)
    members[1].run("mount", f"{scheme}://data", members[1].folder)
    read_epoch(members[1], checksums)
    assert counts_once_idle(bucket).bytes == 0


@tight_counts
def test_replicas_are_restored_and_survive_a_second_lost_member(objects, start_bucket, cluster):
    checksums = write_dataset(objects)
    size = total_size(objects)
    bucket = start_bucket()
    first, second, third, last = cluster.start(bucket, 4, lease="2s", repair_after="1s")
    first.run("preload", "s3://data", "--replicas", "2", "--pin")
    assert bucket.counts().bytes == size

    def pinned(members):
        return sum(cache_status(member)["pinned_bytes"] for member in members)

    assert pinned([first, second, third, last]) == 2 * size
    kill_daemon(first)
    wait_until(lambda: pinned([second, third, last]) == 2 * size, "the replicas to be restored")
    kill_daemon(second)
    last.run("mount", "s3://data", last.folder)
    read_epoch(last, checksums)
    assert counts_once_idle(bucket).bytes == 0


def test_a_new_member_takes_only_its_share_and_from_its_peers(objects, start_bucket, cluster):
    write_dataset(objects, 1500, 0)
    size = total_size(objects)
    bucket = start_bucket()
    members = cluster.start(bucket, cache_size="1GiB")
    members[0].run("preload", "s3://data")
    bucket.counts()

    members.append(cluster.member(bucket, cache_size="1GiB"))
    wait_for_members(members)
    members[0].run("preload", "s3://data")
    *old, new = [cache_status(member)["peer_bytes"] for member in members]
    assert bucket.counts().bytes == 0
    assert old == [0, 0, 0]
    assert 0.18 * size < new < 0.32 * size


@tight_counts
def test_evict_and_refresh_reach_every_member(objects, start_bucket, cluster):
    checksums = write_dataset(objects, 30, 3 * MIB)
    bucket = start_bucket()
    members = cluster.mounted(bucket, "s3://data", "--ttl", "never")
    in_parallel(lambda member: read_epoch(member, checksums), members)
    counts_once_idle(bucket)

    assert "Not reached" not in members[0].run("evict", "s3://data")
    read_epoch(members[2], checksums)
    assert counts_once_idle(bucket).bytes == total_size(objects)

    bucket.put("data/model.safetensors", b"new")
    bucket.put("data/late", b"comer")
    members[1].run("refresh", members[1].folder)
    for member in members:
        assert (member.folder / "model.safetensors").read_bytes() == b"new"
        assert (member.folder / "late").read_bytes() == b"comer"

    members[2].run("stop")
    assert "Not reached: 1 member" in members[0].run("evict", "s3://data")


@pytest.mark.parametrize("fixed_list", [False, True])
def test_named_sources_are_the_same_on_every_member(minio, unique_name, cluster, tmp_path, fixed_list):
    data = random_bytes(3 * MIB)
    minio.fill(unique_name, {"a/file": data, "b/file": b"other"})
    first, second, away = cluster.start(minio, fixed_list=fixed_list)
    away.run("stop")
    second.run("mount", "feedline://", second.folder, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")

    def names(member):
        return [source["name"] for source in json.loads(member.run("source", "list", "--json"))]

    first.run("source", "add", "set", f"s3://{unique_name}/a")
    first.run("source", "add", "gone", f"s3://{unique_name}/b")
    write_dataset(tmp_path / "local", 3, 0)
    assert "this member's alone" in first.run("source", "add", "here", f"file://{tmp_path}/local")
    assert (second.folder / "set/file").read_bytes() == data
    assert "is taken" in error_line(second.try_run("source", "add", "set", f"s3://{unique_name}/b"))
    second.run("source", "remove", "gone")
    assert (names(first), names(second)) == (["here", "set"], ["set"])
    wait_until(lambda: names(away) == ["set"], "the member that was away")

    # A client's credentials are valid on every member, and differ from the cluster's token.
    variables = first.client_environment()
    assert TOKEN not in first.run("env")
    elsewhere = s3_client(variables | {"AWS_ENDPOINT_URL": away.client_environment()["AWS_ENDPOINT_URL"]})
    assert elsewhere.get_object(Bucket="set", Key="file")["Body"].read() == data

    away.run("source", "add", "set", f"s3://{unique_name}/b", "--replace")
    assert client_of(first).get_object(Bucket="set", Key="file")["Body"].read() == b"other"
    assert (second.folder / "set/file").read_bytes() == b"other"


def test_named_sources_are_encrypted_in_etcd_and_outlive_all_members(minio, unique_name, cluster):
    minio.fill(unique_name, {"file": b"bytes"})
    (first,) = cluster.start(minio, 1)
    first.run("source", "add", "kept", f"s3://{unique_name}")

    def stored():
        return cluster.etcd.run("get", "--prefix", f"/feedline/{cluster.name}/")

    wait_until(lambda: b"/sources/" in stored(), "the source to be in etcd")
    for secret in (minio.environment["AWS_SECRET_ACCESS_KEY"], TOKEN, "kept"):
        assert secret.encode() not in stored()
    first.run("stop")
    shutil.rmtree(first.home)

    later = cluster.member(minio)
    later.run("mount", "feedline://kept", later.folder, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")
    assert (later.folder / "file").read_bytes() == b"bytes"


def test_a_real_bucket_accepts_requests_that_one_member_signs_for_another(minio, unique_name, cluster):
    files = {f"part {number}+é": random_bytes(100_000, number) for number in range(40)} | {
        "large": random_bytes(20 * MIB)
    }
    minio.fill(unique_name, files)
    reader, *others = cluster.start(minio)
    reader.run("mount", f"s3://{unique_name}", reader.folder)
    read_epoch(reader, {key: zlib.crc32(data) for key, data in files.items()})
    assert all(cache_status(other)["fetched_bytes"] > 0 for other in others)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"token": ""}, "needs FEEDLINE_TOKEN"),
        ({"listen": ""}, "needs --listen"),
        ({"peers": "127.0.0.1:1"}, "Give one"),
        ({"cluster": "127.0.0.1:2379"}, "is not etcd://"),
        ({"cluster": "etcd://root:hush@127.0.0.1:2379"}, "ETCDCTL_USER"),
        ({"cluster": "", "peers": "127.0.0.1"}, "is not HOST:PORT"),
        ({"lease": "1s"}, "is not between"),
        ({"zone": "east, west"}, "is no name"),
    ],
)
def test_joining_a_cluster_reports_missing_or_bad_settings(bucket, cluster, settings, cause):
    message = error_line(cluster.member(bucket, **settings).try_run("serve"), 2)
    assert cause in message
    assert "hush" not in message


def test_replicas_need_a_cluster_and_a_number(objects, start_bucket, start_daemon):
    write_dataset(objects, 3, 0)
    daemon = start_daemon(start_bucket())
    assert "in no cluster" in error_line(daemon.try_run("preload", "s3://data", "--replicas", "2"), 2)
    assert "is not a number" in error_line(daemon.try_run("preload", "s3://data", "--replicas", "0"), 2)
    assert daemon.status()["cluster"] == {"members": [], "calls": {}, "other_zone_bytes": 0, "problem": None}
