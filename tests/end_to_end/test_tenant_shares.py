"""Each tenant's share of one machine's cache."""

import subprocess

import pytest

from harness.bucket import Bucket
from harness.programs import wait_until
from support import MIB, objects_in, random_bytes

ADDRESS = "10.1.0.1"

pytestmark = pytest.mark.usefixtures("own_network")


@pytest.fixture
def bucket(tmp_path):
    (tmp_path / "buckets/data").mkdir(parents=True)
    with Bucket(tmp_path / "buckets", host=ADDRESS) as started:
        yield started


@pytest.fixture
def mount(tmp_path):
    def mount_as(daemon, tenant, *flags):
        folder = tmp_path / tenant
        daemon.run("mount", f"s3://data/{tenant}/", folder, *flags, FEEDLINE_TENANT=f"namespace {tenant}")
        return folder

    return mount_as


def start(start_daemon, bucket, **settings):
    daemon = start_daemon(bucket, cache_size="256MiB", allowed_hosts=ADDRESS, **settings)
    daemon.run("env")
    return daemon


def test_a_scan_leaves_another_tenants_working_set(start_daemon, bucket, mount):
    data = random_bytes(2 * MIB)
    for tenant, folders in (("steady", 4), ("scanner", 40)):
        for number in range(folders * 8):
            bucket.put(f"data/{tenant}/{number // 8}/{number}", data)
    daemon = start(start_daemon, bucket)
    steady, scanner = mount(daemon, "steady"), mount(daemon, "scanner")
    assert all(path.read_bytes() == data for path in steady.glob("*/*"))
    for _ in range(2):
        assert all(path.read_bytes() == data for path in scanner.glob("*/*"))
    # A preload may evict what is in use.
    daemon.try_run("preload", "s3://data/scanner/", FEEDLINE_TENANT="namespace scanner")
    daemon.run("unmount", scanner)
    daemon.run("unmount", steady)
    bucket.counts()
    assert all(path.read_bytes() == data for path in mount(daemon, "steady").glob("*/*"))
    assert bucket.counts().gets == 0


def test_a_preload_gets_its_tenants_share_of_a_cache_that_another_has_filled(start_daemon, bucket, mount):
    data = random_bytes(2 * MIB)
    for tenant, folders in (("first", 20), ("late", 4)):
        for number in range(folders * 8):
            bucket.put(f"data/{tenant}/{number // 8}/{number}", data)
    daemon = start(start_daemon, bucket)
    assert all(path.read_bytes() == data for path in mount(daemon, "first").glob("*/*"))
    daemon.run("preload", "s3://data/late/", FEEDLINE_TENANT="namespace late")
    cached = {tenant["name"]: tenant["cached_bytes"] for tenant in daemon.status()["tenants"]}
    assert cached["late"] >= 60 * MIB
    assert cached["first"] > cached["late"]


def test_unsent_writes_wait_at_the_tenants_quota_and_other_tenants_go_on(start_daemon, bucket, mount):
    for tenant in ("greedy", "modest"):
        bucket.put(f"data/{tenant}/first", b"")
    daemon = start(start_daemon, bucket, tenant_quota="*=50%, greedy=32MiB")
    greedy, modest = (mount(daemon, tenant, "--write-back") for tenant in ("greedy", "modest"))

    def held():
        return {tenant["name"]: tenant["held_bytes"] for tenant in daemon.status()["tenants"]}["greedy"]

    assert [path.name for folder in (greedy, modest) for path in folder.iterdir()] == ["first"] * 2
    bucket.faults(errors=1)
    script = f"for part in $(seq 40); do head -c {2 * MIB} /dev/zero >$part; done"
    with subprocess.Popen(["sh", "-ec", script], cwd=greedy) as writer:
        try:
            wait_until(lambda: held() >= 16 * MIB, "the first writes")
            (modest / "file").write_bytes(bytes(48 * MIB))
            assert (writer.poll(), held() <= 32 * MIB) == (None, True)
        finally:
            bucket.faults()
    assert writer.returncode == 0
    daemon.run("sync")
    assert len(objects_in(bucket)) == 43


def test_a_disk_with_less_free_than_it_should_keep_still_serves_reads_and_writes(start_daemon, bucket, mount):
    data = random_bytes(32 * MIB)
    bucket.put("data/any/large", data)
    daemon = start(start_daemon, bucket)
    daemon.run("preload", "s3://data/any/", FEEDLINE_TENANT="namespace any")
    daemon.run("stop")
    daemon.configure(keep_free="100%")
    daemon.run("env")
    wait_until(lambda: daemon.cached_bytes() < MIB, "the eviction")
    folder = mount(daemon, "any", "--read-write")
    (folder / "copy").write_bytes((folder / "large").read_bytes())
    assert objects_in(bucket)["any/copy"] == data
