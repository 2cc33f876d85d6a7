"""A cache with several folders: a lost disk costs only its share, and nothing unsent is lost."""

import shutil
import subprocess

import pytest

from harness.programs import wait_until
from support import MIB, kill_daemon, random_bytes, remount, require_root
from volumes import files_in, write_files

FILES = {f"{number}.bin": random_bytes(5000, number) for number in range(120)}


@pytest.fixture
def disks(tmp_path):
    return [tmp_path / name for name in ("one", "two", "three")]


def use(daemon, *folders):
    daemon.configure(cache_dir=",".join(map(str, folders)))


def gets_to_read_all(daemon, bucket, folder):
    bucket.counts()
    daemon.run("mount", "s3://data/set", folder)
    assert files_in(folder) == FILES
    daemon.run("unmount", folder)
    return bucket.counts().gets


def test_a_disk_that_leaves_costs_its_share_and_one_that_joins_costs_nothing(
    objects, bucket, daemon, folder, disks
):
    write_files(objects / "set", FILES)
    bucket.rescan()
    one, two, three = disks
    use(daemon, one, two)
    daemon.run("preload", "s3://data/set", "--pin")
    daemon.run("stop")

    use(daemon, three, two, one)
    assert gets_to_read_all(daemon, bucket, folder) == 0
    cache = daemon.status()["cache"]
    assert (cache["folder"], cache["pinned_bytes"]) == (str(one), 5000 * len(FILES))
    assert {disk["folder"]: disk["problem"] for disk in cache["disks"]} == dict.fromkeys(map(str, disks))
    assert f"{three} has joined" in daemon.run("status")
    daemon.run("stop")

    shutil.rmtree(two)
    two.write_text("no folder")
    assert len(FILES) / 4 < gets_to_read_all(daemon, bucket, folder) < len(FILES) * 3 / 4
    assert gets_to_read_all(daemon, bucket, folder) == 0
    assert f"{two}, takes no more" in daemon.run("status")
    assert f"goes on without {two}" in daemon.log()


def test_jobs_go_on_when_a_disk_fills_up_and_is_unmounted(objects, bucket, daemon, folder, disks):
    require_root()
    files = {f"{number}.bin": random_bytes(MIB // 2, number) for number in range(24)}
    write_files(objects, files)
    bucket.rescan()
    for disk in disks[:2]:
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
    try:
        with daemon:
            daemon.configure(cache_dir=f"{disks[0]},{disks[1]}", cache_size="28MiB")
            daemon.run("mount", "s3://data", folder)
            (disks[1] / "filler").write_bytes(bytes(30 * MIB))
            daemon.run("preload", "s3://data", "--pin")
            assert "No space" in daemon.status()["cache"]["disks"][1]["problem"]

            subprocess.run(["umount", "-l", disks[1]], check=True)
            wait_until(lambda: "unmounted" in daemon.status()["cache"]["disks"][1]["problem"], "the failure")
            bucket.counts()
            for _ in range(2):
                remount(daemon, "s3://data", folder)
                assert files_in(folder) == files
            assert 0 < bucket.counts().gets <= 4
            assert list(disks[1].iterdir()) == []
    finally:
        for disk in disks[:2]:
            subprocess.run(["umount", "-l", "-q", disk], check=False)


def test_unsent_writes_are_reported_while_their_folder_is_unlisted_and_sent_once_it_is_back(
    bucket, daemon, folder, disks
):
    one, two, _ = disks
    bucket.put("data/other", b"bytes")
    use(daemon, one, two)
    daemon.run("mount", "s3://data", folder, "--write-back")
    with (folder / "checkpoint").open("wb") as file:
        bucket.faults(errors=1)
        file.write(b"precious")
    kill_daemon(daemon)
    bucket.faults()

    use(daemon, two)
    daemon.run("mount", "s3://data", folder)
    assert f"{one} has unsent writes" in daemon.run("status")
    daemon.run("stop")

    use(daemon, two, one)
    daemon.run("preload", "s3://data")
    daemon.run("sync")
    assert bucket.get("data/checkpoint") == b"precious"
    assert "unsent writes" not in daemon.run("status")


def test_the_flag_may_be_repeated(daemon, disks):
    flags = [word for disk in disks for word in ("--cache-dir", str(disk))]
    with subprocess.Popen([*daemon.program, "serve", *flags], env=daemon.environment) as process:
        try:
            wait_until(lambda: daemon.try_run("status", "--check").returncode == 0, "the daemon")
            assert [disk["folder"] for disk in daemon.status()["cache"]["disks"]] == list(map(str, disks))
        finally:
            process.terminate()
