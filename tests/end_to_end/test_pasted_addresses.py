"""Addresses as other tools spell them. tests/sources/address has the corrections in errors."""

import os

import pytest

from harness.hub import Repository
from support import error_line


@pytest.mark.parametrize(
    ("store", "address"),
    [
        ("amazon", "s3a://data/set/"),
        ("gcs", "gcs://data/set"),
        ("azure", "abfs://data/set"),
        ("access-point", "arn:aws:s3:us-west-2:123456789012:accesspoint/models/set"),
    ],
    indirect=["store"],
)
def test_another_tools_spelling_mounts(store, start_daemon, folder, address):
    store.put("set/file", b"bytes")
    start_daemon(store).run("mount", address, folder)
    assert (folder / "file").read_bytes() == b"bytes"


@pytest.mark.parametrize("store", ["azure-hierarchical"], indirect=True)
def test_an_address_of_adls_names_its_account(store, start_daemon, folder):
    """As a proxy the stand-in forwards nothing, so no request can leave this machine."""
    store.put("set/file", b"bytes")
    address = f"abfss://data@{store.environment['AZURE_STORAGE_ACCOUNT']}.dfs.core.windows.net/set"
    start_daemon(store).run("mount", address, folder, HTTPS_PROXY=store.endpoint.rpartition("/")[0])
    assert (folder / "file").read_bytes() == b"bytes"


def test_a_plain_path_mounts(daemon, folder, tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/file").write_bytes(b"bytes")
    monkeypatch.chdir(tmp_path)
    for typed in (tmp_path / "set", "set/", "./set"):
        daemon.run("mount", typed, folder)
        assert os.listdir(folder) == ["file"]
        daemon.run("unmount", folder)
    assert "s3://" in error_line(daemon.try_run("mount", "bucket/key", folder), 2)


def test_a_page_of_the_hub_mounts_its_repository(hub, start_daemon, folder):
    hub.repositories["datasets/local/data"] = Repository({"main": {"train/file": b"bytes"}})
    start_daemon(hub).run("mount", "https://huggingface.co/datasets/local/data/tree/main/train", folder)
    assert (folder / "file").read_bytes() == b"bytes"
