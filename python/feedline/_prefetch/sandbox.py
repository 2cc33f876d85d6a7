"""Cuts what a scout shares with its job: signal handlers, descriptors and memory.

Once that is done, src/scout's seccomp filter keeps the scout from reaching anything anew.
"""

import contextlib
import ctypes
import fcntl
import gc
import mmap
import os
import resource
import signal
import stat
import sys
from collections.abc import Iterator
from typing import NamedTuple

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15


class Mapping(NamedTuple):
    start: int
    length: int
    protection: int
    is_shared: bool
    offset: int
    device: int
    path: bytes


def die_with_parent() -> None:
    """The kernel sends the signal when the thread that has forked this process ends."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def detach_from_job(dies_with_thread: bool) -> None:
    if dies_with_thread:
        die_with_parent()
    ctypes.CDLL(None).prctl(PR_SET_NAME, b"feedline-scout")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Each traced mapping takes a descriptor.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    _replace_descriptors()
    _reset_signals()
    # A debugger or a coverage tool would see the scout's lines as the job's.
    sys.settrace(None)
    sys.setprofile(None)
    # Collecting the job's objects would copy their pages, and run their finalizers.
    gc.freeze()


def inherited_mappings() -> Iterator[Mapping]:
    """Those of data files and of shared memory. The mappings of a program or a library are left out."""
    with open("/proc/self/maps", "rb") as file:
        rows = [line.rstrip(b"\n").split(maxsplit=5) for line in file]
    programs = {(row[3], row[4]) for row in rows if b"x" in row[1]}
    for span, modes, offset, device, inode, *path in rows:
        is_shared = modes.endswith(b"s")
        if modes.startswith(b"r") and (is_shared or (inode != b"0" and (device, inode) not in programs)):
            start, end = (int(address, 16) for address in span.split(b"-"))
            protection = mmap.PROT_READ | (mmap.PROT_WRITE if b"w" in modes else 0)
            number = os.makedev(*(int(part, 16) for part in device.split(b":")))
            yield Mapping(start, end - start, protection, is_shared, int(offset, 16), number, b"".join(path))


def _replace_descriptors() -> None:
    """A forked descriptor shares its position and its locks with the job's.

    So each file is opened anew, for reading. All else becomes /dev/null: terminals, pipes, sockets and
    devices.
    """
    numbers = [int(name) for name in os.listdir("/proc/self/fd")]
    null = os.open(os.devnull, os.O_RDWR)
    for number in numbers:
        if number != null:
            with contextlib.suppress(OSError):  # The descriptor of the listing is closed already.
                os.get_inheritable(number)
                replacement = _reopened(number)
                os.dup2(null if replacement is None else replacement, number)
                if replacement is not None:
                    os.close(replacement)


def _reopened(number: int) -> int | None:
    try:
        mode = os.fstat(number).st_mode
        is_readable = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
        if number in (1, 2) or not is_readable or not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            return None
        position = os.lseek(number, 0, os.SEEK_CUR)
        reopened = os.open(f"/proc/self/fd/{number}", os.O_RDONLY)
    except OSError:
        return None
    if stat.S_ISREG(mode):
        os.lseek(reopened, position, os.SEEK_SET)
        os.posix_fadvise(reopened, 0, 0, os.POSIX_FADV_RANDOM)
    return reopened


def _reset_signals() -> None:
    """Signals to the process group, such as Ctrl-C or a warning of preemption, are the job's to handle."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        is_for_job = number in (signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGPIPE)
        signal.signal(number, signal.SIG_IGN if is_for_job else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
