"""Processes that read and write pattern objects as the ranks of a job do, and check each byte read."""

import functools
import mmap
import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase, RawIOBase
from pathlib import Path
from typing import Self

from harness.data import MIB
from harness.pattern import MAX_PIECE_BYTES, PatternObject, pattern

READ_BYTES = 8 * MIB


class Ranks:
    """Processes that are started before a measurement, so that their start is no part of it."""

    def __init__(self, count: int) -> None:
        pattern()  # The processes inherit it.
        self._pool = multiprocessing.get_context("fork").Pool(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.terminate()
        self._pool.join()

    def each[Task, Result](
        self, work: Callable[[Path, Task], Result], folder: Path, tasks: Iterable[Task]
    ) -> list[Result]:
        """Runs the tasks side by side, one in each process."""
        return self._pool.map(functools.partial(work, folder), tasks, chunksize=1)


@functools.cache
def _buffer() -> memoryview:
    """A buffer of this process that is aligned for direct reads."""
    return memoryview(mmap.mmap(-1, READ_BYTES, flags=mmap.MAP_PRIVATE))


def check_stream(stream: RawIOBase | BufferedIOBase, expected: PatternObject) -> None:
    """Reads a stream to its end."""
    buffer, offset = _buffer(), 0
    while count := stream.readinto(buffer):
        expected.check(offset, count, buffer[:count])
        offset += count
    if offset != expected.size:
        raise ValueError(f"{expected.name} ends at {offset}")


def load(folder: Path, shard: PatternObject) -> None:
    with (folder / shard.name).open("rb", buffering=0) as file:
        check_stream(file, shard)


def load_in_turn(folder: Path, shards: list[PatternObject]) -> None:
    for shard in shards:
        load(folder, shard)


def save(folder: Path, shard: PatternObject) -> None:
    with (folder / shard.name).open("wb") as file:
        for offset in range(0, shard.size, MAX_PIECE_BYTES):
            file.write(shard.piece(offset, MAX_PIECE_BYTES))


@contextmanager
def opened(folder: Path, file: PatternObject, flags: int = 0) -> Iterator[int]:
    """Yields a descriptor for reading. Unlike Python's `open`, this sends the mount no ioctl."""
    descriptor = os.open(f"{folder}/{file.name}", os.O_RDONLY | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_range(descriptor: int, file: PatternObject, offset: int, size: int) -> None:
    """One read, which suits a descriptor with O_DIRECT too."""
    buffer = _buffer()[:size]
    file.check(offset, size, buffer[: os.preadv(descriptor, [buffer], offset)])


def read_from(folder: Path, file: PatternObject, offset: int = 0) -> None:
    """Opens a file, and reads from `offset` to its end with one call."""
    with opened(folder, file) as descriptor:
        read_range(descriptor, file, offset, file.size - offset)
