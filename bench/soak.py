"""Runs readers, changes, faults, evictions and restarts together, and reports the daemon's resource use.

The worker is killed only in the first half, so that the second half shows whether one worker leaks.
"""

import argparse
import errno
import multiprocessing
import os
import random
import signal
import tempfile
import time
import zlib
from multiprocessing.synchronize import Event
from pathlib import Path

from harness.bucket import Bucket
from harness.daemon import Daemon
from harness.data import MIB, write_samples
from harness.programs import REPOSITORY, process_status_field
from harness.readers import walk
from results import print_table

READERS = 4
REPORTS = 10
CHANGING = [f"changing/{number}" for number in range(8)]


def bytes_with_crc(generator: random.Random) -> bytes:
    """Random bytes that end in their CRC, so that a mix of versions shows."""
    data = generator.randbytes(generator.randrange(12 * MIB))
    return data + zlib.crc32(data).to_bytes(4)


def read(folder: Path, checksums: dict[str, int], seed: int, stop: Event) -> None:
    generator = random.Random(seed)
    names = sorted(checksums)
    while not stop.is_set():
        assert walk(folder / "set") == names
        for name in generator.sample(names, 200):
            with (folder / "set" / name).open("rb") as file:
                assert zlib.crc32(file.read()) == checksums[name], name
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        try:
            data = (folder / generator.choice(CHANGING)).read_bytes()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        else:
            assert zlib.crc32(data[:-4]).to_bytes(4) == data[-4:]


def inject_event(generator: random.Random, bucket: Bucket, daemon: Daemon, *, may_kill: bool) -> None:
    folder = f"s3://data/set/class-{generator.randrange(20):03}"
    match generator.randrange(7 if may_kill else 5):
        case 0:
            bucket.put(f"data/{generator.choice(CHANGING)}", bytes_with_crc(generator))
        case 1:
            share = generator.choice([0, 0.1])
            bucket.faults(
                seed=generator.getrandbits(32), errors=share, cuts=share, stalls=share / 50, short_pages=share
            )
        case 2:
            daemon.run("evict", folder)
        case 3:
            daemon.run("refresh", "s3://data")
        case 4:
            daemon.run("preload", folder, "--detach")
        case 5:
            daemon.run("restart")
        case _:
            os.kill(daemon.status()["pid"], signal.SIGKILL)


def resource_usage(daemon: Daemon) -> list[str]:
    pids = daemon.pids()
    return [
        str(daemon.status()["restarts"]),
        str(sum(process_status_field(pid, "VmRSS") for pid in pids) // 1024),
        str(sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)),
        str(sum(process_status_field(pid, "Threads") for pid in pids)),
    ]


def soak(scratch: Path, seconds: float, seed: int) -> None:
    generator = random.Random(seed)
    checksums = write_samples(scratch / "buckets/data/set", 20, 200)
    context = multiprocessing.get_context("fork")
    stop = context.Event()
    folder = scratch / "mount"
    readers = [context.Process(target=read, args=(folder, checksums, seed + n, stop)) for n in range(READERS)]
    rows = [["Seconds", "Restarts", "Memory (MiB)", "Descriptors", "Threads"]]
    with (
        Bucket(scratch / "buckets") as bucket,
        Daemon(scratch / "home", bucket.environment, cache_size="180MB") as daemon,
    ):
        for name in CHANGING:
            bucket.put(f"data/{name}", bytes_with_crc(generator))
        daemon.run("mount", "s3://data", folder, "--ttl", "5s")
        for reader in readers:
            reader.start()
        start = time.monotonic()
        try:
            for report in range(1, REPORTS + 1):
                while time.monotonic() - start < seconds * report / REPORTS and all(
                    r.is_alive() for r in readers
                ):
                    inject_event(generator, bucket, daemon, may_kill=report <= REPORTS // 2)
                    time.sleep(0.3)
                rows.append([f"{time.monotonic() - start:.0f}", *resource_usage(daemon)])
        finally:
            stop.set()
            for reader in readers:
                reader.join()
    print_table(rows)
    if any(reader.exitcode for reader in readers):
        raise SystemExit(f"a reader failed, with --seed {seed}")
    print("\nNo reader saw an error or a wrong byte.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=10)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=REPOSITORY / "build", prefix="soak-") as scratch:
        soak(Path(scratch), 60 * arguments.minutes, arguments.seed)


if __name__ == "__main__":
    main()
