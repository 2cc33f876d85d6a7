"""The Kubernetes node on which this process runs, whose containerd has Feedline as its snapshotter.

`./dev lab` starts one, and CONTRIBUTING.md says how to use another cluster.
"""

import json
import os
import socket
import subprocess
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

from harness.daemon import Daemon
from harness.programs import isolated_environment, wait_until
from harness.registry import Json, Registry

VARIABLES = ("FEEDLINE_NODE_HOME", "FEEDLINE_NODE_REGISTRY", "FEEDLINE_NODE_SNAPSHOTTER")
OTHER_NODE = {"key": "feedline.test/other-node", "operator": "Exists"}  # Tolerates the other nodes' taint.
NODE_REQUIREMENTS = f"a Kubernetes node, and the variables {', '.join(VARIABLES)}"


def is_node() -> bool:
    return all(name in os.environ for name in VARIABLES)


def output_of(*command: str | Path, text: str | None = None) -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"{command} exits with {done.returncode}: {done.stderr}")
    return done.stdout


def kubectl(*arguments: str, text: str | None = None) -> str:
    return output_of("kubectl", *arguments, text=text)


def ctr(*arguments: str | Path, namespace: str = "k8s.io") -> str:
    return output_of("ctr", "--namespace", namespace, *arguments)


def try_evict(namespace: str, pod: str) -> bool:
    """Returns False if a disruption budget refuses."""
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
    try:
        kubectl(
            "create",
            f"--raw=/api/v1/namespaces/{namespace}/pods/{pod}/eviction",
            "--filename=-",
            text=eviction,
        )
    except RuntimeError as error:
        if "disruption budget" not in str(error):
            raise
        return False
    return True


def on_node(name: str) -> Json:
    """The fields of a Pod that place it on that node."""
    return {"nodeSelector": {"kubernetes.io/hostname": name}, "tolerations": [OTHER_NODE]}


class Pod:
    """A Pod that runs a shell script. `volumes` maps mount paths to volumes, and `spec` has other fields."""

    def __init__(
        self, image: str, script: str, volumes: Json | None = None, namespace: str = "default", **spec: object
    ) -> None:
        self.name, self.namespace = f"pod-{uuid.uuid4().hex[:10]}", namespace
        named = {f"volume-{index}": entry for index, entry in enumerate((volumes or {}).items())}
        container = {
            "name": "main",
            "image": image,
            "command": ["/bin/sh", "-ec", script],
            "volumeMounts": [{"name": name, "mountPath": folder} for name, (folder, _) in named.items()],
            "resources": spec.pop("resources", {}),
        }
        container |= {"imagePullPolicy": spec.pop("imagePullPolicy", "IfNotPresent")}
        metadata = {"name": self.name, "annotations": spec.pop("annotations", {})}
        spec |= {
            "containers": [container],
            "volumes": [{"name": name} | volume for name, (_, volume) in named.items()],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
        }
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        self._kubectl("create", "--validate=false", "--filename=-", text=json.dumps(manifest))

    def _kubectl(self, *arguments: str, text: str | None = None) -> str:
        return kubectl(f"--namespace={self.namespace}", *arguments, text=text)

    def status(self) -> dict[str, Any]:
        return dict(json.loads(self._kubectl("get", "pod", self.name, "--output=json"))["status"])

    def output(self) -> str:
        """Waits until the Pod has ended, and returns its log."""
        self._kubectl(
            "wait",
            f"pod/{self.name}",
            "--for=jsonpath={.status.containerStatuses[0].state.terminated}",
            "--timeout=600s",
        )
        return self._kubectl("logs", self.name)

    def first_output_time(self) -> float:
        """Waits until the Pod has ended, and returns the runtime's timestamp of its first line of output."""
        self.output()
        return datetime.fromisoformat(self._kubectl("logs", "--timestamps", self.name).split()[0]).timestamp()

    def wait_until_running(self) -> None:
        self._kubectl("wait", f"pod/{self.name}", "--for=condition=Ready", "--timeout=120s")

    def run(self, script: str) -> str:
        return self._kubectl("exec", self.name, "--", "/bin/sh", "-ec", script)

    def resync(self) -> None:
        """Makes the kubelet publish the Pod's volumes again now, and not within a minute."""
        self._kubectl("annotate", "--overwrite", "pod", self.name, f"resync={uuid.uuid4()}")

    def delete(self) -> None:
        self._kubectl("delete", "pod", self.name, "--ignore-not-found", "--force")


class Node:
    """The node's daemon and its registry, which has the image `busybox:1`.

    The cluster's other nodes get a taint, so that a Pod runs on this one unless it asks for another.
    """

    def __init__(self) -> None:
        home, registry, self.snapshotter = (os.environ[name] for name in VARIABLES)
        self.daemon = Daemon(Path(home), isolated_environment("http://127.0.0.1:1"))
        self.registry = Registry(registry)
        self.name = socket.gethostname()
        names = kubectl("get", "nodes", "--output=jsonpath={.items[*].metadata.name}").split()
        self.others = [name for name in names if name != self.name]
        for name in self.others:
            kubectl("taint", "--overwrite", "node", name, f"{OTHER_NODE['key']}:NoSchedule")

    def reference(self, name: str) -> str:
        return f"{self.registry.host}/{name}"

    def downloaded_blobs(self) -> set[str]:
        """The digests of the blobs that containerd has."""
        return set(ctr("content", "list", "--quiet").split())

    def remove_image(self, name: str) -> None:
        """Removes an image from containerd, after waiting for its containers to be deleted."""
        reference = self.reference(name)
        # A deleted Pod's containers may stay until the kubelet collects garbage, which it does once a minute.
        wait_until(
            lambda: not ctr("containers", "list", "--quiet", f"image=={json.dumps(reference)}"),
            "the containers' end",
            timeout=150,
            interval=0.2,
        )
        rows = [line.split() for line in ctr("images", "list").splitlines()[1:]]
        digests = {row[2] for row in rows if row[0] == reference}
        if digests:
            ctr("images", "remove", "--sync", *(row[0] for row in rows if row[2] in digests))
