"""Installs the Helm chart on the cluster of `harness.node`, and creates namespaces that use it."""

import base64
import json
import os
import subprocess
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness.daemon import Daemon
from harness.node import OTHER_NODE, Node, Pod, kubectl, output_of
from harness.programs import BIN, REPOSITORY, wait_until
from harness.registry import Json

NAMESPACE = "feedline"
COMPONENT = "app.kubernetes.io/component"
DRIVER = "csi.feedline.io"

# With these variables, no cloud SDK asks a metadata service for the machine's credentials.
NO_CLOUD_IDENTITY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_STORAGE_ANON": "true",
}


def address_of(node: str) -> str:
    return kubectl("get", "node", node, "--output=jsonpath={.status.addresses[0].address}")


def merged(first: Json, second: Json) -> Json:
    """Merges values as Helm does. None removes a key."""
    both = {
        name: merged(first[name], value)
        for name, value in second.items()
        if isinstance(value, dict) and name in first
    }
    return {name: value for name, value in (first | second | both).items() if value is not None}


class Chart:
    """An installation of the chart. It needs the image that `./dev package` builds."""

    def __init__(self, node: Node) -> None:
        self.node, self.address = node, address_of(node.name)
        self.values: Json = {
            "image": self.push_image("current"),
            "environment": NO_CLOUD_IDENTITY,
            # Servers of tests and benchmarks listen on the node's own address.
            "tenantNetwork": {"allow": [self.address]},
            "etcd": {"tolerations": [OTHER_NODE]},
            "nodesUpgradedAtOnce": "100%",
            "settings": {"cache-size": "8GB"},
        }
        self.install()

    def push_image(self, tag: str, checkout: Path = REPOSITORY) -> Json:
        (image,) = (checkout / "dist").glob("feedline-*-image.tar")
        self.node.registry.push_archive(f"feedline:{tag}", image)
        return {"repository": self.node.reference("feedline"), "tag": tag, "pullPolicy": "Always"}

    def install(self) -> None:
        helm("install", "--create-namespace", values=self.values)
        self.wait()

    def upgrade(self, **values: object) -> None:
        helm("upgrade", values=merged(self.values, values))
        self.wait()

    def uninstall(self) -> None:
        output_of("helm", "uninstall", "feedline", "--namespace", NAMESPACE)

    def wait(self) -> None:
        """Waits until all Pods are of the latest revision, and ready."""
        for part in self.kubectl("get", "daemonsets,deployments", "--output=name").split():
            self.kubectl("rollout", "status", part, "--timeout=200s")
        wait_until(
            lambda: len(self.pods("keeper")) == 1 + len(self.node.others),
            "the old keepers' end",
            interval=0.3,
        )

    @staticmethod
    def kubectl(*arguments: str, text: str | None = None) -> str:
        return kubectl(f"--namespace={NAMESPACE}", *arguments, text=text)

    def pods(self, component: str, node: str = "") -> list[Json]:
        listed = self.kubectl("get", "pods", f"--selector={COMPONENT}={component}", "--output=json")
        return [pod for pod in json.loads(listed)["items"] if node in ("", pod["spec"].get("nodeName"))]

    def delete_pod(self, component: str) -> None:
        """Deletes the component's Pod on this node, and doesn't wait for its replacement."""
        here = f"--field-selector=spec.nodeName={self.node.name}"
        self.kubectl("delete", "pods", f"--selector={COMPONENT}={component}", here, "--now")

    def run(self, *command: str, node: str = "") -> str:
        """Runs a command in the keeper of that node, or of this one."""
        (keeper,) = self.pods("keeper", node or self.node.name)
        return self.kubectl("exec", keeper["metadata"]["name"], "--container=keeper", "--", *command)

    def feedline(self, *arguments: str, node: str = "") -> str:
        return self.run("feedline", *arguments, node=node)

    @staticmethod
    def daemon(environment: Mapping[str, str]) -> Daemon:
        """The node's daemon, for commands that need variables of their own."""
        return Daemon(Path("/var/lib/feedline"), environment)

    def status(self, node: str = "") -> Json:
        return dict(json.loads(self.feedline("status", "--json", node=node)))

    def await_members(self) -> None:
        """Waits until each node reaches etcd and the other nodes."""
        names = [self.node.name, *self.node.others]

        def sees_all(node: str) -> bool:
            try:
                cluster = self.status(node)["cluster"]
            except RuntimeError:  # Its keeper is starting.
                return False
            return not cluster["problem"] and sum(one["up"] for one in cluster["members"]) == len(names)

        wait_until(lambda: all(map(sees_all, names)), "the members", timeout=150, interval=0.5)

    def secret(self) -> dict[str, str]:
        return decoded(json.loads(self.kubectl("get", "secret", "feedline", "--output=json")))


def helm(verb: str, *flags: str, values: Json, checkout: Path = REPOSITORY) -> str:
    chart = checkout / "deploy/feedline"
    return output_of(
        "helm",
        verb,
        "feedline",
        chart,
        "--namespace",
        NAMESPACE,
        "--values=-",
        *flags,
        text=json.dumps(values),
    )


def decoded(secret: Json) -> dict[str, str]:
    return {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}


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

    def pods(self, selector: str) -> list[Json]:
        return list(self.get("pods", f"--selector={selector}")["items"])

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
