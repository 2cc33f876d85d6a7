"""Direct reads that a loader submits together are fetched together."""

import random
import re
import threading

import pytest

from async_io import has_io_uring, read_at_once
from proxy import proxy_in_front_of, s3_error
from support import MIB, random_bytes, require

DEPTH = 32
READ_BYTES = 64 << 10


@pytest.mark.parametrize(
    ("interface", "name", "flag"),
    [
        ("libaio", "shard.bin", "--profile=training"),
        ("libaio", "model.safetensors", "--profile=serving"),
        ("libaio", "model.safetensors", "--read-write"),
        ("io_uring", "model.safetensors", "--profile=training"),
        ("io_uring", "shard.tar", "--profile=serving"),
        ("io_uring", "model.safetensors", "--write-back"),
    ],
)
def test_direct_reads_run_side_by_side(objects, start_bucket, start_daemon, folder, interface, name, flag):
    require(interface != "io_uring" or has_io_uring(), "io_uring")
    # The reads are too far apart for a prefetch to cover two of them.
    offsets = random.Random(0).sample(range(512 * MIB, 512 * MIB * (DEPTH + 1), 512 * MIB), DEPTH)
    with (objects / name).open("wb") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(random_bytes(READ_BYTES, offset))
    bucket = start_bucket()
    in_flight, all_in_flight, in_flight_at_timeout = set(), threading.Event(), []

    def hold_until_all_are_in_flight(request):
        first, last = map(int, re.findall(r"\d+", request.headers.get("range", "0-0")))
        if wanted := {offset for offset in offsets if first <= offset <= last}:
            in_flight.update(wanted)
            if len(in_flight) == DEPTH:
                all_in_flight.set()
            if not all_in_flight.wait(20):
                in_flight_at_timeout.append(len(in_flight))
                all_in_flight.set()
        elif last > 0:
            return s3_error(403, "InvalidObjectState")  # Ends a prefetch of the rest of the file.
        return proxy.forward(request)

    with proxy_in_front_of(bucket) as proxy:
        proxy.intercept = hold_until_all_are_in_flight
        daemon = start_daemon(proxy)
        daemon.run("mount", "s3://data", folder, flag)
        read = read_at_once(interface, folder / name, offsets, READ_BYTES)
    assert not in_flight_at_timeout
    assert read == [random_bytes(READ_BYTES, offset) for offset in offsets]
