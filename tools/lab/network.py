"""The bridge between the nodes, and the routes to their Pods."""

from pathlib import Path

from harness.programs import wait_until
from lab.layout import API_ADDRESS, DNS_ADDRESS, FIRST, SERVICE_RANGE, Node, all_nodes, run, succeeds


def ip(command: str) -> None:
    run("ip", *command.split())


def connect(node: Node, pid: int) -> None:
    """Runs on the first node, and joins the network namespace of `pid` to its bridge."""
    succeeds("ip", "link", "delete", node.name)
    ip(f"link add {node.name} master nodes up type veth peer eth0 address {_mac(node, 0)} netns {pid}")


def configure(node: Node) -> None:
    ip("link set lo up")
    device = "nodes" if node == FIRST else "eth0"
    if node == FIRST:
        ip(f"link add nodes address {_mac(node, 0)} type bridge")
        for address in (API_ADDRESS, DNS_ADDRESS):
            ip(f"address add {address}/32 dev lo")
    wait_until(lambda: succeeds("ip", "link", "show", device), "the link to the first node")
    ip(f"address add {node.address}/24 dev {device}")
    ip(f"link set {device} up")
    # A bridge with no address of its own takes a Pod's. When that Pod ends, the others are cut off.
    ip(f"link add cni0 address {_mac(node, 1)} type bridge")
    for other in all_nodes():
        if other != node:
            ip(f"route add {other.pod_range} via {other.address}")
    if node != FIRST:
        ip(f"route add {SERVICE_RANGE} via {FIRST.address}")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _mac(node: Node, device: int) -> str:
    return f"02:00:00:00:{device:02x}:{node.number:02x}"
