"""Loads a sample with its reads traced. It wraps feedline-scout.so, whose source is src/scout."""

import ctypes
import gc
import mmap
import os
import signal
import struct
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from .hints import WHOLE_FILE, Mount
from .outcome import Outcome, ScoutExit
from .sandbox import inherited_mappings

# These are `Access`, its kinds and `Trace::kBlockBytes` of src/scout/trace.h.
ACCESS = struct.Struct("<IIiIQQQQ")
PATH = 0
BLOCK_BYTES = 4096

STOP_SIGNAL = signal.SIGURG

# Where in a sample's code an access is made: the depth of the native stack, and its number among the accesses
# at that depth. The same step of different samples has the same key.
Key = tuple[int, int]


class Access(NamedTuple):
    path: bytes
    offset: int
    length: int
    file_size: int
    key: Key
    is_path: bool  # An open or a stat, which has no range and no size.
    was_ready: bool

    @property
    def end(self) -> int:
        return self.offset + self.length


class Run(NamedTuple):
    """If the sample was stopped, `accesses` has those that were refused, and otherwise all."""

    accesses: list[Access]
    was_stopped: bool
    has_failed: bool


class StopSample(BaseException):
    """Ends a sample at a refused access. It passes through `except Exception`."""


class Tracer:
    """Making one puts this process into the sandbox for good."""

    def __init__(self, programs_folder: str, mounts: list[Mount]) -> None:
        self._library = library = ctypes.PyDLL(os.path.join(programs_folder, "feedline-scout.so"))
        number, text = ctypes.c_uint64, ctypes.c_char_p
        library.scout_add_mount.argtypes = [text, number]
        library.scout_add_mapping.argtypes = [number, number, ctypes.c_int, ctypes.c_int, number]
        library.scout_mark_ready.argtypes = [text, number, number]
        library.scout_enter_sandbox.restype = library.scout_add_mapping.restype = ctypes.c_bool
        library.scout_resolve.restype = text
        library.scout_end_sample.restype = ctypes.c_void_p
        self._report_size = number()
        self._is_running = False
        self._stops = 0

        for mount in mounts:
            library.scout_add_mount(mount.folder, mount.device)
        signal.signal(STOP_SIGNAL, self._stop_sample)
        if not library.scout_enter_sandbox(STOP_SIGNAL):
            raise ScoutExit(Outcome.NO_SANDBOX)
        self._take_over_mappings({mount.device for mount in mounts})
        gc.enable()

    def resolve(self, path: bytes) -> bytes | None:
        """The path without the links that lead to its mount, or None if it lies in none."""
        resolved: bytes | None = self._library.scout_resolve(path)
        return resolved

    def mark_ready(self, path: bytes, offset: int, length: int) -> None:
        self._library.scout_mark_ready(path, offset, 2**64 - 1 if length == WHOLE_FILE else length)

    def set_stop(self, key: Key, stops: bool) -> None:
        self._library.scout_set_stop(*key, stops)

    def run(self, load: Callable[[Any], object], index: object, uses_stops: bool) -> Run:
        has_failed = False
        self._stops = 0
        self._library.scout_begin_sample(uses_stops)
        try:
            try:
                self._is_running = True
                load(index)
            finally:
                self._is_running = False
        except (StopSample, Exception, SystemExit):
            has_failed = True
        if self._stops > 1:
            sys.settrace(None)
        address = self._library.scout_end_sample(ctypes.byref(self._report_size))
        report = ctypes.string_at(address, self._report_size.value)

        accesses, start, refusal = [], 0, 0
        while start < len(report):
            kind, refusal, site, occurrence, offset, length, size, path_bytes = ACCESS.unpack_from(
                report, start
            )
            start += ACCESS.size + path_bytes
            path = report[start - path_bytes : start]
            accesses.append(
                Access(path, offset, length, size, (site, occurrence), kind == PATH, refusal != 1)
            )
        return Run(accesses, refusal != 0, has_failed)

    def _stop_sample(self, _number: int, frame: FrameType | None) -> None:
        if not self._is_running:
            return
        self._stops += 1
        if self._stops > 1:
            # The dataset catches everything and tries another sample. Its `except` block is interrupted too.
            sys.settrace(lambda *_: None)
            while frame and frame.f_code is not Tracer.run.__code__:
                frame.f_trace = _stop_at_next_line
                frame = frame.f_back
        raise StopSample

    def _take_over_mappings(self, devices: set[int]) -> None:
        for start, length, protection, is_shared, offset, device, path in list(inherited_mappings()):
            is_traced = False
            if device in devices and os.access(path, os.R_OK):
                file = os.open(path, os.O_RDONLY)
                is_traced = self._library.scout_add_mapping(start, length, protection, file, offset)
                os.close(file)
            reaches_job = is_shared and protection & mmap.PROT_WRITE and not is_traced
            if reaches_job and not self._library.scout_add_mapping(start, length, protection, -1, 0):
                raise ScoutExit(Outcome.NO_SANDBOX)


def _stop_at_next_line(_frame: FrameType, event: str, _argument: object) -> Any:  # noqa: ANN401
    if event == "line":
        raise StopSample
    return _stop_at_next_line
