"""The part that runs in the job's own process. It draws no random number, and lets no error reach the job."""

import contextlib
import os
import sys
import warnings
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from .hints import feedline_mounts
from .order import Epoch
from .outcome import Outcome
from .path_lists import FilesOf
from .scout_process import ScoutProcess

# A loader's scouts may fail this often in one epoch. Then no other is started for its dataset.
MAX_FAILURES = 3

REASONS = {
    Outcome.CRASHED: "a forked copy of the job crashes or hangs when it loads a sample",
    Outcome.NO_SANDBOX: "this system allows no seccomp filter, without which no sample is loaded ahead",
    Outcome.NO_READS: "its samples open no file in a Feedline mount",
    Outcome.FAILS: "its samples fail in a forked copy of the job, which has no network and can start "
    "no program",
    Outcome.RANDOM_READS: "its samples choose at random what they read. Derive that from the index, "
    "or draw it in the sampler",
    Outcome.DIVERGED: "its sampler's order depends on what happens during the epoch",
    Outcome.NO_HINTS: "its mount takes no access hints, as that of a volume or of an older daemon",
}


@dataclass
class DatasetState:
    is_enabled: bool = False
    files_of: FilesOf | None = None
    is_traced: bool = True  # Otherwise only the dataset's lists of paths are used.
    has_given_up: bool = False


class Hook:
    """Replaces `_next_index` of the base class of PyTorch's loader iterators.

    Trainers rebuild loaders and wrap samplers, but each rank's indices still come out of this method.
    """

    def __init__(self, dataloader: ModuleType, programs_folder: Callable[[], str]) -> None:
        self.is_for_all = False
        self.say: Callable[[str], None] = lambda text: warnings.warn(f"Feedline: {text}", stacklevel=2)
        self._programs_folder = programs_folder
        self._iterable_kind = dataloader._DatasetKind.Iterable
        self._datasets: dict[int, tuple[object, DatasetState]] = {}
        self._epochs: weakref.WeakKeyDictionary[object, FollowedEpoch] = weakref.WeakKeyDictionary()
        self._said: set[str] = set()

        original = dataloader._BaseDataLoaderIter._next_index

        def next_index(iterator: object) -> object:
            try:
                batch = original(iterator)
            except StopIteration:
                self._follow(iterator, [])
                raise
            self._follow(iterator, [batch])
            return batch

        next_index.feedline_hook = self  # type: ignore[attr-defined]
        dataloader._BaseDataLoaderIter._next_index = next_index

    def enable(self, dataset: object, files_of: FilesOf | None) -> None:
        state = self._state_of(dataset)
        state.is_enabled, state.files_of, state.is_traced, state.has_given_up = True, files_of, True, False

    def _state_of(self, dataset: object) -> DatasetState:
        """A dataset need not be hashable, and a list can't be referred to weakly."""
        key = id(dataset)
        if key not in self._datasets:
            try:
                reference: object = weakref.ref(dataset, lambda _: self._datasets.pop(key, None))
            except TypeError:
                reference = dataset
            self._datasets[key] = (reference, DatasetState())
        return self._datasets[key][1]

    def _follow(self, iterator: Any, drawn: list[object]) -> None:  # noqa: ANN401
        """`drawn` has the batch that the iterator hands out, or nothing if its sampler has ended."""
        try:
            epoch = self._epochs.get(iterator)
            if epoch is None or epoch.sampler is not iterator._sampler_iter:
                if epoch:
                    epoch.stop()
                epoch = self._epochs[iterator] = FollowedEpoch(
                    iterator, self._state_for(iterator), self._programs_folder
                )
            if outcome := epoch.advance(iterator, drawn):
                self._give_up(iterator._dataset, REASONS[outcome])
        except Exception as error:
            with contextlib.suppress(Exception):
                self._give_up(iterator._dataset, f"of an error: {error}")

    def _state_for(self, iterator: Any) -> DatasetState:  # noqa: ANN401
        dataset = iterator._dataset
        if getattr(type(dataset), "prefetches_itself", False):
            return DatasetState(has_given_up=True)
        # Its state would keep it alive, and it holds its samples in memory or gets them in `collate_fn`.
        is_plain_list = type(dataset) in (list, tuple, range, dict)
        if id(dataset) not in self._datasets and (is_plain_list or not self.is_for_all):
            return DatasetState(has_given_up=not self.is_for_all or not feedline_mounts())
        state = self._state_of(dataset)
        if state.has_given_up:
            return state
        if not (state.is_enabled or self.is_for_all):
            return DatasetState(has_given_up=True)
        if iterator._dataset_kind == self._iterable_kind:
            self._give_up(
                dataset, "an IterableDataset has no order to foresee. Its files still get readahead"
            )
        elif not state.is_enabled and not feedline_mounts():
            self._say_once("no prefetching, because the job sees no Feedline mount")
            return DatasetState(has_given_up=True)
        return state

    def _give_up(self, dataset: object, reason: str) -> None:
        if id(dataset) in self._datasets:
            self._state_of(dataset).has_given_up = True
        self._say_once(f"no prefetching for {type(dataset).__name__}, because {reason}")

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(text)


class FollowedEpoch:
    """Counts one epoch's batches, and keeps a scout running for it."""

    def __init__(self, iterator: Any, state: DatasetState, programs_folder: Callable[[], str]) -> None:  # noqa: ANN401
        self.sampler = iterator._sampler_iter
        self._state = state
        self._programs_folder = programs_folder
        self._in_flight = max(1, iterator._num_workers * (getattr(iterator, "_prefetch_factor", None) or 0))
        self._calls = 0
        self._handed_out = 0
        self._failures = 0
        self._scout: ScoutProcess | None = None
        self._has_ended = False

    def advance(self, iterator: Any, drawn: list[object]) -> Outcome | None:  # noqa: ANN401
        """Returns an outcome if it means that the dataset gets no prefetching."""
        if self._has_ended or self._state.has_given_up:
            return None
        # An iterator asks for a batch whenever it has received one, also after its sampler has ended.
        self._calls += 1
        self._handed_out += len(drawn)
        passed = max(0, self._calls - self._in_flight)
        if outcome := self._collect_scout():
            self.stop()
            self._state.has_given_up = True
            return outcome
        if passed >= self._handed_out:
            self._has_ended = True
            if self._scout:
                self._scout.ask_to_end()
            return None
        if self._scout is None and drawn:
            epoch = Epoch(
                iterator,
                drawn[0],
                self._handed_out - 1,
                self._in_flight,
                self._state.files_of,
                self._state.is_traced,
            )
            self._scout = ScoutProcess(epoch, self._programs_folder())
        if self._scout:
            self._scout.progress.publish(passed, self._handed_out, drawn)
        return None

    def stop(self) -> None:
        self._has_ended = True
        if self._scout:
            self._scout.stop()

    def _collect_scout(self) -> Outcome | None:
        outcome = self._scout.poll() if self._scout else None
        if outcome is None:
            return None
        self._scout = None
        if outcome not in (Outcome.CRASHED, Outcome.DIVERGED):
            return outcome
        self._failures += 1
        if self._failures < MAX_FAILURES:
            return None
        if outcome is Outcome.CRASHED and self._state.is_traced:
            self._state.is_traced = False
            return None
        return outcome


def install(dataloader: ModuleType, programs_folder: Callable[[], str]) -> Hook:
    """Returns the one hook of this process, which may be that of `feedline run`."""
    installed: Hook | None = getattr(dataloader._BaseDataLoaderIter._next_index, "feedline_hook", None)
    return installed or Hook(dataloader, programs_folder)


def install_for_run(dataloader: ModuleType) -> None:
    programs, marks = os.environ["FEEDLINE_RUN_PROGRAMS"], os.environ["FEEDLINE_RUN_FOLDER"]

    def say_once_for_all_ranks(text: str) -> None:
        try:
            if marks:
                os.mkdir(os.path.join(marks, f"said-{zlib.crc32(text.encode())}"))
        except FileExistsError:
            return
        except OSError:
            pass  # This rank runs on another machine, or as another user.
        print(f"feedline: {text}", file=sys.stderr, flush=True)

    hook = install(dataloader, lambda: programs)
    hook.is_for_all, hook.say = True, say_once_for_all_ranks
