"""Machines share a writable folder: they see each other's files, and lock each other out."""

import ctypes
import errno
import fcntl
import os
import random
import signal
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from harness.cluster import members_of, wait_for_members
from harness.programs import wait_until
from members import frozen, in_parallel
from support import client_of, errno_of, kill_daemon, kill_worker, objects_in


@pytest.fixture
def start_pair(minio, unique_name, cluster):
    minio.fill(unique_name, {"work/lock": b"", "work/data": b"first"})
    return lambda **settings: cluster.mounted(
        minio, f"s3://{unique_name}/work", "--read-write", "--ttl", "never", count=2, **settings
    )


def try_flock(path, mode=fcntl.LOCK_EX):
    with path.open("rb") as file:
        return errno_of(lambda: fcntl.flock(file, mode | fcntl.LOCK_NB))


def wait_for_content(path, data):
    """Until the peer's notification arrives, the path may be missing, or lead to a version that is gone."""

    def has_it():
        with suppress(OSError):
            return path.read_bytes() == data

    wait_until(has_it, f"{path} to change", 10)


def python(script, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)], text=True, **options)


@pytest.mark.parametrize("fixed_list", [False, True])
def test_changes_show_on_the_others_whatever_the_ttl(start_pair, fixed_list):
    here, there = (member.folder for member in start_pair(fixed_list=fixed_list))
    assert (there / "data").read_bytes() == b"first"
    assert not (there / "new").exists()

    (here / "data").write_bytes(b"second")
    wait_for_content(there / "data", b"second")
    (here / "new/deep").mkdir(parents=True)
    (here / "new/deep/file").write_bytes(b"born")
    wait_for_content(there / "new/deep/file", b"born")
    (there / "new/deep/theirs").write_bytes(b"reply")
    wait_until((here / "new/deep/theirs").exists, "the reply", 10)
    (here / "new").rename(here / "moved")
    wait_for_content(there / "moved/deep/theirs", b"reply")
    (here / "data").unlink()
    wait_until(lambda: sorted(os.listdir(there)) == ["lock", "moved"], "the deletions", 10)


def test_a_write_at_one_endpoint_shows_in_another_members_mount(start_pair, unique_name):
    first, second = start_pair()
    first.run("source", "add", "work", f"s3://{unique_name}/work", "--read-write")
    assert sorted(os.listdir(second.folder)) == ["data", "lock"]
    client_of(first).put_object(Bucket="work", Key="a/b/file", Body=b"bytes")
    wait_until((second.folder / "a/b/file").exists, "the object", 10)


def test_flock_holds_across_machines_and_a_workers_death(start_pair):
    first, second = start_pair()
    here, there = first.folder / "lock", second.folder / "lock"
    with here.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        assert (try_flock(there, fcntl.LOCK_SH), try_flock(there)) == (None, "EAGAIN")
        fcntl.flock(file, fcntl.LOCK_EX)
        kill_worker(first)
        wait_for_members([first, second])
        assert (try_flock(here, fcntl.LOCK_SH), try_flock(there, fcntl.LOCK_SH)) == ("EAGAIN", "EAGAIN")
        assert subprocess.run(["flock", "--timeout", "0.2", there, "true"], check=False).returncode == 1
        fcntl.flock(file, fcntl.LOCK_UN)
        assert try_flock(there) is None
        fcntl.flock(file, fcntl.LOCK_EX)
        waiter = subprocess.Popen(["flock", there, "true"])
    assert waiter.wait() == 0


def test_byte_range_locks_hold_across_machines(start_pair):
    here, there = (member.folder / "data" for member in start_pair())

    def try_range(file, start, length):
        return errno_of(lambda: fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, length, start))

    with here.open("r+b") as ours, there.open("r+b") as theirs:
        fcntl.lockf(ours, fcntl.LOCK_EX, 30, 0)
        fcntl.lockf(ours, fcntl.LOCK_UN, 10, 10)
        assert [try_range(theirs, *span) for span in [(9, 2), (10, 10), (29, 0), (30, 0)]] == [
            "EAGAIN",
            None,
        ] * 2
        asked = struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 15, 10, 0)
        assert struct.unpack("hhqqi4x", fcntl.fcntl(theirs, fcntl.F_GETLK, asked)) == (
            fcntl.F_WRLCK,
            0,
            20,
            10,
            0,
        )
        here.open("rb").close()  # Closing any descriptor releases all of a process's range locks.
        assert try_range(theirs, 0, 0) is None

    with here.open("r+b") as ours, there.open("r+b") as theirs:
        with here.open("r+b") as ofd_holder:
            fcntl.fcntl(ofd_holder, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
            assert (try_range(ours, 0, 1), try_range(theirs, 0, 1)) == ("EAGAIN", "EAGAIN")
        fcntl.lockf(theirs, fcntl.LOCK_EX)


COUNTER_SCRIPT = """
import fcntl, os, sys, time
folder, how = sys.argv[1:]
def add(file):
    lines = file.read().count("\\n")
    file.write(f"{lines}\\n")
for _ in range(8):
    if how == "lock file":
        with open(f"{folder}/new.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with open(f"{folder}/count", "a+") as file:
                file.seek(0)
                add(file)
    elif how == "append":
        with open(f"{folder}/count", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write("line\\n")
    else:
        with open(f"{folder}/count", "a+") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            file.seek(0)
            add(file)
            file.flush()
            fcntl.lockf(file, fcntl.LOCK_UN)
"""


@pytest.mark.parametrize("how", ["lock file", "the file itself", "append"])
def test_no_update_under_a_lock_is_lost(start_pair, minio, unique_name, how):
    members = start_pair()
    counters = [python(COUNTER_SCRIPT, member.folder, how) for member in members * 2]
    assert [counter.wait() for counter in counters] == [0] * 4
    found = objects_in(minio, unique_name)
    assert found["work/count"].decode().split() == [
        "line" if how == "append" else str(line) for line in range(32)
    ]
    assert not [key for key in found if "conflict" in key]


@pytest.mark.parametrize("restarted", [["writer"], ["writer", "reader"]])
def test_the_next_holder_sees_a_write_whose_notice_ended_with_a_worker(start_pair, restarted):
    writer, reader = start_pair()
    assert (reader.folder / "data").read_bytes() == b"first"
    with (writer.folder / "lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        workers = {"writer": writer.status()["pid"], "reader": reader.status()["pid"]}
        with frozen(reader):
            # The second notice waits for the first, which the reader doesn't acknowledge.
            for name in ("other", "data"):
                (writer.folder / name).write_bytes(b"second")
                writer.run("sync")
            for name in restarted:
                os.kill(workers[name], signal.SIGKILL)
    with (reader.folder / "lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert (reader.folder / "data").read_bytes() == b"second"


@pytest.mark.parametrize("theirs", [b"a longer one", b"1st"])
def test_a_lock_brings_an_open_file_up_to_date(start_pair, minio, unique_name, theirs):
    here, there = (member.folder / "data" for member in start_pair())
    with here.open("ab", buffering=0) as log, here.open("rb", buffering=0) as reader:
        assert reader.read() == b"first"
        there.write_bytes(theirs)
        fcntl.flock(log, fcntl.LOCK_EX)
        log.write(b", and")
        log.write(b" mine")
        assert os.pread(reader.fileno(), 100, 0) == theirs + b", and mine"
    assert objects_in(minio, unique_name)["work/data"] == theirs + b", and mine"


def test_a_lock_tells_the_kernel_that_a_file_has_grown(start_pair):
    here, there = (member.folder / "data" for member in start_pair())
    with here.open("ab", buffering=0) as log:
        for size in (100, 4097, 3 << 20):
            there.write_bytes(b"x" * size)
            fcntl.flock(log, fcntl.LOCK_EX)
            log.write(b"mine")
            assert log.tell() == size + 4
            fcntl.flock(log, fcntl.LOCK_UN)
            wait_for_content(there, b"x" * size + b"mine")


@pytest.mark.parametrize("disable", ["", "direct-writes"])
@pytest.mark.parametrize("size", [4, 10_000])
def test_an_append_to_a_file_that_has_shrunk_reads_back_at_once(start_pair, size, disable):
    here, there = (member.folder / "data" for member in start_pair(disable=disable))
    mine = random.Random(size).randbytes(size)
    with here.open("ab", buffering=0) as log, here.open("rb", buffering=0) as reader:
        for _ in range(20):
            there.write_bytes(b"1st")
            fcntl.flock(log, fcntl.LOCK_EX)
            log.write(mine)
            assert reader.seek(0, os.SEEK_END) == 3 + size
            assert os.pread(reader.fileno(), 2 * size, 0) == b"1st" + mine
            fcntl.flock(log, fcntl.LOCK_UN)
            wait_for_content(there, b"1st" + mine)


def test_one_machine_wins_each_exclusive_creation(start_pair, minio, unique_name):
    members = start_pair()

    def compete(member):
        won = []
        for number in range(20):
            try:
                with (member.folder / f"claim-{number}").open("x") as file:
                    file.write(member.home.name if number % 2 else "")
                won.append(number)
            except FileExistsError:
                pass
        return won

    first, second = in_parallel(compete, members)
    assert sorted(first + second) == list(range(20))
    assert not [key for key in objects_in(minio, unique_name) if "conflict" in key]

    # A name that never reached the bucket is free again.
    (members[0].folder / "brief").open("x").close()
    (members[0].folder / "brief").unlink()
    wait_until(
        lambda: errno_of(lambda: (members[1].folder / "brief").open("x").close()) is None, "the name", 10
    )


def rename_without_replacing(old, new):
    current_folder, no_replace = -100, 1
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(current_folder, bytes(old), current_folder, bytes(new), no_replace) != 0:
        raise OSError(ctypes.get_errno(), errno.errorcode[ctypes.get_errno()])


@pytest.mark.parametrize("call", ["mkdir", "rename", "symlink"])
def test_one_machine_wins_each_name_and_the_other_sees_it(start_pair, minio, unique_name, call):
    members = start_pair()
    start = threading.Barrier(len(members), timeout=60)

    def compete(member):
        won = []
        for number in range(8):
            own, claim = member.folder / f"{member.home.name}-{number}", member.folder / f"claim-{number}"
            own.write_text(own.name)
            start.wait()
            try:
                if call == "rename":
                    rename_without_replacing(own, claim)
                else:
                    claim.mkdir() if call == "mkdir" else claim.symlink_to(own.name)
                won.append(number)
            except FileExistsError:
                assert own.exists()
            assert os.path.lexists(claim)
        return won

    first, second = in_parallel(compete, members)
    assert sorted(first + second) == list(range(8))
    assert not [key for key in objects_in(minio, unique_name) if "conflict" in key]


@pytest.mark.parametrize("how", ["header written last", "only truncated", "closed after the unlock"])
def test_nothing_that_was_written_under_a_lost_lock_is_committed(start_pair, minio, unique_name, how):
    first, second = start_pair(lease="2s")
    with (first.folder / "log").open("w", buffering=1) as log:
        log.write("opened before the lock\n")
        with (first.folder / "lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            descriptor = os.open(first.folder / "data", os.O_WRONLY | os.O_TRUNC)
            if how != "only truncated":
                os.write(descriptor, b"stale")
            with frozen(first), (second.folder / "lock").open("rb") as successor:
                fcntl.flock(successor, fcntl.LOCK_EX)
            wait_until(lambda: len(members_of(second)) == 2, "the holder's return")
            if how == "header written last":
                assert errno_of(lambda: os.fsync(descriptor)) == "EIO"
            if how == "only truncated":
                os.close(descriptor)
                wait_until(lambda: first.status()["uploads"]["notices"], "the notice", 10)
            fcntl.flock(lock, fcntl.LOCK_UN)
        if how != "only truncated":
            os.pwrite(descriptor, b"S", 0)
            assert errno_of(lambda: os.close(descriptor)) == "EIO"
    assert objects_in(minio, unique_name) == {
        "work/data": b"first",
        "work/lock": b"",
        "work/log": b"opened before the lock\n",
    }


def test_a_dead_holders_lock_is_released(start_pair):
    first, second = start_pair(lease="2s")
    script = (
        "import fcntl, sys; fcntl.flock(f := open(sys.argv[1]), fcntl.LOCK_EX); print(flush=True); input()"
    )
    for kill in (lambda holder: holder.send_signal(signal.SIGKILL), lambda _: kill_daemon(first)):
        with python(script, first.folder / "lock", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            holder.stdout.readline()
            assert try_flock(second.folder / "lock") == "EAGAIN"
            kill(holder)
            wait_until(lambda: try_flock(second.folder / "lock") is None, "the lock")
            holder.kill()
    first.run("mount", f"file://{second.home}", first.folder)


def test_a_holder_that_was_cut_off_cannot_overwrite_its_successors_work(start_pair, minio, unique_name):
    first, second = start_pair(lease="2s")
    with (first.folder / "lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        descriptor = os.open(first.folder / "data", os.O_WRONLY)
        os.write(descriptor, b"stale")
        with frozen(first), (second.folder / "lock").open("rb") as successor:
            fcntl.flock(successor, fcntl.LOCK_EX)
            (second.folder / "data").write_bytes(b"successor")
        wait_until(lambda: len(members_of(second)) == 2, "the holder's return")

        assert errno_of(lambda: os.close(descriptor)) == "EIO"
        assert errno_of(lambda: (first.folder / "data").write_bytes(b"again")) == "EIO"
        assert errno_of((first.folder / "data").unlink) == "EIO"
        assert objects_in(minio, unique_name) == {"work/data": b"successor", "work/lock": b""}

        # A process in another session on that machine has lost no lock, and may still write.
        assert (
            python(
                "import sys; open(sys.argv[1], 'w').write('x')",
                first.folder / "other",
                start_new_session=True,
            ).wait()
            == 0
        )
    wait_until(lambda: errno_of(lambda: (first.folder / "after").write_bytes(b"x")) is None, "the lock's end")
    wait_for_content(first.folder / "data", b"successor")


def test_without_etcd_writes_go_on_and_locks_wait(private_etcd, start_pair, cluster):
    cluster.etcd = private_etcd
    first, second = start_pair(lease="2s")
    with (first.folder / "lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        private_etcd.stop()
        waiter = subprocess.Popen(["flock", second.folder / "lock", "true"])
        (second.folder / "data").write_bytes(b"second")
        wait_for_content(first.folder / "data", b"second")
        time.sleep(2.5)  # Longer than a lease.
        private_etcd.start()
        (first.folder / "data").write_bytes(b"still mine")
        assert waiter.poll() is None
    assert waiter.wait() == 0


PREPARE_SCRIPT = """
import os, sys, time
import datasets
from datasets.packaged_modules.csv.csv import Csv
generate = Csv._generate_tables
def slowly(*arguments, **options):
    print("prepared", flush=True)
    time.sleep(1)
    return generate(*arguments, **options)
Csv._generate_tables = slowly
print("ready", flush=True)
input()
print(sum(datasets.load_dataset("csv", data_files=sys.argv[1])["train"]["number"]))
"""


def test_two_machines_prepare_a_dataset_once(start_pair, tmp_path):
    members = start_pair()
    (tmp_path / "rows.csv").write_text("number\n" + "".join(f"{number}\n" for number in range(1000)))
    jobs = [
        python(
            PREPARE_SCRIPT,
            tmp_path / "rows.csv",
            env=member.environment | {"HF_HOME": str(member.folder / "hf"), "HF_DATASETS_OFFLINE": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for member in members
    ]
    assert [job.stdout.readline() for job in jobs] == ["ready\n"] * 2
    outputs = in_parallel(lambda job: job.communicate("\n")[0].split(), jobs)
    assert sorted(outputs) == [["499500"], ["prepared", "499500"]]
