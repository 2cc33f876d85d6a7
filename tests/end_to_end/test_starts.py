"""A start that was seen before is fetched ahead."""

import mmap
import os
import random

import pytest

from harness.cluster import wait_for_members
from harness.programs import wait_until
from support import MIB, counts_once_idle, random_bytes
from volumes import write_files

MODULES = {f"lib/package-{n % 20}/module-{n}.py": random_bytes(3000 + n, n) for n in range(400)}
LIBRARY = "lib/native/library.so"
FILES = MODULES | {LIBRARY: random_bytes(96 * MIB)}
IMPORTED = random.Random(1).sample(sorted(MODULES), 120)
OTHERS = sorted(MODULES.keys() - IMPORTED)
FAULTS = [50 * MIB, 20 * MIB, 80 * MIB]
SOURCE = "s3://data/env"

# These steps earn a replay of all the others.
FIRST = 20


@pytest.fixture
def environment(objects):
    write_files(objects / "env", FILES)


def read_modules(folder, names, expected=FILES):
    for name in names:
        assert (folder / name).read_bytes() == expected[name]


def start(folder, expected=FILES):
    """Reads as an interpreter does: modules, names that are missing, a listing, and a mapped library."""
    read_modules(folder, IMPORTED, expected)
    assert not (folder / "lib/plugins/missing.py").exists()
    assert os.listdir(folder / "lib/native") == ["library.so"]
    with (folder / LIBRARY).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert [mapped[offset] for offset in FAULTS] == [expected[LIBRARY][offset] for offset in FAULTS]


def recordings_of(daemon):
    return list(daemon.home.glob("**/recordings/*"))


def record(daemon, folder, work=start):
    """The kernel's page cache would hide a second start, so the folder is unmounted."""
    work(folder)
    daemon.run("unmount", folder)
    wait_until(lambda: recordings_of(daemon) and not daemon.status()["mounts"], "the recording")


def assert_fetched_ahead(daemon, bucket, folder):
    """After the first steps and a pause, the job waits for nothing."""
    read_modules(folder, IMPORTED[:FIRST])
    early = counts_once_idle(bucket)
    missed = daemon.status()["cache"]["miss_bytes"]
    start(folder)
    assert daemon.status()["cache"]["miss_bytes"] == missed
    assert counts_once_idle(bucket).lists == 0
    return early


@pytest.mark.usefixtures("environment")
@pytest.mark.parametrize("flags", [["--profile", "training"], ["--profile", "serving"], ["--read-write"]])
def test_a_recording_outlives_evict_and_a_restart(flags, bucket, daemon, folder):
    daemon.run("mount", SOURCE, folder, *flags)
    record(daemon, folder)
    daemon.run("evict", SOURCE)
    daemon.run("refresh", SOURCE)
    daemon.run("stop")
    daemon.run("mount", SOURCE, folder, *flags)
    counts_once_idle(bucket)
    assert_fetched_ahead(daemon, bucket, folder)
    assert sum(path.stat().st_size for path in recordings_of(daemon)) < 8000


@pytest.mark.usefixtures("environment")
def test_a_start_right_after_an_evict_is_replayed(bucket, daemon, folder):
    daemon.run("mount", SOURCE, folder)
    start(folder)
    counts_once_idle(bucket)
    daemon.run("evict", folder)
    assert_fetched_ahead(daemon, bucket, folder)


@pytest.mark.usefixtures("environment")
def test_a_changed_file_is_not_served_from_the_past(bucket, daemon, folder):
    daemon.run("mount", SOURCE, folder)
    record(daemon, folder)
    changed = {IMPORTED[50]: b"new", LIBRARY: FILES[LIBRARY][::-1][: 81 * MIB]}
    for name, data in changed.items():
        bucket.put(f"data/env/{name}", data)
    bucket.delete(f"data/env/{IMPORTED[-1]}")
    daemon.run("refresh", SOURCE)
    daemon.run("mount", SOURCE, folder)
    read_modules(folder, IMPORTED[:-1], FILES | changed)
    assert not (folder / IMPORTED[-1]).exists()
    assert (folder / LIBRARY).read_bytes() == changed[LIBRARY]


@pytest.mark.usefixtures("environment")
def test_a_job_that_only_begins_alike_costs_little(bucket, daemon, folder):
    daemon.run("mount", SOURCE, folder)
    record(daemon, folder)
    daemon.run("evict", SOURCE)
    daemon.run("mount", SOURCE, folder)
    counts_once_idle(bucket)
    read_modules(folder, [IMPORTED[0], *OTHERS[:10]])
    assert counts_once_idle(bucket).gets < 50


@pytest.mark.usefixtures("environment")
def test_other_credentials_and_a_damaged_file_get_no_replay(bucket, daemon, folder):
    def gets_for_ten_modules(**variables):
        daemon.run("evict", SOURCE)
        daemon.run("mount", SOURCE, folder, **variables)
        counts_once_idle(bucket)
        read_modules(folder, IMPORTED[:10])
        gets = counts_once_idle(bucket).gets
        daemon.run("unmount", folder)
        return gets

    daemon.run("mount", SOURCE, folder)
    record(daemon, folder)
    (path,) = recordings_of(daemon)
    assert gets_for_ten_modules() > 60 > 2 * gets_for_ten_modules(AWS_ACCESS_KEY_ID="someone-else")
    path.write_bytes(path.read_bytes()[:-1])
    assert gets_for_ten_modules() < 30


@pytest.mark.usefixtures("environment")
def test_a_new_member_profits_from_the_start_of_another(bucket, cluster):
    (first,) = cluster.mounted(bucket, SOURCE, count=1)
    record(first, first.folder)
    first.run("evict", SOURCE)
    joined = [cluster.member(bucket) for _ in range(3)]
    wait_for_members([first, *joined])
    joined[0].run("mount", SOURCE, joined[0].folder)
    assert_fetched_ahead(joined[0], bucket, joined[0].folder)


def test_a_volume_that_is_read_on_demand_is_replayed(objects, bucket, daemon, folder, tmp_path):
    files = {f"{n}.so": random_bytes(MIB, n) for n in range(48)}
    order = random.Random(2).sample(sorted(files), 15)
    write_files(tmp_path / "source", files)
    store = ("--store", "s3://data/volumes")
    daemon.run("volume", "create", "env", tmp_path / "source", *store)
    daemon.run("evict", "volume://env", *store)
    daemon.run("mount", "volume://env", folder, *store)
    record(daemon, folder, lambda _: read_modules(folder, order, files))
    daemon.run("evict", "s3://data/volumes")
    daemon.run("mount", "volume://env", folder, *store)
    read_modules(folder, order[:3], files)
    assert counts_once_idle(bucket).bytes > 15 * MIB
    read_modules(folder, order, files)
    assert counts_once_idle(bucket).bytes == 0


def test_a_preload_that_does_not_fit_takes_first_what_jobs_have_read(
    objects, start_bucket, start_daemon, folder
):
    files = {f"{n // 10}/{n}": random_bytes(MIB, n) for n in range(120)}
    wanted = ["11/119", "3/30", "7/77", "9/95", "5/51"]
    write_files(objects / "env", files)
    bucket = start_bucket()
    daemon = start_daemon(bucket, cache_size="64MiB")
    daemon.run("mount", SOURCE, folder)
    record(daemon, folder, lambda _: read_modules(folder, wanted, files))
    daemon.run("evict", SOURCE)
    assert "The cache is full" in daemon.run("preload", SOURCE)
    daemon.run("mount", SOURCE, folder)
    counts_once_idle(bucket)
    read_modules(folder, wanted, files)
    assert counts_once_idle(bucket).gets == 0
