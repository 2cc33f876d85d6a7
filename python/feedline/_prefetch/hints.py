"""Gives access hints to the daemon, by the ioctl that src/frontends/fuse/hint_requests.h describes."""

import contextlib
import errno
import fcntl
import os
import re
import struct
import time
from collections import deque
from typing import NamedTuple

from .outcome import Outcome, ScoutExit

MESSAGE_BYTES = 8192
HINT_IOCTL = 3 << 30 | MESSAGE_BYTES << 16 | ord("F") << 8 | 0xE1
REQUEST = struct.Struct("<QQII")
READ = struct.Struct("<QQQII")
REPLY = struct.Struct("<III")
MAX_PATH_BYTES = 1024

WHOLE_FILE = 1 << 60
ALL_POSITIONS = 2**64 - 1

# The daemon closes a hint that it has not heard of for ten seconds. An open descriptor would keep the mount
# from being unmounted, so none is held for longer than this while the job pauses.
HEARTBEAT_SECONDS = 1.0

# The kernel reads no more than this for one `posix_fadvise`, unless the mount's readahead has been raised.
ADVICE_BYTES = 128 * 1024
MAX_OPEN_FILES = 256


class Mount(NamedTuple):
    folder: bytes
    device: int


class Read(NamedTuple):
    path: bytes
    offset: int
    length: int


def feedline_mounts() -> list[Mount]:
    """The mounts that this process sees, an inner one before an outer one."""
    mounts = []
    with open("/proc/self/mountinfo", "rb") as table:
        for line in table:
            if b" - fuse.feedline " in line:
                _, _, device, _, folder, *_ = line.split()
                folder = re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), folder)
                mounts.append(Mount(folder, os.makedev(*map(int, device.split(b":")))))
    return sorted(mounts, reverse=True)


class SourceHint:
    """The hint for the files beneath one source's top folder."""

    def __init__(self, root: bytes, has_all_ranges: bool) -> None:
        self.root = root
        self.unsent: deque[bytes] = deque()
        self.waiting = 0
        self.was_lost = False
        self._id = int.from_bytes(os.urandom(8), "little")
        self._has_all_ranges = has_all_ranges
        self._is_open = False

    def exchange(self, passed: int) -> list[int]:
        """Sends the unsent reads, and returns the tokens of the reads that are ready."""
        tokens: list[int] = []
        folder = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            while True:
                message, count = bytearray(REQUEST.size), 0
                while self.unsent and len(message) + len(self.unsent[0]) <= MESSAGE_BYTES:
                    message += self.unsent.popleft()
                    count += 1
                REQUEST.pack_into(message, 0, self._id, passed, self._has_all_ranges, count)
                message += bytes(MESSAGE_BYTES - len(message))
                fcntl.ioctl(folder, HINT_IOCTL, message)
                is_new, self.waiting, count = REPLY.unpack_from(message)
                tokens += struct.unpack_from(f"<{count}I", message, REPLY.size)
                self.was_lost |= is_new and self._is_open
                self._is_open = True
                if not self.unsent:
                    return tokens
        finally:
            os.close(folder)


class Hints:
    """A scout's hints, one for each source that its samples read."""

    def __init__(self, mounts: list[Mount], has_all_ranges: bool) -> None:
        self._mounts = [mount.folder + b"/" for mount in mounts]
        self._has_all_ranges = has_all_ranges
        self._hints: list[SourceHint] = []
        self._ready_tokens: list[int] = []
        self._last_exchange = (0.0, 0)
        self._open_files: dict[bytes, int] = {}
        self._last_warming = 0.0

    @property
    def waiting(self) -> int:
        """How many reads the daemon has not begun to fetch."""
        return sum(hint.waiting for hint in self._hints)

    def add(self, read: Read, position: int, token: int = 0) -> None:
        """`exchange` returns a token other than 0 once the read is ready."""
        hint = self._hint_for(read.path)
        path = read.path[len(hint.root) :] if hint else b""
        if hint and 0 < len(path) <= MAX_PATH_BYTES:
            hint.unsent.append(READ.pack(position, read.offset, read.length, token, len(path)) + path)
        elif token:
            self._ready_tokens.append(token)

    def exchange(self, passed: int, awaits_tokens: bool) -> list[int]:
        now = time.monotonic()
        last_time, last_passed = self._last_exchange
        is_due = awaits_tokens or passed != last_passed or now - last_time > HEARTBEAT_SECONDS
        if is_due:
            self._last_exchange = (now, passed)
        for hint in self._hints:
            if is_due or hint.unsent:
                self._ready_tokens += hint.exchange(passed)
        if now - self._last_warming > HEARTBEAT_SECONDS:
            self._close_files()
        tokens, self._ready_tokens = self._ready_tokens, []
        return tokens

    def flush(self, passed: int) -> None:
        for hint in self._hints:
            if hint.unsent:
                self._ready_tokens += hint.exchange(passed)

    def take_loss(self) -> bool:
        """Whether the daemon has forgotten a hint since the last call, as it does when it restarts."""
        was_lost = any(hint.was_lost for hint in self._hints)
        for hint in self._hints:
            hint.was_lost = False
        return was_lost

    def warm(self, read: Read) -> None:
        """Has the kernel put a range that is ready into its page cache.

        At a miss there, the kernel would read megabytes around the range, and the job would wait for those.
        """
        self._last_warming = time.monotonic()
        with contextlib.suppress(OSError):
            if read.path not in self._open_files:
                if len(self._open_files) >= MAX_OPEN_FILES:
                    self._close_files()
                self._open_files[read.path] = os.open(read.path, os.O_RDONLY)
            for offset in range(read.offset, read.offset + read.length, ADVICE_BYTES):
                length = min(ADVICE_BYTES, read.offset + read.length - offset)
                os.posix_fadvise(self._open_files[read.path], offset, length, os.POSIX_FADV_WILLNEED)

    def withdraw(self) -> None:
        for hint in self._hints:
            hint.unsent.clear()
            with contextlib.suppress(OSError):
                hint.exchange(ALL_POSITIONS)

    def _close_files(self) -> None:
        while self._open_files:
            os.close(self._open_files.popitem()[1])

    def _hint_for(self, path: bytes) -> SourceHint | None:
        mount = next((mount for mount in self._mounts if path.startswith(mount)), None)
        for hint in self._hints:
            if path.startswith(hint.root) and len(hint.root) >= len(mount or b""):
                return hint
        if mount is None:
            return None
        # The top folder of the tree of named sources answers EROFS. Each source is a folder in it.
        for root in (mount, path[: path.find(b"/", len(mount)) + 1] or mount):
            try:
                (hint := SourceHint(root, self._has_all_ranges)).exchange(0)
            except OSError as error:
                if error.errno in (errno.ENOTTY, errno.ENOSYS):
                    raise ScoutExit(Outcome.NO_HINTS) from error
            else:
                self._hints.append(hint)
                return hint
        return None
