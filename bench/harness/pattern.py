"""Objects that repeat one random pattern, each from a start of its own.

The stand-in bucket serves and receives them without a disk or memory, whatever their size. A reader can check
each byte against the pattern at the speed of memory.
"""

import functools
import random
import zlib
from dataclasses import dataclass

from harness.data import MIB

PAGE = 4096

# A prime, so that no chunk of an object equals another. The pattern is about 64 MiB, and fits no processor's
# cache.
PAGES = 16_381
PATTERN_BYTES = PAGES * PAGE
MAX_PIECE_BYTES = 16 * MIB


@functools.cache
def _extended_pattern() -> bytes:
    """The pattern and then its beginning again, so that each piece of an object is one slice."""
    data = random.Random(5).randbytes(PATTERN_BYTES)
    return data + data[:MAX_PIECE_BYTES]


def pattern() -> bytes:
    return _extended_pattern()[:PATTERN_BYTES]


@dataclass(frozen=True, slots=True)
class PatternObject:
    name: str
    size: int

    @property
    def start(self) -> int:
        return zlib.crc32(self.name.encode()) % PAGES * PAGE

    def piece(self, offset: int, size: int) -> memoryview:
        """The object's bytes at `offset`. `size` is at most MAX_PIECE_BYTES."""
        first = (self.start + offset) % PATTERN_BYTES
        return memoryview(_extended_pattern())[first : first + min(size, self.size - offset)]

    def check(self, offset: int, size: int, found: bytes | memoryview) -> None:
        """Raises unless `found` is what a read of `size` bytes at `offset` must give."""
        first = (self.start + offset) % PATTERN_BYTES
        if len(found) != min(size, self.size - offset) or not _extended_pattern().startswith(found, first):
            raise ValueError(f"{self.name} has wrong bytes at {offset}")


def model_shards(count: int, size: int) -> list[PatternObject]:
    return [PatternObject(f"model-{n + 1:05}-of-{count:05}.safetensors", size) for n in range(count)]


def samples(folders: int, per_folder: int) -> list[PatternObject]:
    """Files with the names and the sizes of `write_samples`."""
    generator = random.Random(1)
    return [
        PatternObject(
            f"class-{folder:03}/{generator.getrandbits(48):012x}.jpg", generator.randint(20_000, 80_000)
        )
        for folder in range(folders)
        for _ in range(per_folder)
    ]
