"""How many requests are in flight, and what limits them."""

import time

import pytest

from harness.pattern import PatternObject, model_shards
from harness.programs import process_status_field, wait_until
from harness.ranks import load_in_turn
from support import MIB


def test_the_window_grows_with_a_distant_bucket_and_takes_no_threads(start_bucket, start_daemon):
    bucket = start_bucket(delay="500ms")
    bucket.add_pattern_objects("data/all", [PatternObject(f"{number}.json", 100) for number in range(1500)])
    daemon = start_daemon(bucket, memory="1GiB")
    threads = []

    def is_cached():
        threads.append(process_status_field(daemon.pids()[1], "Threads"))
        return daemon.status()["cache"]["fetched_bytes"] >= 1500 * 100

    daemon.run("preload", "s3://data/all", "--detach")
    wait_until(is_cached, "the preload", interval=0.2)
    most_in_flight = bucket.counts().most_in_flight
    assert most_in_flight > 300
    assert max(threads) < most_in_flight / 2


def test_max_bandwidth_caps_all_mounts_together(bucket, start_daemon, tmp_path):
    shards = model_shards(1, 10 * MIB)
    daemon = start_daemon(bucket, max_bandwidth=" 160 Mbit/s")
    for name in ("first", "second"):
        bucket.add_pattern_objects(f"data/{name}", shards)
        daemon.run("mount", f"s3://data/{name}", tmp_path / name)
    start = time.monotonic()
    for name in ("first", "second"):
        load_in_turn(tmp_path / name, shards)
    # Only the rate's own bound is checked, which a busy machine can't break.
    assert time.monotonic() - start > 17 * MIB / 20e6


def test_max_bandwidth_caps_uploads(bucket, start_daemon, folder):
    bucket.put("data/notes.txt", b"notes")
    daemon = start_daemon(bucket, max_bandwidth="10MB/s")
    daemon.run("mount", "s3://data", folder, "--read-write")
    start = time.monotonic()
    (folder / "checkpoint.pt").write_bytes(bytes(10 * MIB))
    assert time.monotonic() - start > 9 * MIB / 10e6
    assert bucket.get("data/checkpoint.pt") == bytes(10 * MIB)


@pytest.mark.parametrize(("rate", "cause"), [("fast", "is not a rate"), ("100", "at least 1MB/s")])
def test_a_wrong_bandwidth_is_refused(daemon, rate, cause):
    done = daemon.try_run("serve", "--max-bandwidth", rate)
    assert done.returncode == 2
    assert cause in done.stderr
