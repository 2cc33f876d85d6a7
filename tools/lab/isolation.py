"""The namespaces and cgroups that keep a node from changing the machine."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from lab.layout import STATE, Node, run, succeeds

CGROUPS = Path("/sys/fs/cgroup")
CLONE_NEWCGROUP = 0x02000000

# The lab stays in its caller's memory cgroup, so that the caller's limit covers it.
CONTROLLERS = ("cpu", "cpuacct", "cpuset", "devices", "freezer", "blkio", "pids")

# The kubelet writes these, and they belong to the whole machine.
KUBELET_SYSCTLS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


def has_cgroup_v1() -> bool:
    return all((CGROUPS / controller).is_dir() for controller in CONTROLLERS)


def own_cgroup(controller: str) -> Path:
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return next(CGROUPS / controller / path[1:] for _, names, path in rows if controller in names.split(","))


def join_cgroups(parents: list[Path], name: str) -> None:
    for parent in parents:
        (parent / name).mkdir(exist_ok=True)
        for file in ("cpuset.cpus", "cpuset.mems"):
            if (parent / file).exists():
                (parent / name / file).write_text((parent / file).read_text())
        (parent / name / "cgroup.procs").write_text(str(os.getpid()))


@contextlib.contextmanager
def new_cgroups(name: str) -> Iterator[None]:
    """Moves this process into new cgroups beneath its own, and afterwards removes them."""
    parents = [own_cgroup(controller) for controller in CONTROLLERS]
    join_cgroups(parents, name)
    try:
        yield
    finally:
        for parent in parents:
            (parent / "cgroup.procs").write_text(str(os.getpid()))
            for folder, _, _ in os.walk(parent / name, topdown=False):
                while Path(folder, "tasks").read_text():
                    time.sleep(0.05)
                os.rmdir(folder)


def init_command(node: Node, *arguments: str) -> list[str]:
    """The command that runs a node's first process in new namespaces. Killing it ends the node."""
    namespaces = ["--net", "--mount", "--pid", "--ipc", "--uts", "--propagation=private"]
    module = [sys.executable, "-m", "lab.node", str(node.number)]
    return ["unshare", *namespaces, "--fork", "--kill-child", *module, *arguments]


def isolate(node: Node) -> None:
    """Gives a node its own /run, /var and cgroups, and makes the kernel's settings read-only for it."""
    run("mount", "-t", "proc", "proc", "/proc")
    # A copy of another's mount would keep that file system busy.
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, folder, kind, *_ = line.split()
        if folder != "/" and (kind.startswith("fuse") or kind in ("erofs", "nsfs", "overlay")):
            succeeds("umount", "--lazy", "--no-canonicalize", "--internal-only", folder)
    run("mount", "--no-mtab", "-t", "tmpfs", "tmpfs", "/run")
    for name in ("lib", "log"):
        (node.folder / "var" / name).mkdir(parents=True, exist_ok=True)
        run("mount", "--bind", node.folder / "var" / name, f"/var/{name}")
    for name in ("hosts", "resolv.conf"):
        run("mount", "--bind", STATE / name, f"/etc/{name}")
    _isolate_cgroups(node)
    run("mount", "--bind", "/proc/sys", "/proc/sys")
    run("mount", "--bind", "/proc/sys/net", "/proc/sys/net")
    run("mount", "-o", "remount,bind,ro", "/proc/sys")
    for name in KUBELET_SYSCTLS:
        copy = Path("/run", name.replace("/", "."))
        copy.write_text(Path("/proc/sys", name).read_text())
        run("mount", "--bind", copy, f"/proc/sys/{name}")
    run("mount", "--make-rshared", "/")


def _isolate_cgroups(node: Node) -> None:
    join_cgroups([own_cgroup(controller) for controller in CONTROLLERS], node.name)
    view = Path("/run/cgroups")
    view.mkdir()
    run("mount", "-t", "tmpfs", "tmpfs", view)
    for controller in (*CONTROLLERS, "memory"):
        (view / controller).mkdir()
        mode = "ro" if controller == "memory" else "rw"
        run("mount", "--bind", "-o", mode, own_cgroup(controller), view / controller)
    os.unshare(CLONE_NEWCGROUP)
    run("umount", "--lazy", "/sys")
    run("mount", "-t", "sysfs", "sysfs", "/sys")
    run("mount", "-o", "remount,bind,ro", "/sys")
    run("mount", "--move", view, CGROUPS)
