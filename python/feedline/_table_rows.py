"""A loaded table as a map-style dataset of rows."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from feedline._table_connection import TableConnection
from feedline._tensors import Ragged, tensors_of


class TableRows(Dataset):  # type: ignore[misc]
    """The rows of a table by their numbers, for trainers that batch, shuffle and shard by themselves.

    Each row is a dict of columns. A DataLoader gets a whole batch with one request.
    """

    prefetches_itself = True

    def __init__(self, table: TableConnection, fill: Mapping[str, float]) -> None:
        self._table, self._fill = table, fill

    def __len__(self) -> int:
        return self._table.num_rows

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indexes: Sequence[int]) -> list[dict[str, Any]]:
        numbers = range(len(self))
        (frame,) = self._table.run(rows=[numbers[operator.index(index)] for index in indexes])
        return _split_rows(tensors_of(frame, self._table.schema, self._fill), len(indexes))


def _split_rows(column: Any, count: int) -> list[Any]:  # noqa: ANN401
    if isinstance(column, dict):
        fields = {name: _split_rows(values, count) for name, values in column.items()}
        return [{name: values[row] for name, values in fields.items()} for row in range(count)]
    if isinstance(column, Ragged):
        return list(Ragged(_widened(column.values), column.offsets))
    return list(_widened(column)) if isinstance(column, torch.Tensor) else list(column)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """Losses take labels only as int64. Bytes stay, since they are mostly pixels."""
    is_narrow = tensor.dtype in (torch.int8, torch.int16, torch.int32, torch.uint16, torch.uint32)
    return tensor.long() if is_narrow else tensor
