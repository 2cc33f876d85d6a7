"""Pods on different nodes that share data, and the loss of a node."""

import hashlib
import io
import os
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from claims import add_claim
from harness.chart import COMPONENT, NAMESPACE, address_of, decoded, inline_volume
from harness.flight import FlightClient
from harness.node import Pod, kubectl, on_node, output_of, try_evict
from harness.programs import wait_until
from support import MIB, objects_in, random_bytes, require


def test_two_nodes_fetch_a_dataset_once_and_a_later_pod_prefers_them(chart, user, bucket, others):
    chart.await_members()
    files = [random_bytes(2 * MIB, number) for number in range(8)]
    for number, data in enumerate(files):
        bucket.put(f"data/set/{number}", data)
    bucket.counts()
    digest = f"{hashlib.sha256(b''.join(files)).hexdigest()}  -\n"
    labelled = {"/set": inline_volume("s3://data/set", label="Set", preload="wait")}
    readers = [
        user.start("cat /set/* | sha256sum", volumes, **on_node(node))
        for node, volumes in zip(others, ({"/set": inline_volume("s3://data/set")}, labelled), strict=True)
    ]
    assert [reader.output() for reader in readers] == [digest] * 2
    assert bucket.counts().bytes == 16 * MIB

    label = f"data.feedline.io/{user.name}.set"
    wait_until(
        lambda: kubectl("get", "nodes", f"--selector={label}=16", "--output=name"), "the label", interval=0.3
    )
    term = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": label, "operator": "Gt", "values": ["7"]}]},
    }
    prefers = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    later = user.start("true", labelled, affinity=prefers, tolerations=on_node("")["tolerations"])
    later.output()
    assert user.get("pod", later.name)["spec"]["nodeName"] == others[1]


def test_pods_on_two_nodes_count_in_a_shared_claim_under_a_lock(chart, user, bucket, others, flock_image):
    chart.await_members()
    volumes = add_claim(user, "s3://data/claims")
    script = """touch /data/$(hostname); until test $(ls /data | grep -c pod-) = 2; do sleep .1; done
        for turn in $(seq 20); do
          flock /data/lock sh -c 'count=$(cat /data/count 2>/dev/null); echo $((count + 1)) >/data/count'
        done"""
    pods = [Pod(flock_image, script, volumes, user.name, **on_node(node)) for node in others]
    assert [pod.output() for pod in pods] == ["", ""]
    assert [data for key, data in objects_in(bucket).items() if key.endswith("/count")] == [b"40\n"]


def test_a_lock_outlasts_the_eviction_of_each_of_etcds_pods(chart, user, others, flock_image):
    chart.await_members()
    volumes = {"/data": inline_volume("s3://data/locked", readWrite="true")}
    script = """exec 3>/data/lock; flock 3; touch /held
        until test -e /end; do sleep .1; done; echo kept >/data/result"""
    holder, rival = (
        Pod(flock_image, command, volumes, user.name, **on_node(node))
        for command, node in zip((script, "sleep 600"), others, strict=True)
    )
    holder.wait_until_running()
    holder.run("until test -e /held; do sleep .1; done")
    first = [pod["metadata"]["name"] for pod in chart.pods("etcd-member")]
    assert try_evict(NAMESPACE, first[0])
    assert not try_evict(NAMESPACE, first[1])
    for name in first[1:]:
        wait_until(
            lambda name=name: try_evict(NAMESPACE, name), "the disruption budget", timeout=90, interval=0.5
        )
    chart.kubectl("wait", "--for=delete", "--timeout=90s", *(f"pod/{name}" for name in first))
    assert rival.run("flock --nonblock /data/lock true || echo $?") == "1\n"
    holder.run("touch /end")
    assert holder.output() == ""
    assert rival.run("flock /data/lock cat /data/result") == "kept\n"
    chart.wait()


def test_etcd_is_founded_again_after_all_of_its_pods_are_lost(chart, user, bucket, others, flock_image):
    bucket.put("data/locked/lock", b"")
    volumes = {"/data": inline_volume("s3://data/locked", readWrite="true")}
    holder, rival = (Pod(flock_image, "sleep 600", volumes, user.name, **on_node(node)) for node in others)
    chart.kubectl("delete", "pods", f"--selector={COMPONENT}=etcd-member", "--force")
    chart.wait()
    chart.await_members()
    for pod in (holder, rival):
        pod.wait_until_running()
    holder.run("flock /data/lock sh -c 'touch /held; sleep 600' >/dev/null 2>&1 &")
    holder.run("until test -e /held; do sleep .1; done")
    assert rival.run("flock --nonblock /data/lock true || echo $?") == "1\n"


def test_a_tables_reader_outlasts_a_dead_node(chart, user, bucket, others, monkeypatch):
    require("FEEDLINE_NODE_POWER" in os.environ, "FEEDLINE_NODE_POWER, to kill a node")
    from feedline.torch import TableDataset

    chart.await_members()
    rows = 12_000_000
    for part in range(12):
        file = io.BytesIO()
        pq.write_table(pa.table({"id": range(part * rows // 12, (part + 1) * rows // 12)}), file)
        bucket.put(f"data/table/{part:02}.parquet", file.getvalue())
    spec = {"source": "s3://data/table", "secretName": "keys"}
    user.apply(
        {"apiVersion": "feedline.io/v1alpha1", "kind": "CachedTable", "metadata": {"name": "t"}, "spec": spec}
    )
    user.kubectl("wait", "cachedtable/t", "--for=condition=Ready", "--timeout=60s")
    variables = decoded(user.get("secret", "t-flight"))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    endpoints = FlightClient.with_variables(variables).info(variables["FEEDLINE_TABLE"]).endpoints
    victim = next(
        node for node in others if address_of(node) in str([one.locations for one in endpoints[1:]])
    )

    def reader():
        return (
            batch["id"]
            for batch in TableDataset(variables["FEEDLINE_TABLE"], batch_size=100_000, shuffle=False)
        )

    power = shlex.split(os.environ["FEEDLINE_NODE_POWER"])
    early = reader()
    read = [next(early)]
    output_of(*power, "kill", victim)
    try:
        for batches in ([*read, *early], list(reader())):
            assert torch.equal(torch.cat(batches), torch.arange(rows))
    finally:
        output_of(*power, "start", victim)
    chart.await_members()
