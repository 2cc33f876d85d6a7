"""Kills and starts the nodes after the first: `python -m lab.power kill|start NODE`."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from harness.programs import wait_until
from lab import network
from lab.isolation import init_command
from lab.layout import Node, all_nodes, start

# An abstract socket belongs to the network namespace, so only the first node can reach it.
SOCKET = "\0lab-power"


def serve() -> None:
    """Forks the server. It stays without the first node's own mounts, which the others must not see."""
    listener = socket.create_server(SOCKET, family=socket.AF_UNIX)
    is_apart, set_apart = os.pipe()
    if os.fork() != 0:
        os.close(set_apart)
        os.read(is_apart, 1)
        return
    os.setsid()
    os.unshare(os.CLONE_NEWNS)
    subprocess.run(["mount", "-t", "proc", "proc", "/proc"], check=True)
    os.close(set_apart)
    nodes = {node.name: node for node in all_nodes()[1:]}
    running: dict[str, subprocess.Popen[bytes]] = {}
    while True:
        with listener.accept()[0] as client:
            action, name = client.recv(100).decode().split()
            if action == "kill" and name in running:
                # With the link down first, the node's connections fall silent, as at a power cut.
                network.ip(f"link set {name} down")
                running[name].kill()
                running.pop(name).wait()
            elif action == "start" and name in nodes.keys() - running.keys():
                running[name] = _start(nodes[name])
            else:
                client.sendall(f"cannot {action} {name}".encode())


def _start(node: Node) -> subprocess.Popen[bytes]:
    process = start(node.folder / "init.log", *init_command(node))
    own = Path("/proc/self/ns/net").readlink()
    wait_until(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != own, "the node's namespaces")
    network.connect(node, process.pid)
    return process


def request(action: str, name: str) -> None:
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(SOCKET)
        server.sendall(f"{action} {name}".encode())
        if error := server.recv(100):
            raise SystemExit(error.decode())


if __name__ == "__main__":
    request(*sys.argv[1:])
