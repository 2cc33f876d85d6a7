"""A branch of the Hub that moves while a model is being loaded."""

import os
import time

import pytest

from harness.hub import Repository
from harness.programs import wait_until
from support import client_of, errno_of, kill_worker

SHARDS = ["shard-1", "shard-2", "more/shard-3"]
TTL_SECONDS = 0.3
PAST_THE_TTL = 2 * TTL_SECONDS
TTL = ("--ttl", f"{TTL_SECONDS}s")
PAST_THE_MINIMUM_IDLE_TIME = 6.5


def commit(text):
    return {name: f"{name} of {text}".encode() for name in SHARDS}


OLD, NEW = commit("the first"), commit("the second")


def load(folder, names=SHARDS):
    return {name: (folder / name).read_bytes() for name in names}


@pytest.fixture
def model(hub):
    hub.repositories["local/model"] = Repository({"main": OLD})
    return hub.repositories["local/model"]


@pytest.mark.parametrize("profile", ["serving", "training"])
def test_a_load_keeps_its_commit_also_in_the_next_worker_until_a_refresh(
    profile, hub, model, start_daemon, folder
):
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://local/model", folder, *TTL, "--profile", profile)
    loaded = load(folder, SHARDS[:1])
    model.push(NEW)
    time.sleep(PAST_THE_TTL)
    loaded |= load(folder, SHARDS[1:2])
    kill_worker(daemon)
    time.sleep(PAST_THE_TTL)
    assert loaded | load(folder, SHARDS[2:]) == OLD
    daemon.run("refresh", folder / "more")
    assert load(folder) == NEW


def test_the_branch_moves_once_its_readers_have_paused(hub, model, start_daemon, tmp_path):
    daemon = start_daemon(hub)
    names = ("open", "cached", "polled", "paused")
    opened, cached, polled, paused = (tmp_path / name for name in names)
    for folder in (opened, cached, polled, paused):
        profile = "training" if folder in (cached, paused) else "serving"
        daemon.run("mount", "hf://local/model", folder, *TTL, "--profile", profile)
        assert load(folder, SHARDS[:1]).items() <= OLD.items()
    with (opened / SHARDS[0]).open("rb") as file:
        model.push(NEW)
        end = time.monotonic() + PAST_THE_MINIMUM_IDLE_TIME
        while time.monotonic() < end:
            # The kernel serves both reads from its page cache, and a stat doesn't count as a read.
            assert os.pread(file.fileno(), 100, 0) == (cached / SHARDS[0]).read_bytes() == OLD[SHARDS[0]]
            (polled / SHARDS[1]).stat()
            time.sleep(0.05)
    assert (load(opened), load(cached)) == (OLD, OLD)
    wait_until(lambda: (polled / SHARDS[1]).stat().st_size == len(NEW[SHARDS[1]]), "the new commit")
    assert (load(polled), load(paused)) == (NEW, NEW)


def test_a_name_that_the_kernel_cached_before_a_move_opens_the_new_commit(hub, model, start_daemon, folder):
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://local/model", folder)
    (folder / SHARDS[0]).stat()
    model.push(NEW)
    daemon.run("preload", "hf://local/model")
    assert load(folder) == NEW


def test_a_preload_takes_the_newest_commit_while_a_load_stays_on_its_own(hub, model, start_daemon, folder):
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://local/model", folder)
    loaded = load(folder, SHARDS[:1])
    model.push(NEW)
    assert f"({sum(map(len, NEW.values()))} B)" in daemon.run("preload", "hf://local/model")
    assert loaded | load(folder, SHARDS[1:]) == OLD


def in_many_folders(text):
    """The owner of each folder's listing is chosen by a hash, so each member owns some of these."""
    return {f"{index}/shard": text for index in range(12)}


def test_a_member_takes_no_listing_of_another_commit(hub, model, cluster):
    old, new = in_many_folders(b"first"), in_many_folders(b"second")
    model.push(old)
    loading, idle = cluster.mounted(hub, "hf://local/model", "--ttl", "2s", count=2)
    with (loading.folder / "0/shard").open("rb"):
        model.push(new)
        time.sleep(2.1)
        assert load(idle.folder, new) == new
        assert load(loading.folder, old) == old
    idle.run("refresh", idle.folder)
    assert load(idle.folder, new) == load(loading.folder, new) == new


def test_members_share_the_listings_of_one_commit(hub, model, cluster):
    files = in_many_folders(b"first")
    model.push(files)
    first, second = cluster.mounted(hub, "hf://local/model", "--ttl", "1h", count=2)
    hub.requests.clear()
    assert load(first.folder, files) == load(second.folder, files) == files
    assert sum("/tree/" in path for path in hub.requests) <= 13 + 2


def test_the_endpoint_keeps_its_commit_too(hub, model, start_daemon):
    daemon = start_daemon(hub, endpoint_ttl=TTL[1])
    daemon.run("source", "add", "model", "hf://local/model")
    s3 = client_of(daemon)

    def get(names):
        return {name: s3.get_object(Bucket="model", Key=name)["Body"].read() for name in names}

    loaded = get(SHARDS[:1])
    model.push(NEW)
    time.sleep(PAST_THE_TTL)
    assert loaded | get(SHARDS[1:]) == OLD
    daemon.run("refresh", "feedline://model")
    assert get(SHARDS) == NEW


def test_a_commit_that_is_deleted_in_mid_load_gives_an_error(hub, model, start_daemon, folder):
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://local/model", folder, *TTL)
    load(folder, SHARDS[:1])
    model.revisions["main"] = NEW
    time.sleep(PAST_THE_TTL)
    assert errno_of(lambda: load(folder, SHARDS[1:])) == "ESTALE"
    assert "is gone from the Hub" in daemon.log()
    daemon.run("refresh", folder)
    assert load(folder) == NEW
