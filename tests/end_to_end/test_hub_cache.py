"""A mount of the whole Hub, as huggingface_hub uses it for its cache."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from harness.hub import TOKEN, TOKEN_WITHOUT_ACCESS, Repository, commit_of, entries_of
from harness.programs import BIN, wait_until
from support import MIB, disk_use, errno_of, error_line, kill_worker, random_bytes
from volumes import files_in

WEIGHTS = random_bytes(9 * MIB)
MAIN = {"config.json": b"{}", "model.safetensors": WEIGHTS, "onnx/model.onnx": random_bytes(2 * MIB, 1)}
TAGGED = {"config.json": b"{ }", "model.safetensors": random_bytes(2 * MIB, 2)}
MODEL = "models--local--model"
PRELUDE = """
import pathlib, unittest, huggingface_hub as hub
raises = unittest.TestCase().assertRaises
from huggingface_hub import errors
def download(name, **options):
    return pathlib.Path(hub.hf_hub_download("local/model", name, **options))
"""


@pytest.fixture
def model(hub):
    revisions = {"main": MAIN, "v1": TAGGED, "refs/pr/1": {"new": b"pr"}, "team/branch": {"new": b"slash"}}
    hub.repositories["local/model"] = Repository(revisions)
    return hub.repositories["local/model"]


@pytest.fixture
def daemon(hub, model, start_daemon, folder):
    started = start_daemon(hub)
    started.run("mount", "hf://", folder)
    return started


def run_client(hub, cache, code, **variables):
    """Returns what the code prints. The client must have nothing to warn of."""
    settings = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    environment = hub.environment | settings | {"HF_HUB_DISABLE_TELEMETRY": "1"} | variables
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + code], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def snapshot(cache, files=MAIN):
    return cache / MODEL / "snapshots" / commit_of(files)


@pytest.mark.parametrize("offline", ["0", "1"])
def test_the_client_finds_each_revision_and_only_what_it_reads_is_fetched(hub, daemon, folder, offline):
    code = f"""
for revision in (None, "v1", "{commit_of(TAGGED)}", "refs/pr/1", "team/branch"):
    print(hub.snapshot_download("local/model", revision=revision))
print(download("config.json").read_text(), download("model.onnx", subfolder="onnx").stat().st_size)
raises(errors.EntryNotFoundError, download, "missing/file.json")
assert hub.try_to_load_from_cache("local/model", "onnx/other.json") is hub._CACHED_NO_EXIST
(repository,) = hub.scan_cache_dir().repos
assert (len(repository.revisions), hub.scan_cache_dir().warnings) == (4, [])
"""
    *paths, last = run_client(hub, folder, code, HF_HUB_OFFLINE=offline).splitlines()
    contents = [MAIN, TAGGED, TAGGED, {"new": b"pr"}, {"new": b"slash"}]
    assert (paths, last) == ([str(snapshot(folder, files)) for files in contents], f"{{}} {2 * MIB}")
    assert hub.sent_bytes == len(MAIN["config.json"])
    assert hub.count("/tree/") == 4
    assert [files_in(snapshot(folder, files)) for files in contents] == contents


def test_the_tree_file_has_what_the_client_would_have_listed(daemon, folder):
    listed = json.loads((folder / MODEL / "trees" / f"{commit_of(MAIN)}.json").read_text())["files"]
    expected = {path: entry["oid"] for path, entry in entries_of(MAIN, False).items() if path in MAIN}
    assert {path: entry["blob_id"] for path, entry in listed.items()} == expected


@pytest.mark.parametrize(
    ("revision", "files"),
    [("", MAIN), ("@v1", TAGGED), (f"@{commit_of(MAIN)}", MAIN)],
    ids=["main", "tag", "commit"],
)
def test_a_load_by_name_shares_the_bytes_of_an_address(hub, daemon, folder, revision, files):
    daemon.run("preload", f"hf://local/model{revision}")
    hub.sent_bytes = 0
    assert (files_in(snapshot(folder, files)), hub.sent_bytes) == (files, 0)


def test_a_new_commit_costs_only_the_files_that_have_changed(hub, model, daemon, folder):
    assert files_in(snapshot(folder)) == MAIN
    assert (folder / MODEL / "refs/main").read_text() == commit_of(MAIN)
    pushed = MAIN | {"README.md": b"new"}
    model.push(pushed)
    hub.sent_bytes = 0
    run_client(
        hub, folder, 'download("README.md"); assert hub.try_to_load_from_cache("local/model", "README.md")'
    )
    assert (files_in(snapshot(folder, pushed)), hub.sent_bytes) == (pushed, 3)


def test_a_ref_stays_while_a_load_goes_on_and_moves_at_a_refresh(model, hub, start_daemon, folder):
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://", folder, "--ttl", "0.2s")
    ref = folder / MODEL / "refs/main"
    assert ref.read_text() == commit_of(MAIN)
    model.push(TAGGED)
    time.sleep(0.5)
    kill_worker(daemon)
    assert ref.read_text() == commit_of(MAIN)
    daemon.run("refresh", folder)
    assert ref.read_text() == commit_of(TAGGED)


@pytest.mark.parametrize("trouble", ["down", "429"])
def test_a_cached_model_loads_in_a_new_daemon_while_the_hub_fails(hub, daemon, folder, trouble):
    assert files_in(snapshot(folder)) == MAIN
    daemon.run("sync")
    daemon.run("stop")
    hub.is_down = trouble == "down"
    hub.limit_requests(0)
    daemon.run("mount", "hf://", folder, "--ttl", "0.1s")
    code = 'print(len(download("model.safetensors").read_bytes()), hub.snapshot_download("local/model"))'
    assert run_client(hub, folder, code).split() == [str(len(WEIGHTS)), str(snapshot(folder))]


def test_a_gated_model_is_served_only_to_a_token_that_may_read_it(hub, model, start_daemon, tmp_path):
    model.gated = True
    daemon = start_daemon(hub)
    for name, token in {"allowed": TOKEN, "other": TOKEN_WITHOUT_ACCESS, "nobody": ""}.items():
        daemon.run("mount", "hf://", tmp_path / name, HF_TOKEN=token)
    assert files_in(snapshot(tmp_path / "allowed")) == MAIN
    for name in ("other", "nobody"):
        assert not (tmp_path / name / MODEL).exists()
        (tmp_path / name / MODEL).mkdir()
        assert errno_of((snapshot(tmp_path / name) / "config.json").read_bytes) == "ENOENT"
    # A client with a token of its own downloads the files itself.
    code = f"""
raises(errors.GatedRepoError, download, "config.json")
print(download("model.safetensors", token="{TOKEN}").stat().st_size)
"""
    assert int(run_client(hub, tmp_path / "nobody", code)) == len(WEIGHTS)
    kill_worker(daemon)
    assert (snapshot(tmp_path / "nobody") / "model.safetensors").read_bytes() == WEIGHTS
    assert not snapshot(tmp_path / "other").exists()


def test_what_clients_write_lasts_as_long_as_the_mount_and_counts_against_the_cache(
    hub, model, start_daemon, folder
):
    daemon = start_daemon(hub, cache_size="64MiB")
    daemon.run("mount", "hf://", folder)
    run_client(hub, folder, 'assert download("config.json", force_download=True).read_text() == "{}"')
    own = folder / "own/deep"
    own.mkdir(parents=True)
    (own / "file").write_bytes(WEIGHTS)
    (own / "link").symlink_to("file")
    os.utime(own / "file", (5, 5))
    (folder / "own").rename(folder / "moved")
    (folder / MODEL / "refs/main").write_text("mine")
    with (folder / "open").open("w+b", buffering=0) as file:
        (folder / "open").unlink()
        kill_worker(daemon)
        file.write(b"unlinked")
        assert os.pread(file.fileno(), 99, 0) == b"unlinked"
    moved = folder / "moved/deep/link"
    assert (moved.read_bytes(), moved.stat().st_mtime) == (WEIGHTS, 5)
    assert (folder / MODEL / "refs/main").read_text() == "mine"
    assert daemon.cached_bytes() > len(WEIGHTS)
    assert errno_of(lambda: (folder / "large").write_bytes(bytes(40 * MIB))) == "ENOSPC"
    with (folder / "large").open("ab", buffering=0) as file:
        assert errno_of(lambda: [file.write(bytes(4096)) for _ in range(1000)]) == "ENOSPC"
    assert (folder / MODEL / "refs/v1").read_text() == commit_of(TAGGED)
    assert errno_of((folder / "moved").rmdir) == "ENOTEMPTY"
    assert errno_of((snapshot(folder) / "new").touch) == errno_of(snapshot(folder).rmdir) == "EROFS"
    shutil.rmtree(folder / "moved")
    daemon.run("unmount", folder)
    wait_until(lambda: disk_use(daemon.home) < 8 * MIB > daemon.cached_bytes(), "the files to be removed")


def test_commands_take_paths_in_the_mount(hub, daemon, folder, tmp_path):
    assert os.listdir(folder / MODEL / "snapshots") == [commit_of(MAIN)]
    assert os.listdir(folder / MODEL / "refs") == ["main"]
    assert os.listdir(folder) == [MODEL]
    assert "Cached 1 file of hf://local/model@main/onnx" in daemon.run("preload", snapshot(folder) / "onnx")
    assert "Cached 2 files of hf://local/model@v1" in daemon.run("preload", snapshot(folder, TAGGED))
    assert "Evicted 2" in daemon.run("evict", folder / MODEL)
    assert "Evicted 2" in daemon.run("evict", "hf://")
    assert "neither a repository" in error_line(daemon.try_run("evict", folder / MODEL / "refs"), 2)
    for command in (["source", "add", "hub", "hf://"], ["table", "load", "hub", "hf://"]):
        assert "can only be mounted" in error_line(daemon.try_run(*command), 2)
    assert "read-only" in error_line(daemon.try_run("mount", "hf://", tmp_path / "x", "--read-write"), 2)
    for name in ("models--no--such", "models--a--b--c", "models--local--model@v1", "models--..", "other"):
        assert not (folder / name).exists()


def test_a_cluster_fetches_a_model_once_and_a_preload_takes_what_was_loaded(hub, model, cluster):
    first, second = cluster.mounted(hub, "hf://", count=2)
    assert "No job has loaded" in second.run("preload", "hf://")
    loaded = ["config.json", "model.safetensors"]
    for member in (first, second):
        assert [(snapshot(member.folder) / name).read_bytes() for name in loaded] == [b"{}", WEIGHTS]
    assert hub.sent_bytes == len(WEIGHTS) + 2
    third = cluster.member(hub)
    wait_until(
        lambda: "Cached 2 files of hf://local/model@main" in third.run("preload", "hf://", "--here"), "it"
    )
    assert hub.sent_bytes == len(WEIGHTS) + 2
    assert "No job has loaded" in third.run("preload", "hf://", HF_TOKEN=TOKEN)


def test_run_sets_the_cache_unless_the_user_has_one(hub, model, start_daemon, tmp_path):
    daemon = start_daemon(hub)
    daemon.environment["HOME"] = str(tmp_path)

    def cache_of_a_job(**variables):
        return daemon.run("run", "sh", "-c", 'printf %s "$HF_HUB_CACHE"', **variables)

    command = [BIN / "feedline", "run", "sh", "-c", f'cat "$HF_HUB_CACHE"/{MODEL}/refs/main']
    ranks = [
        subprocess.Popen(command, env=daemon.environment, stdout=subprocess.PIPE, text=True) for _ in "123"
    ]
    assert [rank.communicate()[0] for rank in ranks] == [commit_of(MAIN)] * 3
    assert [mount["path"] for mount in daemon.status()["mounts"]] == [cache_of_a_job()]
    assert cache_of_a_job(HF_TOKEN=TOKEN) not in ("", cache_of_a_job())
    assert (cache_of_a_job(HF_HUB_CACHE="/mine"), cache_of_a_job(HF_HOME="/mine")) == ("/mine", "")
    (tmp_path / ".cache/huggingface/hub/models--mine").mkdir(parents=True)
    assert cache_of_a_job() == ""
    assert "has models already" in daemon.try_run("run", "true").stderr
