"""Runs the Flight client in a child process.

gRPC does not survive `fork`: once a process has used it, its DataLoader workers hang. A newly started process
is safe whatever its parent did, and it doesn't compete with the training loop for the interpreter lock.
"""

import contextlib
import fcntl
import json
import os
import struct
import subprocess
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from feedline._program import FeedlineError

PIPE_BYTES = 1 << 20

# By default, the allocators return each fetch's memory to the kernel, and then fault it in again.
PROCESS_ENVIRONMENT = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "OMP_NUM_THREADS": "1",
}


class FlightProcess:
    """A child process that runs one job at a time. `_flight_client.main` describes the protocol."""

    def __init__(self) -> None:
        self._owner_pid = os.getpid()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "feedline._flight_client"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | PROCESS_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _kill_if_owner, self._process, self._owner_pid)
        assert self._process.stdout
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(self._process.stdout, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    @property
    def is_usable(self) -> bool:
        return self._owner_pid == os.getpid() and self._process.poll() is None

    def run(self, job: dict[str, Any]) -> Iterator[torch.Tensor]:
        """Yields each frame as a tensor of bytes. If the caller stops early, the child process is killed."""
        assert self._process.stdin
        try:
            unsent = memoryview(json.dumps(job).encode() + b"\n")
            while unsent:
                unsent = unsent[self._process.stdin.write(unsent) :]
            while size := struct.unpack("<q", self._read_into(bytearray(8)))[0]:
                if size < 0:
                    raise FeedlineError(self._read_into(bytearray(-size)).decode())
                frame = torch.empty(size, dtype=torch.uint8, device="cpu")
                self._read_into(frame.numpy())
                yield frame
        except BaseException:
            self.close()
            raise

    def _read_into(self, buffer: Any) -> Any:  # noqa: ANN401
        output: Any = self._process.stdout
        rest = memoryview(buffer)
        while rest:
            if not (count := output.readinto(rest)):
                raise FeedlineError(
                    f"the process that fetches rows has ended with status {self._process.wait()}"
                )
            rest = rest[count:]
        return buffer


def _kill_if_owner(process: "subprocess.Popen[bytes]", owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        with process:
            process.kill()
