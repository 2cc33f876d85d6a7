"""A node's containerd and kubelet.

The first node has this build as its default snapshotter, and the others as that of the runtime `feedline`.
Both take the settings that the manual shows.
"""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from harness.programs import BIN, REPOSITORY, wait_until
from lab.layout import DNS_ADDRESS, FIRST, PROGRAMS, REGISTRY, REGISTRY_PORT, STATE, Node, start

SNAPSHOTTER_HOME = STATE / "snapshotter"
CRI_1, CRI_IMAGES, CRI_RUNTIME = (
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.images",
    "io.containerd.cri.v1.runtime",
)


def merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    both = {name for name in first.keys() & second.keys() if isinstance(first[name], dict)}
    return first | second | {name: merged(first[name], second[name]) for name in both}


def as_toml(table: dict[str, Any], path: str = "") -> str:
    return "".join(
        as_toml(value, f"{path}{json.dumps(name)}.")
        if isinstance(value, dict)
        else f"{path}{json.dumps(name)} = {json.dumps(value)}\n"
        for name, value in table.items()
    )


def containerd_settings(node: Node) -> dict[str, Any]:
    images: dict[str, Any] = {"registry": {"config_path": str(node.folder / "hosts")}}
    runtime = {
        "restrict_oom_score_adj": True,
        "disable_apparmor": True,
        "netns_mounts_under_state_dir": True,
    }
    network = {"conf_dir": str(node.folder / "cni")}
    cni, pause = str(PROGRAMS / "lib/cni"), f"{REGISTRY}/pause:1"
    if node.containerd_version.startswith("1."):
        cri = images | runtime | {"sandbox_image": pause, "cni": network | {"bin_dir": cni}}
        own = {"version": 2, "plugins": {CRI_1: cri}}
    else:
        plugins = {
            CRI_IMAGES: images | {"pinned_images": {"sandbox": pause}},
            CRI_RUNTIME: runtime | {"cni": network | {"bin_dirs": [cni]}},
        }
        own = {"version": 3, "plugins": plugins}
    own["disabled_plugins"] = ["io.containerd.internal.v1.opt"]
    use = "default" if node == FIRST else "runtime"
    documented = REPOSITORY / f"deploy/containerd/{use}-{node.containerd_version[0]}.toml"
    settings = merged(own, tomllib.loads(documented.read_text()))
    if node == FIRST:
        root = str(SNAPSHOTTER_HOME / "cache")
        settings["proxy_plugins"]["feedline"] |= {
            "address": "/run/snapshotter.sock",
            "exports": {"root": root},
        }
    return settings


def start_snapshotter() -> None:
    SNAPSHOTTER_HOME.mkdir()
    (SNAPSHOTTER_HOME / "config.toml").write_text('snapshotter = "/run/snapshotter.sock"\n')
    start(STATE / "snapshotter.log", "env", f"FEEDLINE_HOME={SNAPSHOTTER_HOME}", BIN / "feedline", "serve")
    wait_until(Path("/run/snapshotter.sock").exists, "the snapshotter")


def start_containerd(node: Node) -> None:
    addresses = {"type": "host-local", "subnet": node.pod_range, "dataDir": "/run/cni-addresses"}
    bridge = {
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": True,
        "ipam": addresses,
    }
    files = {
        "cni/10-lab.conflist": json.dumps({"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]}),
        f"hosts/{REGISTRY}/hosts.toml": f'server = "http://{FIRST.address}:{REGISTRY_PORT}"\n',
        "containerd.toml": as_toml(containerd_settings(node)),
    }
    for name, text in files.items():
        (node.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (node.folder / name).write_text(text)
    # runc would fail on the read-only memory cgroup, so that one is hidden. Pods can't have memory limits.
    script = 'mount --make-rprivate /sys/fs/cgroup && umount /sys/fs/cgroup/memory && exec "$@"'
    hidden = ("unshare", "--mount", "--propagation=unchanged", "sh", "-c", script, "sh")
    start(node.folder / "containerd.log", *hidden, "containerd", "--config", node.folder / "containerd.toml")
    wait_until(Path("/run/containerd/containerd.sock").exists, "containerd")


def start_kubelet(node: Node) -> None:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": node.address,
        # Only the lab can reach it.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [DNS_ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": os.sysconf("SC_OPEN_MAX"),
        "makeIPTablesUtilChains": False,
        "volumePluginDir": "/run/flex",
        "syncFrequency": "10s",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "500Mi", "imagefs.available": "500Mi"},
    }
    (node.folder / "kubelet.json").write_text(json.dumps(config))
    start(
        node.folder / "kubelet.log",
        "kubelet",
        f"--config={node.folder}/kubelet.json",
        f"--kubeconfig={STATE}/{node.name}.conf",
        f"--node-ip={node.address}",
    )
