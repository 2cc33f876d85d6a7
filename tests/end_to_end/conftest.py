import os
import subprocess
import uuid
from contextlib import suppress

import pytest

from harness.bucket import Bucket
from harness.cluster import TOKEN, Etcd, member_settings, wait_for_members
from harness.daemon import Daemon
from harness.hub import Hub
from harness.programs import BIN, free_ports, installed_program
from personalities import open_store
from servers import run_azurite, run_gcs, run_minio, run_seaweedfs
from support import mount_table, require, require_root


@pytest.fixture(scope="session", autouse=True)
def _private_mount_namespace():
    """Otherwise a test that makes a namespace would copy concurrent tests' mounts, and keep them alive."""
    with suppress(PermissionError):
        os.unshare(os.CLONE_NEWNS)
        subprocess.run(["mount", "--make-rslave", "/"], check=True)


@pytest.fixture(autouse=True)
def _no_cloud_access(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def objects(tmp_path):
    """The folder whose files are the stand-in's bucket `data`. Fill it before asking for `bucket`."""
    folder = tmp_path / "buckets/data"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def start_bucket(objects):
    started = []

    def start(delay="2ms", rate="2GB"):
        started.append(Bucket(objects.parent, delay, rate))
        return started[-1]

    yield start
    for bucket in started:
        bucket.stop()


@pytest.fixture
def bucket(start_bucket):
    return start_bucket()


@pytest.fixture
def store(request, start_bucket):
    """The personality that the test's indirect parameter names. Ask for it before `start_daemon`."""
    with open_store(request.param, lambda: start_bucket(delay="0ms")) as opened:
        opened.personality, opened.address = request.param, f"{opened.scheme}://{opened.name}"
        yield opened


@pytest.fixture
def auto_rescan(bucket, monkeypatch):
    """Makes `table load` and `source add` see the files that are in `objects` when the command runs."""
    try_run = Daemon.try_run

    def rescan_and_run(daemon, *arguments, **variables):
        if arguments[:2] in (("table", "load"), ("source", "add")):
            bucket.rescan()
        return try_run(daemon, *arguments, **variables)

    monkeypatch.setattr(Daemon, "try_run", rescan_and_run)


@pytest.fixture
def start_daemon(tmp_path):
    require(os.access("/dev/fuse", os.R_OK | os.W_OK), "access to /dev/fuse")
    started = []

    def start(server, **settings):
        started.append(Daemon(tmp_path / f"home{len(started)}", server.environment, **settings))
        return started[-1]

    yield start
    for daemon in started:
        daemon.run("stop")
    assert not [row for row in mount_table() if str(tmp_path) in " ".join(row)]


@pytest.fixture
def daemon(start_daemon, bucket):
    return start_daemon(bucket)


@pytest.fixture
def folder(tmp_path):
    """A mount point."""
    return tmp_path / "mnt"


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with run_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    with run_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    with run_gcs(tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    with run_azurite(tmp_path_factory.mktemp("azurite")) as server:
        yield server


@pytest.fixture
def hub():
    with Hub() as started:
        yield started


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The paths of a self-signed certificate for loopback, and of its key."""
    files = [tmp_path_factory.mktemp("tls") / "file.pem" for _ in range(2)]
    command = [
        installed_program("clients", "openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-noenc",
        "-subj",
        "/CN=localhost",
    ]
    command += ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


@pytest.fixture
def unique_name():
    """A name for a bucket, image or cluster on a server that several tests share."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def etcd(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd"), "servers") as server:
        yield server


@pytest.fixture
def private_etcd(tmp_path):
    """An etcd that no other test uses, so the test may stop it."""
    with Etcd(tmp_path / "etcd", "servers") as server:
        yield server


class Cluster:
    """Starts members. Each has a `folder` to mount on."""

    def __init__(self, start_daemon, etcd, name):
        self._start, self.etcd, self.name = start_daemon, etcd, name

    def member(self, server, **settings):
        daemon = self._start(server, **member_settings(self.etcd, self.name) | settings)
        daemon.folder = daemon.home.with_name(f"mount-of-{daemon.home.name}")
        return daemon

    def start(self, server, count=3, *, fixed_list=False, **settings):
        addresses = [f"127.0.0.1:{port}" for port in free_ports(count)]
        if fixed_list:
            settings = {"cluster": "", "peers": ",".join(addresses), "token": TOKEN} | settings
        members = [self.member(server, listen=address, **settings) for address in addresses]
        wait_for_members(members)
        return members

    def mounted(self, server, source, *flags, count=3, **settings):
        members = self.start(server, count, **settings)
        for member in members:
            member.run("mount", source, member.folder, *flags)
        return members


@pytest.fixture
def cluster(etcd, start_daemon, unique_name):
    return Cluster(start_daemon, etcd, unique_name)


class Workspace:
    """A writable mount of an empty source."""

    def __init__(self, start, source, folder, flag):
        self._start, self.source, self.folder = start, source, folder
        self.daemon = start()
        self.daemon.run("mount", source, folder, flag)

    def mount_in_second_daemon(self):
        """Waits for all uploads, and mounts the same source in a second daemon with an empty cache."""
        self.daemon.run("sync")
        other = self.folder.with_name(f"other-{uuid.uuid4().hex[:6]}")
        self.other_daemon = self._start()
        self.other_daemon.run("mount", self.source, other, "--read-write")
        return other


@pytest.fixture(params=["s3 --read-write", "s3 --write-back", "file --read-write", "file --write-back"])
def workspace(request, unique_name, start_daemon, folder, tmp_path):
    scheme, flag = request.param.split()
    server = request.getfixturevalue({"gs": "gcs", "az": "azurite"}.get(scheme, "minio"))
    server.fill(unique_name, {})
    source = f"file://{tmp_path}/source" if scheme == "file" else f"{scheme}://{unique_name}/work"
    (tmp_path / "source").mkdir()
    previous = os.umask(0o022)
    yield Workspace(lambda: start_daemon(server), source, folder, flag)
    os.umask(previous)


@pytest.fixture
def endpoint_daemon(minio, unique_name, start_daemon):
    """A daemon with a bucket of MinIO as the writable source `work`."""
    minio.fill(unique_name, {})
    daemon = start_daemon(minio)
    daemon.run("source", "add", "work", f"s3://{unique_name}", "--read-write")
    return daemon


@pytest.fixture(params=["minio", "gcs", "azurite", "file"])
def any_source(request, unique_name, start_daemon, tmp_path):
    """A daemon whose writable source `work` is of each kind in turn."""
    server = request.getfixturevalue("minio" if request.param == "file" else request.param)
    server.fill(unique_name, {})
    (tmp_path / "store").mkdir()
    daemon = start_daemon(server)
    source = (
        f"file://{tmp_path}/store" if request.param == "file" else f"{server.scheme}://{unique_name}/below"
    )
    daemon.run("source", "add", "work", source, "--read-write")
    return daemon


@pytest.fixture
def use_environment(monkeypatch):
    """Returns a function that gives this process a daemon's environment, for clients that run within it."""

    def set_environment(environment):
        for name in [
            name for name in os.environ if name.startswith(("AWS_", "FEEDLINE_")) or "PROXY" in name.upper()
        ]:
            monkeypatch.delenv(name)
        for name, value in (environment | {"FEEDLINE_BIN": str(BIN)}).items():
            monkeypatch.setenv(name, value)

    return set_environment


@pytest.fixture
def own_network():
    """A network namespace with no route out, in which all of 10.0.0.0/8 and 11.0.0.0/8 is local."""
    require_root()
    with open("/proc/thread-self/ns/net") as outer:
        os.unshare(os.CLONE_NEWNET)
        try:
            setup = """link set lo up
                address add 11.1.0.1/32 dev lo
                route add local 10.0.0.0/8 dev lo
                route add local 11.0.0.0/8 dev lo"""
            subprocess.run(["ip", "-batch", "-"], input=setup, text=True, check=True)
            yield
        finally:
            os.setns(outer.fileno(), os.CLONE_NEWNET)
