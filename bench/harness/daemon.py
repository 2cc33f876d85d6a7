"""Runs the real `feedline` command, with a FEEDLINE_HOME of its own."""

import json
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from harness.programs import BIN, process_status_field, processor_seconds

IDLE_CHECK_SECONDS = 0.5
IDLE_PROCESSOR_SHARE = 0.03
IDLE_TIMEOUT_SECONDS = 120


class Daemon:
    """A daemon, which the first command starts. Settings are keywords, such as `cache_size="1GiB"`."""

    def __init__(self, home: Path, environment: Mapping[str, str], **settings: str) -> None:
        self.home = home
        self.program = [str(BIN / "feedline")]
        self.environment = {**environment, "FEEDLINE_HOME": str(home)}
        self.configure(**settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.run("stop")

    def configure(self, **settings: str) -> None:
        """The settings take effect at the daemon's next start."""
        self.environment |= {f"FEEDLINE_{name.upper()}": value for name, value in settings.items()}

    def try_run(self, *arguments: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs a command that may fail. A variable with an empty value is removed from its environment."""
        environment = {name: value for name, value in (self.environment | variables).items() if value}
        command = [*self.program, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def run(self, *arguments: str | Path, **variables: str) -> str:
        done = self.try_run(*arguments, **variables)
        if done.returncode != 0:
            raise RuntimeError(f"feedline {arguments[0]} exits with {done.returncode}: {done.stderr}")
        return done.stdout

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = json.loads(self.run("status", "--json"))
        return status

    def client_environment(self) -> dict[str, str]:
        """The environment for a client of the daemon's S3 endpoint or Flight service."""
        return self.environment | dict(json.loads(self.run("env", "--json")))

    def log(self) -> str:
        return (self.home / "feedline.log").read_text(errors="replace")

    def pids(self) -> tuple[int, int]:
        status = self.status()
        return status["supervisor_pid"], status["pid"]

    def cached_bytes(self) -> int:
        return int(self.status()["cache"]["used_bytes"])

    def processor_seconds(self) -> float:
        """The user and system time of the supervisor and the worker together, since their start."""
        return sum(map(processor_seconds, self.pids()))

    def wait_until_idle(self) -> None:
        """Returns once the daemon's cache has stopped growing, and it takes next to no processor time."""
        before = self.processor_seconds(), self.cached_bytes()
        for _ in range(int(IDLE_TIMEOUT_SECONDS / IDLE_CHECK_SECONDS)):
            time.sleep(IDLE_CHECK_SECONDS)
            now = self.processor_seconds(), self.cached_bytes()
            if now[0] - before[0] < IDLE_PROCESSOR_SHARE * IDLE_CHECK_SECONDS and now[1] <= before[1]:
                return
            before = now
        raise TimeoutError(f"the daemon is still busy after {IDLE_TIMEOUT_SECONDS} s")

    def peak_memory_mib(self) -> float:
        """The peak resident memory of the supervisor and the worker together."""
        return sum(process_status_field(pid, "VmHWM") for pid in self.pids()) / 1024
