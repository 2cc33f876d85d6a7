"""Makes accelerate, and so the Hugging Face Trainer, prepare a loader of a TableDataset rightly.

accelerate takes any IterableDataset for one stream that it has to divide among the ranks. A TableDataset has
done that already, so most rows would be left out. accelerate has no way for a dataset to say so, hence this
patch.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader

from feedline._program import FeedlineError

LOADER_SETTINGS = (
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
)


def patch_accelerate(table_dataset: type) -> None:
    """Does nothing unless accelerate has been imported."""
    module: Any = sys.modules.get("accelerate.accelerator")
    if module and not hasattr(module.prepare_data_loader, "__wrapped__"):
        module.prepare_data_loader = _aware_of(table_dataset, module.prepare_data_loader)


def check_not_divided_again() -> None:
    """Raises if the caller is one of accelerate's classes that divide a stream."""
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        if frame.f_code.co_qualname.startswith(("DataLoaderDispatcher.", "IterableDatasetShard.")):
            raise FeedlineError(
                "accelerate would divide this rank's batches among the ranks again. Import accelerate "
                "before the TableDataset is made and give it the dataset unwrapped, or use its rows()"
            )


def _aware_of(table_dataset: type, prepare: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(prepare)
    def prepare_data_loader(loader: Any, *arguments: object, **options: Any) -> Any:  # noqa: ANN401
        dataset: Any = getattr(loader, "dataset", None)
        if isinstance(dataset, table_dataset):
            options["dispatch_batches"] = False
            if loader.batch_size is None:
                options |= {
                    "num_processes": 1,
                    "process_index": 0,
                    "split_batches": False,
                    "torch_device_mesh": None,
                }
            else:
                loader = _loader_of_rows(loader)
        return prepare(loader, *arguments, **options)

    return prepare_data_loader


def _loader_of_rows(loader: Any) -> DataLoader:  # noqa: ANN401
    """A loader that makes batches itself, as the Trainer's does, needs rows."""
    dataset = loader.dataset
    settings = {name: getattr(loader, name) for name in LOADER_SETTINGS}
    return DataLoader(
        dataset.rows(), loader.batch_size, dataset.shuffle, drop_last=loader.drop_last, **settings
    )
