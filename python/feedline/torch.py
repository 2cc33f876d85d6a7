"""Makes the daemon prefetch for a DataLoader, and exports `TableDataset` and `Ragged`."""

import importlib
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch.utils.data import DataLoader, dataloader

from feedline._prefetch import hook
from feedline._prefetch.path_lists import Files
from feedline._program import program

Loader = TypeVar("Loader", bound=DataLoader)


def __getattr__(name: str) -> Any:  # noqa: ANN401
    """Imports the table classes on first use, since only they need pyarrow."""
    if module := {"TableDataset": "feedline._table", "Ragged": "feedline._tensors"}.get(name):
        return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'feedline.torch' has no attribute {name!r}")


def prefetch(loader: Loader, paths: Sequence[Files] | Callable[[Any], Files] | None = None) -> Loader:
    """Has the coming reads of each epoch fetched ahead, as `feedline run` does, and returns the same loader.

    It applies to every loader of this loader's dataset, so a trainer may rebuild or shard the loader.
    `paths` gives a sample's file, or its files, by its index: paths in a mount, or feedline:// URLs. Without
    it, the files are found out.
    """
    files_of = paths if paths is None or callable(paths) else paths.__getitem__
    hook.install(dataloader, _programs_folder).enable(loader.dataset, files_of)
    return loader


def _programs_folder() -> str:
    """The wheel's `feedline` command is a script, so a wheel's own folder comes first in `program`."""
    return os.path.dirname(os.path.realpath(program()))
