"""The order of a table's rows in an epoch, and each rank's part of that order.

The order depends only on the number of rows, the seed and the epoch, and the row at any position can be
computed without the others. Saved states depend on the order, so it must never change.

Blocks of adjacent rows are shuffled, and then the rows within each window of blocks. So a table that is
larger than memory is read from its disk in blocks, and not row by row.
"""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.uint64]

BLOCK_ROWS = 1024
WINDOW_ROWS = 256 * BLOCK_ROWS
ROUNDS = 6


def shuffled_rows(positions: Numbers, rows: int, seed: int, epoch: int) -> Numbers:
    """Returns the number of the row at each of these positions of the shuffled order."""
    slots = np.empty_like(positions)
    windows = positions // WINDOW_ROWS
    for window in map(int, np.unique(windows)):
        start, inside = window * WINDOW_ROWS, windows == window
        size = min(WINDOW_ROWS, rows - start)
        slots[inside] = start + _permute(positions[inside] - start, size, _round_keys(seed, epoch, window))
    blocks, whole_blocks = slots // BLOCK_ROWS, rows // BLOCK_ROWS
    is_whole = blocks < whole_blocks
    blocks[is_whole] = _permute(blocks[is_whole], whole_blocks, _round_keys(seed, epoch, "blocks"))
    # Rotate the rows, so that the block boundaries and the short last block move in each epoch.
    # The strings "blocks" and "turn" go into the hash, so changing them would change the order.
    rotation = int(_round_keys(seed, epoch, "turn")[0]) % max(rows, 1)
    return (blocks * BLOCK_ROWS + slots % BLOCK_ROWS + rotation) % np.uint64(max(rows, 1))


def _round_keys(*parts: object) -> Numbers:
    return np.frombuffer(hashlib.shake_128(repr(parts).encode()).digest(8 * ROUNDS), "<u8")


def _permute(numbers: Numbers, size: int, keys: Numbers) -> Numbers:
    """A permutation of `range(size)`: a Feistel network, applied again to results that are out of range."""
    half = max(2, ((size - 1).bit_length() + 1) // 2)
    result, pending = numbers.copy(), np.arange(len(numbers))
    while len(pending):
        left, right = result[pending] >> half, result[pending] & ((1 << half) - 1)
        for key in keys:
            mixed = (right + key) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> 32)) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ (mixed >> (64 - half))
        result[pending] = (left << half) | right
        pending = pending[result[pending] >= size]
    return result


@dataclass(frozen=True)
class Schedule:
    """Each step takes the next positions of the order, and divides them evenly among the ranks."""

    rows: int
    start: int
    batch_size: int
    ranks: int
    drop_last: bool

    @property
    def steps(self) -> int:
        full, rest = divmod(self.rows - self.start, self.batch_size * self.ranks)
        rest_joins_last_step = self.batch_size == 1 and full > 0
        return full if self.drop_last or rest == 0 or rest_joins_last_step else full + 1

    def position_after(self, steps: int) -> int:
        position = self.start + min(steps, self.steps) * self.batch_size * self.ranks
        if self.drop_last or steps == 0:
            return position
        # The next to last step leaves at least one row for each rank to the last step.
        return self.rows if steps >= self.steps else min(position, self.rows - self.ranks)

    def positions_of(self, step: int, rank: int) -> Numbers:
        first = self.position_after(step)
        each, extra = divmod(self.position_after(step + 1) - first, self.ranks)
        first += rank * each + min(rank, extra)
        return np.arange(first, first + each + (rank < extra), dtype=np.uint64)
