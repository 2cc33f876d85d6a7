"""A scout's main loop, which keeps the announced reads a few seconds ahead of the job."""

import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from .hints import Hints, Read, feedline_mounts
from .order import Epoch, PredictedOrder, Progress
from .outcome import Outcome, ScoutExit
from .path_lists import FilesOf, PathLists, paths_in
from .read_model import ReadModel
from .sample_tracing import SampleTracing
from .tracer import Tracer
from .url_hints import UrlHints

# The loop talks to the daemon after this much work, so that fetches start while it goes on.
SLICE_SECONDS = 0.004

# How long it sleeps while its model has no plan, and afterwards. Each wake-up costs processor time.
LEARNING_PAUSE_SECONDS = 0.004
PAUSE_SECONDS = 0.04

# The kernel kills a scout whose loop stands still for this long, as on a lock that a thread held at the fork.
HANG_SECONDS = 60

# No more samples are announced while the daemon has not begun this many reads.
MAX_WAITING_READS = 8192

# Of a listed file only the start is announced, since nothing says how much of it a sample reads.
LISTED_BYTES = 8 * 1024 * 1024


class Announcer(Protocol):
    """Turns samples into announced reads. SampleTracing explains the members."""

    passed: int
    handed_out: int

    @property
    def awaits_tokens(self) -> bool: ...
    @property
    def is_learning(self) -> bool: ...
    def add(self, position: int, index: object) -> None: ...
    def on_ready(self, tokens: list[int]) -> None: ...
    def forget_samples(self) -> None: ...


class ListedFiles:
    """Announces the files that a function names for each sample."""

    passed = handed_out = 0
    awaits_tokens = is_learning = False

    def __init__(self, tracer: Tracer, hints: Hints, files_of: FilesOf) -> None:
        self._tracer = tracer
        self._hints = hints
        self._files_of = files_of
        self._has_found_files = False

    def add(self, position: int, index: object) -> None:
        for path in paths_in(self._files_of(index)):
            if resolved := self._tracer.resolve(os.fsencode(path)):
                self._has_found_files = True
                self._hints.add(Read(resolved, 0, LISTED_BYTES), position)

    def on_ready(self, tokens: list[int]) -> None:
        if not self._has_found_files:
            raise ScoutExit(Outcome.NO_READS)

    def forget_samples(self) -> None:
        pass


def scout_epoch(
    epoch: Epoch, order: PredictedOrder, progress: Progress, programs_folder: str, parent: int
) -> None:
    """Ends only by raising ScoutExit, or when the job is gone."""
    signal.alarm(HANG_SECONDS)
    signal.signal(signal.SIGTERM, _exit_at_signal)
    lists = PathLists(epoch.iterator._dataset)
    first_index = order.first_index
    url_hints = UrlHints.start_if_needed(epoch.files_of, lists, first_index, programs_folder)
    mounts = feedline_mounts()
    tracer = Tracer(programs_folder, mounts)
    if url_hints:
        signal.alarm(0)
        url_hints.announce(order, parent)
        return None
    samples: deque[tuple[int, object]] = deque()
    files_of, outcome = epoch.files_of, Outcome.CRASHED
    if files_of is None and epoch.is_traced:
        hints = Hints(mounts, has_all_ranges=True)
        tracing = SampleTracing(tracer, hints, ReadModel(lists), _sample_loader(epoch.iterator))
        try:
            return _follow_job(tracing, hints, samples, order, progress, parent)
        except ScoutExit as stop:
            # Another program may read the files, as ffmpeg does for some audio datasets.
            if (outcome := stop.outcome) not in (Outcome.NO_READS, Outcome.FAILS):
                raise
    files_of = files_of or lists.listed_files(first_index, os.path.isfile)
    if files_of is None:
        raise ScoutExit(outcome)
    hints = Hints(mounts, has_all_ranges=False)
    return _follow_job(ListedFiles(tracer, hints, files_of), hints, samples, order, progress, parent)


def _follow_job(
    announcer: Announcer,
    hints: Hints,
    announced: deque[tuple[int, object]],
    order: PredictedOrder,
    progress: Progress,
    parent: int,
) -> None:
    """`announced` has the samples that the job has not passed, in case they have to be announced again."""
    coming, is_idle = deque(announced), False
    announced.clear()
    try:
        while os.getppid() == parent:
            signal.alarm(HANG_SECONDS)
            if is_idle:
                time.sleep(LEARNING_PAUSE_SECONDS if announcer.is_learning else PAUSE_SECONDS)
            passed = announcer.passed = progress.passed
            announcer.handed_out = order.handed_out()
            coming += order.draw_until(order.horizon())
            while announced and announced[0][0] < passed:
                announced.popleft()
            deadline = time.monotonic() + SLICE_SECONDS
            while coming and hints.waiting < MAX_WAITING_READS and time.monotonic() < deadline:
                if (sample := coming.popleft())[0] >= passed:
                    announced.append(sample)
                    announcer.add(*sample)
            is_idle = not coming or hints.waiting >= MAX_WAITING_READS
            announcer.on_ready(hints.exchange(passed, announcer.awaits_tokens or bool(coming)))
            hints.flush(passed)
            if hints.take_loss():
                announcer.forget_samples()
                coming.extendleft(reversed(announced))
                announced.clear()
    finally:
        announced += coming
        hints.withdraw()


def _sample_loader(iterator: Any) -> Callable[[Any], object]:  # noqa: ANN401
    """Sets the scout up as the loader's first worker, and returns a function that loads one sample."""
    torch = sys.modules["torch"]
    worker = sys.modules["torch.utils.data._utils.worker"]
    dataset, collate, is_batched = iterator._dataset, iterator._collate_fn, iterator._auto_collation
    load_many = getattr(dataset, "__getitems__", None)
    torch.set_num_threads(1)
    info = None
    if iterator._num_workers > 0:
        info = worker.WorkerInfo(
            id=0, num_workers=iterator._num_workers, seed=iterator._base_seed, dataset=dataset
        )
        worker._worker_info = info  # type: ignore[attr-defined]
        if iterator._worker_init_fn:
            iterator._worker_init_fn(0)

    def load(index: object) -> object:
        worker._worker_info = info  # type: ignore[attr-defined]
        loaded = dataset[index] if not is_batched else load_many([index]) if load_many else [dataset[index]]
        # A sample may be a view of a mapping, which is first read here. In a worker, `default_collate` would
        # need shared memory.
        worker._worker_info = None  # type: ignore[attr-defined]
        return collate(loaded)

    return load


def _exit_at_signal(_number: int, _frame: object) -> NoReturn:
    raise ScoutExit(Outcome.CRASHED)
