"""A writer that dies by a signal never replaces a good file with a torn one."""

import os
import signal
import subprocess
import sys

import pytest

from harness.programs import wait_until
from support import MIB, errno_of, objects_in, random_bytes

GOOD = random_bytes(5000, 1)


@pytest.fixture(params=["--read-write", "--write-back"])
def mounted(request, objects, start_bucket, start_daemon, folder):
    (objects / "last.pt").write_bytes(GOOD)
    bucket = start_bucket()
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data", folder, request.param)
    assert (folder / "last.pt").read_bytes() == GOOD
    return bucket, daemon


def run_until_killed(script, *arguments, how=signal.SIGKILL, **options):
    """Runs the script in a process with several threads, and sends the signal after its last line."""
    script = f"""
import mmap, os, random, sys, threading, time
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
{script}
os.write(2, b"\\n")
time.sleep(60)
"""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as writer:
        assert writer.stderr.readline() == b"\n"
        writer.send_signal(how)
        assert writer.wait() == -how


def bucket_after_reported_kill(bucket, daemon):
    """Asserts that `sync` reports a killed writer.

    Returns the bytes of `last.pt`, and of the other objects.
    """
    done = daemon.try_run("sync")
    assert done.returncode == 1
    assert "its writer was killed" in done.stderr
    found = objects_in(bucket)
    assert all(
        key.startswith("last.pt.partial-") and key in done.stderr for key in found.keys() - {"last.pt"}
    )
    daemon.run("sync")
    return found.pop("last.pt"), list(found.values())


@pytest.mark.parametrize(("size", "how"), [(100, signal.SIGKILL), (20 * MIB, signal.SIGTERM)])
def test_a_torn_checkpoint_is_saved_beside_the_good_one(mounted, folder, size, how):
    script = f"file = open(sys.argv[1], 'wb', 0); file.write(random.Random(0).randbytes({size}))"
    run_until_killed(script, folder / "last.pt", how=how)
    assert (folder / "last.pt").read_bytes() == GOOD
    assert bucket_after_reported_kill(*mounted) == (GOOD, [random_bytes(size)])

    (folder / "last.pt").write_bytes(b"the restarted job's")
    mounted[1].run("sync")
    assert mounted[0].get("data/last.pt") == b"the restarted job's"
    assert mounted[0].counts().open_uploads == 0


def test_a_writer_that_had_only_truncated_leaves_nothing(mounted, folder):
    run_until_killed("file = open(sys.argv[1], 'wb'); file.write(b'buffered')", folder / "last.pt")
    assert (folder / "last.pt").read_bytes() == GOOD
    assert bucket_after_reported_kill(*mounted) == (GOOD, [])


def test_a_child_that_is_killed_before_its_first_write_leaves_nothing(mounted, folder):
    with (folder / "last.pt").open("wb") as output:
        child = subprocess.Popen(["sleep", "60"], stdout=output)
    child.kill()
    child.wait()
    assert bucket_after_reported_kill(*mounted) == (GOOD, [])


@pytest.mark.parametrize(
    "script",
    [
        "file = open(sys.argv[1], 'r+b', 0); file.write(b'torn')",
        "file = open(sys.argv[1], 'r+b'); pages = mmap.mmap(file.fileno(), 0); pages[:4] = b'torn'",
        "file = open(sys.argv[1], 'r+b'); pages = mmap.mmap(file.fileno(), 0, trackfd=False); file.close();"
        "pages[:4] = b'torn'",
    ],
    ids=["write", "mapping", "mapping with no descriptor"],
)
def test_a_torn_patch_in_place_is_saved_beside_the_good_file_too(mounted, folder, script):
    run_until_killed(script, folder / "last.pt")
    assert bucket_after_reported_kill(*mounted) == (GOOD, [b"torn" + GOOD[4:]])


def test_a_killed_jobs_log_is_uploaded_under_its_own_name(mounted, folder):
    bucket, daemon = mounted
    for mode, line in [("w", "first"), ("a", "second")]:
        with (folder / "train.log").open(mode) as log:
            run_until_killed(f"print('{line}', flush=True)", stdout=log)
    daemon.run("sync")
    assert objects_in(bucket) == {"last.pt": GOOD, "train.log": b"first\nsecond\n"}


def test_an_exit_or_a_killed_child_that_wrote_nothing_is_an_ordinary_close(mounted, folder):
    bucket, daemon = mounted
    script = """
import os, signal, sys, threading, time
for _ in range(8):
    threading.Thread(target=time.sleep, args=[60]).start()
file = os.open(sys.argv[1], os.O_WRONLY | os.O_TRUNC)
os.write(file, sys.argv[2].encode())
if (child := os.fork()) == 0:
    os.kill(os.getpid(), signal.SIGKILL)
os.waitpid(child, 0)
os.execlp("true", "true") if sys.argv[2] == "exec" else os._exit(3)
"""
    for ending in ("exit", "exec"):
        subprocess.run(
            [sys.executable, "-W", "ignore", "-c", script, folder / "last.pt", ending], check=False
        )
        daemon.run("sync")
        assert objects_in(bucket) == {"last.pt": ending.encode()}


def test_a_process_that_shares_a_file_with_a_killed_writer_gets_estale_at_close(mounted, folder):
    file = os.open(folder / "last.pt", os.O_WRONLY | os.O_TRUNC)
    os.write(file, b"header, ")
    run_until_killed("os.write(1, b'torn shard, ')", stdout=file)
    os.write(file, b"footer")
    assert errno_of(lambda: os.close(file)) == "ESTALE"
    wait_until(lambda: (folder / "last.pt").read_bytes() == GOOD, "the earlier version")
    assert bucket_after_reported_kill(*mounted) == (GOOD, [b"header, torn shard, footer"])
