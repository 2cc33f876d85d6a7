"""Reads a folder with the access patterns of training and serving jobs."""

import mmap
import multiprocessing
import os
import random
import zlib
from pathlib import Path

from harness.data import MIB, tensor_spans

PROCESSES = 4
PAGE = 4096


def walk(root: Path) -> list[str]:
    """The relative paths of a tree's files, in order."""
    skip = len(str(root)) + 1
    return sorted(os.path.join(folder, name)[skip:] for folder, _, names in os.walk(root) for name in names)


def _read_files(task: tuple[str, list[str], bool]) -> dict[str, int]:
    root, names, with_crc = task
    checksums = {}
    for name in names:
        with open(f"{root}/{name}", "rb") as file:
            data = file.read()
        checksums[name] = zlib.crc32(data) if with_crc else len(data)
    return checksums


class Loader:
    """Reads files in shuffled order with a pool of processes, which is reused from one epoch to the next."""

    def __init__(self) -> None:
        self._pool = multiprocessing.get_context("fork").Pool(PROCESSES)
        self._random = random.Random(2)

    def epoch(self, root: Path, names: list[str], *, checksums: bool = True) -> dict[str, int]:
        """Returns each file's CRC, or its length if `checksums` is false."""
        order = self._random.sample(names, len(names))
        tasks = [(str(root), order[share::PROCESSES], checksums) for share in range(PROCESSES)]
        return {name: value for share in self._pool.map(_read_files, tasks) for name, value in share.items()}

    def close(self) -> None:
        self._pool.terminate()
        self._pool.join()


def read_sequentially(paths: list[Path], *, every_byte: bool = False) -> int:
    """Reads files front to back. Returns the CRC of one byte of each page, or of `every_byte`."""
    buffer = bytearray(8 * MIB)
    checksum = 0
    for path in paths:
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(buffer):
                checksum = zlib.crc32(buffer[: count : 1 if every_byte else PAGE], checksum)
    return checksum


def read_mapped(paths: list[Path]) -> int:
    """Maps safetensors files, and copies their tensors out in shuffled order."""
    checksum = 0
    for path in paths:
        spans = tensor_spans(path)
        random.Random(3).shuffle(spans)
        buffer = bytearray(max(end - start for start, end in spans))
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        with mapping, memoryview(mapping) as view:
            for start, end in spans:
                memoryview(buffer)[: end - start] = view[start:end]
                checksum = zlib.crc32(buffer[: end - start : PAGE], checksum)
    return checksum
