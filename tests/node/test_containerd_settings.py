"""The settings in deploy/containerd, as the lab's nodes have them."""

import json

from harness.daemon import Daemon
from harness.node import Pod, kubectl, on_node
from harness.programs import wait_until
from harness.registry import digest_of, layer_of, tar_entry

RUNTIME = {"runtimeClassName": "feedline", "annotations": {"io.containerd.cri.runtime-handler": "feedline"}}


def test_the_kubelet_can_measure_its_image_file_system(node):
    def capacity(name):
        summary = json.loads(kubectl("get", f"--raw=/api/v1/nodes/{name}/proxy/stats/summary"))
        return summary["node"]["runtime"]["imageFs"]["capacityBytes"]

    assert all(capacity(name) > 0 for name in (node.name, *node.others))
    assert "invalid capacity" not in kubectl("get", "events", "--field-selector=reason=ImageGCFailed")


def test_the_charts_snapshotter_starts_pods_and_pools_from_a_preloaded_image(
    chart, user, bucket, others, tmp_path
):
    registry, image = chart.node.registry, chart.node.reference(f"{user.name}:1")
    layer = layer_of(tar_entry("name", user.name.encode()))
    registry.push(f"{user.name}:1", [*registry.layers_of("busybox:1"), layer])
    with Daemon(tmp_path / "home", bucket.environment) as builder:
        builder.run("image", "preload", image, "--store", "s3://data/images")
    keys = {
        name: value
        for name, value in bucket.environment.items()
        if name.endswith(("_URL", "_KEY", "_KEY_ID"))
    }
    chart.upgrade(snapshotter={"enabled": True}, settings={"store": "s3://data/images"}, environment=keys)

    def has_downloaded(node):
        blobs = {
            "/blobs": {
                "hostPath": {"path": "/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256"}
            }
        }
        return (
            digest_of(layer.blob).removeprefix("sha256:")
            in user.start("ls /blobs", blobs, **on_node(node)).output()
        )

    first, second = others
    user.pool(
        "create",
        "p",
        "--min=1",
        "--max=1",
        "--cpu=10m",
        "--image",
        image,
        "--runtime-class=feedline",
        f"--node-selector=kubernetes.io/hostname={first}",
        "--toleration=feedline.test/other-node",
    )
    assert user.pool("submit", "p", "--image", image, "--follow", "--", "cat", "/name") == user.name
    assert Pod(image, "cat /name", None, user.name, **RUNTIME, **on_node(second)).output() == user.name
    assert not any(map(has_downloaded, others))

    # Each runtime can also start an image that the node has pulled for the other.
    pods = [
        Pod(image, "cat /name", None, user.name, imagePullPolicy="Always", **on_node(node)) for node in others
    ]
    pods += [user.start(f"printf {user.name}", **RUNTIME, **on_node(node)) for node in others]
    assert [pod.output() for pod in pods] == [user.name] * 4
    user.kubectl("delete", "warmpools,pods", "--all", "--now")
    wait_until(lambda: not user.get("pods")["items"], "the Pods' end", interval=0.3)
