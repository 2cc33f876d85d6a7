"""The rights of the chart's Pods, and what its values let tenants reach."""

import json
import subprocess
import urllib.parse

from harness.bucket import Bucket
from harness.chart import NAMESPACE, NO_CLOUD_IDENTITY, inline_volume
from harness.node import kubectl
from harness.programs import wait_until
from harness.web import web_server
from support import objects_in

IDENTITY = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>role</AccessKeyId><SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


def test_the_nodes_form_a_cluster_with_tls_and_least_privilege(chart):
    chart.await_members()
    assert chart.status()["endpoint"] == f"https://{chart.address}:9400"
    assert len({pod["spec"]["nodeName"] for pod in chart.pods("etcd-member")}) == 1 + len(chart.node.others)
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
            tenantNetwork=None,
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


def test_a_driver_changes_only_its_own_labels_on_its_own_node(chart, as_driver):
    node = chart.node.name

    def is_admitted(of_node, *change):
        command = ["kubectl", *as_driver(of_node), "--dry-run=server", change[0], "node", node, *change[1:]]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    assert is_admitted(node, "label", "data.feedline.io/team.set=1")
    assert not is_admitted("another", "label", "data.feedline.io/team.set=1")
    for change in (
        ("label", "warm.feedline.io/pool=true"),
        ("label", "kubernetes.io/os-"),
        ("annotate", "note=any"),
        ("taint", "key:NoExecute"),
    ):
        assert not is_admitted(node, *change), change
