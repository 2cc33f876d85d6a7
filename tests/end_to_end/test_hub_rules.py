"""The Hub's rules: few requests, rate limits, tokens that expire, hashes, and buckets."""

import os
import time

import pytest

from harness.hub import TOKEN, Repository
from harness.programs import wait_until
from support import MIB, errno_of, error_line, kill_worker, random_bytes
from volumes import files_in

WEIGHTS = random_bytes(24 * MIB)


def with_flipped_bit(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


def test_a_file_is_resolved_once_for_all_its_ranges_and_readers(hub, start_daemon, folder):
    hub.repositories["local/model"] = Repository({"main": {"model.safetensors": WEIGHTS}})
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://local/model", folder)
    with (folder / "model.safetensors").open("rb", buffering=0) as file:
        assert os.pread(file.fileno(), 9, 20 * MIB) == WEIGHTS[20 * MIB :][:9]
    daemon.run("preload", "hf://local/model")
    assert (folder / "model.safetensors").read_bytes() == WEIGHTS
    assert hub.count("/resolve/") == 1 < len(hub.cdn_requests)


@pytest.mark.parametrize(("folders", "most_requests"), [(40, 1), (1200, 6)])
def test_a_walk_takes_one_recursive_listing_and_a_renewal_none(
    hub, start_daemon, folder, folders, most_requests
):
    hub.repositories["datasets/local/wide"] = Repository({"main": {f"{n}/row": b"" for n in range(folders)}})
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://datasets/local/wide", folder)
    for _ in range(2):
        assert sum(len(names) for _, _, names in os.walk(folder)) == folders
        daemon.run("refresh", folder)
    assert hub.count("/tree/") <= most_requests


def test_one_folder_of_a_large_commit_does_not_wait_for_all_of_it(hub, start_daemon, folder):
    hub.page_size = 10
    files = {f"{n // 5}/{n}": b"x" for n in range(1000)} | {"wanted/file": b"wanted"}
    hub.repositories["local/model"] = Repository({"main": files})
    start_daemon(hub).run("mount", "hf://local/model/wanted", folder)
    assert files_in(folder) == {"file": b"wanted"}
    assert hub.count("/tree/") <= 6


def test_no_request_is_sent_until_the_rate_limit_resets(hub, start_daemon, folder):
    files = {str(n): random_bytes(20_000, n) for n in range(8)}
    hub.repositories["local/model"] = Repository({"main": files})
    start_daemon(hub).run("mount", "hf://local/model", folder)
    os.listdir(folder)
    hub.limit_requests(5, window_seconds=2)
    assert files_in(folder) == files
    assert hub.refusals <= 1


def test_a_saved_token_is_read_again_when_it_has_expired(hub, start_daemon, folder, tmp_path):
    first, second = "hf_oauth_" + "a" * 3000, "hf_oauth_second"
    hub.tokens = {first}
    hub.repositories["local/private"] = Repository({"main": dict.fromkeys("abc", b"secret")}, private=True)
    hub.repositories["local/public"] = Repository({"main": {"a": b"open"}})
    (tmp_path / "token").write_text(first)
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://local/private", folder, HF_HOME=str(tmp_path))
    assert (folder / "a").read_bytes() == b"secret"
    hub.tokens = {second}
    assert errno_of((folder / "b").read_bytes) == "EACCES"
    assert "may have expired. Run `hf auth login`" in daemon.log()
    daemon.run("mount", "hf://local/public", tmp_path / "public", HF_HOME=str(tmp_path))
    assert files_in(tmp_path / "public") == {"a": b"open"}
    (tmp_path / "token").write_text(f"{second}\r\n")
    time.sleep(1)
    assert (folder / "b").read_bytes() == b"secret"
    kill_worker(daemon)
    assert (folder / "c").read_bytes() == b"secret"


def test_a_token_from_a_variable_is_never_replaced_by_the_saved_one(hub, start_daemon, folder, tmp_path):
    hub.repositories["local/private"] = Repository({"main": {"a": b"secret"}}, private=True)
    (tmp_path / "token").write_text(TOKEN)
    done = start_daemon(hub).try_run(
        "mount", "hf://local/private", folder, HF_HOME=str(tmp_path), HF_TOKEN="old"
    )
    assert "refuses the token" in error_line(done)


@pytest.mark.parametrize("size", [100, 50_000])
def test_a_small_file_with_a_wrong_hash_reaches_no_reader(hub, start_daemon, folder, size):
    data = random_bytes(size)
    hub.repositories["local/model"] = Repository({"main": {"once": data, "always": data[::-1]}})
    start_daemon(hub).run("mount", "hf://local/model", folder)
    damaged = [with_flipped_bit(data, 7)]
    hub.alter = lambda sent: (
        damaged.pop() if damaged and sent == data and hub.count("once") > (size < 999) else sent
    )
    assert ((folder / "once").read_bytes(), damaged) == (data, [])
    hub.alter = lambda sent: with_flipped_bit(sent, 7)
    assert errno_of((folder / "always").read_bytes) == "EIO"


@pytest.mark.parametrize("heals", [True, False])
def test_a_large_file_with_a_wrong_hash_is_evicted_everywhere_and_checked_before_its_next_read(
    hub, cluster, heals
):
    hub.repositories["local/model"] = Repository({"main": {"data": WEIGHTS}})
    wrong = with_flipped_bit(WEIGHTS, 9 * MIB)
    hub.alter = lambda _: wrong
    reader, other = cluster.mounted(hub, "hf://local/model", count=2)
    (reader.folder / "data").read_bytes()
    wait_until(lambda: "doesn't have the hash" in reader.log(), "the check")
    wait_until(lambda: max(reader.cached_bytes(), other.cached_bytes()) < 2 * MIB, "the eviction")
    if heals:
        hub.alter = lambda data: data
        wait_until(lambda: (reader.folder / "data").read_bytes() == WEIGHTS, "the kernel's pages to go")
    else:
        wait_until(lambda: errno_of((reader.folder / "data").read_bytes) == "EIO", "the kernel's pages to go")
        assert "don't have the hash" in error_line(other.try_run("preload", "hf://local/model", "--here"))


def test_a_bucket_shows_its_folders_and_its_changes(hub, start_daemon, folder, tmp_path):
    files = {"logs/a b.txt": b"one", "logs/deep/weights": WEIGHTS, "logs-old/b": b"two", "empty": b""}
    hub.page_size = 2
    hub.repositories["buckets/local/runs"] = Repository({"main": files}, private=True)
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://buckets/local/runs", folder, HF_TOKEN=TOKEN)
    assert files_in(folder) == files
    files["logs/a b.txt"] = b"changed"
    daemon.run("refresh", folder)
    daemon.run("mount", "HF://buckets/local/runs/logs/", tmp_path / "logs", HF_TOKEN=TOKEN)
    assert files_in(tmp_path / "logs") == {"a b.txt": b"changed", "deep/weights": WEIGHTS}
    assert hub.sent_bytes < 1.1 * len(WEIGHTS)
    assert "no such repository" in error_line(
        daemon.try_run("mount", "hf://buckets/local/runs", tmp_path / "x")
    )
