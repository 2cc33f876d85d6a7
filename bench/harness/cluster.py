"""A real etcd, and daemons that form a cluster."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.daemon import Daemon
from harness.programs import free_ports, installed_program, kill_process, wait_until

TOKEN = "a secret of these members"


class Etcd:
    """A one-node etcd. `flags` can turn on TLS, and `variables` then hold its clients' settings."""

    def __init__(
        self,
        folder: Path,
        environment: str,
        *,
        flags: Sequence[str] = (),
        variables: dict[str, str] | None = None,
        host: str = "127.0.0.1",
        prefix: Sequence[str] = (),
    ) -> None:
        self.port, peer_port = free_ports(2)
        self.address = f"{host}:{self.port}"
        self.variables = variables or {}
        self._url = f"{'https' if 'ETCDCTL_CACERT' in self.variables else 'http'}://{self.address}"
        self._etcdctl = [*prefix, str(installed_program(environment, "etcdctl")), f"--endpoints={self._url}"]
        self._command = [
            *prefix,
            str(installed_program(environment, "etcd")),
            f"--data-dir={folder}",
            f"--listen-client-urls={self._url}",
            f"--advertise-client-urls={self._url}",
            f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
            f"--initial-advertise-peer-urls=http://127.0.0.1:{peer_port}",
            f"--initial-cluster=default=http://127.0.0.1:{peer_port}",
            "--heartbeat-interval=20",
            "--election-timeout=100",
            *flags,
        ]
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL, text=True, env={})
        wait_until(lambda: self.try_run("--dial-timeout=200ms", "endpoint", "status").returncode == 0, "etcd")

    def stop(self) -> None:
        if self._process.returncode is None:
            kill_process(self._process)

    def try_run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [*self._etcdctl, *arguments], env=self.variables, capture_output=True, check=False
        )

    def run(self, *arguments: str) -> bytes:
        """Runs etcdctl."""
        done = self.try_run(*arguments)
        done.check_returncode()
        return done.stdout


def member_settings(etcd: Etcd, name: str = "") -> dict[str, str]:
    return {
        "cluster": f"etcd://{etcd.address}/{name}",
        "listen": f"127.0.0.1:{free_ports(1)[0]}",
        "token": TOKEN,
    }


def members_of(daemon: Daemon) -> list[dict[str, Any]]:
    members: list[dict[str, Any]] = daemon.status()["cluster"]["members"]
    return members


def calls_of(daemon: Daemon) -> dict[str, dict[str, int]]:
    """The member's calls so far, by purpose."""
    calls: dict[str, dict[str, int]] = daemon.status()["cluster"]["calls"]
    return calls


@dataclass(frozen=True)
class Traffic:
    """One member's calls for some purposes."""

    made: int
    served: int
    sent_bytes: int

    @property
    def calls(self) -> int:
        return self.made + self.served


class TrafficMeter:
    """Counts the members' calls from its creation on."""

    def __init__(self, daemons: Sequence[Daemon]) -> None:
        self._daemons = daemons
        self._before = [calls_of(daemon) for daemon in daemons]

    def read(self, *purposes: str) -> list[Traffic]:
        """With no purpose, it counts all but the gossip of health, which never pauses."""
        found = []
        for before, now in zip(self._before, map(calls_of, self._daemons), strict=True):
            chosen = purposes or now.keys() - {"health"}
            counts = {
                name: sum(now[purpose][name] - before[purpose][name] for purpose in chosen)
                for name in ("made", "served", "sent_bytes")
            }
            found.append(Traffic(**counts))
        return found


def etcd_revision(etcd: Etcd) -> int:
    return int(json.loads(etcd.run("get", "none", "--write-out=json"))["header"]["revision"])


def wait_for_members(daemons: Sequence[Daemon]) -> None:
    """Starts the daemons that aren't running, and waits until each sees exactly these members as up."""
    for daemon in daemons:
        daemon.run("source", "list")
    wait_until(
        lambda: all(sum(member["up"] for member in members_of(daemon)) == len(daemons) for daemon in daemons),
        "the members to see each other",
    )
