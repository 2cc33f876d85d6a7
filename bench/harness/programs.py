"""Where the programs are, and the environment in which they run."""

import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("FEEDLINE_BIN", REPOSITORY / "build/bin"))

# More ports than any single test uses, and far below the usual limit of 1,024 descriptors.
MAX_RESERVATIONS = 128
_reservations: list[socket.socket] = []


def installed_program(environment: str, name: str) -> Path:
    """The path of a program in one of the environments that `./dev` installs."""
    return REPOSITORY / ".envs" / environment / "bin" / name


def measuring_program(name: str) -> Path:
    """A program that the benchmarks need but don't compare with, from `./dev`'s environment or from PATH."""
    found = shutil.which(installed_program("peers", name)) or shutil.which(name)
    if not found:
        raise SystemExit(f"this workload needs {name}, which is neither in .envs/peers nor in PATH")
    return Path(found)


def isolated_environment(endpoint: str, key: str = "local", secret: str = "local-secret") -> dict[str, str]:
    """An environment with none of the user's credentials, from which nothing leaves this machine."""
    inherited = ("PATH", "LANG", "TMPDIR", "PYTHONPATH", "ASAN_OPTIONS", "TSAN_OPTIONS")
    return {name: os.environ[name] for name in inherited if name in os.environ} | {
        "HOME": "/nonexistent",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "NO_GCE_CHECK": "true",
        "STORAGE_EMULATOR_HOST": endpoint,
        "AZURE_STORAGE_ANON": "true",
        "AZURE_STORAGE_SERVICE_ENDPOINT": f"{endpoint}/azure",
        "HF_ENDPOINT": endpoint,
        "HF_HUB_OFFLINE": "1",
    }


def free_ports(count: int) -> list[int]:
    """Reserves ports for servers that set SO_REUSEADDR.

    This process leaves each port bound on all addresses, without listening. So the kernel gives it to no
    other program before the server has started, or while the server is stopped.
    """
    for _ in range(count):
        reservation = socket.socket()
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("", 0))
        _reservations.append(reservation)
    while len(_reservations) > MAX_RESERVATIONS:
        _reservations.pop(0).close()
    return [reservation.getsockname()[1] for reservation in _reservations[-count:]]


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def wait_until(
    condition: Callable[[], object], what: str, timeout: float = 60, interval: float = 0.01
) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)


def kill_process(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.communicate()


@contextmanager
def repeat_in_background(work: Callable[[], object], pause_seconds: float = 0) -> Iterator[None]:
    """Calls `work` repeatedly in a thread until the block ends, and then raises its error, if any."""
    stop = threading.Event()
    errors: list[BaseException] = []

    def repeat() -> None:
        try:
            while not stop.wait(pause_seconds):
                work()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    if errors:
        raise errors[0]


def torchrun(ranks: int) -> list[str]:
    """The start of a command that runs a script as several ranks on loopback."""
    launch = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    return ["env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "-m", "torch.distributed.run", *launch]


def processor_seconds(pid: int) -> float:
    """The user and system time of a process's threads, and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def process_status_field(pid: int, field: str) -> int:
    """A numeric field of /proc/PID/status, such as Threads, or VmHWM in KiB."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
