"""The jobs of the table benchmarks. Each runs in a new process, and prints its time, rows and checksum.

The time leaves out the imports. Each loader library is imported only by its own job, since they are not all
installed in one environment.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
from pyarrow import flight

from harness.flight import FlightClient

BATCH = 256
JobResult = tuple[float, int, int]


def checksum_of(batches: Iterable[pa.RecordBatch]) -> tuple[int, int]:
    """Returns the number of rows, and the sum of all IDs and of each row's first token."""
    rows = total = 0
    for batch in batches:
        tokens = batch["tokens"]
        rows += len(batch)
        total += int(
            batch["id"].to_numpy().sum() + tokens.values.to_numpy()[tokens.offsets.to_numpy()[:-1]].sum()
        )
    return rows, total


def read_dataset(path: str) -> JobResult:
    # Allow more requests in flight than pyarrow's default of 8, as its manual advises for S3.
    pa.set_io_thread_count(32)
    start = time.perf_counter()
    file_system = pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"], region=os.environ["AWS_REGION"]
    )
    table = pyarrow.dataset.dataset(path, filesystem=file_system).to_table(fragment_readahead=16)
    return time.perf_counter() - start, *checksum_of(table.to_batches())


def serve(folder: str, batch_rows: str) -> JobResult:
    """A plain pyarrow Flight server.

    It prints its URL, and serves the table from memory until it is killed.
    """
    whole = pyarrow.dataset.dataset(folder).to_table()
    table = pa.Table.from_batches(whole.to_batches(int(batch_rows)))

    class Server(flight.FlightServerBase):  # type: ignore[misc]
        def get_flight_info(self, _context: object, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
            return flight.FlightInfo(table.schema, descriptor, [flight.FlightEndpoint(b"all", [url])])

        def do_get(self, _context: object, _ticket: object) -> flight.RecordBatchStream:
            return flight.RecordBatchStream(table)

    server = Server("grpc://127.0.0.1:0")
    url = f"grpc://127.0.0.1:{server.port}"
    print(url, flush=True)
    server.serve()
    raise SystemExit


def do_get(url: str, passes: str) -> JobResult:
    client = FlightClient(url, os.environ.get("FEEDLINE_CLIENT_TOKEN", ""))
    for _ in range(int(passes)):
        start = time.perf_counter()
        found = checksum_of(
            chunk.data for endpoint in client.info("t").endpoints for chunk in client.stream(endpoint)
        )
    return time.perf_counter() - start, *found


def _samples(path: str) -> Iterator[dict[str, Any]]:
    for batch in pyarrow.dataset.dataset(path).to_batches():
        yield from (
            batch.drop_columns("tokens")
            .to_pandas()
            .assign(tokens=batch["tokens"].to_numpy(False))
            .to_dict("records")
        )


def convert(source: str, folder: str) -> JobResult:
    """Converts the table into the formats that LitData and Mosaic Streaming need."""
    import litdata
    import streaming

    kinds = {"id": "int", "score": "float32", "tokens": "ndarray:int32", "text": "str"}
    with streaming.MDSWriter(out=f"{folder}/mosaic", columns=kinds) as writer:
        for sample in _samples(source):
            writer.write(sample)
    files = sorted(map(str, Path(source).iterdir()))
    litdata.optimize(_samples, files, f"{folder}/litdata", chunk_bytes="64MB", num_workers=1)
    return 0, 0, 0


def _collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
    import torch

    tokens = np.zeros((len(samples), max(len(sample["tokens"]) for sample in samples)), np.int32)
    for row, sample in zip(tokens, samples, strict=True):
        row[: len(sample["tokens"])] = sample["tokens"]
    numbers = {
        name: torch.from_numpy(np.array([sample[name] for sample in samples])) for name in ("id", "score")
    }
    return numbers | {"tokens": torch.from_numpy(tokens), "text": [sample["text"] for sample in samples]}


def _loader(method: str, folder: str, workers: int) -> Callable[[int], Iterable[dict[str, Any]]]:
    from torch.utils.data import DataLoader

    options = {
        "batch_size": BATCH,
        "collate_fn": _collate,
        "num_workers": workers,
        "persistent_workers": workers > 0,
    }
    if method == "feedline":
        from feedline.torch import TableDataset

        dataset = TableDataset("t", BATCH)

        def padded(epoch: int) -> Iterator[dict[str, Any]]:
            dataset.set_epoch(epoch)
            return (batch | {"tokens": batch["tokens"].padded()} for batch in dataset)

        return padded
    if method == "litdata":
        import litdata

        loader = litdata.StreamingDataLoader(litdata.StreamingDataset(folder, shuffle=True), **options)
    elif method == "mosaic":
        import streaming

        loader = DataLoader(
            streaming.StreamingDataset(local=folder, shuffle=True, batch_size=BATCH), **options
        )
    else:
        import datasets

        rows = datasets.load_dataset("parquet", data_dir=folder, split="train", streaming=True)
        loader = DataLoader(rows.shuffle(seed=0, buffer_size=10_000), **options)
    return lambda _: loader


def epoch(method: str, folder: str, workers: str) -> JobResult:
    """Times the second of two epochs, with each batch's tokens padded into one tensor."""
    batches_of = _loader(method, folder, int(workers))
    for number in range(2):
        start, rows, total = time.perf_counter(), 0, 0
        for batch in batches_of(number):
            rows += len(batch["text"])
            total += int(batch["id"].sum() + batch["tokens"][:, 0].sum())
    return time.perf_counter() - start, rows, total


if __name__ == "__main__":
    jobs: list[Callable[..., JobResult]] = [read_dataset, serve, do_get, convert, epoch]
    print(json.dumps({job.__name__: job for job in jobs}[sys.argv[1]](*sys.argv[2:])))
