"""How many parts are in flight at once, and what they hold."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness.programs import process_status_field
from support import MIB

PARTS = 50
PART_BYTES = 8 * MIB


@pytest.mark.slow
def test_all_parts_of_a_file_go_at_once_and_hold_no_threads(objects, start_bucket, start_daemon, folder):
    (objects / "old").write_bytes(b"old")
    bucket = start_bucket(delay="400ms", rate="40MB")
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data", folder, "--read-write")
    _, worker = daemon.pids()
    file = os.open(folder / "shard", os.O_WRONLY | os.O_CREAT)
    os.ftruncate(file, PARTS * PART_BYTES)  # No part is sent before the close.
    threads = [process_status_field(worker, "Threads")]
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(os.close, file)
        while not wait([closing], timeout=0.05).done:
            threads.append(process_status_field(worker, "Threads"))
        closing.result()
    counts = bucket.counts()
    assert counts.received >= PARTS * PART_BYTES
    assert counts.most_in_flight > PARTS * 3 // 4
    assert max(threads) - threads[0] < PARTS // 2 + os.cpu_count()
