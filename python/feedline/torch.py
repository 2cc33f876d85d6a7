"""Makes the daemon prefetch for a DataLoader, and exports `TableDataset` and `Ragged`.

The order is predicted by running a copy of the sampler, and the random generators are restored afterwards.
The loader still uses its own sampler, so a wrong prediction can cost speed, but never changes the order.
"""

import bisect
import contextlib
import copy
import functools
import importlib
import inspect
import itertools
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, TypeVar

import torch
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, Subset

from feedline._access_hints import FEEDLINE_SCHEME, HintSender

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Loader = TypeVar("Loader", bound=DataLoader)

SAMPLES_PER_HINT = 50_000


def __getattr__(name: str) -> Any:  # noqa: ANN401
    """Imports the table classes on first use, since only they need pyarrow."""
    if module := {"TableDataset": "feedline._table", "Ragged": "feedline._tensors"}.get(name):
        return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'feedline.torch' has no attribute {name!r}")


def prefetch(loader: Loader, paths: Sequence[Files] | Callable[[Any], Files] | None = None) -> Loader:
    """Makes each epoch of the loader tell the daemon its order, and returns the same loader.

    `paths` gives a sample's file, or its files, by its index: paths in a mount, or feedline:// URLs.
    A dataset that keeps a list of its paths, as ImageFolder does, needs none.
    """
    if isinstance(loader.dataset, IterableDataset):
        raise TypeError("an IterableDataset has no sampler whose order could be foreseen")
    if paths is None:
        paths = _paths_of(loader.dataset)
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    sampler = getattr(loader, name)
    sampler = sampler.original if isinstance(sampler, _HintingSampler) else sampler
    # A DataLoader refuses to have its samplers assigned.
    vars(loader)[name] = _HintingSampler(
        sampler, loader.dataset, paths if callable(paths) else paths.__getitem__
    )
    return loader


class _HintingSampler:
    """Wraps a sampler, and sends access hints while it is iterated.

    It forwards everything else to the original, even `__class__`, since trainers call `set_epoch` only on a
    sampler of the right class.
    """

    original: Any
    _dataset: object
    _files_of: Callable[[Any], Files]

    def __init__(self, original: Any, dataset: object, files_of: Callable[[Any], Files]) -> None:  # noqa: ANN401
        vars(self).update(original=original, _dataset=dataset, _files_of=files_of)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.original)

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "original"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.original, name, value)

    def __reduce_ex__(self, _protocol: object) -> tuple[Callable[..., object], tuple[object]]:
        return copy.copy, (self.original,)

    def __len__(self) -> int:
        return len(self.original)

    def __iter__(self) -> Iterator[object]:
        # A sampler draws its random numbers either in `__iter__` or at its first step. The prediction has to
        # draw at the same moment, to see the same state of the generators.
        if inspect.isgeneratorfunction(self.original.__iter__):
            return self._iterate_lazily()
        return self._iterate_with_hints(self._predict_steps(), iter(self.original))

    def _iterate_lazily(self) -> Iterator[object]:
        yield from self._iterate_with_hints(self._predict_steps(), iter(self.original))

    def _iterate_with_hints(self, predicted: list[object], steps: Iterator[object]) -> Iterator[object]:
        # The sender is stored until the next epoch, since the workers still read after the sampler has ended.
        sender = vars(self)["_hint_sender"] = HintSender()
        steps_per_hint = max(1, SAMPLES_PER_HINT // len(_indexes_in(predicted[0]))) if predicted else 1
        hinted = 0
        for number, step in enumerate(steps):
            if hinted < len(predicted) and number >= hinted - steps_per_hint // 8:
                sender.send(self._files_in(predicted[hinted : hinted + steps_per_hint]))
                hinted += steps_per_hint
            yield step

    def _predict_steps(self) -> list[object]:
        try:
            with _random_state_restored():
                # An endless sampler has no length, so `len` raises instead of this running forever.
                return list(
                    itertools.islice(
                        copy.deepcopy(self.original, {id(self._dataset): self._dataset}), len(self)
                    )
                )
        except Exception as error:
            warnings.warn(
                f"Feedline does not prefetch: the sampler can't be copied and run ({error})", stacklevel=2
            )
            return []

    def _files_in(self, steps: list[object]) -> Iterator[str]:
        for step in steps:
            for index in _indexes_in(step):
                files = self._files_of(index)
                for file in [files] if isinstance(files, str | os.PathLike) else files:
                    yield os.fspath(file)


def _indexes_in(step: object) -> Sequence[object]:
    return step if isinstance(step, list) and step else [step]


@contextlib.contextmanager
def _random_state_restored() -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        restore.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            restore.callback(numpy.random.set_state, numpy.random.get_state())
        yield


def _paths_of(dataset: object) -> Callable[[Any], Files]:
    """Finds the dataset's list of paths among its attributes, and returns a function from index to path."""
    if isinstance(dataset, Subset):
        inner, chosen = _paths_of(dataset.dataset), dataset.indices
        return lambda index: inner(chosen[index])
    if isinstance(dataset, ConcatDataset):
        parts, starts = [_paths_of(part) for part in dataset.datasets], [0, *dataset.cumulative_sizes]

        def in_part(index: int) -> Files:
            part = bisect.bisect_right(starts, index) - 1
            return parts[part](index - starts[part])

        return in_part
    attributes = getattr(dataset, "__dict__", {})
    lists = [value for value in attributes.values() if _has_one_item_per_sample(value, dataset)]
    for root in ("", attributes.get("root")):
        for items in lists:
            if isinstance(root, str | os.PathLike) and _is_file(_path_in(items, root, 0)):
                return functools.partial(_path_in, items, root)
    for inner in lists:
        if isinstance(inner, Dataset):
            return _paths_of(inner)
    raise TypeError(
        f"the files of a {type(dataset).__name__} are unknown. "
        "Give them, as in prefetch(loader, paths=lambda index: ...)"
    )


def _has_one_item_per_sample(value: object, dataset: object) -> bool:
    is_indexed = isinstance(value, list | tuple | Dataset) or getattr(value, "ndim", None) == 1
    return (
        is_indexed
        and isinstance(value, Sized)
        and isinstance(dataset, Sized)
        and 0 < len(value) == len(dataset)
    )


def _path_in(items: Any, root: str | os.PathLike[str], index: int) -> str:  # noqa: ANN401
    """The path of `items[index]`, which is a path or a tuple that starts with one. Otherwise "".

    A Dataset is never indexed, since that would load the sample.
    """
    item = None if isinstance(items, Dataset) else items[index]
    item = item[0] if isinstance(item, tuple | list) and item else item
    return os.path.join(root, item) if isinstance(item, str | os.PathLike) else ""


def _is_file(path: str) -> bool:
    return path.startswith(FEEDLINE_SCHEME) or os.path.isfile(path)
