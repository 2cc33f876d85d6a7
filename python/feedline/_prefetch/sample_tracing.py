"""Finds what samples read by loading them under the tracer.

A run of a sample stops at its first access that is not ready. That access is announced, and the sample is run
again once it is ready, unless the model says that it was the last. Many samples are at these steps at once,
so the scout never waits for one. A few are probes, which run to their ends and teach the model.
"""

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .hints import WHOLE_FILE, Hints, Read
from .outcome import Outcome, ScoutExit
from .read_model import MAX_GAP_BYTES, START, ReadModel, Refusal
from .record_offsets import RecordOffsets
from .tracer import Access, Key, Tracer

# This many probes run at once while a step has no plan. Later, one sample in so many checks the plans.
MAX_PROBES = 6
SAMPLES_PER_PROBE = 128

# After this many samples that touch no mount, the dataset is taken to read none.
MAX_SAMPLES_WITHOUT_READS = 16

# A sample that is never refused costs a whole decode and gives nothing. After this many in a row, only one
# sample in so many is run.
MAX_UNREFUSED_SAMPLES = 32

# A step is random if its access moves elsewhere in so many runs of one sample. A file in which that happens
# is fetched whole, up to this size.
RUNS_OF_RANDOM_STEP = 4
MAX_RANDOMLY_READ_BYTES = 16 * 1024 * 1024

# No sample has more steps, unless it never ends.
MAX_RUNS = 256


@dataclass(slots=True, eq=False)
class Sample:
    position: int
    index: object
    is_probe: bool = False
    refusals: list[Refusal] = field(default_factory=list)
    announced: list[Read] = field(default_factory=list)  # For the last refusal.
    awaited: int = 0  # Of those, how many are not ready yet.
    is_done: bool = False  # It needs no other run.


class SampleTracing:
    def __init__(self, tracer: Tracer, hints: Hints, model: ReadModel, load: Callable[[Any], object]) -> None:
        self.passed = 0
        self.handed_out = 0
        self._tracer = tracer
        self._hints = hints
        self._model = model
        self._load = load
        self._tokens = (number % (2**32 - 1) + 1 for number in itertools.count())
        self._awaited: dict[int, Sample] = {}
        self._unplanned: deque[Sample] = deque()  # They wait for the probes to make a plan for their step.
        self._random_steps: set[Key] = set()
        self._offsets = RecordOffsets()
        self._probes = 0
        self._wants_probe = False
        self._samples = 0
        self._unrefused = 0
        self._failures = 0
        self._has_seen_reads = False

    @property
    def awaits_tokens(self) -> bool:
        return bool(self._awaited)

    @property
    def is_learning(self) -> bool:
        return START not in self._model.plans

    def add(self, position: int, index: object) -> None:
        self._samples += 1
        if self._unrefused >= MAX_UNREFUSED_SAMPLES and self._samples % MAX_UNREFUSED_SAMPLES:
            return
        is_probe = self._samples % SAMPLES_PER_PROBE == 0 and self._probes < MAX_PROBES
        start = self._model.plans.get(START)
        if paths := start and start.rules and not is_probe and start.rules.paths_of(index, b""):
            for path in paths:
                self._hints.add(Read(path, 0, WHOLE_FILE), position)
            return
        predicted = None if is_probe else self._offsets.refusal_of(index)
        plan = predicted and self._model.plans.get(predicted.key)
        if predicted and plan and plan.is_last and not plan.rules:
            self._announce(
                Sample(position, index, refusals=[predicted], is_done=True),
                plan.reads_for(predicted),
                awaits=True,
            )
            return
        self._probes += is_probe
        self._run(Sample(position, index, is_probe))

    def on_ready(self, tokens: list[int]) -> None:
        for token in tokens:
            if sample := self._awaited.pop(token, None):
                sample.awaited -= 1
                if sample.awaited == 0:
                    self._resume(sample)
        while self._unplanned and (
            self._probes == 0 or self._unplanned[0].refusals[-1].key in self._model.plans
        ):
            for _ in range(len(self._unplanned)):
                self._continue(self._unplanned.popleft())

    def forget_samples(self) -> None:
        """Call it when the daemon has lost the announced reads."""
        self._awaited.clear()
        self._unplanned.clear()
        self._probes = 0

    def _resume(self, sample: Sample) -> None:
        if sample.position < self.passed and not sample.is_probe:
            return
        refusal = sample.refusals[-1]
        # The job reads a file from its start by itself, and the daemon keeps the bytes until then.
        is_known_range = not refusal.is_path or refusal.key in self._model.plans
        for read in sample.announced:
            if is_known_range and 0 < read.length < WHOLE_FILE:
                self._hints.warm(read)
            self._tracer.mark_ready(*read)
        if not sample.is_done:
            self._continue(sample)

    def _continue(self, sample: Sample) -> None:
        """Goes on with a sample whose last refused access is ready."""
        if sample.position < self.passed and not sample.is_probe:
            return
        plan = self._model.plans.get(sample.refusals[-1].key)
        if plan is None and not sample.is_probe:
            if self._probes >= MAX_PROBES:
                self._unplanned.append(sample)
                return
            self._make_probe(sample)
        if sample.is_probe or not self._finish_by_plan(sample):
            if self._wants_probe and not sample.is_probe and self._probes < MAX_PROBES:
                self._make_probe(sample)
            self._run(sample)

    def _make_probe(self, sample: Sample) -> None:
        sample.is_probe = True
        self._probes += 1
        self._wants_probe = False

    def _run(self, sample: Sample) -> None:
        run = self._tracer.run(self._load, sample.index, uses_stops=not sample.is_probe)
        self._has_seen_reads |= bool(run.accesses)
        if not run.was_stopped:
            self._failures += run.has_failed
            self._complete(sample, run.accesses)
            return
        self._unrefused = 0
        refusal = Refusal.of(run.accesses)
        if not sample.refusals:
            self._offsets.learn(sample.index, refusal)
        elif refusal.was_ready:
            # This run was needless, so the step before may have become the last, as when an index has
            # arrived.
            self._wants_probe = True
        sample.refusals.append(refusal)
        sample.announced = []
        if refusal.key in self._random_steps or _moves_at_random(sample.refusals):
            self._complete_before_random_step(sample)
        elif len(sample.refusals) > MAX_RUNS:
            self._complete(sample, [])
        elif sample.is_probe or not self._finish_by_plan(sample):
            self._announce(sample, self._model.reads_for(refusal), awaits=True)

    def _finish_by_plan(self, sample: Sample) -> bool:
        """Announces the rest of the sample if it was refused at its last step. Returns whether it was."""
        refusal = sample.refusals[-1]
        plan = self._model.plans.get(refusal.key)
        if plan is None or not plan.is_last:
            return False
        paths = plan.rules.paths_of(sample.index, refusal.path) if plan.rules else []
        if paths is None:
            self._make_probe(sample)
            return False
        sample.is_done = True
        reads = plan.reads_for(refusal)
        if reads != sample.announced and not (refusal.was_ready and plan.following_bytes == 0):
            self._announce(sample, reads, awaits=plan.following_bytes != WHOLE_FILE)
        for path in paths:
            self._hints.add(Read(path, 0, WHOLE_FILE), sample.position)
        return True

    def _announce(self, sample: Sample, reads: list[Read], awaits: bool) -> None:
        # A probe goes on after the job has passed it, and the daemon would drop reads at such a position.
        position = (
            max(sample.position, self.handed_out)
            if sample.is_probe and sample.position < self.passed
            else sample.position
        )
        sample.announced = reads
        for read in reads:
            token = next(self._tokens) if awaits else 0
            if token:
                self._awaited[token] = sample
                sample.awaited += 1
            self._hints.add(read, position, token)

    def _complete(self, sample: Sample, accesses: list[Access]) -> None:
        self._probes -= sample.is_probe
        if sample.refusals:
            self._model.learn(sample.index, sample.refusals, accesses)
            for refusal in sample.refusals:
                plan = self._model.plans.get(refusal.key)
                self._tracer.set_stop(refusal.key, plan is not None and plan.is_last)
            return
        self._unrefused += 1
        if not self._has_seen_reads and self._unrefused >= MAX_SAMPLES_WITHOUT_READS:
            raise ScoutExit(Outcome.FAILS if 2 * self._failures > self._unrefused else Outcome.NO_READS)

    def _complete_before_random_step(self, sample: Sample) -> None:
        """What comes before a random step is still worth announcing, as the first image of a mosaic is."""
        step = sample.refusals[-1]
        self._random_steps.add(step.key)
        sample.refusals = list(itertools.takewhile(lambda refusal: refusal.key != step.key, sample.refusals))
        opened = [refusal.path for refusal in sample.refusals if refusal.is_path]
        is_in_small_file = step.path in opened and step.file_size <= MAX_RANDOMLY_READ_BYTES
        if not opened or not (step.is_path or is_in_small_file):
            raise ScoutExit(Outcome.RANDOM_READS)
        for path in opened:
            self._hints.add(Read(path, 0, WHOLE_FILE), sample.position)
        self._complete(sample, [Access(path, 0, 1, 1, step.key, False, True) for path in opened])


def _moves_at_random(refusals: list[Refusal]) -> bool:
    """Whether the latest runs were all refused at one step, each somewhere else than the run before."""
    latest = refusals[-RUNS_OF_RANDOM_STEP:]
    return len(latest) == RUNS_OF_RANDOM_STEP and all(
        earlier.key == later.key
        and (
            earlier.path != later.path
            or not earlier.reads[0].offset <= later.reads[0].offset <= earlier.end + 16 * MAX_GAP_BYTES
        )
        for earlier, later in itertools.pairwise(latest)
    )
