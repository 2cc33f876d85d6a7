"""One version of a loaded table, and the processes that fetch its rows."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import torch

from feedline._commands import env
from feedline._flight_process import FlightProcess

FIRST_CONNECT_SECONDS = 10


class TableConnection:
    """It may be forked and pickled. Each process starts its own Flight client when it needs one."""

    def __init__(
        self, name: str, columns: Sequence[str] | None, url: str | None, token: str | None, patience: float
    ) -> None:
        self._idle_processes: list[FlightProcess] = []
        variables = os.environ if url or os.environ.get("FEEDLINE_FLIGHT_URL") else env()
        self._job: dict[str, Any] = {
            "name": name.strip(),
            "urls": [(url or variables["FEEDLINE_FLIGHT_URL"]).strip().rstrip("/")],
            "token": (token or variables.get("FEEDLINE_CLIENT_TOKEN", "")).strip(),
            "ca_file": variables.get("FEEDLINE_TLS_CA"),
            "ca_text": variables.get("FEEDLINE_TLS_CA_PEM", ""),
            "retry_seconds": patience,
        }
        description, schema = (
            frame.numpy().tobytes() for frame in self.run(retry_seconds=min(patience, FIRST_CONNECT_SECONDS))
        )
        described, full_schema = json.loads(description), pa.ipc.read_schema(pa.py_buffer(schema))
        self.num_rows: int = described["rows"]
        self.version: str = described["version"]
        indexes = _column_indexes(full_schema, [columns] if isinstance(columns, str) else columns)
        self.schema = pa.schema([full_schema.field(index) for index in indexes])
        self._job |= {
            "name": f"{name.strip().split('@')[0]}@{self.version}",
            "urls": described["urls"],
            "columns": indexes,
        }

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_processes": []}

    def run(self, **job: object) -> Iterator[torch.Tensor]:
        """Yields the frames of a job of `_flight_client`."""
        process = (
            self._idle_processes.pop()
            if self._idle_processes and self._idle_processes[-1].is_usable
            else FlightProcess()
        )
        yield from process.run(self._job | job)
        self._idle_processes.append(process)


def _column_indexes(schema: pa.Schema, names: Sequence[str] | None) -> list[int]:
    if unknown := [name for name in names or () if name not in schema.names]:
        raise ValueError(f"the table has no column {unknown[0]!r}, only {', '.join(schema.names)}")
    return [schema.names.index(name) for name in dict.fromkeys(names or schema.names)]
