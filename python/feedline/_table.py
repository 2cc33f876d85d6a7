"""A loaded table as batches of tensors."""

import dataclasses
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from feedline._accelerate import check_not_divided_again, patch_accelerate
from feedline._program import FeedlineError
from feedline._row_order import Schedule
from feedline._table_connection import TableConnection
from feedline._table_rows import TableRows
from feedline._tensors import tensors_of

MAX_BATCH_SIZE = 1_000_000
MAX_WORKERS = 1024

# Indexes into the tensor that a dataset shares with its DataLoader's workers, persistent ones too: the epoch,
# the position to resume at, the position at which the current pass began, the steps taken in that pass (or
# IN_WORKERS, if workers take them), and from HAS_RESUMED on one flag for each worker.
EPOCH, RESUME_AT, BEGAN_AT, STEPS, HAS_RESUMED = range(5)
IN_WORKERS = -1


class TableDataset(IterableDataset):  # type: ignore[misc]
    """This rank's batches of a table that `feedline table load` has loaded. Each batch is a dict of columns.

    The dataset prefetches by itself, so it needs no DataLoader. In a DataLoader, use `batch_size=None`. It
    reads the version of the table that is current when the dataset is created.
    """

    prefetches_itself = True

    def __init__(
        self,
        name: str,
        batch_size: int,
        *,
        columns: Sequence[str] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        fill: Mapping[str, float] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        url: str | None = None,
        token: str | None = None,
        patience: float = 300,
    ) -> None:
        if not 1 <= operator.index(batch_size) <= MAX_BATCH_SIZE:
            raise ValueError(f"batch_size is {batch_size}, and has to be from 1 to {MAX_BATCH_SIZE}")
        if (rank is None) != (world_size is None):
            raise ValueError("rank and world_size go together. Give both, or neither")
        self._batch_size, self._drop_last, self._fill = int(batch_size), drop_last, dict(fill or {})
        self._shuffle_settings = {"shuffle": bool(shuffle), "seed": int(operator.index(seed))}
        self._given_rank_and_size = None if rank is None or world_size is None else (rank, world_size)
        self._rank_and_size()
        self._shared = torch.zeros(HAS_RESUMED + MAX_WORKERS, dtype=torch.int64, device="cpu").share_memory_()
        self._table = TableConnection(name, columns, url, token, patience)
        self.num_rows, self.version, self.schema = (
            self._table.num_rows,
            self._table.version,
            self._table.schema,
        )
        patch_accelerate(TableDataset)

    def __len__(self) -> int:
        """The number of steps in this epoch, the same on every rank.

        After `load_state_dict`, the steps left.
        """
        return self._schedule(int(self._shared[BEGAN_AT])).steps

    def __iter__(self) -> Iterator[dict[str, Any]]:
        check_not_divided_again()
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        shared = self._shared.numpy()
        start = 0 if shared[HAS_RESUMED + worker] else int(shared[RESUME_AT])
        shared[HAS_RESUMED + worker] = True
        shared[HAS_RESUMED + workers :] = True  # The next pass may have more workers.
        shared[BEGAN_AT], shared[STEPS] = start, IN_WORKERS if info else 0
        frames = self._table.run(
            **self._shuffle_settings,
            epoch=int(shared[EPOCH]),
            schedule=dataclasses.asdict(self._schedule(start)),
            rank=self._rank_and_size()[0],
            worker=worker,
            workers=workers,
        )

        def batches() -> Iterator[dict[str, Any]]:
            for frame in frames:
                batch = tensors_of(frame, self.schema, self._fill)
                if not info:
                    shared[STEPS] += 1
                yield batch

        return batches()

    def __getstate__(self) -> dict[str, Any]:
        """Includes the rank and the world size, since a spawned worker has no process group to ask."""
        return vars(self) | {"_given_rank_and_size": self._rank_and_size()}

    @property
    def epoch(self) -> int:
        return int(self._shared[EPOCH])

    @property
    def shuffle(self) -> bool:
        return bool(self._shuffle_settings["shuffle"])

    @property
    def sampler(self) -> "TableDataset":
        """Lightning takes the dataset as a loader, and calls `set_epoch` on a loader's sampler."""
        return self

    def rows(self) -> TableRows:
        """The same version and columns as a map-style dataset of rows, in the table's order."""
        return TableRows(self._table, self._fill)

    def set_epoch(self, epoch: int) -> None:
        """Selects the epoch's order. Setting the epoch that is being resumed changes nothing."""
        if epoch != self.epoch:
            self._reset_to(epoch, 0)

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The position in the epoch. It is the same on all ranks that have taken the same number of steps.

        A DataLoader's workers run ahead of the training loop. With workers, pass the `steps` that the loop
        has taken in this pass.
        """
        steps = int(self._shared[STEPS]) if steps is None else steps
        if steps < 0:
            raise FeedlineError(
                "a DataLoader's workers run ahead of the loop, so call state_dict(steps=BATCHES_TAKEN)"
            )
        position = self._schedule(int(self._shared[BEGAN_AT])).position_after(steps)
        return {"version": self.version, **self._shuffle_settings, "epoch": self.epoch, "position": position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass resumes at the saved position, with any ranks, workers and batch size."""
        for key, own in {"version": self.version, **self._shuffle_settings}.items():
            if state[key] != own:
                raise ValueError(
                    f"the state has the {key} {state[key]}, and this dataset {own}, so their rows differ"
                )
        if not 0 <= state["position"] <= self.num_rows:
            raise ValueError(
                f"the state's position {state['position']} is not within the {self.num_rows} rows"
            )
        self._reset_to(state["epoch"], state["position"])

    def _reset_to(self, epoch: int, position: int) -> None:
        self._shared.zero_()
        self._shared[EPOCH], self._shared[RESUME_AT], self._shared[BEGAN_AT] = epoch, position, position

    def _schedule(self, start: int) -> Schedule:
        return Schedule(self.num_rows, start, self._batch_size, self._rank_and_size()[1], self._drop_last)

    def _rank_and_size(self) -> tuple[int, int]:
        if self._given_rank_and_size:
            rank, ranks = self._given_rank_and_size
        elif distributed.is_available() and distributed.is_initialized():
            rank, ranks = distributed.get_rank(), distributed.get_world_size()
        else:
            rank, ranks = int(os.environ.get("RANK") or 0), int(os.environ.get("WORLD_SIZE") or 1)
        if not 0 <= rank < ranks:
            raise ValueError(f"there is no rank {rank} of {ranks}")
        return rank, ranks
