"""A member's traffic follows what its own ranks read and write, and not the size of the cluster."""

import os
import random
import signal
import subprocess
import sys
import time
import zlib

import pytest

from harness.cluster import TrafficMeter, etcd_revision, members_of, wait_for_members
from harness.data import write_samples
from harness.programs import wait_until
from harness.readers import walk
from members import cache_status, frozen, in_parallel, read_epoch, write_dataset
from support import MIB, counts_once_idle, error_line, kill_daemon, random_bytes, tight_counts, total_size


def parts_of(checksums, count):
    names = random.Random(1).sample(sorted(checksums), len(checksums))
    return [{name: checksums[name] for name in names[rank::count]} for rank in range(count)]


def total(members, name):
    return sum(cache_status(member)[name] for member in members)


@pytest.mark.parametrize("readers", [4, 1])
@tight_counts
def test_in_a_cold_epoch_the_owners_fetch_ahead_and_a_member_gets_only_its_own_samples(
    objects, start_bucket, cluster, readers
):
    checksums = write_dataset(objects, 900, 0)
    size = total_size(objects)
    bucket = start_bucket("20ms")
    members = cluster.start(bucket, 4)
    parts = dict(zip(members, parts_of(checksums, 4), strict=True))
    for member in members[:readers]:
        member.run("mount", "s3://data", member.folder)
    in_parallel(lambda member: read_epoch(member, parts[member]), members[:readers])

    counts = counts_once_idle(bucket)
    assert 0.9 * size <= counts.bytes <= 1.05 * size
    assert counts.most_in_flight > 4 * readers
    for member in members:
        own = (
            sum((objects / name).stat().st_size for name in parts[member])
            if member in members[:readers]
            else 0
        )
        assert cache_status(member)["peer_bytes"] <= own
        assert cache_status(member)["fetched_bytes"] > size / 8


@tight_counts
def test_an_epoch_of_a_warm_cluster_takes_one_call_for_each_sample_of_a_peer(objects, start_bucket, cluster):
    checksums = write_dataset(objects, 1800, 0)
    bucket = start_bucket("20ms")
    reader, *_ = members = cluster.start(bucket, 4)
    reader.run("preload", "s3://data")
    reader.run("mount", "s3://data", reader.folder)
    part = parts_of(checksums, len(members))[0]
    bucket.counts()
    meter = TrafficMeter([reader])
    read_epoch(reader, part)
    assert counts_once_idle(bucket).bytes == 0
    assert meter.read("data")[0].made < 1.5 * len(part)


@tight_counts
def test_the_owners_fetch_what_a_partly_cached_dataset_lacks(objects, start_bucket, cluster):
    checksums = write_dataset(objects, 900, 0)
    bucket = start_bucket("20ms")
    reader, *others = cluster.start(bucket, 4)
    reader.run("preload", "s3://data/class-000")
    reader.run("mount", "s3://data", reader.folder)
    read_epoch(reader, checksums)
    size = total_size(objects)
    assert counts_once_idle(bucket).bytes <= 1.05 * size
    assert all(cache_status(member)["fetched_bytes"] > size / 8 for member in others)
    assert cache_status(reader)["fetched_bytes"] < 0.4 * size


RECORDS_JOB = """
import os, sys, zlib, torch
class Records(torch.utils.data.Dataset):
    def __len__(self):
        return 400
    def __getitem__(self, index):
        with open(sys.argv[1] + "/tokens.bin", "rb", buffering=0) as file:
            record = os.pread(file.fileno(), 4096, index * 163840)
        with open(f"{sys.argv[1]}/labels/{index}", "rb") as file:
            return zlib.crc32(record + file.read())
print(sum(int(batch.sum()) for batch in torch.utils.data.DataLoader(Records(), 50, True, num_workers=1)))
"""


@tight_counts
@pytest.mark.slow
def test_announced_reads_are_fetched_by_the_owners_and_collected_in_batches(objects, start_bucket, cluster):
    (objects / "labels").mkdir(parents=True)
    (objects / "tokens.bin").write_bytes(tokens := random_bytes(64 * MIB))
    for index in range(400):
        (objects / f"labels/{index}").write_text(str(index))
    expected = sum(zlib.crc32(tokens[index * 163840 :][:4096] + str(index).encode()) for index in range(400))
    bucket = start_bucket("20ms")
    reader = cluster.member(bucket, cache_size="64MiB")
    wait_for_members([reader, *[cluster.member(bucket, cache_size="4GiB") for _ in range(2)]])
    reader.run("mount", "s3://data", reader.folder)
    meter = TrafficMeter([reader])

    assert reader.run("run", "--", sys.executable, "-c", RECORDS_JOB, reader.folder) == f"{expected}\n"
    assert counts_once_idle(bucket).bytes <= 1.05 * total_size(objects)
    assert cache_status(reader)["peer_bytes"] < len(tokens) / 2
    assert meter.read("data")[0].made < 800


def test_a_preload_takes_few_calls_of_the_asking_member_and_leaves_its_listings_to_readers(
    start_bucket, cluster
):
    bucket = start_bucket()
    bucket.generate("data/", 6000, 500)
    asker, *others = members = cluster.start(bucket)
    meter = TrafficMeter([asker])
    assert "Cached 6000 files" in asker.run("preload", "s3://data").replace(",", "")
    assert meter.read()[0].calls < 40
    assert all(cache_status(member)["fetched_bytes"] > 1000 for member in members)
    assert total(members, "fetched_bytes") == 6000

    others[0].run("mount", "s3://data", others[0].folder)
    bucket.counts()
    assert len(walk(others[0].folder)) == 6000
    assert bucket.counts().lists == 0


@pytest.mark.parametrize("victim", ["the asking member", "another member", "the command"])
def test_a_preload_outlives_any_member_and_ends_with_its_command(objects, start_bucket, cluster, victim):
    checksums = write_dataset(objects, 600, 0)
    size = total_size(objects)
    bucket = start_bucket()
    members = cluster.start(bucket, max_bandwidth="4MB")
    with subprocess.Popen(
        [*members[0].program, "preload", "s3://data"], env=members[0].environment, stdout=subprocess.DEVNULL
    ) as command:
        wait_until(lambda: all(cache_status(member)["fetched_bytes"] > 0 for member in members), "the start")
        if victim == "the command":
            command.send_signal(signal.SIGINT)
        else:
            kill_daemon(members.pop(0 if victim == "the asking member" else 1))
    wait_until(lambda: not any(member.status()["preloads"] for member in members), "the end")
    fetched = counts_once_idle(bucket).bytes
    if victim == "the command":
        assert fetched < 0.8 * size
        return
    assert (command.returncode == 0) == (victim == "another member")
    assert total(members, "fetched_bytes") > 0.8 * size
    members[0].run("mount", "s3://data", members[0].folder)
    read_epoch(members[0], dict(list(checksums.items())[::10]))


def test_a_preload_is_refused_or_fails_with_its_cause(objects, start_bucket, cluster, tmp_path):
    checksums = write_dataset(objects, 900, 0)
    bucket = start_bucket()
    asker, _ = cluster.start(bucket, 2, cache_size="32MiB")
    assert "does not fit the members' caches" in error_line(
        asker.try_run("preload", "s3://data", "--pin", "--replicas", "2")
    )
    (tmp_path / "list").write_text(f"{min(checksums)}\nclass-001/absent\n")
    assert "absent" in error_line(asker.try_run("preload", "s3://data", "--from-list", tmp_path / "list"))
    assert bucket.counts().bytes == 0
    bucket.faults(archived=f"data/{max(checksums)}")
    assert max(checksums) in error_line(asker.try_run("preload", "s3://data/class-002"))


def test_a_status_asks_no_member_and_still_learns_their_figures(objects, start_bucket, cluster):
    write_dataset(objects, 30, 0)
    members = cluster.start(start_bucket())
    members[0].run("preload", "s3://data")
    wait_until(
        lambda: sum(one["fetched_bytes"] for one in members_of(members[1])) == total_size(objects),
        "the gossip",
    )
    meter, start = TrafficMeter(members[:1]), time.monotonic()
    for _ in range(40):
        members[0].status()
    assert meter.read()[0].made == 0
    assert meter.read("health")[0].made <= 2 * (time.monotonic() - start) + 2


@tight_counts
def test_listings_have_many_owners_and_only_a_changed_one_is_sent_again(start_bucket, cluster):
    bucket = start_bucket()
    bucket.generate("data/", 30_000, 1000)
    members = cluster.mounted(bucket, "s3://data", "--ttl", "never")

    def bytes_of_a_walk(expected):
        meter = TrafficMeter(members)
        members[0].run("refresh", "s3://data")
        assert len(walk(members[0].folder)) == expected
        return [one.sent_bytes for one in meter.read("listings")]

    first = bytes_of_a_walk(30_000)
    assert min(first[1:]) > sum(first) / 10
    assert sum(bytes_of_a_walk(30_000)) < 0.01 * sum(first)
    for folder in os.listdir(members[0].folder):
        bucket.put(f"data/{folder}/late", b"comer")
    assert sum(bytes_of_a_walk(30_030)) > 0.9 * sum(first)


@tight_counts
def test_a_large_listing_and_a_small_hot_file_fan_out(objects, start_bucket, cluster):
    (objects / "model").mkdir(parents=True)
    (objects / "model/tokenizer.json").write_bytes(data := random_bytes(500_000))
    bucket = start_bucket()
    bucket.generate("data/flat/", 70_000)
    members = cluster.mounted(bucket, "s3://data", count=6)
    assert all(
        in_parallel(lambda member: (member.folder / "model/tokenizer.json").read_bytes() == data, members)
    )
    sent = [cache_status(member)["shared_bytes"] for member in members]
    assert (sum(sent), max(sent)) == (5 * len(data), 2 * len(data))

    meter = TrafficMeter(members)
    assert in_parallel(lambda member: len(os.listdir(member.folder / "flat")), members) == [70_000] * 6
    sent = [one.sent_bytes for one in meter.read("listings")]
    assert max(sent) < 0.45 * sum(sent)


@tight_counts
def test_bytes_cross_into_a_zone_once_and_replicas_survive_its_loss(objects, start_bucket, cluster):
    checksums = write_dataset(objects, 150, 20 * MIB)
    size = total_size(objects)
    bucket = start_bucket()
    members = [cluster.member(bucket, zone=zone) for zone in ("east", " East", "west", "WEST")]
    wait_for_members(members)
    assert sorted(one["zone"] for one in members_of(members[0])) == ["east", "east", "west", "west"]
    for member in members:
        member.run("mount", "s3://data", member.folder)
    in_parallel(lambda member: read_epoch(member, checksums), members)
    assert counts_once_idle(bucket).bytes <= 1.05 * size
    assert size <= sum(member.status()["cluster"]["other_zone_bytes"] for member in members) <= 1.05 * size

    members[0].run("evict", "s3://data")
    members[0].run("preload", "s3://data", "--replicas", "2")
    bucket.counts()
    for member in members[2:]:
        member.run("unmount", member.folder)
        kill_daemon(member)
    read_epoch(members[0], checksums)
    assert counts_once_idle(bucket).bytes == 0


def test_a_short_absence_moves_no_replica(objects, start_bucket, cluster):
    write_dataset(objects, 90, 0)
    *staying, absent = members = cluster.start(start_bucket(), lease="2s")
    staying[0].run("preload", "s3://data", "--replicas", "2", "--pin")
    time.sleep(2.5)  # The members have joined within the last moment, which starts a repair.
    pinned = [cache_status(member)["pinned_bytes"] for member in members]
    meter = TrafficMeter(staying)
    absent.run("stop")
    wait_until(lambda: len(members_of(staying[0])) == 2, "the lease to run out")
    time.sleep(2.5)
    wait_for_members(members)
    assert [cache_status(member)["pinned_bytes"] for member in members] == pinned
    assert [one.made for one in meter.read("data")] == [0, 0]


@pytest.fixture
def workspace(objects, start_bucket):
    write_samples(objects / "work", 1, 1)
    write_samples(objects / "other", 1, 1)
    return start_bucket()


def test_notices_go_through_a_tree_of_those_that_have_the_folder_mounted_and_not_through_etcd(
    workspace, cluster, private_etcd
):
    cluster.etcd = private_etcd
    *writers, elsewhere, unmounted = members = cluster.start(workspace, 13, memory="64MiB")
    for member in (*writers, unmounted):
        member.run("mount", "s3://data/work", member.folder, "--read-write", "--ttl", "never")
        assert os.listdir(member.folder) == ["class-000"]
    elsewhere.run("mount", "s3://data/other", elsewhere.folder, "--read-write")
    unmounted.run("unmount", unmounted.folder)
    time.sleep(2.5)  # A new worker withdraws its predecessor's intents once.
    meter, revision = TrafficMeter(members), etcd_revision(private_etcd)

    in_parallel(lambda member: (member.folder / member.home.name).write_bytes(b"shard"), writers)
    assert sum(one.calls for one in meter.read("recalls")) == 0
    for member in writers:
        assert len(os.listdir(member.folder)) == 1 + len(writers)
    notices = meter.read("notices")
    assert [one.served for one in notices[-2:]] == [0, 0]
    assert sorted(one.made for one in notices[:-2])[len(writers) // 2] < len(writers)
    assert etcd_revision(private_etcd) == revision

    # Any member may be the relay, or forward to others.
    for victim in writers[1:3]:
        kill_daemon(victim)
    (writers[0].folder / "class-000/late").write_bytes(b"comer")
    for member in writers[3:]:
        wait_until(lambda folder=member.folder: "late" in os.listdir(folder / "class-000"), "the notice", 10)
    for victim in writers[1:3]:
        victim.run("mount", "s3://data/work", victim.folder)  # This replaces the dead mount.


@pytest.mark.parametrize("away", ["briefly", "briefly, in a fixed list", "for longer than its lease"])
def test_a_member_that_was_away_catches_up(workspace, cluster, away):
    settings = {"lease": "2s", "repair_after": "0s"} if "lease" in away else {"fixed_list": "fixed" in away}
    writer, reader = cluster.start(workspace, 2, **settings)
    writer.run("mount", "s3://data/work", writer.folder, "--read-write")
    reader.run("mount", "s3://data/work", reader.folder, "--ttl", "never")
    assert len(walk(reader.folder)) == 1
    with frozen(reader):
        if "lease" in away:
            wait_until(lambda: len(members_of(writer)) == 1, "the lease to run out")
        (writer.folder / "first").write_bytes(b"")
        wait_until(lambda: sum(one["up"] for one in members_of(writer)) == 1, "the absence to show")
        for number in range(300):
            (writer.folder / f"class-000/{number}").write_bytes(b"")
    wait_until(lambda: len(walk(reader.folder)) == 302, "the changes", 20)


def test_a_new_mount_sees_what_was_written_while_the_folder_was_not_mounted(workspace, cluster):
    writer, reader = cluster.start(workspace, 2)
    reader.run("mount", "s3://data/work", reader.folder, "--ttl", "never")
    assert len(walk(reader.folder)) == 1
    reader.run("unmount", reader.folder)
    time.sleep(0.5)
    writer.run("mount", "s3://data/work", writer.folder, "--write-back")
    (writer.folder / "class-000/sent").write_bytes(b"sent")
    writer.run("sync")
    reader.run("mount", "s3://data/work", reader.folder, "--ttl", "never")
    assert len(walk(reader.folder)) == 2

    reader.run("unmount", reader.folder)
    (writer.folder / "held.tmp").write_bytes(b"unsent")
    reader.run("mount", "s3://data/work", reader.folder, "--write-back")
    assert (reader.folder / "held.tmp").read_bytes() == b"unsent"


def test_members_start_from_an_etcd_that_holds_more_than_one_response_can(private_etcd, bucket, cluster):
    cluster.etcd = private_etcd
    for number in range(45):
        private_etcd.run("put", f"/feedline/{cluster.name}/all/sources/{number}", "x" * 100_000)
    assert len(members_of(cluster.start(bucket, 2)[0])) == 2
