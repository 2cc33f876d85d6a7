"""The order of an epoch: where the job is in it, and what comes next. A position is a batch's number."""

import contextlib
import mmap
import operator
import random
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .outcome import Outcome, ScoutExit
from .path_lists import FilesOf

# The scout stays this far ahead of the batches that the workers have, which covers several slow requests in a
# row.
SECONDS_AHEAD = 2.0
MIN_BATCHES_AHEAD = 4
MIN_SAMPLES_AHEAD = 64
MAX_SAMPLES_AHEAD = 16_384
BURSTS_PER_WINDOW = 3

FINGERPRINT_BITS = 24


@dataclass
class Epoch:
    """What a scout starts from: a loader's iterator that has just handed out the batch at `position`."""

    iterator: Any
    batch: object
    position: int
    batches_in_flight: int
    files_of: FilesOf | None
    is_traced: bool


def fingerprint_of(batch: object) -> int:
    """Of the batch's first index. Indices that are no integers are not compared."""
    try:
        first = batch[0] if isinstance(batch, list | tuple) else batch
        return operator.index(first) % (1 << FINGERPRINT_BITS)  # type: ignore[arg-type]
    except (TypeError, IndexError):
        return 0


class Progress:
    """Memory in which the job tells its scout how far it has got. Each word is written at once."""

    def __init__(self) -> None:
        self._words = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("Q")

    def publish(self, passed: int, handed_out: int, drawn: list[object]) -> None:
        self._words[0] = passed
        for batch in drawn:
            self._words[1] = handed_out << FINGERPRINT_BITS | fingerprint_of(batch)

    @property
    def passed(self) -> int:
        """The job has read the batches before this position."""
        return self._words[0]

    @property
    def last_batch(self) -> tuple[int, int]:
        """How many batches have been handed out, and the fingerprint of the last."""
        return divmod(self._words[1], 1 << FINGERPRINT_BITS)


def random_states() -> list[tuple[Any, Any]]:
    """The states of the global random generators, each with the function that restores it."""
    torch = sys.modules["torch"]
    states = [(random.setstate, random.getstate()), (torch.set_rng_state, torch.get_rng_state())]
    if numpy_random := sys.modules.get("numpy.random"):
        states.append((numpy_random.set_state, numpy_random.get_state()))
    return states


class PredictedOrder:
    """Runs the scout's copy of the sampler. Loading samples meanwhile doesn't change what it draws."""

    def __init__(self, epoch: Epoch, progress: Progress, states: list[tuple[Any, Any]]) -> None:
        self._sampler = epoch.iterator._sampler_iter
        self._is_batched = epoch.iterator._auto_collation
        self._in_flight = epoch.batches_in_flight
        self._progress = progress
        self._states = states
        self._next_position = epoch.position
        self._unreturned = [epoch.batch]
        first_indices = self._indices_in(epoch.batch)
        self.first_index = first_indices[0] if first_indices else 0
        self.batch_size = max(1, len(first_indices))
        self._fingerprints: deque[tuple[int, int]] = deque()
        self._recent_progress: deque[tuple[float, int]] = deque()
        self.has_ended = False

    def handed_out(self) -> int:
        """How many batches the job has drawn. Raises ScoutExit if the last is not the predicted one."""
        count, actual = self._progress.last_batch
        while self._fingerprints and self._fingerprints[0][0] < count:
            position, predicted = self._fingerprints.popleft()
            if position == count - 1 and predicted != actual:
                raise ScoutExit(Outcome.DIVERGED)
        return count

    def horizon(self) -> int:
        """The position up to which samples should be announced by now. It follows the job's speed."""
        now, passed = time.monotonic(), self._progress.passed
        if not self._recent_progress or self._recent_progress[-1][1] != passed:
            self._recent_progress.append((now, passed))
        while len(self._recent_progress) > 1 and now - self._recent_progress[0][0] > SECONDS_AHEAD:
            self._recent_progress.popleft()
        ahead = max(
            passed - self._recent_progress[0][1], MIN_BATCHES_AHEAD, MIN_SAMPLES_AHEAD // self.batch_size
        )
        ahead = min(ahead, max(1, MAX_SAMPLES_AHEAD // self.batch_size))
        end = passed + self._in_flight + ahead
        # Samples cost less in bursts, since the processor's caches are cold after each pause.
        return end if end - self._next_position >= ahead // BURSTS_PER_WINDOW else self._next_position

    def draw_until(self, end: int) -> list[tuple[int, object]]:
        """The position and the index of each sample before `end` that has not been returned yet."""
        if self._next_position >= end or self.has_ended:
            return []
        samples: list[tuple[int, object]] = []
        with self._own_random_states():
            while self._next_position < end:
                try:
                    batch = self._unreturned.pop() if self._unreturned else next(self._sampler)
                except StopIteration:
                    self.has_ended = True
                    break
                self._fingerprints.append((self._next_position, fingerprint_of(batch)))
                samples += [(self._next_position, index) for index in self._indices_in(batch)]
                self._next_position += 1
        return samples

    def _indices_in(self, batch: Any) -> list[object]:  # noqa: ANN401
        """Without `batch_sampler`, the dataset takes even a list as one index."""
        return list(batch) if self._is_batched else [batch]

    @contextlib.contextmanager
    def _own_random_states(self) -> Iterator[None]:
        of_samples = random_states()
        for restore, state in self._states:
            restore(state)
        yield
        self._states = random_states()
        for restore, state in of_samples:
            restore(state)
