"""Installing, upgrading and losing the chart's Pods."""

import base64
import json
import subprocess
import urllib.parse
from pathlib import Path

import pytest

from harness.bucket import Bucket
from harness.chart import NAMESPACE, NO_CLOUD_IDENTITY, inline_volume
from harness.daemon import Daemon
from harness.node import ctr, kubectl, output_of
from harness.programs import REPOSITORY, free_ports, kill_process, wait_until
from harness.registry import digest_of
from harness.web import web_server
from support import MIB, objects_in, random_bytes

IDENTITY = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>role</AccessKeyId><SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


def await_etcd(chart):
    wait_until(lambda: not chart.status()["cluster"]["problem"], "etcd", interval=0.5)


def test_the_nodes_form_a_cluster_with_tls_and_least_privilege(chart, tmp_path):
    await_etcd(chart)
    status = chart.status()
    assert [(member["self"], member["up"]) for member in status["cluster"]["members"]] == [(True, True)]
    assert status["endpoint"] == f"https://{chart.address}:9400"

    secret = json.loads(kubectl("get", "secret", "feedline", "--namespace", NAMESPACE, "--output=json"))[
        "data"
    ]
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(secret["ca.crt"]))
    files = {
        "ca": str(tmp_path / "ca.crt"),
        "cert": "/var/lib/feedline/tls.crt",
        "key": "/var/lib/feedline/tls.key",
    }
    with Daemon(
        tmp_path / "second-node",
        NO_CLOUD_IDENTITY
        | {"ETCDCTL_CACERT": files["ca"], "ETCDCTL_CERT": files["cert"], "ETCDCTL_KEY": files["key"]},
        token=base64.b64decode(secret["token"]).decode(),
        cluster="etcds://127.0.0.1:9402",
        listen=f"{chart.address}:{free_ports(1)[0]}",
        lease="2s",
        **{f"tls_{name}": path for name, path in files.items()},
    ) as second:
        second.run("env")
        for member in (chart, second):
            wait_until(
                lambda member=member: (
                    [other["up"] for other in member.status()["cluster"]["members"]] == [True] * 2
                ),
                "both members",
                interval=0.3,
            )
    wait_until(lambda: len(chart.status()["cluster"]["members"]) == 1, "its leaving", interval=0.3)

    for account, right in [
        ("driver", "get secrets"),
        ("controller", "list secrets"),
        ("controller", "create pods/exec"),
    ]:
        verb, resource = right.split()
        resource, _, part = resource.partition("/")
        command = [
            "kubectl",
            "auth",
            "can-i",
            verb,
            resource,
            f"--subresource={part}",
            f"--as=system:serviceaccount:{NAMESPACE}:feedline-{account}",
        ]
        assert subprocess.run(command, capture_output=True, text=True, check=False).stdout == "no\n"


@pytest.mark.usefixtures("node")
def test_the_values_stay_text_and_bad_ones_are_refused():
    command = ["helm", "template", REPOSITORY / "deploy/feedline", "--values=-"]
    values = {
        "environment": {"ODD": 'a: "b"\n$(HOME) }'},
        "settings": {"Cache-Size": 2_000_000_000},
        "etcd": {"url": "etcd://one"},
    }
    rendered = output_of(*command, text=json.dumps(values))
    assert '{name: "ODD", value: "a: \\"b\\"\\n$$(HOME) }"}' in rendered
    assert '{name: "FEEDLINE_CACHE_SIZE", value: "2000000000"}' in rendered
    assert "feedline-etcd" not in rendered
    with pytest.raises(RuntimeError, match="hostPaths"):
        output_of(*command, text=json.dumps({"hostPaths": ["/"]}))


def test_a_reader_outlasts_the_driver_etcd_and_an_upgrade(chart, add_tenant, bucket):
    tenant = add_tenant()
    tenant.add_keys(bucket.environment)
    files = {f"part-{number}": random_bytes(4 * MIB, number) for number in range(3)}
    for name, data in files.items():
        bucket.put(f"data/set/{name}", data)
    volumes = {
        "/set": inline_volume("s3://data/set"),
        "/locked": inline_volume("s3://data/locked", readWrite="true"),
    }
    script = """exec 3</set/part-0
        while ! test -e /go; do cat /set/part-1 >/dev/null; ls /set >/dev/null; sleep .1; done
        sha256sum - /set/part-2 <&3"""
    reader = tenant.start(script, volumes)
    reader.wait_until_running()
    token = kubectl("get", "secret", "feedline", "--namespace", NAMESPACE, "--output=jsonpath={.data}")
    before = chart.status()

    kubectl("label", "nodes", "--all", "topology.kubernetes.io/zone=North-1")
    chart.delete_pod("driver")
    chart.delete_pod("etcd")
    chart.upgrade(environment=NO_CLOUD_IDENTITY | {"UPGRADED": "yes"})
    after = chart.status()
    kubectl("label", "nodes", "--all", "topology.kubernetes.io/zone-")
    assert [member["zone"] for member in after["cluster"]["members"]] == ["north-1"]
    assert (after["supervisor_pid"], after["pid"] != before["pid"]) == (before["supervisor_pid"], True)
    assert (
        kubectl("get", "secret", "feedline", "--namespace", NAMESPACE, "--output=jsonpath={.data}") == token
    )
    await_etcd(chart)
    assert reader.run("set -C; echo held >/locked/exclusive; cat /locked/exclusive") == "held\n"

    reader.run("touch /go")
    assert reader.output().split()[::2] == [
        digest_of(files[name]).removeprefix("sha256:") for name in ("part-0", "part-2")
    ]


def test_unsent_writes_outlive_their_pod_and_are_hidden_from_other_namespaces(chart, add_tenant, bucket):
    tenant, other = add_tenant(), add_tenant()
    for one in (tenant, other):
        one.add_keys(bucket.environment)
    volumes = {"/out": inline_volume("s3://data/out", writeBack="true")}
    bucket.faults(denied="data/out")
    writer = tenant.start("echo precious >/out/result", volumes)
    writer.output()
    tenant.kubectl("delete", "pod", writer.name)
    assert other.start("ls /out", volumes).output() == ""
    assert chart.status()["uploads"]["files"] == 1
    bucket.faults()
    chart.feedline("sync")
    assert objects_in(bucket)["out/result"] == b"precious\n"


def test_tenants_get_only_the_credentials_paths_and_hosts_that_the_values_allow(
    chart, add_tenant, bucket, tmp_path
):
    shared = tmp_path / "shared"
    shared.mkdir()
    (shared / "file").write_text("shared")
    (shared / "way-out").symlink_to("/var/lib/feedline")
    tokens = []

    def sts(request):
        tokens.extend(urllib.parse.parse_qs(request.body.decode())["WebIdentityToken"])
        return 200, {}, IDENTITY.encode()

    trusted, other = add_tenant("trusted"), add_tenant()
    keys = {
        name: bucket.environment[name]
        for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    }
    bucket.faults(keys="local,role")
    with web_server(sts) as url, Bucket(tmp_path / "buckets", host=chart.address) as unnamed:
        chart.upgrade(
            environment=NO_CLOUD_IDENTITY | keys | {"AWS_ENDPOINT_URL_STS": url},
            trustedNamespaces=["trusted"],
            hostPaths=[f"{shared}/"],
            tenantNetwork={},
        )
        with_node_credentials = {"/data": inline_volume("s3://data", None)}
        pods = [
            trusted.start("cat /data/first", with_node_credentials),
            other.start(
                "cat /data/first",
                {"/data": inline_volume("s3://data", None, awsRoleArn="arn:aws:iam::0:role/job")},
            ),
            other.start("cat /data/file", {"/data": inline_volume(f"file://{shared}", None)}),
        ]
        refused = [
            other.start("true", with_node_credentials),
            other.start("true", {"/data": inline_volume(f"file://{shared}/way-out", None)}),
            other.start("true", {"/data": inline_volume(f"{unnamed.endpoint}/data/first", None)}),
        ]
        assert "PermissionDenied" in other.await_warning(refused[0].name)
        assert "node's own files" in other.await_warning(refused[1].name)
        assert "tenantNetwork.allow" in other.await_warning(refused[2].name)
        assert [pod.output() for pod in pods[::2]] == ["first", "shared"]
        assert pods[1].output() == "first"
    review = {
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenReview",
        "spec": {"token": tokens[0], "audiences": ["sts.amazonaws.com"]},
    }
    user = kubectl(
        "create", "--filename=-", "--output=jsonpath={.status.user.username}", text=json.dumps(review)
    )
    assert user == f"system:serviceaccount:{other.name}:default"
    chart.upgrade()


def test_the_controller_lists_the_clusters_public_addresses(chart):
    service_range = {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "ServiceCIDR",
        "metadata": {"name": "public"},
        "spec": {"cidrs": ["11.2.0.0/20"]},
    }
    kubectl("create", "--filename=-", text=json.dumps(service_range))
    try:
        chart.delete_pod("controller")
        command = [
            "get",
            "configmap",
            "feedline-networks",
            "--namespace",
            NAMESPACE,
            "--output=jsonpath={.data.networks}",
        ]
        wait_until(lambda: "11.2.0.0/20" in kubectl(*command).split(), "the range", interval=0.3)
    finally:
        kubectl("delete", "servicecidr", "public", "--wait=false")
        chart.wait()


def test_the_optional_snapshotter_serves_a_containerd(chart, tmp_path):
    chart.upgrade(snapshotter={"enabled": True})
    chart.delete_pod("keeper")
    wait_until(Path("/run/feedline/snapshotter.sock").exists, "the new keeper")
    assert kubectl("get", "runtimeclass", "feedline", "--output=jsonpath={.handler}") == "feedline"
    socket = tmp_path / "containerd.sock"
    (tmp_path / "config.toml").write_text(f"""version = 2
        root = "{tmp_path}/root"
        state = "{tmp_path}/state"
        disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt",
                            "io.containerd.snapshotter.v1.aufs"]
        grpc.address = "{socket}"
        proxy_plugins.feedline = {{type = "snapshot", address = "/run/feedline/snapshotter.sock"}}""")
    containerd = subprocess.Popen(
        ["containerd", "--config", tmp_path / "config.toml"], stderr=subprocess.DEVNULL
    )
    try:
        wait_until(socket.exists, "containerd")
        ctr(
            "--address",
            socket,
            "images",
            "pull",
            "--plain-http",
            "--snapshotter=feedline",
            chart.node.reference("busybox:1"),
        )
    finally:
        kill_process(containerd)
    assert any(Path("/var/lib/feedline/cache/snapshots").glob("*/fs/bin/busybox"))
