"""The servers that only the first node runs."""

import json
import secrets
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness.programs import BIN, REPOSITORY, is_listening, wait_until
from harness.registry import Registry, layer_of, tar_entry
from lab.layout import (
    API_ADDRESS,
    DNS_ADDRESS,
    FIRST,
    REGISTRY,
    REGISTRY_PORT,
    SERVICE_RANGE,
    STATE,
    all_nodes,
    start,
    succeeds,
)

ADMIN, CERTIFICATE, KEY = STATE / "admin.conf", STATE / "tls.crt", STATE / "tls.key"
ETCD_URL = "http://127.0.0.1:22379"

# As on GKE, a critical priority class needs a quota that names it.
CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-node-critical", "system-cluster-critical"],
}
ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [
        {
            "name": "ResourceQuota",
            "configuration": {
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "ResourceQuotaConfiguration",
                "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}],
            },
        }
    ],
}


def make_credentials() -> None:
    names = f"subjectAltName=IP:{FIRST.address},IP:{API_ADDRESS},DNS:kubernetes.default.svc"
    key = ["-newkey", "rsa:2048", "-noenc", "-keyout", str(KEY)]
    if not succeeds("openssl", "req", "-x509", *key, "-subj=/CN=lab", "-addext", names, "-out", CERTIFICATE):
        raise SystemExit("openssl cannot make the lab's certificate")
    users = {"admin": ("admin", "system:masters")}
    users |= {node.name: (f"system:node:{node.name}", "system:nodes") for node in all_nodes()}
    rows = []
    for name, (user, group) in users.items():
        token = secrets.token_hex()
        rows.append(f"{token},{user},{user},{group}\n")
        cluster = {"server": f"https://{FIRST.address}", "certificate-authority": str(CERTIFICATE)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
        }
        (STATE / f"{name}.conf").write_text(json.dumps(config))
    (STATE / "tokens.csv").write_text("".join(rows))


def start_control_plane() -> None:
    start(
        STATE / "etcd.log",
        REPOSITORY / ".envs/etcd/bin/etcd",
        "--data-dir=/run/etcd",
        f"--listen-client-urls={ETCD_URL}",
        f"--advertise-client-urls={ETCD_URL}",
        "--listen-peer-urls=http://127.0.0.1:22380",
    )
    (STATE / "admission.json").write_text(json.dumps(ADMISSION))
    start(
        STATE / "apiserver.log",
        "kube-apiserver",
        f"--etcd-servers={ETCD_URL}",
        f"--advertise-address={FIRST.address}",
        "--secure-port=443",
        f"--tls-cert-file={CERTIFICATE}",
        f"--tls-private-key-file={KEY}",
        f"--token-auth-file={STATE}/tokens.csv",
        "--authorization-mode=Node,RBAC",
        f"--admission-control-config-file={STATE}/admission.json",
        f"--service-account-key-file={KEY}",
        f"--service-account-signing-key-file={KEY}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-cluster-ip-range={SERVICE_RANGE}",
        "--allow-privileged",
        "--enable-aggregator-routing",
        "--kubelet-preferred-address-types=InternalIP",
    )
    _start_registry()
    wait_until(lambda: succeeds("kubectl", "get", "--raw=/readyz"), "the API server", 120, 0.25)
    shared = (f"--kubeconfig={ADMIN}", "--leader-elect=false", "--secure-port=0")
    start(STATE / "scheduler.log", "kube-scheduler", *shared)
    start(
        STATE / "controller-manager.log",
        "kube-controller-manager",
        *shared,
        f"--service-account-private-key-file={KEY}",
        f"--root-ca-file={CERTIFICATE}",
        "--flex-volume-plugin-dir=/run/flex",
    )
    (STATE / "Corefile").write_text(
        f". {{\nbind {DNS_ADDRESS}\nkubernetes cluster.local {{\nkubeconfig {ADMIN} lab\n}}\n"
        "template ANY ANY test invalid {\nrcode NXDOMAIN\n}\nloadbalance\n}\n"
    )
    start(STATE / "dns.log", "coredns", "-conf", STATE / "Corefile")


def _start_registry() -> None:
    """The registry gets the images `pause:1` and `busybox:1`."""
    config = {
        "version": "0.1",
        "log": {"accesslog": {"disabled": True}, "level": "error"},
        "storage": {"filesystem": {"rootdirectory": str(STATE / "registry")}},
        "http": {"addr": f":{REGISTRY_PORT}"},
    }
    (STATE / "registry.yml").write_text(json.dumps(config))
    start(STATE / "registry.log", "docker-registry", "serve", STATE / "registry.yml")
    wait_until(lambda: is_listening(REGISTRY_PORT), "the registry")
    registry = Registry(REGISTRY)
    pause = tar_entry("pause", (BIN / "feedline-idle").read_bytes(), mode=0o755)
    registry.push("pause:1", [layer_of(pause)], command=["/pause"])
    busybox = Path(shutil.which("busybox") or "")
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    links = [
        tar_entry(f"bin/{name}", type=tarfile.SYMTYPE, linkname="busybox")
        for name in applets
        if name != "busybox"
    ]
    program = tar_entry("bin/busybox", busybox.read_bytes(), mode=0o755)
    registry.push("busybox:1", [layer_of(tar_entry("bin/"), program, *links)], command=["/bin/sh"])
