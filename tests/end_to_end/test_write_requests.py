"""Which requests a writable mount makes, and in which order."""

import os
import random
import shutil
import string
import subprocess
import sys
from contextlib import ExitStack

import pytest

from harness.programs import wait_until
from support import MIB, kill_daemon, kill_worker, objects_in, random_bytes, stored_keys, tight_counts


@pytest.mark.parametrize("kill", [None, kill_worker, kill_daemon])
def test_files_with_unlike_names_go_side_by_side_and_each_marker_after_its_data(
    start_bucket, start_daemon, folder, kill
):
    bucket = start_bucket(delay="20ms")
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data", folder, "--write-back")
    generator = random.Random(1)
    markers = {"first": "first/all-there", "second": "second/zebra.jpg"}
    for part, marker in markers.items():
        (folder / part).mkdir()
        for _ in range(200):
            stem = "".join(generator.choices(string.ascii_lowercase, k=12))
            for extension in ("jpg", "json"):
                (folder / f"{part}/{stem}.{extension}").write_bytes(
                    random_bytes(generator.randrange(1, 100_000))
                )
        (folder / marker).write_text("marker")
    if kill:
        kill(daemon)
    daemon.run("sync")
    daemon.run("unmount", folder)
    keys = stored_keys(bucket)
    assert len(keys) == 802
    for part, marker in markers.items():
        assert [key for key in keys if key.startswith(part)][-1] == marker
    assert bucket.counts().most_in_flight > 16


@tight_counts
def test_removing_a_tree_takes_a_few_requests_and_spares_what_someone_else_has_changed(
    objects, start_bucket, start_daemon, folder
):
    for number in range(500):
        path = objects / f"tree/{number % 5}/{number} <&>"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("old")
    bucket = start_bucket()
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data", folder, "--write-back", "--ttl", "1h")
    assert len(list(folder.rglob("*"))) == 506
    bucket.put("data/tree/2/7 <&>", b"theirs")
    bucket.counts()
    shutil.rmtree(folder / "tree")
    assert "was not deleted" in daemon.try_run("sync").stderr
    counts = bucket.counts()
    assert counts.writes + counts.heads + counts.lists < 40
    assert objects_in(bucket) == {"tree/2/7 <&>": b"theirs"}


@pytest.mark.parametrize("server_name", ["minio", "seaweedfs", "gcs", "azurite"])
def test_real_servers_take_appends_and_the_removal_of_a_tree(
    request, server_name, unique_name, start_daemon, folder, tmp_path
):
    server = request.getfixturevalue(server_name)
    log = random_bytes(6 * MIB + 1)
    server.fill(
        unique_name,
        {"log": log, "tree.txt": b"stays"}
        | {f"tree/{number % 2}/é {number} <&>": b"x" for number in range(40)},
    )
    source = f"{server.scheme}://{unique_name}"
    daemon = start_daemon(server)
    daemon.run("mount", source, folder, "--write-back")
    shutil.rmtree(folder / "tree")
    for line in (b"one\n", b"two\n"):
        with (folder / "log").open("ab") as file:
            file.write(line)
        daemon.run("sync")
    start_daemon(server).run("mount", source, tmp_path / "other")
    assert sorted(os.listdir(tmp_path / "other")) == ["log", "tree.txt"]
    assert (tmp_path / "other/log").read_bytes() == log + b"one\ntwo\n"


def test_twenty_appends_send_about_what_was_appended(bucket, daemon, folder):
    log = random_bytes(12 * MIB)
    bucket.put("data/log", log)
    daemon.run("mount", "s3://data", folder, "--read-write")
    bucket.counts()
    for _ in range(20):
        with (folder / "log").open("ab") as file:
            file.write(b"x" * 1000)
    assert bucket.counts().received < 40_000
    assert bucket.get("data/log") == log + b"x" * 20_000


@pytest.mark.parametrize("kill", [None, kill_worker, kill_daemon])
def test_a_folder_that_is_committed_by_a_rename_goes_straight_to_its_final_name(bucket, daemon, folder, kill):
    daemon.run("mount", "s3://data", folder, "--write-back")
    files = {
        "_METADATA": b"first",
        "state/large": random_bytes(70 * MIB),
        "state/small": b"small",
        "commit_success.txt": b"last",
    }
    (folder / "1.orbax-checkpoint-tmp/state").mkdir(parents=True)
    for name, data in files.items():
        (folder / "1.orbax-checkpoint-tmp" / name).write_bytes(data)
    received = []
    wait_until(lambda: received.append(bucket.counts().received) or sum(received) >= 70 * MIB, "the parts")
    assert bucket.history() == []
    (folder / "1.orbax-checkpoint-tmp").rename(folder / "1")
    if kill:
        kill(daemon)
    daemon.run("sync")
    daemon.run("unmount", folder)
    keys = stored_keys(bucket)
    assert (sorted(keys[:2]), keys[2:]) == (
        ["1/state/large", "1/state/small"],
        ["1/_METADATA", "1/commit_success.txt"],
    )
    assert kill or bucket.counts().received < MIB
    assert {key: data for key, data in objects_in(bucket).items() if key[-1] != "/"} == {
        f"1/{name}": data for name, data in files.items()
    }


@pytest.mark.parametrize("kill", [kill_worker, kill_daemon])
@pytest.mark.parametrize("mode", ["--read-write", "--write-back"])
def test_a_link_an_append_and_the_removal_of_a_tree_outlive_a_kill(bucket, daemon, folder, kill, mode):
    data = random_bytes(20 * MIB)
    bucket.put("data/log", data)
    bucket.generate("data/tree/", 300)
    daemon.run("mount", "s3://data", folder, mode)
    shutil.rmtree(folder / "tree")
    with (folder / "log").open("ab") as file:
        file.write(b"line")
    (folder / "last").write_bytes(data)
    (folder / "best").hardlink_to(folder / "last")
    (folder / "last").write_bytes(b"next")
    kill(daemon)
    daemon.run("sync")
    daemon.run("unmount", folder)
    assert objects_in(bucket) == {"best": data, "last": b"next", "log": data + b"line"}


@pytest.mark.slow
def test_open_logs_reach_the_bucket_and_an_open_checkpoint_does_not(bucket, daemon, folder, tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    roots = {"through": folder, "back": tmp_path / "back"}
    for name, mode in (("through", "--read-write"), ("back", "--write-back")):
        bucket.put(f"data/{name}/train.log", b"the last run\n")
        daemon.run("mount", f"s3://data/{name}", roots[name], mode)
    with ExitStack() as stack:
        for root in roots.values():
            stack.enter_context((root / "checkpoint.pt").open("wb", buffering=0)).write(random_bytes(MIB))
            writer = stack.enter_context(SummaryWriter(root))
            writer.add_scalar("loss", 1, 1)
            writer.flush()
            command = f"exec {sys.executable} -uc 'print(1); input(); print(2)' > {root}/train.log"
            job = stack.enter_context(subprocess.Popen(command, shell=True, stdin=subprocess.PIPE))
            stack.callback(job.communicate, b"\n")

        def has_logs():
            stored = objects_in(bucket)
            assert not [key for key in stored if "checkpoint" in key]
            return [b"loss" in data or data == b"1\n" for data in stored.values()] == [True] * 4

        wait_until(has_logs, "the logs", timeout=60)
        kill_worker(daemon)
    daemon.run("sync")
    assert [bucket.get(f"data/{name}/train.log") for name in roots] == [b"1\n2\n"] * 2
