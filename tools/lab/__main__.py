"""Starts a Kubernetes cluster with no route out, runs a command on its first node, and ends the cluster."""

import argparse
import fcntl
import json
import os
import shutil
import signal
import subprocess

from lab import control_plane
from lab.isolation import has_cgroup_v1, init_command, new_cgroups
from lab.layout import CONTAINERD_VERSIONS, DNS_ADDRESS, FIRST, STATE, all_nodes

DEBIAN_PACKAGES = {"busybox": "busybox-static", "docker-registry": "docker-registry", "ip": "iproute2"}

# Proxies and credentials stay outside.
INHERITED = ("CI", "LANG", "PATH", "PYTHONNOUSERSITE", "PYTHONPATH", "TERM", "TMPDIR")


def check_machine() -> None:
    missing = [
        f"{name} (Debian's {package})" for name, package in DEBIAN_PACKAGES.items() if not shutil.which(name)
    ]
    missing += [] if os.geteuid() == 0 else ["root"]
    missing += [] if has_cgroup_v1() else ["cgroup v1"]
    if missing:
        raise SystemExit(f"the lab needs {', '.join(missing)}")


def prepare_state(versions: list[str]) -> None:
    shutil.rmtree(STATE, ignore_errors=True)
    STATE.mkdir(mode=0o711)
    (STATE / "containerd-versions").write_text(json.dumps(versions))
    for node in all_nodes():
        node.folder.mkdir()
    names = "".join(f"{node.address} {node.name}\n" for node in all_nodes())
    (STATE / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
    (STATE / "resolv.conf").write_text(f"nameserver {DNS_ADDRESS}\nsearch cluster.local\noptions ndots:3\n")
    control_plane.make_credentials()


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lab", description=__doc__)
    parser.add_argument(
        "--containerd",
        nargs="+",
        choices=CONTAINERD_VERSIONS,
        default=["2.2", "1.7", "2.2"],
        help="one version for each node (default: %(default)s)",
    )
    parser.add_argument("--check", action="store_true", help="only say what this machine lacks")
    parser.add_argument("command", nargs="*", default=["bash"], help="after --. The default is a shell")
    arguments = parser.parse_args()
    check_machine()
    if arguments.check:
        return 0
    with STATE.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SystemExit("this checkout's lab is running already") from None
        prepare_state(arguments.containerd)
        environment = {name: os.environ[name] for name in INHERITED if name in os.environ} | {
            "HOME": str(STATE),
            "KUBECONFIG": str(control_plane.ADMIN),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with new_cgroups(f"feedline-lab-{os.getpid()}"):
            lab = subprocess.Popen(init_command(FIRST, *arguments.command), env=environment)
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command.
            for ending in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(ending, lambda *_: lab.kill())
            return lab.wait()


raise SystemExit(main())
