"""Drains, upgrades and uninstalls while a volume has writes that are not yet in the bucket."""

import json
import os
import subprocess
from pathlib import Path

from harness.chart import NAMESPACE, inline_volume
from harness.node import kubectl
from harness.programs import kill_process, wait_until
from support import map_existing, objects_in

VOLUMES = {"/out": inline_volume("s3://data/out", writeBack="true")}
CREDENTIAL_FILES = Path("/var/lib/feedline/tenants")


def start(*command):
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def make_old(path):
    os.utime(path, (0, 0))


def await_credential_cleanup():
    """Makes all credential files old, and waits until the driver has removed one that nothing uses."""
    unused = CREDENTIAL_FILES / "unused"
    map_existing(make_old, CREDENTIAL_FILES.iterdir())
    unused.touch()
    make_old(unused)
    wait_until(lambda: not unused.exists(), "the removal of unused credential files", interval=0.3)


def holds_key(key):
    return any(key in text for text in map_existing(Path.read_text, CREDENTIAL_FILES.iterdir()).values())


def test_a_drain_waits_for_the_writes_of_a_finished_pod_and_an_upgrade_does_not(chart, add_tenant, bucket):
    tenant = add_tenant()
    key = json.dumps({"type": "authorized_user", "refresh_token": tenant.name})
    tenant.add_keys(bucket.environment, GOOGLE_CREDENTIALS=key)
    bucket.faults(denied="data/out")
    writer = tenant.start("echo precious >/out/result", VOLUMES)
    writer.output()
    node = tenant.get("pod", writer.name)["spec"]["nodeName"]

    drain = start("kubectl", "drain", node, "--ignore-daemonsets", "--force", "--delete-emptydir-data")
    try:
        assert any("disruption budget" in line for line in drain.stdout)
        assert "s3://data/out" in tenant.await_warning(writer.name)
        (old_driver,) = chart.pods("driver", node)
        kubectl("delete", "pod", "--namespace", NAMESPACE, old_driver["metadata"]["name"], "--timeout=60s")
        await_credential_cleanup()
        assert holds_key(tenant.name)
        assert "UnsentWrites" in kubectl("describe", "node", node)
        assert drain.poll() is None

        bucket.faults()
        chart.feedline("sync")
        assert drain.wait() == 0
    finally:
        kill_process(drain)
        kubectl("uncordon", node)
        chart.wait()
    assert objects_in(bucket)["out/result"] == b"precious\n"
    await_credential_cleanup()
    assert not holds_key(tenant.name)
    assert "drain-blocker" not in chart.kubectl("get", "poddisruptionbudgets")


def test_a_deleted_pod_stays_until_what_it_wrote_at_its_end_is_sent(chart, user, bucket):
    writer = user.start("trap 'echo last >/out/result; exit' TERM; while :; do sleep .1; done", VOLUMES)
    writer.wait_until_running()
    assert len(chart.pods("drain-blocker")) == 1
    bucket.faults(denied="data/out")
    user.kubectl("delete", "pod", writer.name, "--grace-period=30", "--wait=false")
    wait_until(lambda: "feedline unsent" in user.await_warning(writer.name), "the event", interval=0.3)
    assert writer.name in user.kubectl("get", "pods")
    bucket.faults()
    user.kubectl("wait", f"pod/{writer.name}", "--for=delete", "--timeout=90s")
    assert objects_in(bucket)["out/result"] == b"last\n"


def test_a_driver_can_start_no_other_pod(as_driver):
    def is_admitted(name="feedline-drain-blocker-0", **changes):
        spec = {"nodeName": "its-own", "containers": [{"name": "idle", "image": "any"}]} | changes
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        command = [
            "kubectl",
            "create",
            "--namespace",
            NAMESPACE,
            "--dry-run=server",
            "--filename=-",
            *as_driver("its-own"),
        ]
        return (
            subprocess.run(
                command, input=json.dumps(pod), capture_output=True, text=True, check=False
            ).returncode
            == 0
        )

    assert is_admitted()
    assert not is_admitted(name="other")
    assert not is_admitted(nodeName="another")
    assert not is_admitted(serviceAccountName="feedline-controller")


def test_an_uninstall_waits_and_without_its_hook_the_node_still_sends(chart, user, bucket):
    writer = user.start("ls /out; sleep 600", VOLUMES)
    writer.wait_until_running()
    bucket.faults(errors=1)
    writer.run("echo precious >/out/result")
    node = user.get("pod", writer.name)["spec"]["nodeName"]

    def logs_of(component):
        selector = f"--selector=app.kubernetes.io/component={component}"
        return subprocess.getoutput(f"kubectl logs --namespace {NAMESPACE} {selector} --tail=100")

    command = ["helm", "uninstall", "feedline", "--namespace", NAMESPACE]
    uninstall = start(*command)
    try:
        wait_until(
            lambda: uninstall.poll() is not None or node in logs_of("before-uninstall"),
            "the hook",
            interval=0.3,
        )
        assert uninstall.poll() is None
        kill_process(uninstall)

        subprocess.run([*command, "--no-hooks"], check=True)
        for component in ("keeper", "driver"):
            wait_until(
                lambda part=component: "sending what is unsent" in logs_of(part), component, interval=0.3
            )
        bucket.faults()
        wait_until(
            lambda: not chart.pods("keeper") + chart.pods("driver"), "their end", timeout=90, interval=0.3
        )
        assert objects_in(bucket)["out/result"] == b"precious\n"
    finally:
        uninstall.kill()
        writer.delete()
        kubectl("delete", "job", "feedline-before-uninstall", "--namespace", NAMESPACE, "--ignore-not-found")
        chart.install()
