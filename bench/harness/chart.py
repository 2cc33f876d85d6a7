"""Installs the Helm chart on the cluster of `harness.node`, and creates namespaces that use it."""

import json
import os
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness.daemon import Daemon
from harness.node import Node, Pod, ctr, kubectl, output_of
from harness.programs import BIN, REPOSITORY, wait_until
from harness.registry import Json

NAMESPACE = "feedline"
DRIVER = "csi.feedline.io"

# With these variables, no cloud SDK asks a metadata service for the machine's credentials.
NO_CLOUD_IDENTITY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_STORAGE_ANON": "true",
}


class Chart:
    """An installation of the chart. It needs the image that `./dev package` builds."""

    def __init__(self, node: Node) -> None:
        self.node = node
        (image,) = (REPOSITORY / "dist").glob("feedline-*-image.tar")
        ctr("images", "import", "--snapshotter", node.snapshotter, image)
        self.address: str = kubectl(
            "get", "nodes", "--output=jsonpath={.items[0].status.addresses[0].address}"
        )
        # Servers of tests and benchmarks listen on the node's own address.
        self._values: Json = {"environment": NO_CLOUD_IDENTITY, "tenantNetwork": {"allow": [self.address]}}
        self.install()

    def install(self) -> None:
        self._helm("install", "--create-namespace", "--values=-", text=json.dumps(self._values))
        self.wait()

    def upgrade(self, **values: object) -> None:
        self._helm("upgrade", "--values=-", text=json.dumps(self._values | values))
        self.wait()

    def uninstall(self) -> None:
        output_of("helm", "uninstall", "feedline", "--namespace", NAMESPACE)

    def wait(self) -> None:
        for part in ("daemonset/feedline-driver", "deployment/feedline-controller"):
            kubectl("--namespace", NAMESPACE, "rollout", "status", part, "--timeout=100s")

    def delete_pod(self, component: str) -> None:
        """Deletes the component's Pod, and doesn't wait for its replacement."""
        kubectl(
            "--namespace",
            NAMESPACE,
            "delete",
            "pods",
            f"--selector=app.kubernetes.io/component={component}",
            "--now",
        )

    def feedline(self, *arguments: str) -> str:
        """Runs a `feedline` command against the node's daemon."""
        return kubectl(
            "--namespace",
            NAMESPACE,
            "exec",
            "daemonset/feedline-keeper",
            "--container=keeper",
            "--",
            "feedline",
            *arguments,
        )

    @staticmethod
    def daemon(environment: Mapping[str, str]) -> Daemon:
        """The node's daemon, for commands that need variables of their own."""
        return Daemon(Path("/var/lib/feedline"), environment)

    def status(self) -> Json:
        return dict(json.loads(self.feedline("status", "--json")))

    @staticmethod
    def _helm(verb: str, *flags: str, text: str | None = None) -> None:
        output_of(
            "helm",
            verb,
            "feedline",
            REPOSITORY / "deploy/feedline",
            "--namespace",
            NAMESPACE,
            *flags,
            text=text,
        )


def inline_volume(source: str, secret: str | None = "keys", **attributes: str) -> Json:
    reference = {"nodePublishSecretRef": {"name": secret}} if secret else {}
    return {"csi": {"driver": DRIVER, "volumeAttributes": {"source": source} | attributes} | reference}


class Tenant:
    """A Kubernetes namespace whose Pods use Feedline."""

    def __init__(self, node: Node, name: str) -> None:
        self.name, self.busybox = name, node.reference("busybox:1")

    def kubectl(self, *arguments: str, text: str | None = None) -> str:
        return kubectl(f"--namespace={self.name}", *arguments, text=text)

    def apply(self, *objects: Json) -> None:
        self.kubectl(
            "apply", "--filename=-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def get(self, *what: str) -> Json:
        return dict(json.loads(self.kubectl("get", *what, "--output=json")))

    def add_secret(self, name: str, values: dict[str, str]) -> None:
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})

    def add_keys(self, environment: dict[str, str], name: str = "keys", **changes: str) -> None:
        self.add_secret(
            name,
            {
                key: environment[key]
                for key in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
            }
            | changes,
        )

    def start(self, script: str, volumes: Json | None = None, **spec: object) -> Pod:
        return Pod(self.busybox, script, volumes, self.name, **spec)

    def await_warning(self, name: str) -> str:
        """Waits until the named object has a warning event, and returns the messages of all its warnings."""
        selector = f"--field-selector=involvedObject.name={name},type=Warning,reason!=MissingClusterDNS"
        wait_until(lambda: self.get("events", selector)["items"], f"a warning about {name}", interval=0.3)
        return "\n".join(event["message"] for event in self.get("events", selector)["items"])

    def try_pool(self, verb: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(BIN / "feedline"), "pool", verb, "--namespace", self.name, *arguments]
        return subprocess.run(
            command, env=os.environ | NO_CLOUD_IDENTITY, capture_output=True, text=True, check=False
        )

    def pool(self, verb: str, *arguments: str) -> str:
        done = self.try_pool(verb, *arguments)
        if done.returncode != 0:
            raise RuntimeError(f"feedline pool {verb} exits with {done.returncode}: {done.stderr}")
        return done.stdout

    def await_pool(self, name: str, **expected: object) -> Json:
        """Waits until `pool show` reports the expected fields, and returns all of its fields."""
        shown: Json = {}

        def matches() -> bool:
            shown.update(json.loads(self.pool("show", name, "--json")))
            return expected.items() <= shown.items()

        try:
            wait_until(matches, str(expected), timeout=150, interval=0.3)
        except TimeoutError as error:
            error.add_note(str(shown))
            raise
        return shown


@contextmanager
def new_tenant(node: Node, name: str = "") -> Iterator[Tenant]:
    tenant = Tenant(node, name or f"team-{uuid.uuid4().hex[:8]}")
    kubectl("create", "namespace", tenant.name)
    try:
        tenant.kubectl("wait", "--for=create", "serviceaccount/default")
        yield tenant
    finally:
        tenant.kubectl("delete", "warmpools,jobs,deployments,pods", "--all", "--now", "--wait=false")
        kubectl("delete", "namespace", tenant.name, "--wait=false")
