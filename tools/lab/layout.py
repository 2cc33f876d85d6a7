"""The lab's folders, addresses and programs."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.programs import REPOSITORY

PROGRAMS = REPOSITORY / ".envs/lab"
STATE = REPOSITORY / "build/lab"

SERVICE_RANGE, API_ADDRESS, DNS_ADDRESS = "10.223.0.0/24", "10.223.0.1", "10.223.0.10"
REGISTRY_PORT = 22500
REGISTRY = f"127.0.0.1:{REGISTRY_PORT}"
CONTAINERD_VERSIONS = ("2.2", "1.7")


@dataclass(frozen=True)
class Node:
    number: int

    @property
    def name(self) -> str:
        return f"node{self.number}"

    @property
    def address(self) -> str:
        return f"10.221.0.{self.number}"

    @property
    def pod_range(self) -> str:
        return f"10.222.{self.number}.0/24"

    @property
    def folder(self) -> Path:
        return STATE / self.name

    @property
    def containerd_version(self) -> str:
        return str(json.loads((STATE / "containerd-versions").read_text())[self.number - 1])

    @property
    def containerd_programs(self) -> Path:
        return PROGRAMS / f"containerd-{self.containerd_version}/bin"


FIRST = Node(1)


def all_nodes() -> list[Node]:
    return [Node(index + 1) for index in range(len(json.loads((STATE / "containerd-versions").read_text())))]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def start(log: Path, *command: str | Path) -> subprocess.Popen[bytes]:
    """Starts a server, which ends with the PID namespace."""
    with log.open("ab") as file:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )
