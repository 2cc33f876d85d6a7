"""Converts Arrow columns to tensors."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import types

from feedline._program import FeedlineError


# It is not frozen, since Lightning sets the fields of a copy when it converts a batch's precision.
@dataclass(eq=False)
class Ragged:
    """Rows of different lengths. Row `i` is `values[offsets[i] : offsets[i + 1]]`."""

    values: torch.Tensor
    offsets: torch.Tensor

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> torch.Tensor:
        row = range(len(self))[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(self.values.split(self.lengths.tolist()) if len(self) else ())

    @property
    def lengths(self) -> torch.Tensor:
        return self.offsets.diff()

    def mask(self) -> torch.Tensor:
        """True where `padded` has a value."""
        # On a CPU, PyTorch's own kernels for this take far longer than NumPy's, and busy-wait on the other
        # cores.
        lengths = np.diff(self.offsets.numpy(force=True))
        mask = np.arange(lengths.max(initial=0), dtype=lengths.dtype) < lengths[:, None]
        return torch.from_numpy(mask).to(self.offsets.device)

    def padded(self, value: float = 0) -> torch.Tensor:
        mask, values = self.mask(), self.values
        shape = (*mask.shape, *values.shape[1:])
        if not values.is_cpu:
            return values.new_full(shape, value).index_put_((mask,), values)
        rows = np.full(shape, value, values.numpy().dtype)
        rows[mask.numpy()] = values.numpy()
        return torch.from_numpy(rows)

    def tolist(self) -> list[Any]:
        return [row.tolist() for row in self]

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Ragged":
        return Ragged(*(part.to(device, non_blocking=non_blocking) for part in (self.values, self.offsets)))

    def pin_memory(self) -> "Ragged":
        return Ragged(self.values.pin_memory(), self.offsets.pin_memory())


def tensors_of(frame: torch.Tensor, schema: pa.Schema, fill: Mapping[str, float]) -> dict[str, Any]:
    """Converts `frame`, the bytes of one serialized batch. The tensors are views of those bytes."""
    batch = pa.ipc.read_record_batch(pa.py_buffer(frame.numpy()), schema)
    return {
        name: _ColumnConverter(frame, name, fill.get(name)).convert(column)
        for name, column in zip(schema.names, batch.columns, strict=True)
    }


def _dtype_of(arrow_type: pa.DataType) -> torch.dtype | None:
    """The dtype for a numeric type or a fixed-shape array of one. None for any other type."""
    if isinstance(arrow_type, pa.FixedShapeTensorType) or types.is_fixed_size_list(arrow_type):
        return _dtype_of(arrow_type.value_type)
    if types.is_floating(arrow_type):
        return getattr(torch, f"float{arrow_type.bit_width}")
    if (
        types.is_integer(arrow_type)
        or types.is_timestamp(arrow_type)
        or types.is_date(arrow_type)
        or types.is_time(arrow_type)
        or types.is_duration(arrow_type)
    ):
        return getattr(
            torch, f"{'u' if types.is_unsigned_integer(arrow_type) else ''}int{arrow_type.bit_width}"
        )
    return torch.bool if types.is_boolean(arrow_type) else None


@dataclass
class _ColumnConverter:
    frame: torch.Tensor
    name: str
    fill: float | None

    def convert(self, array: pa.Array) -> Any:  # noqa: ANN401
        arrow_type = array.type
        if _dtype_of(arrow_type) is not None:
            return self._tensor(array)
        if (types.is_list(arrow_type) or types.is_large_list(arrow_type)) and _dtype_of(
            arrow_type.value_type
        ) is not None:
            offsets = self._view(
                array, torch.int32 if types.is_list(arrow_type) else torch.int64, len(array) + 1
            )
            return Ragged(self._tensor(array.values), offsets)
        if types.is_struct(arrow_type):
            return {
                field.name: self.convert(part)
                for field, part in zip(arrow_type, array.flatten(), strict=True)
            }
        if types.is_string(arrow_type) or types.is_large_string(arrow_type):
            return array.to_numpy(zero_copy_only=False).tolist()
        return array.to_pylist()

    def _tensor(self, array: pa.Array) -> torch.Tensor:
        arrow_type, dtype = array.type, _dtype_of(array.type)
        if isinstance(arrow_type, pa.FixedShapeTensorType):
            stored = self._tensor(array.storage).reshape(len(array), *arrow_type.shape)
            return (
                stored.permute(0, *(axis + 1 for axis in arrow_type.permutation))
                if arrow_type.permutation
                else stored
            )
        if types.is_fixed_size_list(arrow_type):
            items = self._tensor(array.values)
            tensor = items.reshape(len(array), arrow_type.list_size, *items.shape[1:])
        elif types.is_boolean(arrow_type):
            tensor = torch.tensor(array.fill_null(False).to_numpy(zero_copy_only=False), device="cpu")
        else:
            tensor = self._view(array, dtype, len(array))
        if array.null_count:
            if self.fill is None and not tensor.is_floating_point():
                raise FeedlineError(
                    f"the column {self.name!r} has nulls, which a tensor can't hold. "
                    f"Give fill={{{self.name!r}: VALUE}}, or load the table with a --filter"
                )
            tensor.numpy()[array.is_null().to_numpy(zero_copy_only=False)] = (
                math.nan if self.fill is None else self.fill
            )
        return tensor

    def _view(self, array: pa.Array, dtype: torch.dtype, count: int) -> torch.Tensor:
        """A view of the array's data buffer within the frame. For a list, that buffer holds the offsets."""
        if len(array) == 0:
            return torch.zeros(count, dtype=dtype, device="cpu")
        start = array.buffers()[1].address - self.frame.data_ptr()
        return self.frame[start : start + count * dtype.itemsize].view(dtype)
