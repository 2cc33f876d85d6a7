"""Counts the locks that a running daemon takes, and its system calls."""

import mmap
import shutil
import signal
import struct
import subprocess
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.programs import BIN, installed_program, measuring_program

# The layout of LockLog in bench/lock_log/lock_log.cpp.
COUNT = struct.Struct("Q")
ACQUISITION = struct.Struct("QQ")


def lock_log_variables(folder: Path) -> dict[str, str]:
    """The variables with which a daemon logs its locks into `folder`."""
    folder.mkdir()
    return {"LD_PRELOAD": str(BIN / "feedline-lock-log.so"), "FEEDLINE_LOCK_LOG": str(folder)}


class LockLog:
    """The locks of one process. A lock is known by its address, so each shard's is another."""

    def __init__(self, folder: Path, pid: int) -> None:
        self._pid = pid
        with (folder / str(pid)).open("rb") as file:
            self._log = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._capacity = (len(self._log) - COUNT.size) // ACQUISITION.size
        self._callers: dict[int, int] = {}

    def taken_during(self, work: Callable[[], object]) -> Counter[int]:
        (first,) = COUNT.unpack_from(self._log)
        work()
        (end,) = COUNT.unpack_from(self._log)
        if end - first > self._capacity:
            raise RuntimeError(f"the daemon has taken {end - first} locks, which its log can't hold")
        taken: Counter[int] = Counter()
        for index in range(first, end):
            position = COUNT.size + index % self._capacity * ACQUISITION.size
            lock, caller = ACQUISITION.unpack_from(self._log, position)
            self._callers[lock] = caller
            taken[lock] += 1
        return taken

    def describe(self, lock: int) -> str:
        """The last function that has taken the lock, or only its file if that has no symbols."""
        caller = self._callers[lock]
        starts: dict[str, int] = {}
        for line in Path(f"/proc/{self._pid}/maps").read_text().splitlines():
            span, *fields = line.split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split("-"))
            starts.setdefault(fields[-1], start)
            if start <= caller < end:
                return _function_at(Path(fields[-1]), caller - starts[fields[-1]])
        return hex(caller)


def _function_at(program: Path, offset: int) -> str:
    addr2line = shutil.which(installed_program("build", "x86_64-conda-linux-gnu-addr2line"))
    if not addr2line:
        return program.name
    # The last function is the one into which the others were inlined.
    command = [addr2line, "--functions", "--demangle", "--inlines", "--exe", str(program), hex(offset - 1)]
    lines = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()
    function = lines[-2].replace("(anonymous namespace)::", "").partition("(")[0] if lines else "??"
    return f"{function} in {program.name}"


def count_system_calls(pids: Sequence[int], work: Callable[[], object], scratch: Path) -> Counter[str]:
    """The calls that all threads of the processes make while `work` runs."""
    summary = scratch / "system-calls.txt"
    command = [str(measuring_program("strace")), "--follow-forks", "--summary-only", f"--output={summary}"]
    command += ["--summary-columns=name,calls", *(f"--attach={pid}" for pid in pids)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as strace:
        assert strace.stderr
        try:
            for _ in pids:
                if "attached" not in (line := strace.stderr.readline()):
                    raise RuntimeError(f"strace can't trace the daemon: {line}")
            work()
        finally:
            strace.send_signal(signal.SIGINT)
            strace.communicate()
    rows = (line.split() for line in summary.read_text().splitlines())
    return Counter({name: int(calls) for name, calls in rows if calls.isdigit() and name != "total"})
