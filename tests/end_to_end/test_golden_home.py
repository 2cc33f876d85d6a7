"""This version can open all that earlier releases stored. tests/golden/README.md describes the archives."""

import base64
import json
import os
import subprocess
import sys
import tarfile

import pytest

from golden_home import UNRELATED_SECRETS, decrypt, digests_of, files_with, sources_in_etcd, start_bucket
from harness.cluster import member_settings
from harness.daemon import Daemon
from harness.programs import REPOSITORY, installed_program, wait_until
from support import objects_in, require_root

ARCHIVES = sorted((REPOSITORY / "tests/golden").glob("home-*.tar.xz"))

# gRPC's threads stay in the network namespace in which they started, so the client runs in its own process.
READ_TABLE = """
import json, os
from harness.flight import FlightClient
client = FlightClient(os.environ["FEEDLINE_FLIGHT_URL"], os.environ["FEEDLINE_CLIENT_TOKEN"])
print(json.dumps(client.read("words").to_pydict()))
"""


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def golden(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path / "golden", filter="tar")
    return tmp_path / "golden"


@pytest.fixture
def expected(golden):
    return json.loads((golden / "expected.json").read_text())


@pytest.fixture
def golden_bucket(golden, tmp_path):
    """Moves this thread, and so all that it starts, into a network namespace in which the port is free."""
    require_root()
    with open("/proc/thread-self/ns/net") as outside:
        os.unshare(os.CLONE_NEWNET)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            with start_bucket(golden / "objects", tmp_path / "buckets") as bucket:
                yield bucket
        finally:
            os.setns(outside, os.CLONE_NEWNET)


@pytest.fixture
def upgraded(golden, golden_bucket):
    with Daemon(golden / "home", golden_bucket.environment) as daemon:
        yield daemon


def test_the_unsent_writes_are_uploaded(upgraded, expected, golden_bucket, tmp_path):
    upgraded.run("sync")
    with Daemon(tmp_path / "other", golden_bucket.environment) as other:
        other.run("mount", "s3://data", tmp_path / "mnt", "--read-write")
        for prefix, written in expected["written"].items():
            assert digests_of(tmp_path / "mnt" / prefix) == written
    objects = objects_in(golden_bucket)
    assert objects["work/twice"] == b"first, second"
    assert golden_bucket.counts().open_uploads == 0
    wait_until(lambda: not list(upgraded.home.glob("**/unsent/*")), "the sent workspaces to be removed")


def test_pins_sources_a_volume_and_a_table_are_served_with_no_fetch(
    upgraded, expected, golden, golden_bucket, tmp_path
):
    upgraded.run("sync")
    assert upgraded.status()["cache"]["pinned_bytes"] == expected["pinned_bytes"]
    assert [source["name"] for source in json.loads(upgraded.run("source", "list", "--json"))] == [
        "named",
        "pinned",
    ]
    assert "intact" in upgraded.run("volume", "verify", "local")
    golden_bucket.counts()
    sources = {"s3://data/pinned": "pinned", "feedline://pinned": "pinned", "s3://data/cached": "cached"}
    for number, (source, prefix) in enumerate((sources | {"volume://local": "sealed"}).items()):
        upgraded.run("mount", source, folder := tmp_path / f"mnt{number}")
        found, stored = digests_of(folder), digests_of(golden / "objects" / prefix)
        assert {path: found[path][1] for path in found} == {path: stored[path][1] for path in stored}
    environment = upgraded.client_environment() | {"PYTHONPATH": str(REPOSITORY / "bench")}
    assert environment["FEEDLINE_CLIENT_TOKEN"] == "golden-client-token"
    rows = subprocess.run(
        [sys.executable, "-c", READ_TABLE], env=environment, stdout=subprocess.PIPE, check=True
    )
    assert json.loads(rows.stdout) == expected["rows"]
    counts = golden_bucket.counts()
    assert (counts.gets, counts.bytes) == (0, 0)


def test_unrelated_variables_are_scrubbed_while_the_writes_are_still_unsent(upgraded, golden_bucket):
    golden_bucket.faults(errors=1)
    upgraded.run("table", "list")
    for secret in UNRELATED_SECRETS.values():
        wait_until(lambda secret=secret: not files_with(secret, upgraded.home), f"{secret} to go", timeout=20)
    assert upgraded.status()["uploads"]["files"] > 0
    golden_bucket.faults()
    upgraded.run("sync")
    assert golden_bucket.get("data/work/small") == b"small"


def test_a_member_scrubs_unrelated_variables_from_its_named_sources_and_etcd(golden, expected, etcd, bucket):
    for key, value in expected["etcd"].items():
        command = [installed_program("servers", "etcdctl"), f"--endpoints={etcd.address}", "put", key]
        subprocess.run(command, input=base64.b64decode(value), env={}, capture_output=True, check=True)
    with Daemon(golden / "member", bucket.environment, **member_settings(etcd, "golden")) as member:
        assert "shared" in member.run("source", "list")
        wait_until(lambda: b"unrelated" not in sources_in_etcd(etcd, "golden"), "etcd's value", timeout=20)
        assert b"local-secret" in sources_in_etcd(etcd, "golden")
        replicated_names = decrypt((member.home / "cluster/sources").read_bytes(), "registry")
        assert b"local-secret" in replicated_names
        assert b"unrelated" not in replicated_names
        assert files_with("unrelated", member.home) == []
