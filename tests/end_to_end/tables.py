"""What the tests of tables share."""

import datetime
import decimal
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.flight import FlightClient


def write_parquet(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(table)
    pq.write_table(table, path, **options)
    return pq.read_table(path, partitioning=None)


def load_and_read(daemon, source, *flags, name="t", **variables):
    daemon.run("table", "load", name, source, *flags, **variables)
    table = FlightClient.of(daemon).read(name)
    table.validate(full=True)
    return table


def list_tables(daemon):
    return {table["name"]: table for table in json.loads(daemon.run("table", "list", "--json"))}


def rows_of(table, key="id"):
    return sorted(table.to_pylist(), key=lambda row: row[key])


def incompressible_table(rows, first=0, width=256):
    """Each row takes about four times `width` bytes."""
    values = np.random.default_rng(first).integers(0, 2**31, rows * width, np.int32)
    offsets = np.arange(rows + 1, dtype=np.int32) * width
    return pa.table(
        {"id": np.arange(first, first + rows), "tokens": pa.ListArray.from_arrays(offsets, values)}
    )


def table_of_many_types(rows):
    """A column of most Arrow types, each with nulls."""

    def column(make, kind):
        return pa.array([None if row % 7 == 3 else make(row) for row in range(rows)], kind)

    day = datetime.datetime(2024, 1, 1)
    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "small": column(lambda row: row % 100 - 50, pa.int8()),
            "big": column(lambda row: 2**63 + row, pa.uint64()),
            "score": column(lambda row: row / 8, pa.float32()),
            "flag": column(lambda row: row % 3 == 0, pa.bool_()),
            "word": column(lambda row: f"w{row // 50:03} it's é", pa.string()),
            "blob": column(lambda row: bytes([row % 256]) * (row % 5), pa.large_binary()),
            "price": column(lambda row: decimal.Decimal(row) / 4, pa.decimal128(9, 2)),
            "day": column(lambda row: (day + datetime.timedelta(row // 10)).date(), pa.date32()),
            "at": column(lambda row: day + datetime.timedelta(hours=row), pa.timestamp("ms")),
            "tokens": column(lambda row: list(range(row % 6)), pa.list_(pa.int32())),
            "point": column(lambda row: {"x": row % 10, "tags": ["a"] * (row % 3)}, None),
            "pairs": column(lambda row: [("k", row)], pa.map_(pa.string(), pa.int64())),
        }
    )
