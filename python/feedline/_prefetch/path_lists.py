"""Finds the lists in which a dataset keeps something of each sample, such as its path or its name."""

import bisect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
FilesOf = Callable[[Any], Files]

# Names one text of each sample: the attributes that lead to a list, and the field of the list's item, or
# None.
Column = tuple[tuple[str, ...], object]

# Wrappers nest no deeper than this, and a sample's path is among the first fields of its item.
MAX_DEPTH = 4
MAX_FIELDS = 32


def paths_in(files: Files) -> list[str]:
    return [os.fspath(files)] if isinstance(files, str | os.PathLike) else [os.fspath(file) for file in files]


class PathLists:
    """Looks samples up in a dataset's lists. It never indexes a dataset, since that would load the sample."""

    def __init__(self, dataset: object) -> None:
        self._dataset = dataset
        self._data = sys.modules["torch.utils.data"]

    def text_of(self, index: object, column: Column) -> str | None:
        """None if this sample has no such text."""
        try:
            holder, row = self._locate(self._dataset, index)
            for name in column[0][:-1]:
                holder, row = self._locate(vars(holder)[name], row)
            return _text_in(vars(holder)[column[0][-1]] if column[0] else holder, row, column[1])
        except (LookupError, TypeError, ValueError, AttributeError):
            return None

    def columns_of(self, index: object) -> list[Column]:
        return [column for column, _ in self._columns_and_holders(index)]

    def listed_files(self, index: object, is_file: Callable[[str], bool]) -> FilesOf | None:
        """A function for the columns that name files, as they are or beneath one of the dataset's folders."""
        found = []
        for column, holder in self._columns_and_holders(index):
            text = self.text_of(index, column) or ""
            values = getattr(holder, "__dict__", {}).values()
            folders = ["", *(os.fspath(value) for value in values if isinstance(value, str | os.PathLike))]
            folder = next((folder for folder in folders if is_file(os.path.join(folder, text))), None)
            if folder is not None:
                found.append((folder, column))

        def files_of(index: object) -> set[str]:
            texts = [(folder, self.text_of(index, column)) for folder, column in found]
            return {os.path.join(folder, text) for folder, text in texts if text}

        return files_of if found else None

    def _columns_and_holders(self, index: object) -> list[tuple[Column, object]]:
        try:
            return [pair for pair in self._search(self._dataset, index, ()) if self.text_of(index, pair[0])]
        except (LookupError, TypeError, ValueError):
            return []

    def _search(self, dataset: Any, index: object, names: tuple[str, ...]) -> Iterator[tuple[Column, object]]:  # noqa: ANN401
        holder, row = self._locate(dataset, index)
        if isinstance(holder, list | tuple) and not names:
            yield from ((((), field), holder) for field in _fields_in(holder, row))
        for name, value in getattr(holder, "__dict__", {}).items():
            is_inner = isinstance(value, self._data.Dataset) and hasattr(value, "__len__")
            if not (is_inner or _is_list(value)) or len(value) != len(holder):
                continue
            if not is_inner:
                yield from ((((*names, name), field), holder) for field in _fields_in(value, row))
            elif len(names) < MAX_DEPTH:
                yield from self._search(value, row, (*names, name))

    def _locate(self, dataset: Any, index: Any) -> tuple[Any, Any]:  # noqa: ANN401
        """The dataset within PyTorch's own wrappers that has this sample, and the sample's index there."""
        while True:
            if isinstance(dataset, self._data.Subset):
                dataset, index = dataset.dataset, dataset.indices[index]
            elif isinstance(dataset, self._data.ConcatDataset):
                part = bisect.bisect_right(dataset.cumulative_sizes, index)
                dataset, index = (
                    dataset.datasets[part],
                    index - (dataset.cumulative_sizes[part - 1] if part else 0),
                )
            else:
                return dataset, index


def _is_list(value: object) -> bool:
    """A list, a tuple, a table of pandas, or an array of NumPy that is in memory and may hold texts."""
    is_array = type(value).__name__ == "ndarray" and getattr(value, "ndim", 0) > 0
    is_table = type(value).__module__.startswith("pandas") and hasattr(value, "iloc")
    return isinstance(value, list | tuple) or is_table or (is_array and value.dtype.kind in "OSU")  # type: ignore[attr-defined]


def _fields_in(items: Any, row: int) -> list[object]:  # noqa: ANN401
    if hasattr(items, "columns"):
        return list(items.columns)[:MAX_FIELDS]
    item = items.iloc[row] if hasattr(items, "iloc") else items[row]
    if isinstance(item, str | bytes | os.PathLike):
        return [None]
    if isinstance(item, list | tuple) or getattr(item, "ndim", 0) == 1:
        return list(range(min(len(item), MAX_FIELDS)))
    return list(item if isinstance(item, Mapping) else getattr(item, "__dict__", []))[:MAX_FIELDS]


def _text_in(items: Any, row: int, field: Any) -> str | None:  # noqa: ANN401
    if isinstance(items, list | tuple) or not hasattr(items, "iloc"):
        value = items[row]
        if field is not None:
            value = value[field] if hasattr(value, "__getitem__") else vars(value)[field]
    else:
        value = (items if field is None else items[field]).iloc[row]
    return os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else None
