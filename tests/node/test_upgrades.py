"""Replacing the chart's Pods and its Secret under readers and writers, and uninstalling it."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

import pytest
import yaml

from harness.chart import NO_CLOUD_IDENTITY, helm, inline_volume, merged
from harness.node import Pod, kubectl, on_node
from harness.programs import wait_until
from support import MIB, objects_in, random_bytes

# Each turn reads a file for the first time, reads one that has been open all along, and counts under a lock.
WORK = """exec 3</set/open; turn=0; touch /started
    until test -e /end; do
      test "$(cat /set/$((turn % FILES)) | wc -c)" = 65536
      dd bs=1024 count=1 <&3 >>/read 2>/dev/null
      flock /out/lock sh -ec 'count=$(cat /out/count); echo $((count + 1)) >/out/count'
      echo $turn >/later/$(hostname)-$turn
      turn=$((turn + 1)); sleep .3
    done
    echo $turn $(cat /read - <&3 | sha256sum)"""
FILES = 200


@contextlib.contextmanager
def readers_and_writers(chart, user, bucket, image, nodes):
    """Runs a Pod on each node, and afterwards checks that none saw an error and that nothing was lost."""
    chart.await_members()
    open_file = random_bytes(8 * MIB)
    bucket.put("data/set/open", open_file)
    bucket.put("data/out/count", b"0")
    for number in range(FILES):
        bucket.put(f"data/set/{number}", random_bytes(65536, number))
    volumes = {
        "/set": inline_volume("s3://data/set"),
        "/out": inline_volume("s3://data/out", readWrite="true"),
        "/later": inline_volume("s3://data/later", writeBack="true"),
    }
    pods = [Pod(image, f"FILES={FILES}; {WORK}", volumes, user.name, **on_node(node)) for node in nodes]
    for pod in pods:
        pod.wait_until_running()
    yield
    turns = {}
    for pod in pods:
        with contextlib.suppress(RuntimeError):  # The log of a Pod that has failed says why.
            pod.run("touch /end")
    for pod in pods:
        count, _, rest = pod.output().partition(" ")
        assert rest == f"{hashlib.sha256(open_file).hexdigest()} -\n", f"{count} {rest}"
        turns[pod.name] = int(count)
    user.kubectl("delete", "pods", "--all", "--timeout=90s")
    for node in nodes:
        chart.feedline("sync", node=node)
    objects = objects_in(bucket)
    assert int(objects["out/count"]) == sum(turns.values())
    assert {key: data for key, data in objects.items() if key.startswith("later/")} == {
        f"later/{name}-{turn}": b"%d\n" % turn for name, count in turns.items() for turn in range(count)
    }


def uids_of_pods(chart):
    return {
        pod["metadata"]["uid"]
        for part in ("keeper", "driver", "controller", "etcd-member")
        for pod in chart.pods(part)
    }


def test_a_rolling_upgrade_of_every_pod_costs_no_error(chart, user, bucket, others, flock_image):
    before, secret = uids_of_pods(chart), chart.secret()
    kubectl("label", "nodes", "--all", "topology.kubernetes.io/zone=North-1")
    try:
        with readers_and_writers(chart, user, bucket, flock_image, others):
            chart.upgrade(
                image=chart.push_image("next"), nodesUpgradedAtOnce=1, settings={"cache-size": "6GiB"}
            )
            wait_until(lambda: not before & uids_of_pods(chart), "the old Pods' end", interval=0.3)
            status = chart.status(others[0])
    finally:
        kubectl("label", "nodes", "--all", "topology.kubernetes.io/zone-")
    assert status["cache"]["capacity_bytes"] == 6 * 1024 * MIB
    assert {member["zone"] for member in status["cluster"]["members"]} == {"north-1"}
    assert chart.secret() == secret
    chart.values["image"]["tag"] = "next"


def test_a_rotation_of_the_token_and_the_authority_costs_no_error(chart, user, bucket, others, flock_image):
    before = chart.secret()
    rotate = ("exec", "deployment/feedline-controller", "--", "feedline-kubernetes", "rotate")
    with readers_and_writers(chart, user, bucket, flock_image, others):
        with pytest.raises(RuntimeError, match="`rotate begin` first"):
            chart.kubectl(*rotate, "finish")
        chart.kubectl(*rotate, "begin")
        assert chart.secret()["other-token"] == before["token"]
        chart.kubectl(*rotate, "finish")
    after = chart.secret()
    assert after.keys() == before.keys()
    assert not any(before[key].strip() in after[key] for key in ("token", "ca.crt", "ca.key"))
    chart.await_members()


@pytest.mark.skipif(
    "FEEDLINE_RELEASE" not in os.environ, reason="FEEDLINE_RELEASE names no packaged checkout"
)
def test_an_install_of_the_last_release_upgrades_in_place(chart, user, bucket, others, flock_image):
    release = Path(os.environ["FEEDLINE_RELEASE"])
    chart.uninstall()
    wait_until(lambda: "Running" not in chart.kubectl("get", "pods"), "the Pods' end", interval=0.3)
    for node in (chart.node.name, *chart.node.others):
        state = {"/state": {"hostPath": {"path": "/var/lib/feedline"}}}
        user.start("rm -rf /state/*", state, **on_node(node)).output()
    # The release lacks the quota that the lab demands, as GKE does.
    objects = yaml.safe_load_all(helm("template", "--show-only=templates/priorities.yaml", values={}))
    quota = next(one for one in objects if one["kind"] == "ResourceQuota")
    chart.kubectl("apply", "--filename=-", text=json.dumps(quota | {"metadata": {"name": "for-the-release"}}))
    image = chart.push_image("release", release)
    values = {"image": image, "environment": NO_CLOUD_IDENTITY, "settings": {"cache-size": "8GB"}}
    helm("install", values=values, checkout=release)
    chart.kubectl("rollout", "status", "daemonset/feedline-driver", "--timeout=100s")
    secret = chart.secret()
    with readers_and_writers(chart, user, bucket, flock_image, others[:1]):
        for _ in range(2):
            helm("upgrade", values=merged(chart.values, {"nodesUpgradedAtOnce": 1}))
            chart.wait()
    assert chart.secret() == secret
    chart.await_members()


def test_an_uninstall_leaves_no_slot_no_pod_and_no_credential(chart, user, bucket, gpus):
    gpus(1)
    user.pool("create", "p", "--min=1", "--max=1", "--gpus=1", "--source=s3://data", "--secret=keys")
    user.await_pool("p", warm=1)
    chart.feedline("env")
    secrets = [chart.secret()["token"], user.name * 2, "PRIVATE KEY"]
    user.add_keys(bucket.environment, "secret", AWS_SECRET_ACCESS_KEY=user.name * 2)
    writer = user.start(
        "echo sent >/out/file", {"/out": inline_volume("s3://data/out", "secret", writeBack="true")}
    )
    writer.output()
    chart.uninstall()
    try:
        assert not user.pods("feedline.io/pool")
        wait_until(
            lambda: not chart.kubectl("get", "pods,secrets", "--output=name"),
            "the Pods' end",
            timeout=90,
            interval=0.3,
        )
        user.kubectl("delete", "pods", "--all", "--timeout=60s")
        assert "feedline.io/" not in kubectl("get", "nodes", "--output=jsonpath={..metadata.labels}")
        files = [path for path in Path("/var/lib/feedline").rglob("*") if path.is_file()]
        assert [path for path in files if any(one.encode() in path.read_bytes() for one in secrets)] == []
    finally:
        chart.install()
    user.await_pool("p", warm=1)
