"""A pool beside a real Kueue."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from harness.node import kubectl, try_evict
from harness.programs import free_ports, is_listening, kill_process, wait_until

pytestmark = pytest.mark.skipif(
    "FEEDLINE_KUEUE" not in os.environ, reason="FEEDLINE_KUEUE names no built checkout"
)

VERSION = "kueue.x-k8s.io/v1beta2"


def apply(*objects):
    kubectl(
        "apply",
        "--server-side",
        "--filename=-",
        text=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}),
    )


def webhooks_of(checkout, url, certificate):
    """Kueue's webhooks for Jobs, Pods and Workloads, at a URL outside the cluster."""
    configurations = list(
        yaml.safe_load_all((checkout / "config/components/webhook/manifests.yaml").read_text())
    )
    for configuration in configurations:
        configuration["webhooks"] = [
            hook
            | {
                "clientConfig": {
                    "url": url + hook["clientConfig"]["service"]["path"],
                    "caBundle": certificate,
                }
            }
            for hook in configuration["webhooks"]
            if hook["name"][1:] in ("job.kb.io", "pod.kb.io", "workload.kb.io")
        ]
    return configurations


@pytest.fixture
def kueue(chart, tmp_path):
    checkout, (port,) = Path(os.environ["FEEDLINE_KUEUE"]), free_ports(1)
    key = ["-newkey", "rsa:2048", "-noenc", "-keyout", tmp_path / "tls.key", "-out", tmp_path / "tls.crt"]
    subprocess.run(
        ["openssl", "req", "-x509", *key, "-subj=/CN=kueue", "-addext", f"subjectAltName=IP:{chart.address}"],
        check=True,
        capture_output=True,
    )
    config = {
        "apiVersion": f"config.{VERSION}",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"port": port, "certDir": str(tmp_path)},
        "leaderElection": {"leaderElect": False},
        "internalCertManagement": {"enable": False},
        "integrations": {"frameworks": ["batch/job", "pod"]},
    }
    (tmp_path / "kueue.json").write_text(json.dumps(config))
    kubectl("apply", "--server-side", f"--filename={checkout}/config/components/crd/bases")
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    command = [
        checkout / "bin/manager",
        f"--config={tmp_path}/kueue.json",
        "--feature-gates=VisibilityOnDemand=false",
    ]
    # It reads the certificate of its metrics from a fixed place.
    script = """mount -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics &&
        ln -s "$0" /etc/kueue/metrics/certs && exec "$@" """
    with (tmp_path / "kueue.log").open("w") as log:
        manager = subprocess.Popen(["unshare", "--mount", "sh", "-c", script, tmp_path, *command], stderr=log)
    webhooks = webhooks_of(
        checkout,
        f"https://{chart.address}:{port}",
        base64.b64encode((tmp_path / "tls.crt").read_bytes()).decode(),
    )
    try:
        wait_until(lambda: is_listening(port), "Kueue")
        apply(*webhooks)
        yield
    finally:
        for one in webhooks:
            kubectl("delete", one["kind"], one["metadata"]["name"], "--ignore-not-found")
        kill_process(manager)


@pytest.mark.usefixtures("kueue")
def test_jobs_keep_the_pools_order_and_maximum_within_kueues_quota(user, gpus):
    gpus(4)
    quota = {
        "coveredResources": ["nvidia.com/gpu", "cpu", "memory"],
        "flavors": [
            {
                "name": "any",
                "resources": [
                    {"name": name, "nominalQuota": amount}
                    for name, amount in (("nvidia.com/gpu", 2), ("cpu", 9), ("memory", "9Gi"))
                ],
            }
        ],
    }
    apply(
        {"apiVersion": VERSION, "kind": "ResourceFlavor", "metadata": {"name": "any"}},
        {
            "apiVersion": VERSION,
            "kind": "ClusterQueue",
            "metadata": {"name": "all"},
            "spec": {"namespaceSelector": {}, "resourceGroups": [quota]},
        },
        {
            "apiVersion": VERSION,
            "kind": "LocalQueue",
            "metadata": {"name": "default", "namespace": user.name},
            "spec": {"clusterQueue": "all"},
        },
    )
    user.pool("create", "p", "--min=1", "--max=1", "--gpus=1", "--queue=default")
    user.await_pool("p", warm=1)

    def await_jobs(*states):
        def current():
            return [job["state"] for job in json.loads(user.pool("show", "p", "--json"))["jobs"]]

        wait_until(lambda: current() == list(states), str(states), timeout=90, interval=0.3)

    def running_pod(job, other_than=""):
        def found():
            pods = user.pods(f"job-name={job}")
            return {pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"} - {
                other_than
            }

        wait_until(found, f"a Pod of {job}", timeout=90, interval=0.3)
        return found().pop()

    script = "trap 'exit 1' TERM; until test -e /end; do sleep .1; done"
    for name in ("first", "second"):
        user.pool("submit", "p", f"--name={name}", "--image", user.busybox, "--", "sh", "-c", script)
    evicted = running_pod("first")
    assert try_evict(user.name, evicted)
    restarted = running_pod("first", evicted)
    await_jobs("running", "queued")
    assert not user.pods("job-name=second")
    user.kubectl("exec", restarted, "--", "touch", "/end")
    user.kubectl("exec", running_pod("second"), "--", "touch", "/end")
    await_jobs("succeeded", "succeeded")

    user.pool("update", "p", "--min=3", "--max=3")
    user.await_pool("p", warm=2, ready=False)
    wait_until(
        lambda: "SchedulingGated" in user.kubectl("get", "pods"), "the slot beyond the quota", interval=0.3
    )
    user.pool("delete", "p")
    wait_until(lambda: not user.get("pods")["items"], "the pool's end", interval=0.3)
