"""`status` says why readers wait. Each test produces the real cause, and simulates no metric."""

import itertools
import os
import random
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness.data import write_samples
from harness.programs import BIN, repeat_in_background, wait_until
from members import write_dataset
from support import MIB, random_bytes, require, require_root, total_size

# Other tests would keep the processors and the disk busy, and so become the cause.
pytestmark = pytest.mark.alone


def drop_page_cache(path):
    """Makes the next read of the file reach its file system."""
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def reading_in_background(folder, names, before_each=lambda: None):
    """Reads the files in shuffled epochs, and drops each from the page cache, as if memory were too small."""
    generator = random.Random(1)
    order = itertools.chain.from_iterable(
        generator.sample(sorted(names), len(names)) for _ in itertools.count()
    )

    def read_one():
        path = folder / next(order)
        before_each()
        path.read_bytes()
        drop_page_cache(path)

    return repeat_in_background(read_one)


def wait_for_diagnosis(daemon, cause, also=lambda mount: True):
    seen = [None]

    def holds():
        seen[0] = daemon.status()["mounts"][0]
        return seen[0]["diagnosis"]["cause"] == cause and also(seen[0])

    try:
        wait_until(holds, f"the diagnosis {cause}", interval=0.2)
    except TimeoutError as error:
        error.add_note(str(seen[0]))
        raise
    return seen[0]


def test_a_cold_read_waits_for_the_source_and_a_warm_one_for_nothing(
    objects, start_bucket, start_daemon, folder
):
    names = write_samples(objects, 1, 12)
    daemon = start_daemon(start_bucket("200ms"))
    daemon.run("mount", "s3://data", folder)
    with reading_in_background(folder, names, lambda: time.sleep(0.01)):
        cold = wait_for_diagnosis(daemon, "source", lambda mount: mount["reads"]["bytes"] > 0)["reads"]
        warm = wait_for_diagnosis(daemon, "none", lambda mount: mount["reads"]["disk_share"] == 1)
        assert "Storage isn't the cause" in daemon.run("top", "--count", "1")
    assert cold["source_share"] > 0
    assert warm["reads"]["bytes_per_second"] > 0
    assert warm["reads"]["remote_wait_seconds"] > 0
    assert warm["reads"]["fetched_bytes"] == warm["reads"]["working_set_bytes"] == total_size(objects)
    assert "page cache" in warm["reads"]["unseen"]


def test_the_diagnosis_says_by_how_much_the_cache_is_too_small(objects, start_bucket, start_daemon, folder):
    names = write_samples(objects, 4, 10, (500_000, 900_000))
    lacking = total_size(objects) - 8 * MIB
    daemon = start_daemon(start_bucket("20ms"), cache_size="8MiB")
    daemon.run("mount", "s3://data", folder)
    with reading_in_background(folder, names):
        wait_for_diagnosis(
            daemon, "small-cache", lambda mount: mount["diagnosis"]["missing_bytes"] == lacking
        )
        shown = daemon.run("status")
    assert f"smaller than the dataset, by at least {lacking / MIB:.1f} MiB" in shown
    assert "--cache-size" in shown


def test_the_diagnosis_names_a_pin_that_leaves_no_room_for_a_dataset(
    objects, start_bucket, start_daemon, folder
):
    names = write_samples(objects / "images", 2, 8, (500_000, 900_000))
    (objects / "model").write_bytes(random_bytes(24 * MIB))
    daemon = start_daemon(start_bucket("20ms"), cache_size="28MiB")
    daemon.run("preload", "s3://data/model", "--pin")
    daemon.run("mount", "s3://data/images", folder)
    with reading_in_background(folder, names):
        mount = wait_for_diagnosis(
            daemon, "small-cache", lambda mount: mount["diagnosis"]["missing_bytes"] > 4 * MIB
        )
    assert "pin" in mount["diagnosis"]["advice"]


def test_throttling_and_an_outage_are_told_apart(objects, start_bucket, start_daemon, folder):
    names = write_samples(objects, 4, 200, (1000, 2000))
    bucket = start_bucket("100ms")
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data", folder)
    bucket.faults(limit=2)
    with reading_in_background(folder, names):
        assert wait_for_diagnosis(daemon, "throttled")["reads"]["throttled_requests"] > 0
        bucket.stop()
        try:
            assert "doctor" in wait_for_diagnosis(daemon, "outage")["diagnosis"]["advice"]
        finally:
            bucket.start()


@contextmanager
def busy_loop():
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as process:
        try:
            yield process.pid
        finally:
            process.kill()


def test_busy_processors_are_the_limit(objects, start_bucket, start_daemon, folder):
    names = write_samples(objects, 1, 10)
    daemon = start_daemon(start_bucket())
    daemon.run("mount", "s3://data", folder)
    with ExitStack() as stack:
        for processor in os.sched_getaffinity(0):
            os.sched_setaffinity(stack.enter_context(busy_loop()), {processor})
        stack.enter_context(reading_in_background(folder, names))
        assert "The CPU is the limit" in wait_for_diagnosis(daemon, "cpu")["diagnosis"]["text"]


@contextmanager
def cpu_quota(*pids):
    """Limits the processes to a fifth of a CPU. As in a Pod, the quota is on their parent cgroup."""
    own = re.search(r"^\d+:cpu(?:,cpuacct)?:/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    require(own, "control groups of version 1")
    home = Path("/sys/fs/cgroup/cpu", own[1])
    pod = home / f"feedline-test-{os.getpid()}"
    with ExitStack() as stack:
        for group in (pod, pod / "container"):
            group.mkdir()
            stack.callback(group.rmdir)
        (pod / "cpu.cfs_quota_us").write_text("20000")
        for pid in pids:
            (pod / "container/cgroup.procs").write_text(str(pid))
            stack.callback((home / "cgroup.procs").write_text, str(pid))
        yield


def test_an_exhausted_cpu_quota_is_diagnosed(objects, start_bucket, start_daemon, folder):
    require_root()
    names = write_samples(objects, 1, 10)
    daemon = start_daemon(start_bucket())
    daemon.run("mount", "s3://data", folder)
    assert daemon.status()["load"]["quota_exhausted_share"] < 0.5
    with busy_loop() as job, cpu_quota(job, daemon.status()["pid"]), reading_in_background(folder, names):
        mount = wait_for_diagnosis(daemon, "cpu", lambda mount: "quota" in mount["diagnosis"]["text"])
    assert "--cpus" in mount["diagnosis"]["advice"]


@contextmanager
def slow_disk(scratch):
    image, slow, disk = (scratch / name for name in ("image", "slow", "disk"))
    slow.touch()
    disk.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-O", "^has_journal", image, "64M"], check=True, capture_output=True)
    with ExitStack() as stack:
        subprocess.run([BIN / "feedline-slow-file", image, slow], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", slow], check=True)
        subprocess.run(["mount", "-o", "loop", slow, disk], check=True)
        stack.callback(subprocess.run, ["umount", disk], check=True)
        yield disk


@pytest.mark.parametrize("source", ["s3://data", "volume://sealed"])
def test_a_slow_disk_is_the_limit_also_where_the_kernel_reads_it(
    objects, start_bucket, start_daemon, folder, tmp_path, source
):
    require_root()
    names = write_samples(objects, 1, 20)
    with slow_disk(tmp_path) as disk, start_daemon(start_bucket(), cache_dir=str(disk / "cache")) as daemon:
        daemon.run(*(["preload"] if source == "s3://data" else ["volume", "create", "sealed"]), "s3://data")
        daemon.run("mount", source, folder)
        os.sync()
        packs = list(disk.glob("cache/data*/*/*"))
        with reading_in_background(folder, names, lambda: [drop_page_cache(path) for path in packs]):
            mount = wait_for_diagnosis(daemon, "disk")
    assert "--cache-dir" in mount["diagnosis"]["advice"]
    assert ("all reads" in mount["reads"]["unseen"]) == (source != "s3://data")


def test_bytes_from_peers_and_from_the_source_are_counted_apart(objects, start_bucket, cluster):
    write_dataset(objects, files=0, large=16 * MIB)
    first, second = cluster.start(start_bucket(), 2)
    first.run("preload", "s3://data")
    shares = []
    for member in (first, second):
        member.run("mount", "s3://data", member.folder)
        (member.folder / "model.safetensors").read_bytes()
        shares.append(member.status()["mounts"][0]["reads"])
    assert sum(reads["peer_bytes"] for reads in shares) >= total_size(objects)
    assert shares[1]["fetched_bytes"] == 0
    assert max(reads["peer_share"] for reads in shares) > 0


def test_each_mount_has_its_own_reads_uploads_and_preloads(objects, start_bucket, start_daemon, tmp_path):
    write_samples(objects / "read", 1, 5)
    (objects / "slow").mkdir()
    (objects / "slow/large").write_bytes(random_bytes(64 * MIB))
    bucket = start_bucket(rate="300kB")
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data/read", tmp_path / "read")
    daemon.run("mount", "s3://data/slow", tmp_path / "slow", "--preload")
    daemon.run("mount", "s3://data/written", tmp_path / "written", "--write-back")
    bucket.faults(denied="data/written")
    (tmp_path / "written/file").write_bytes(b"12345")
    size = len(next((tmp_path / "read").glob("*/*")).read_bytes())
    wait_until(lambda: daemon.status()["uploads"]["failed"], "the refusal")

    mounts = {os.path.basename(mount["path"]): mount for mount in daemon.status()["mounts"]}
    found = {
        name: (mount["reads"]["bytes"], mount["uploads"]["bytes"], len(mount["preloads"]))
        for name, mount in mounts.items()
    }
    assert found == {"read": (size, 0, 0), "slow": (0, 0, 1), "written": (0, 5, 0)}
    assert "1 file to send, 5 B, 1 failed" in daemon.run("status")
    (tmp_path / "written/file").unlink()
