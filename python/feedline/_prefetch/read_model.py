"""Learns from a few whole samples what the others go on to read after an access has been refused.

That tells a scout how much to announce at each refusal, and which refusal is a sample's last. So it can stop
there, and leave the decoding to the job.
"""

import itertools
import statistics
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

from .hints import WHOLE_FILE, Read
from .path_lists import PathLists
from .path_rules import Example, PathRules
from .tracer import BLOCK_BYTES, Access, Key

# A plan is made once a step has this many observations, and from the latest ones.
MIN_OBSERVATIONS = 4
MAX_OBSERVATIONS = 16

# A step counts as the last if at most this share of the samples needs more afterwards.
MAX_SHARE_OF_EXCEPTIONS = 0.1

# Reads that are no further apart than this are announced as one range, as are the tracks of a video.
MAX_GAP_BYTES = 256 * 1024

# What is announced of a file about which nothing is known yet. It is one request, and all of most samples.
FIRST_BYTES = 1024 * 1024

# The key of the step before a sample's first access.
START: Key = (-1, -1)


class Refusal(NamedTuple):
    """The accesses that have stopped one run of a sample. Only a copy out of a mapping makes several."""

    key: Key
    is_path: bool
    file_size: int
    reads: list[Read]  # In whole blocks. Never empty.
    was_ready: bool

    @classmethod
    def of(cls, accesses: list[Access]) -> "Refusal":
        reads: list[Read] = []
        for access in sorted(accesses):
            start, end = access.offset // BLOCK_BYTES * BLOCK_BYTES, _whole_blocks(access.end)
            if reads and reads[-1].path == access.path and start <= reads[-1].offset + reads[-1].length:
                earlier = reads.pop()
                start, end = earlier.offset, max(end, earlier.offset + earlier.length)
            reads.append(Read(access.path, start, end - start))
        first = accesses[0]
        return cls(
            first.key, first.is_path, first.file_size, reads, all(access.was_ready for access in accesses)
        )

    @property
    def path(self) -> bytes:
        return self.reads[-1].path

    @property
    def end(self) -> int:
        return self.reads[-1].offset + self.reads[-1].length


class Observation(NamedTuple):
    """What one sample did after a refusal."""

    following_bytes: int  # That it read on from the refused range, or WHOLE_FILE.
    needs_more: bool  # It was refused again, elsewhere.
    example: Example | None  # Only if all that it still needed were whole files.


@dataclass
class Plan:
    following_bytes: int = 0
    is_last: bool = False  # The sample needs nothing after this step but the files that `rules` name.
    rules: PathRules | None = None

    def reads_for(self, refusal: Refusal) -> list[Read]:
        if self.following_bytes == WHOLE_FILE:
            return [Read(refusal.path, 0, WHOLE_FILE)]
        *others, last = refusal.reads
        return [*others, Read(last.path, last.offset, last.length + self.following_bytes)]


class ReadModel:
    def __init__(self, lists: PathLists) -> None:
        self.plans: dict[Key, Plan] = {}
        self._lists = lists
        self._observations: dict[Key, deque[Observation]] = defaultdict(
            lambda: deque(maxlen=MAX_OBSERVATIONS)
        )

    def reads_for(self, refusal: Refusal) -> list[Read]:
        """What to announce for a refusal, as far as that is known."""
        plan = self.plans.get(refusal.key) or Plan(FIRST_BYTES if refusal.is_path else 0)
        return plan.reads_for(refusal)

    def learn(self, index: object, refusals: list[Refusal], accesses: list[Access]) -> None:
        """Takes a sample's refusals in their order, and the accesses of the run that has reached its end."""
        ranges: dict[bytes, list[Access]] = defaultdict(list)
        for access in accesses:
            ranges[access.path].append(access)
        whole_files = {path for path, of_file in ranges.items() if _is_read_whole(of_file)}
        opened = {refusal.path for refusal in refusals if refusal.is_path} & whole_files

        def example(earlier_path: bytes, later: list[Refusal]) -> Example | None:
            paths = list(dict.fromkeys(refusal.path for refusal in later))
            return Example(index, earlier_path, paths) if opened.issuperset(paths) else None

        self._observe(START, Observation(0, True, example(b"", refusals)))
        for number, refusal in enumerate(refusals):
            is_whole = refusal.path in opened
            end = WHOLE_FILE if is_whole else _end_of_run(ranges[refusal.path], refusal)
            start = 0 if is_whole else refusal.reads[-1].offset
            later = [
                other
                for other in refusals[number + 1 :]
                if not (other.path == refusal.path and start <= other.reads[0].offset and other.end <= end)
            ]
            following = WHOLE_FILE if is_whole else end - refusal.end
            self._observe(refusal.key, Observation(following, bool(later), example(refusal.path, later)))

    def _observe(self, key: Key, observation: Observation) -> None:
        observations = self._observations[key]
        observations.append(observation)
        if len(observations) < MIN_OBSERVATIONS:
            return
        exceptions = sum(observation.needs_more for observation in observations)
        plan = Plan(is_last=exceptions <= MAX_SHARE_OF_EXCEPTIONS * len(observations))
        if not plan.is_last:
            plan.rules = self._rules_for(key, [observation.example for observation in observations])
            plan.is_last = plan.rules is not None
        lengths = [observation.following_bytes for observation in observations]
        plan.following_bytes = statistics.median_high(lengths)
        if plan.is_last and plan.following_bytes != WHOLE_FILE:
            # After the last step no retry makes up for too short a range.
            plan.following_bytes = _whole_blocks(max(set(lengths) - {WHOLE_FILE}) * 9 // 8)
        self.plans[key] = plan

    def _rules_for(self, key: Key, examples: list[Example | None]) -> PathRules | None:
        known = [example for example in examples if example]
        if len(known) < len(examples):
            return None
        rules = self.plans[key].rules if key in self.plans else None
        if rules and rules.paths_of(*known[-1][:2]) == known[-1].paths:
            return rules
        return PathRules.learn(self._lists, known)


def _whole_blocks(size: int) -> int:
    return -(-size // BLOCK_BYTES) * BLOCK_BYTES


def _is_read_whole(accesses: list[Access]) -> bool:
    """Whether these accesses of one file make it worth fetching whole."""
    size = max(access.file_size for access in accesses)
    return size > 0 and (size <= FIRST_BYTES or 2 * sum(access.length for access in accesses) >= size)


def _end_of_run(accesses: list[Access], refusal: Refusal) -> int:
    """How far a file's accesses go on from the refused one without a large gap."""
    start, end = refusal.reads[-1].offset, refusal.end
    since_refusal = itertools.dropwhile(lambda access: access.end < start or access.offset > end, accesses)
    for access in sorted(since_refusal):
        if access.offset <= end + MAX_GAP_BYTES:
            end = max(end, _whole_blocks(access.end))
    return end
