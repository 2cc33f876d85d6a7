"""Members that write one checkpoint together."""

import os
import subprocess
import sys
import time

import pytest

from harness.programs import free_ports, repeat_in_background, wait_until
from members import in_parallel
from support import JOBS, MIB, errno_of, kill_daemon, kill_worker, objects_in, random_bytes, stored_keys


@pytest.fixture
def bucket(start_bucket):
    return start_bucket(delay="10ms", rate="40MB")


@pytest.mark.parametrize("mode", ["--read-write", "--write-back"])
def test_each_member_sees_what_another_has_just_closed(cluster, bucket, mode):
    members = cluster.mounted(bucket, "s3://data", mode, count=2, fixed_list=mode == "--write-back")
    for step in range(12):
        writer, reader = (members[(step + offset) % 2].folder for offset in range(2))
        assert not (reader / f"step-{step}").exists()
        (writer / f"step-{step}").mkdir()
        (writer / f"step-{step}/shard").write_text(f"shard {step}")
        (writer / "latest").write_text("x" * step + "!")
        assert (reader / "latest").read_text() == "x" * step + "!"
        assert os.listdir(reader / f"step-{step}") == ["shard"]
        assert (reader / f"step-{step}/shard").read_text() == f"shard {step}"
    for member in members:
        member.run("sync")


@pytest.mark.parametrize("kill", [None, kill_worker])
def test_a_marker_and_a_deletion_wait_for_the_shard_of_another_member(cluster, bucket, kill):
    bucket.put("data/old/shard", b"old")
    first, second = cluster.mounted(bucket, "s3://data", "--write-back", count=2)
    (first.folder / "new").mkdir()
    for shard, change, expected in (
        ("a", lambda: (first.folder / "new/anything").write_text("marker"), "+data/new/anything"),
        ("b", (first.folder / "old/shard").unlink, "-data/old/shard"),
    ):
        (second.folder / "new" / shard).write_bytes(random_bytes(15 * MIB))
        if kill:
            kill(second)
        change()
        first.run("sync")
        changes = [change for change, _ in bucket.history()]
        assert changes.index(f"+data/new/{shard}") < changes.index(expected)


@pytest.mark.slow
def test_a_marker_is_held_back_if_the_member_with_its_data_is_lost(cluster, bucket):
    first, second = cluster.mounted(bucket, "s3://data", "--write-back", count=2)
    (first.folder / "step").mkdir()
    (second.folder / "step/shard").write_text("shard")
    kill_daemon(second)
    (first.folder / "step/done").write_text("marker")
    assert "is lost" in first.try_run("sync").stderr
    assert "step/done" not in objects_in(bucket)
    second.run("mount", "s3://data", second.folder, "--write-back")
    second.run("sync")
    wait_until(lambda: first.try_run("sync").returncode == 0, "the marker")
    assert stored_keys(bucket) == ["step/shard", "step/done"]


def test_a_member_that_has_stopped_holds_up_no_marker(cluster, bucket):
    first, second = cluster.mounted(bucket, "s3://data", "--write-back", count=2)
    (second.folder / "shard").write_text("shard")
    second.run("stop")
    (first.folder / "done").write_text("marker")
    first.run("sync")
    assert stored_keys(bucket) == ["shard", "done"]


def test_a_file_that_another_member_keeps_replacing_can_be_opened(cluster, bucket):
    writer, reader = cluster.mounted(bucket, "s3://data", "--write-back", count=2)
    (writer.folder / "latest").write_text("0")
    with repeat_in_background(lambda: (writer.folder / "latest").write_text(str(time.time())), 0.005):
        for _ in range(30):
            os.close(os.open(reader.folder / "latest", os.O_RDONLY))
    assert (reader.folder / "latest").read_text() == (writer.folder / "latest").read_text()


@pytest.mark.parametrize("mode", ["--read-write", "--write-back"])
def test_no_member_sees_half_of_a_renamed_folder(cluster, bucket, mode):
    members = cluster.mounted(bucket, "s3://data", mode, count=2)
    names = sorted([f"shard-{number}" for number in range(40)] + ["_DONE"])
    for step in range(3):
        (members[0].folder / f"{step}.tmp").mkdir()
        for number, name in enumerate(names):
            (members[number % 2].folder / f"{step}.tmp" / name).write_text(name)

        def rename_or_watch(member, step=step):
            final = member.folder / str(step)
            if member is members[0]:
                (member.folder / f"{step}.tmp").rename(final)
            wait_until(final.exists, "the folder")
            return sorted(os.listdir(final))

        assert in_parallel(rename_or_watch, members) == [names] * 2
        members[0].run("sync")
        assert [key for key in stored_keys(bucket) if key.startswith(f"{step}/")][-1] == f"{step}/_DONE"
        assert not [key for key in objects_in(bucket) if ".tmp" in key]


@pytest.mark.parametrize("mode", ["--read-write", "--write-back"])
def test_only_one_member_wins_a_link(cluster, bucket, mode):
    members = cluster.mounted(bucket, "s3://data", mode, count=2)
    for member in members:
        (member.folder / member.home.name).write_text(member.home.name)
    for version in range(8):
        outcomes = in_parallel(
            lambda member, name=f"{version}.json": errno_of(
                lambda: os.link(member.folder / member.home.name, member.folder / name)
            ),
            members,
        )
        assert set(outcomes) == {None, "EEXIST"}
        winner = members[outcomes.index(None)].home.name
        assert [(member.folder / f"{version}.json").read_text() for member in members] == [winner] * 2


@pytest.mark.slow
def test_two_ranks_save_and_at_once_load_fifty_distributed_checkpoints(cluster, start_bucket):
    bucket = start_bucket()
    members = cluster.mounted(bucket, "s3://data", "--write-back", count=2)
    variables = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_ports(1)[0]),
        "WORLD_SIZE": "2",
        "GLOO_SOCKET_IFNAME": "lo",
    }

    def run_rank(member):
        environment = os.environ | variables | {"RANK": str(members.index(member))}
        command = [sys.executable, JOBS / "distributed_checkpoints.py", member.folder, "50"]
        return subprocess.run(command, env=environment, check=False, timeout=200).returncode

    assert in_parallel(run_rank, members) == [0, 0]
    for member in members:
        member.run("sync")
    keys = stored_keys(bucket)
    for step in range(50):
        assert [key for key in keys if key.startswith(f"step-{step}/")][2:] == [f"step-{step}/.metadata"]
