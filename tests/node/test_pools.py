"""Warm pools, on a node with GPUs that exist only in its status."""

import itertools
import json
import re
import time

import pytest

from harness.chart import NAMESPACE
from harness.node import OTHER_NODE, ctr, kubectl, try_evict
from harness.programs import wait_until
from harness.registry import layer_of, tar_entry
from support import error_line

GPU = {"limits": {"nvidia.com/gpu": 1}}


def slots_of(tenant):
    return {slot["metadata"]["name"] for slot in tenant.pods("feedline.io/shape")}


def states(tenant, pool):
    return {job["name"]: job["state"] for job in json.loads(tenant.pool("show", pool, "--json"))["jobs"]}


def await_states(tenant, pool, **expected):
    wait_until(lambda: expected.items() <= states(tenant, pool).items(), str(expected), interval=0.3)


def count_of_pod_lists():
    """How often any client has listed the Pods of all namespaces."""
    series = re.findall(
        r'^apiserver_request_total{.*resource="pods",scope="cluster".*verb="LIST".*} (\d+)',
        kubectl("get", "--raw=/metrics"),
        re.MULTILINE,
    )
    return sum(map(int, series))


def submit_waiting(tenant, pool, name, pods=1):
    tenant.pool(
        "submit",
        pool,
        "--name",
        name,
        "--pods",
        str(pods),
        "--image",
        tenant.busybox,
        "--",
        "sh",
        "-c",
        "trap exit TERM; until test -e /end; do sleep .1; done",
    )


def finish(tenant, job):
    for pod in tenant.pods(f"job-name={job}"):
        tenant.kubectl("wait", f"pod/{pod['metadata']['name']}", "--for=condition=Ready")
        tenant.kubectl("exec", pod["metadata"]["name"], "--", "touch", "/end")


def test_a_job_finds_its_image_and_data_preloaded_and_its_arguments_unchanged(
    chart, add_tenant, bucket, gpus
):
    gpus(4)
    tenant = add_tenant()
    tenant.add_keys(bucket.environment)
    registry, image = chart.node.registry, chart.node.reference(f"{tenant.name}:1")
    registry.push(
        f"{tenant.name}:1",
        [*registry.layers_of("busybox:1"), layer_of(tar_entry("name", tenant.name.encode()))],
    )
    registry.push(f"{tenant.name}:bare", [layer_of(tar_entry("nothing-to-run"))])
    bare = chart.node.reference(f"{tenant.name}:bare")
    tenant.pool(
        "create",
        " Fast/",
        "--min=2",
        "--max=2",
        "--gpus=1",
        "--image",
        image,
        "--image",
        bare,
        "--source=S3://data/",
        "--secret=keys",
    )
    tenant.await_pool("fast", ready=True, warm=2)
    assert bucket.counts().gets == 1

    words = ["$(HOME)", "$$", "[a,b]", 'it\'s "x"\n: y', "--", ""]
    script = 'cat /data/data/first; printf "<%s>" "$@" "$ODD"; echo " $RANK/$WORLD_SIZE"'
    log = tenant.pool(
        "submit",
        "fast",
        "--image",
        image,
        "--pods=2",
        "--env=ODD=$(RANK),=",
        "--follow",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        *words,
    )
    assert all(f": y><--><><$(RANK),=> {rank}/2" in log for rank in range(2))
    assert log.count('first<$(HOME)><$$><[a,b]><it\'s "x"\n') == 2
    assert sorted(tenant.pool("logs", "fast").splitlines()) == sorted(log.splitlines())
    assert bucket.counts().gets == 0
    assert "Pulling" not in [
        event["reason"]
        for event in tenant.get("events")["items"]
        if "-slot-" not in event["involvedObject"]["name"]
    ]

    failed = tenant.try_pool(
        "submit", "fast", "--name=bad", "--image", image, "-f", "--", "sh", "-c", "echo oh; exit 3"
    )
    assert (failed.returncode, failed.stdout, "bad has failed" in failed.stderr) == (1, "oh\n", True)
    assert tenant.pool("logs", "bad") == tenant.pool("logs", "fast", "bad") == "oh\n"
    tenant.await_pool("fast", idle=2, used=0)
    before = slots_of(tenant)
    tenant.pool("reboot", "fast")
    wait_until(lambda: len(slots_of(tenant) - before) == 2, "new slots", interval=0.3)
    assert [pool["name"] for pool in json.loads(tenant.pool("list", "--json"))] == ["fast"]
    tenant.pool("delete", "fast")
    wait_until(lambda: not tenant.get("pods,jobs,services")["items"], "the pool's end", interval=0.3)


def test_the_minimum_is_held_and_jobs_start_in_order_and_whole(tenant, gpus):
    gpus(2)
    early = tenant.start("sleep 600", resources=GPU)
    early.wait_until_running()
    lists = count_of_pod_lists()
    tenant.pool("create", "p", "--min=2", "--max=3", "--gpus=1")
    tenant.await_pool("p", idle=2)
    assert early.name not in tenant.kubectl("get", "pods")
    ordinary = tenant.start("sleep 600", resources=GPU)
    assert "Insufficient nvidia.com/gpu" in tenant.await_warning(ordinary.name)
    ordinary.delete()

    for name, pods in (("first", 1), ("large", 3), ("small", 1)):
        submit_waiting(tenant, "p", name, pods)
    tenant.await_pool("p", used=1, idle=1, queued=2)
    assert states(tenant, "p") == {"first": "running", "large": "queued", "small": "queued"}
    assert "unfinished" in error_line(tenant.try_pool("delete", "p"))
    tenant.kubectl("wait", "job/first", "--for=jsonpath={.status.ready}=1")
    ordinary = tenant.start("sleep 600", resources=GPU)
    finish(tenant, "first")
    # The unschedulable slot Pod is what an autoscaler acts on. The pool reports it once the other slots are
    # warm.
    wait_until(
        lambda: (
            "waits for a node" in tenant.await_pool("p", used=0, idle=2, queued=2, ready=False)["problem"]
        ),
        "a slot with no node",
        interval=0.3,
    )
    assert not tenant.pods("job-name=large")
    assert ordinary.name not in tenant.kubectl("get", "pods", "--field-selector=status.phase=Running")

    ordinary.delete()
    gpus(3)
    await_states(tenant, "p", large="running", small="queued")
    wait_until(lambda: len(tenant.pods("job-name=large")) == 3, "its Pods", interval=0.3)
    finish(tenant, "large")
    await_states(tenant, "p", large="succeeded", small="running")
    tenant.pool("update", "p", "--min=1")
    tenant.await_pool("p", used=1, idle=0, min=1, max=3)
    assert not slots_of(tenant)
    assert count_of_pod_lists() == lists > 0


def test_no_job_is_lost_or_run_twice_when_the_controller_is_killed(chart, tenant, minio, gpus):
    gpus(4)
    minio.fill("runs-once", {"other": b""})
    source = {
        "source": "s3://runs-once",
        "mountPath": "/runs",
        "secretName": "keys",
        "attributes": {"readWrite": "true"},
    }
    spec = {"min": 1, "max": 3, "resources": {"nvidia.com/gpu": 1}, "sources": [source]}
    tenant.apply(
        {"apiVersion": "feedline.io/v1alpha1", "kind": "WarmPool", "metadata": {"name": "p"}, "spec": spec}
    )
    sizes = {f"job-{number}": 1 + number % 2 for number in range(5)}
    for name, pods in sizes.items():
        tenant.pool(
            "submit",
            "p",
            f"--name={name}",
            f"--pods={pods}",
            "--image",
            tenant.busybox,
            "--",
            "sh",
            "-c",
            f"mktemp /runs/{name}.$RANK.XXXXXX",
        )
    pauses = itertools.cycle([0, 0.3, 1])
    while any(state == "queued" for state in states(tenant, "p").values()):
        chart.wait()
        time.sleep(next(pauses))
        running = kubectl(
            "--namespace",
            NAMESPACE,
            "get",
            "pods",
            "--selector=app.kubernetes.io/component=controller",
            "--output=jsonpath={..containerStatuses[0].containerID}",
        )
        ctr("tasks", "kill", "--signal=KILL", running.removeprefix("containerd://"))
        chart.delete_pod("controller")
    await_states(tenant, "p", **dict.fromkeys(sizes, "succeeded"))
    runs = sorted(key.rpartition(".")[0] for key in minio.objects("runs-once") if key.startswith("job-"))
    assert runs == [f"{name}.{rank}" for name, pods in sizes.items() for rank in range(pods)]
    chart.wait()


def test_a_job_on_two_nodes_is_restarted_whole_after_an_eviction_and_keeps_its_log(chart, user, others, gpus):
    gpus(0)
    for node in others:
        gpus(1, node)
    user.pool(
        "create",
        "p",
        "--min=2",
        "--max=2",
        "--gpus=1",
        f"--toleration={OTHER_NODE['key']}",
        "--source=/data=s3://data",
        "--secret=keys",
    )
    user.await_pool("p", warm=2)
    script = """trap 'echo stopped $RANK; exit 1' TERM
        if test $RANK = 0; then echo from-0 | nc -l -p $MASTER_PORT
        else until echo from-1 | nc $MASTER_ADDR $MASTER_PORT 2>/dev/null; do sleep .2; done; fi
        touch /met; until test -e /end; do sleep .1; done; echo failing $RANK; exit 3"""
    user.pool("submit", "p", "--name=job", "--pods=2", "--image", user.busybox, "--", "sh", "-c", script)

    def await_ranks(earlier):
        def running():
            pods = [pod for pod in user.pods("job-name=job") if pod["status"]["phase"] == "Running"]
            return [pod for pod in pods if pod["metadata"]["name"] not in earlier]

        wait_until(lambda: len(running()) == 2, "both ranks", timeout=90, interval=0.3)
        assert {pod["spec"]["nodeName"] for pod in running()} == set(others)
        assert all(
            pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true" for pod in running()
        )
        names = [pod["metadata"]["name"] for pod in running()]
        for name in names:
            user.kubectl("exec", name, "--", "sh", "-c", "until test -e /met; do sleep .1; done")
        return names

    first = await_ranks([])
    assert try_evict(user.name, first[1])
    second = await_ranks(first)
    assert states(user, "p") == {"job": "running"}
    user.kubectl("exec", second[0], "--", "touch", "/end")
    await_states(user, "p", job="failed")
    wait_until(lambda: user.pool("logs", "job").count("stopped") == 3, "the saved logs", interval=0.3)
    user.kubectl("delete", "pods", "--selector=job-name=job")
    lines = [line.partition("] ")[2] for line in user.pool("logs", "job").splitlines()]
    assert sorted(lines) == ["failing 0", *["from-0"] * 2, *["from-1"] * 2, "stopped 0", *["stopped 1"] * 2]
    for node in others:
        gpus(0, node)


def test_a_slot_is_warm_only_while_its_data_is_on_its_node(chart, user, bucket):
    user.pool("create", "p", "--min=1", "--max=1", "--cpu=10m", "--source=s3://data", "--secret=keys")
    user.await_pool("p", idle=1, warm=1)
    chart.daemon(bucket.environment).run("evict", "s3://data")
    user.await_pool("p", idle=1, warm=0)
    user.pool("reboot", "p")
    user.await_pool("p", idle=1, warm=1)


def test_bad_pools_and_jobs_are_refused_with_their_cause(tenant):
    assert "min is above max" in tenant.try_pool("create", "p", "--min=3", "--max=2").stderr
    assert "spec.resources.cpu" in tenant.try_pool("create", "p", "--min=0", "--max=2", "--cpu=lots").stderr
    assert "no name for a pool" in error_line(tenant.try_pool("create", "--min=0", "--max=1", "a_b"), 2)
    assert "there is no pool p" in error_line(tenant.try_pool("submit", "p", "--image=x"))
    for kind, spec, cause in [
        ("WarmPool", {"min": 0}, "required field"),
        (
            "WarmPool",
            {"min": 0, "max": 1, "sources": [{"source": "bucket", "mountPath": "/data"}]},
            r"sources\[0\].source",
        ),
        ("WarmPool", {"min": 0, "max": 1, "gpus": 1}, "unknown field"),
        ("CachedTable", {"source": "lake.chats"}, "source is an address"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            tenant.apply(
                {
                    "apiVersion": "feedline.io/v1alpha1",
                    "kind": kind,
                    "metadata": {"name": "bad"},
                    "spec": spec,
                }
            )

    tenant.pool(
        "create",
        "p",
        "--min=0",
        "--max=2",
        "--cpu=10m",
        "--node-selector=kind=missing",
        "--source=s3://missing",
    )
    assert "needs 3 slots" in error_line(tenant.try_pool("submit", "p", "--image=x", "--pods=3"))
    submit_waiting(tenant, "p", "pair", 2)
    assert "is queued" in error_line(tenant.try_pool("logs", "pair"))
    tenant.pool("update", "p", "--max=1")
    assert "has at most 1" in tenant.await_warning("pair")
    assert states(tenant, "p") == {"pair": "refused"}
    tenant.pool("update", "p", "--max=2")
    await_states(tenant, "p", pair="queued")
    tenant.pool("delete", "p", "--force")
