"""What keeps namespaces apart on a node, and a Secret that changes under a running Pod."""

import pyarrow as pa
import pyarrow.parquet as pq

from harness.chart import inline_volume
from harness.daemon import Daemon
from harness.programs import wait_until
from support import MIB, objects_in, random_bytes


def test_a_rotated_secret_reaches_a_running_pod_and_the_status_says_when_it_is_needed(chart, user, bucket):
    for name in ("second", "third"):
        bucket.put(f"data/{name}", name.encode())
    pod = user.start("sleep 600", {"/data": inline_volume("s3://data", readWrite="true")})
    pod.wait_until_running()
    assert pod.run("cat /data/first") == "first"
    bucket.faults(keys="rotated")
    assert "Permission denied" in pod.run("cat /data/second 2>&1 || true")

    def cause():
        return next(one for one in chart.status()["mounts"] if one["namespace"] == user.name)["diagnosis"][
            "cause"
        ]

    wait_until(lambda: cause() == "denied", "the diagnosis", interval=0.3)
    user.add_keys(bucket.environment, AWS_ACCESS_KEY_ID="rotated")
    pod.resync()
    wait_until(
        lambda: pod.run("cat /data/second || true") == "second", "the new keys", timeout=120, interval=0.5
    )
    assert pod.run("cat /data/third; echo new >/data/written") == "third"
    bucket.faults()
    assert objects_in(bucket)["written"] == b"new\n"
    wait_until(lambda: cause() != "denied", "the diagnosis", interval=0.3)


def test_a_quota_bounds_volumes_and_tables(chart, user, add_tenant, bucket, tmp_path):
    (tmp_path / "source").mkdir()
    with Daemon(tmp_path / "home", bucket.environment) as creator:
        for seed, (name, size) in enumerate({"one": 40, "two": 40, "large": 80}.items()):
            (tmp_path / "source/file").write_bytes(random_bytes(size * MIB, seed))
            creator.run("volume", "create", name, tmp_path / "source", "--store", "s3://data/store")
    pq.write_table(
        pa.table({"id": range(12_000_000)}),
        tmp_path / "rows.parquet",
        use_dictionary=False,
        column_encoding="DELTA_BINARY_PACKED",
    )
    bucket.put("data/table/rows.parquet", (tmp_path / "rows.parquet").read_bytes())
    chart.upgrade(tenantQuota={user.name: "64MiB"})
    other = add_tenant()
    other.add_keys(bucket.environment)

    def preloading(tenant, name):
        volume = inline_volume(f"volume://{name}", store="s3://data/store", preload="wait")
        return tenant.start("wc -c </data/file", {"/data": volume})

    def held():
        return next(one for one in chart.status()["tenants"] if one["name"] == user.name)["held_bytes"]

    for name in ("one", "two"):
        pod = preloading(user, name)
        assert int(pod.output()) == 40 * MIB
        user.kubectl("delete", "pod", pod.name)
        assert 40 * MIB <= held() <= 64 * MIB
    refused = preloading(user, "large")
    assert "quota" in user.await_warning(refused.name)
    refused.delete()
    assert int(preloading(other, "large").output()) == 80 * MIB

    spec = {"source": "s3://data/table", "secretName": "keys"}
    user.apply(
        {"apiVersion": "feedline.io/v1alpha1", "kind": "CachedTable", "metadata": {"name": "t"}, "spec": spec}
    )
    user.kubectl("wait", "cachedtable/t", "--for=jsonpath={.status.phase}=Failed", "--timeout=90s")
    assert "quota" in user.get("cachedtable", "t")["status"]["conditions"][0]["message"]
