"""Reads with libaio's and io_uring's system calls, as loaders of weights do."""

import ctypes
import mmap
import os
import struct

_libc = ctypes.CDLL(None, use_errno=True)
IO_SETUP, IO_DESTROY, IO_GETEVENTS, IO_SUBMIT, IO_URING_SETUP, IO_URING_ENTER = 206, 207, 208, 209, 425, 426


def _syscall(*arguments):
    result = _libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _with_libaio(reads):
    context = ctypes.c_long()
    _syscall(IO_SETUP, len(reads), ctypes.byref(context))
    blocks = [bytearray(struct.pack("16xHxxIQQq16x", 0, *read)) for read in reads]
    pointers = (ctypes.c_long * len(reads))(*map(_address_of, blocks))
    assert _syscall(IO_SUBMIT, context, len(reads), pointers) == len(reads)
    events = ctypes.create_string_buffer(32 * len(reads))
    assert _syscall(IO_GETEVENTS, context, len(reads), len(reads), events, 0) == len(reads)
    _syscall(IO_DESTROY, context)
    return [count for (count,) in struct.iter_unpack("16xq8x", events.raw)]


def _with_io_uring(reads):
    read_opcode, wait_for_events, entries_offset = 22, 1, 0x10000000
    parameters = ctypes.create_string_buffer(120)
    ring = _syscall(IO_URING_SETUP, len(reads), parameters)
    entry_count, event_count, tail, indexes, events = struct.unpack("II36xI16xI32xI16x", parameters.raw)
    with (
        mmap.mmap(ring, max(indexes + 4 * entry_count, events + 16 * event_count)) as queues,
        mmap.mmap(ring, 64 * entry_count, offset=entries_offset) as entries,
    ):
        for index, (file, address, size, offset) in enumerate(reads):
            struct.pack_into("B3xiQQI", entries, 64 * index, read_opcode, file, offset, address, size)
            struct.pack_into("I", queues, indexes + 4 * index, index)
        struct.pack_into("I", queues, tail, len(reads))
        assert _syscall(IO_URING_ENTER, ring, len(reads), len(reads), wait_for_events, 0, 0) == len(reads)
        counts = [struct.unpack_from("8xi", queues, events + 16 * index)[0] for index in range(len(reads))]
    os.close(ring)
    return counts


def has_io_uring():
    """A container's default seccomp profile refuses it."""
    try:
        os.close(_syscall(IO_URING_SETUP, 1, ctypes.create_string_buffer(120)))
    except OSError:
        return False
    return True


def read_at_once(interface, path, offsets, size):
    """Submits a direct read for each offset, all in one call, and returns their bytes."""
    memory = mmap.mmap(-1, size * len(offsets))
    file = os.open(path, os.O_RDONLY | os.O_DIRECT)
    try:
        reads = [(file, _address_of(memory) + index * size, size, at) for index, at in enumerate(offsets)]
        counts = {"libaio": _with_libaio, "io_uring": _with_io_uring}[interface](reads)
    finally:
        os.close(file)
    assert counts == [size] * len(offsets)
    return [memory[index * size : (index + 1) * size] for index in range(len(offsets))]
