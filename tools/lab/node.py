"""The first process of a node: `python -m lab.node NUMBER [COMMAND...]`."""

import os
import signal
import socket
import subprocess
import sys

from harness.programs import wait_until
from lab import control_plane, isolation, network, power, runtime
from lab.layout import FIRST, PROGRAMS, REGISTRY, Node, all_nodes, succeeds


def boot(node: Node) -> None:
    socket.sethostname(node.name)
    os.environ["PATH"] = f"{node.containerd_programs}:{PROGRAMS}/bin:{os.environ['PATH']}"
    network.configure(node)
    if node == FIRST:
        power.serve()
    isolation.isolate(node)
    if node == FIRST:
        runtime.start_snapshotter()
        control_plane.start_control_plane()
    runtime.start_containerd(node)
    runtime.start_kubelet(node)


def start_command(command: list[str]) -> subprocess.Popen[bytes]:
    for other in all_nodes()[1:]:
        power.request("start", other.name)
    ready = ("kubectl", "wait", "--for=condition=Ready", *(f"node/{node.name}" for node in all_nodes()))
    wait_until(lambda: succeeds(*ready), "the nodes", 120, 0.25)
    wait_until(lambda: succeeds("kubectl", "get", "serviceaccount/default"), "the controllers", 120, 0.25)
    variables = {
        "FEEDLINE_NODE_HOME": str(runtime.SNAPSHOTTER_HOME),
        "FEEDLINE_NODE_REGISTRY": REGISTRY,
        "FEEDLINE_NODE_SNAPSHOTTER": "feedline",
        "FEEDLINE_NODE_POWER": f"{sys.executable} -m lab.power",
    }
    return subprocess.Popen(command, env=os.environ | variables)


def main() -> None:
    node = Node(int(sys.argv[1]))
    boot(node)
    command = start_command(sys.argv[2:]) if node == FIRST else None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The first process of a PID namespace inherits its orphans.
    while True:
        pid, status = os.wait()
        if command and pid == command.pid:
            os._exit(os.waitstatus_to_exitcode(status) & 0xFF)


main()
