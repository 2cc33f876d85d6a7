"""Tells where a sample lies from where others do, if the dataset's records have one size and are in order.

Windows of tokens and the rows of an array are such records. Their samples cost so little that loading each in
the scout too would add much to the job's processor time.
"""

import bisect

from .hints import Read
from .read_model import Refusal
from .tracer import BLOCK_BYTES

# Predictions are used once this many have been right, and never again after a wrong one.
MIN_CONFIRMATIONS = 16
MAX_KNOWN_RECORDS = 65_536


class RecordOffsets:
    def __init__(self) -> None:
        self._indices: list[int] = []  # Sorted
        self._refusals: list[Refusal] = []  # One for each index.
        self._confirmations = 0
        self._was_wrong = False

    def learn(self, index: object, refusal: Refusal) -> None:
        """Takes the first refusal of a sample."""
        if self._was_wrong or not isinstance(index, int) or refusal.is_path:
            return
        if predicted := self._interpolate(index):
            self._confirmations += 1
            self._was_wrong = not (
                (predicted.key, predicted.path) == (refusal.key, refusal.reads[0].path)
                and predicted.reads[0].offset <= refusal.reads[0].offset
                and refusal.path == predicted.path
                and refusal.end <= predicted.end
            )
        elif len(refusal.reads) == 1 and len(self._indices) < MAX_KNOWN_RECORDS:
            place = bisect.bisect(self._indices, index)
            self._indices.insert(place, index)
            self._refusals.insert(place, refusal)

    def refusal_of(self, index: object) -> Refusal | None:
        """A refusal that covers the sample's first access, if that can be told."""
        is_reliable = self._confirmations >= MIN_CONFIRMATIONS and not self._was_wrong
        return self._interpolate(index) if is_reliable and isinstance(index, int) else None

    def _interpolate(self, index: int) -> Refusal | None:
        place = bisect.bisect(self._indices, index)
        if not 0 < place < len(self._indices):
            return None
        before, after = self._refusals[place - 1 : place + 1]
        first, last = before.reads[0], after.reads[0]
        if first.path != last.path or before.key != after.key:
            return None
        low, high = self._indices[place - 1 : place + 1]
        offset = first.offset + (last.offset - first.offset) * (index - low) // (high - low)
        # The known offsets are rounded down to blocks, so the record may start a block later, and touch one
        # more.
        length = max(first.length, last.length) + 2 * BLOCK_BYTES
        read = Read(first.path, offset - offset % BLOCK_BYTES, length)
        return Refusal(before.key, False, before.file_size, [read], False)
