"""A source stores only the environment variables that it needs, and only those reach other members."""

import json
import os
from pathlib import Path

import pytest

from golden_home import UNRELATED_SECRETS, decrypt, files_with, sources_in_etcd
from harness.flight import FlightClient
from harness.programs import wait_until
from support import require_root
from tables import write_parquet

NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


@pytest.fixture(autouse=True)
def _objects(objects):
    write_parquet(objects / "table/part.parquet", {"id": list(range(100))})
    (objects / "files").mkdir()
    (objects / "files/one").write_bytes(b"one")


@pytest.fixture
def credential_helper(tmp_path, bucket):
    """The variables of a command whose keys come from a program that needs VAULT_TOKEN."""
    keys = json.dumps({"Version": 1, "AccessKeyId": "helped", "SecretAccessKey": "secret"})
    (tmp_path / "helper").write_text(f"#!/bin/sh\ntest \"$VAULT_TOKEN\" = for-the-helper && echo '{keys}'\n")
    (tmp_path / "helper").chmod(0o755)
    (tmp_path / "config").write_text(f"[profile job] # ours\r\ncredential_process = {tmp_path}/helper\r\n")
    bucket.faults(keys="helped")
    settings = {"AWS_CONFIG_FILE": str(tmp_path / "config"), "AWS_PROFILE": "job"}
    return NO_KEYS | settings | {"VAULT_TOKEN": "for-the-helper", "HF_TOKEN": UNRELATED_SECRETS["HF_TOKEN"]}


def test_only_the_variables_of_the_source_are_stored_and_only_while_it_needs_them(daemon, bucket, folder):
    variables = UNRELATED_SECRETS | {
        "AWS_SECRET_ACCESS_KEY": "the-needed-key",
        "AZURE_STORAGE_KEY": "unrelated",
    }
    daemon.run("source", "add", "files", "s3://data/files", **variables)
    daemon.run("table", "load", "t", "s3://data/table", **variables)
    daemon.run("mount", "s3://data/files", folder, "--write-back", **variables)
    assert files_with("unrelated", daemon.home) == []
    assert len(files_with("the-needed-key", daemon.home)) == 3

    daemon.run("source", "remove", "files")
    daemon.run("table", "drop", "t")
    daemon.run("unmount", folder)
    wait_until(lambda: not files_with("the-needed-key", daemon.home), "the key to go", timeout=20)


@pytest.mark.parametrize("scheme", ["gs", "az", "file"])
def test_another_kind_of_source_holds_no_aws_key(scheme, daemon, objects, folder):
    source = f"file://{objects}/files" if scheme == "file" else f"{scheme}://data/files"
    others = {"GOOGLE_API_KEY": "unrelated", "AZURE_OPENAI_API_KEY": "unrelated"}
    daemon.run(
        "source", "add", "files", source, AWS_SECRET_ACCESS_KEY="unrelated", **UNRELATED_SECRETS, **others
    )
    assert files_with("unrelated", daemon.home) == []
    daemon.run("restart")
    daemon.run("mount", "feedline://files", folder)
    assert (folder / "one").read_bytes() == b"one"


def test_a_mounted_volume_stores_no_unrelated_variable(daemon, folder):
    require_root()
    daemon.run("volume", "create", "v", "s3://data/files", "--store", "s3://data/store", **UNRELATED_SECRETS)
    daemon.run("preload", "volume://v", **UNRELATED_SECRETS)
    daemon.run("mount", "volume://v", folder, **UNRELATED_SECRETS)
    try:
        assert (folder / "one").read_bytes() == b"one"
        assert files_with("unrelated", daemon.home) == []
    finally:
        daemon.run("unmount", folder)


def test_a_daemon_inherits_no_unrelated_variable_from_the_command_that_starts_it(daemon):
    daemon.run("source", "list", **UNRELATED_SECRETS)
    for pid in daemon.pids():
        assert b"unrelated" not in Path(f"/proc/{pid}/environ").read_bytes()


def test_only_the_variables_of_the_source_reach_other_members(cluster, bucket):
    first, second = cluster.start(bucket, 2)
    first.run("source", "add", "files", "s3://data/files", **UNRELATED_SECRETS)
    first.run("table", "load", "t", "s3://data/table", **UNRELATED_SECRETS)
    wait_until(lambda: b"local-secret" in sources_in_etcd(cluster.etcd, cluster.name), "the source in etcd")
    assert b"unrelated" not in sources_in_etcd(cluster.etcd, cluster.name)
    for member in (first, second):
        assert files_with("unrelated", member.home) == []
        assert files_with(member.environment["FEEDLINE_TOKEN"], member.home) == []
        assert b"unrelated" not in decrypt((member.home / "cluster/sources").read_bytes(), "registry")
    second.run("mount", "feedline://files", second.folder)
    assert (second.folder / "one").read_bytes() == b"one"
    assert len(FlightClient.of(second).read("t")) == 100


def test_a_credential_helper_has_its_variables_after_a_restart(
    daemon, bucket, credential_helper, folder, tmp_path
):
    daemon.run("source", "list")
    daemon.run("source", "add", "files", "s3://data/files", **credential_helper)
    daemon.run("mount", "s3://data/files", folder, "--write-back", **credential_helper)
    os.listdir(folder)
    bucket.faults(errors=1)
    (folder / "unsent").write_bytes(b"unsent")
    daemon.run("stop")
    assert files_with(credential_helper["HF_TOKEN"], daemon.home) == []

    # The home folder may not be mounted yet when the daemon starts.
    (tmp_path / "config").rename(tmp_path / "away")
    daemon.run("source", "list")
    daemon.run("stop")
    (tmp_path / "away").rename(tmp_path / "config")

    bucket.faults(keys="helped")
    daemon.run("sync")
    assert ("+data/files/unsent", 6) in bucket.history()
    daemon.run("mount", "feedline://files", folder)
    assert (folder / "one").read_bytes() == b"one"


def test_the_variables_of_a_credential_helper_stay_on_its_machine(cluster, bucket, credential_helper):
    first, second = cluster.start(bucket, 2)
    first.run("source", "add", "files", "s3://data/files", **credential_helper)
    assert "Left out" in first.run("table", "load", "t", "s3://data/table", **credential_helper)
    assert len(FlightClient.of(second).read("t")) == 100
    wait_until(lambda: b"AWS_PROFILE" in sources_in_etcd(cluster.etcd, cluster.name), "the source in etcd")
    assert b"for-the-helper" not in sources_in_etcd(cluster.etcd, cluster.name)
    assert files_with("for-the-helper", second.home) == []

    # A member gets the variables from a command that runs on it, and the other members don't lose theirs.
    second.run("source", "add", "files", "s3://data/files", "--replace", **credential_helper)
    for member in (first, second):
        member.run("restart")
        member.run("mount", "feedline://files", member.folder)
        assert (member.folder / "one").read_bytes() == b"one"
