"""The Flight client of a TableDataset. `_flight_process` runs this module as a child process."""

import contextlib
import functools
import itertools
import json
import os
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import flight

from feedline._row_order import Numbers, Schedule, shuffled_rows

Result = TypeVar("Result")

FETCH_BYTES = 4 << 20
FETCH_ROWS = 65_536
PREFETCH_DEPTH = 3
MAX_CONCURRENT_REQUESTS = 16
FLIGHT_INFO_TIMEOUT_SECONDS = 20

# A broken stream can look like an internal error of the server, so that error is retried a few times too.
INTERNAL_ERROR_ATTEMPTS = 3
TRANSIENT_ERRORS = (flight.FlightUnavailableError, flight.FlightTimedOutError, flight.FlightCancelledError)

# Keep-alive pings detect a frozen or unreachable member within ten seconds.
CHANNEL_OPTIONS = [
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_http_proxy", 0),
]


class RemoteTable:
    """Reads rows of one table from the members that hold them. Thread-safe."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._name: str = job["name"]
        self._retry_seconds: float = job["retry_seconds"]
        self._headers = [(b"authorization", f"Bearer {job['token']}".encode())]
        self._ca_certificate = (
            Path(job["ca_file"]).read_bytes() if job["ca_file"] else job["ca_text"].encode() or None
        )
        self._member_urls: deque[str] = deque(job["urls"])
        self._clients: dict[str, flight.FlightClient] = {}
        self._info: flight.FlightInfo | None = None
        self._lock = threading.RLock()
        self._request_threads = ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS)

    def info(self) -> flight.FlightInfo:
        return self._with_retries(self._flight_info)

    @property
    def urls(self) -> list[str]:
        return list(self._member_urls)

    def take_rows(self, rows: Numbers, columns: list[int]) -> pa.Table:
        """Returns the rows with these numbers, in the given order."""
        return self._with_retries(lambda: self._take_rows_once(rows, columns))

    def _take_rows_once(self, rows: Numbers, columns: list[int]) -> pa.Table:
        endpoints = self._flight_info().endpoints
        first_rows = np.array([int(endpoint.app_metadata.split()[0]) for endpoint in endpoints], np.uint64)
        endpoint_of_row = np.searchsorted(first_rows, rows, "right") - 1

        def fetch_from(index: int) -> pa.Table:
            ticket, wanted = endpoints[index].ticket.ticket, rows[endpoint_of_row == index]
            header = struct.pack(
                f"<cIII{len(columns)}i", b"P", len(ticket), len(columns), len(wanted), *columns
            )
            client = self._client(endpoints[index].locations[0].uri.decode())
            options = flight.FlightCallOptions(headers=self._headers)
            return client.do_get(flight.Ticket(header + wanted.tobytes() + ticket), options).read_all()

        needed = np.unique(endpoint_of_row).tolist() or [0]
        if len(needed) == 1:
            return fetch_from(needed[0])
        # With a NumPy array as the indices, pyarrow would spend half a second on importing pandas.
        permutation = pa.py_buffer(np.argsort(np.argsort(endpoint_of_row, kind="stable")))
        return pa.concat_tables(self._request_threads.map(fetch_from, needed)).take(
            pa.Array.from_buffers(pa.int64(), len(rows), [None, permutation])
        )

    def _flight_info(self) -> flight.FlightInfo:
        """Which member holds which rows. It is cached until an error, and then asked of the next member."""
        with self._lock:
            if self._info is None:
                member = self._client(self._member_urls[0])
                self._member_urls.rotate()
                options = flight.FlightCallOptions(headers=self._headers, timeout=FLIGHT_INFO_TIMEOUT_SECONDS)
                self._info = member.get_flight_info(flight.FlightDescriptor.for_path(self._name), options)
                holder_urls = {endpoint.locations[0].uri.decode() for endpoint in self._info.endpoints}
                self._member_urls.extend(holder_urls - set(self._member_urls))
            return self._info

    def _client(self, url: str) -> flight.FlightClient:
        with self._lock:
            if url not in self._clients:
                self._clients[url] = flight.connect(
                    url, tls_root_certs=self._ca_certificate, generic_options=CHANNEL_OPTIONS
                )
            return self._clients[url]

    def _with_retries(self, work: Callable[[], Result]) -> Result:
        deadline, attempts = time.monotonic() + self._retry_seconds, 0
        while True:
            try:
                return work()
            except pa.ArrowException as error:
                attempts += 1
                is_transient = isinstance(error, TRANSIENT_ERRORS) or "exhausted" in str(error)
                may_be_transient = (
                    isinstance(error, flight.FlightInternalError) and attempts < INTERNAL_ERROR_ATTEMPTS
                )
                if not (is_transient or may_be_transient) or time.monotonic() > deadline:
                    raise
            with self._lock:
                self._info, self._clients = None, {}
            time.sleep(min(0.02 * 2 ** min(attempts, 10), 1))


def describe(job: dict[str, Any]) -> Iterator[bytes]:
    """Yields two frames: the table's size, version and members as JSON, and then its schema."""
    remote = RemoteTable(job)
    info = remote.info()
    yield json.dumps(
        {"rows": info.total_records, "version": info.app_metadata.decode(), "urls": remote.urls}
    ).encode()
    yield info.schema.serialize()


def batches(job: dict[str, Any]) -> Iterator[bytes]:
    """Yields one serialized record batch for each step of this rank and worker."""
    remote, schedule = RemoteTable(job), Schedule(**job["schedule"])
    info = remote.info()
    # A fetch is split among the members. Larger fetches in larger clusters keep each request from being tiny.
    rows_per_fetch = FETCH_BYTES * (1 + len(info.endpoints) // 8) * schedule.rows // max(info.total_bytes, 1)
    steps_per_fetch = max(1, min(rows_per_fetch, FETCH_ROWS) // schedule.batch_size)

    def fetch(steps: range) -> list[bytes]:
        positions = [schedule.positions_of(step, job["rank"]) for step in steps]
        rows = np.concatenate(positions)
        rows = shuffled_rows(rows, schedule.rows, job["seed"], job["epoch"]) if job["shuffle"] else rows
        table = remote.take_rows(rows, job["columns"])
        ends = itertools.accumulate(map(len, positions))
        return [
            _serialize_as_one_batch(table.slice(end - len(step_positions), len(step_positions)))
            for step_positions, end in zip(positions, ends, strict=True)
        ]

    own_steps = range(job["worker"], schedule.steps, job["workers"])
    pending: deque[Future[list[bytes]]] = deque()
    pool = ThreadPoolExecutor(PREFETCH_DEPTH)
    for first in range(0, len(own_steps), steps_per_fetch):
        pending.append(pool.submit(fetch, own_steps[first : first + steps_per_fetch]))
        if len(pending) > PREFETCH_DEPTH:
            yield from pending.popleft().result()
    for fetched in pending:
        yield from fetched.result()


def rows(job: dict[str, Any]) -> Iterator[bytes]:
    """Yields one serialized record batch, with the rows that the job names."""
    remote = _remote_table(json.dumps(job | {"rows": None}))
    yield _serialize_as_one_batch(remote.take_rows(np.array(job["rows"], np.uint64), job["columns"]))


@functools.lru_cache(maxsize=1)
def _remote_table(settings: str) -> RemoteTable:
    """Each batch of a map-style dataset is a job, and they share their connections."""
    return RemoteTable(json.loads(settings))


def _serialize_as_one_batch(table: pa.Table) -> bytes:
    parts = table.to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
    serialized: bytes = (parts[0] if len(parts) == 1 else pa.concat_batches(parts)).serialize()
    return serialized


def main() -> None:
    """Reads one job as JSON from each line of stdin, and writes frames: a 64-bit size, and then the bytes.

    A size of 0 ends the job's response. A negative size means that the bytes are an error message.
    """

    def send(size: int, content: bytes = b"") -> None:
        sys.stdout.buffer.writelines([struct.pack("<q", size), content])
        sys.stdout.buffer.flush()

    for job in map(json.loads, sys.stdin):
        try:
            respond = batches if "schedule" in job else rows if "rows" in job else describe
            for frame in respond(job):
                send(len(frame), frame)
            send(0)
        except (pa.ArrowException, OSError) as error:
            cause = str(error).split("gRPC client debug context")[0].strip(". ")
            text = f"cannot read the table {job['name'].split('@')[0]} at {job['urls'][0]}: {cause}".encode()
            send(-len(text), text)


if __name__ == "__main__":
    # Exit at once: don't wait for the fetches in flight, and don't report that the parent has closed the
    # pipe.
    with contextlib.suppress(BrokenPipeError):
        main()
    os._exit(0)
