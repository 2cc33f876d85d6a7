"""A new member joins two that hold the data, with a bucket that gives 100 MB/s in all."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from harness.bucket import Bucket
from harness.cluster import Etcd, member_settings, wait_for_members
from harness.daemon import Daemon
from harness.data import MIB, write_samples, write_weights
from harness.programs import BIN
from harness.readers import Loader, read_sequentially, walk
from results import check_equal, timed
from workloads.context import WorkloadContext, sync_and_pause

WEIGHTS = "A new member's weights (MB/s)"
IMAGES = "A new member's first epoch (files/s)"
KILLED = "Longest read when a member is killed (s)"
FROZEN = "Longest read when a member freezes (s)"
VISIBLE_AFTER = "A closed file shows on another member after (s)"
WITHOUT_CLUSTER = "from the bucket"
MODEL = "model.safetensors"
TENSORS = 128
TENSOR_BYTES = 8 * MIB
WRITTEN_FILES = 50


class DaemonFactory:
    def __init__(self, context: WorkloadContext, bucket: Bucket, etcd: Etcd) -> None:
        self._context, self._bucket, self._etcd = context, bucket, etcd
        self._daemon_count = 0

    @contextmanager
    def daemon(self, cluster: str = "") -> Iterator[Daemon]:
        self._daemon_count += 1
        settings = member_settings(self._etcd, cluster) if cluster else {}
        home = self._context.scratch / f"daemon-{self._daemon_count}"
        with Daemon(home, self._bucket.environment, cache_size="8GiB", **settings) as daemon:
            yield daemon
        shutil.rmtree(home)

    @contextmanager
    def members(self, source: str = "") -> Iterator[list[Daemon]]:
        """Yields three members: two that have preloaded the source, and one that has joined afterwards."""
        name = f"cluster-{self._daemon_count}"
        with ExitStack() as stack:
            members = [stack.enter_context(self.daemon(name)) for _ in range(2)]
            wait_for_members(members)
            if source:
                members[0].run("preload", source)
            members.append(stack.enter_context(self.daemon(name)))
            wait_for_members(members)
            sync_and_pause()
            yield members


def cluster(context: WorkloadContext) -> None:
    write_weights(context.buckets / "data/weights" / MODEL, TENSORS, TENSOR_BYTES)
    checksums = write_samples(context.buckets / "data/images", 101, 200)
    expected = read_sequentially([context.buckets / "data/weights" / MODEL])
    results = context.results

    def load_weights(folder: Path) -> float:
        check_equal(read_sequentially([folder / MODEL]), expected, "Feedline")
        return TENSORS * TENSOR_BYTES / 1e6

    def load_images(folder: Path) -> float:
        check_equal(loader.epoch(folder, walk(folder)), checksums, "Feedline")
        return len(checksums)

    with (
        closing(Loader()) as loader,
        Bucket(context.buckets, total="100MB") as bucket,
        Etcd(context.scratch / "etcd", "peers") as etcd,
    ):
        daemons = DaemonFactory(context, bucket, etcd)
        for _ in range(context.runs):
            for measure, source, load in (
                (WEIGHTS, "s3://data/weights", load_weights),
                (IMAGES, "s3://data/images", load_images),
            ):
                with daemons.daemon() as alone:
                    alone.run("source", "list")
                    results.add(measure, WITHOUT_CLUSTER, _rate(alone, source, load))
                with daemons.members(source) as members:
                    results.add(measure, "Feedline", _rate(members[-1], source, load))
            for measure, fault in ((KILLED, signal.SIGKILL), (FROZEN, signal.SIGSTOP)):
                with daemons.members("s3://data/weights") as members:
                    results.add(measure, "Feedline", _longest_read(members[-1], members[0], fault))
            with daemons.members() as members:
                results.add(VISIBLE_AFTER, "Feedline", _longest_delay(members[0], members[1]))

    results.add_target(
        "A new member's weights, against the bucket", results.ratio_to(WEIGHTS, WITHOUT_CLUSTER), at_least=5
    )
    results.add_target(
        "A new member's first epoch, against the bucket",
        results.ratio_to(IMAGES, WITHOUT_CLUSTER),
        at_least=2,
    )
    results.add_target(KILLED, results.maximum(KILLED), at_most=3)
    results.add_target(FROZEN, results.maximum(FROZEN), at_most=3)
    results.add_target(VISIBLE_AFTER, results.maximum(VISIBLE_AFTER), at_most=1)


def simulation(_: WorkloadContext) -> None:
    subprocess.run([BIN / "feedline-simulation"], check=True)


def _mount_point_of(daemon: Daemon) -> Path:
    return daemon.home.with_name(f"mount-of-{daemon.home.name}")


def _rate(daemon: Daemon, source: str, load: Callable[[Path], float]) -> float:
    def mount_and_load() -> float:
        daemon.run("mount", source, _mount_point_of(daemon))
        return load(_mount_point_of(daemon))

    seconds, amount = timed(mount_and_load)
    return amount / seconds


def _longest_read(reader: Daemon, victim: Daemon, fault: signal.Signals) -> float:
    """Signals the victim a tenth into the read. Its part of the file then has to come from the bucket."""
    reader.run("mount", "s3://data/weights", _mount_point_of(reader))
    pids = victim.pids()
    buffer = bytearray(MIB)
    waits = []
    with (_mount_point_of(reader) / MODEL).open("rb", buffering=0) as file:
        for piece in range(TENSORS * TENSOR_BYTES // MIB):
            for pid in pids if piece == 100 else ():
                os.kill(pid, fault)
            waits.append(timed(lambda: file.readinto(buffer))[0])
    for pid in pids if fault == signal.SIGSTOP else ():
        os.kill(pid, signal.SIGCONT)
    return max(waits)


def _longest_delay(writer: Daemon, watcher: Daemon) -> float:
    for member in (writer, watcher):
        member.run(
            "mount",
            f"s3://data/{writer.home.name}",
            _mount_point_of(member),
            "--read-write",
            "--ttl",
            "never",
        )
    delays = []
    for number in range(WRITTEN_FILES):
        seen_path = _mount_point_of(watcher) / f"file-{number}"
        check_equal(seen_path.exists(), False, "Feedline")
        (_mount_point_of(writer) / seen_path.name).write_bytes(b"written")
        closed = time.perf_counter()
        while not seen_path.exists():
            time.sleep(0.001)
        check_equal(seen_path.read_bytes(), b"written", "Feedline")
        delays.append(time.perf_counter() - closed)
    return max(delays)
