"""A user who isn't root, and a machine with no FUSE. Each has a mount namespace with a /dev of its own."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness.programs import BIN, REPOSITORY
from support import MIB, random_bytes, require, require_root, tight_counts

NOBODY = 65534
FEEDLINE = 'feedline() { LD_LIBRARY_PATH=$HOME/lib command feedline "$@"; }'
LARGE = random_bytes(20 * MIB)


@pytest.fixture
def run_as_nobody(bucket):
    require_root()
    require(shutil.which("fusermount3"), "the package fuse3")
    bucket.put("data/model.safetensors", LARGE)
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        (Path(home) / "expected").write_bytes(LARGE)
        # The checkout may lie where that user can't go.
        libraries = REPOSITORY / ".envs/build/lib"

        def run(script, *, fuse):
            prepare = f"""
                mkdir bin lib; mount --bind '{BIN}' bin; mount --bind '{libraries}' lib
                mount -t tmpfs -o mode=755 tmpfs /dev
                mknod -m 666 /dev/null c 1 3; mknod -m 666 /dev/urandom c 1 9
                {"mknod -m 666 /dev/fuse c 10 229" if fuse else ""}
                exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups sh -ec "$0"
            """
            script = f"export PATH=$PWD/bin:/usr/bin:/bin; {FEEDLINE}; trap 'feedline stop' EXIT; {script}"
            command = ["unshare", "--mount", "sh", "-ec", prepare, script]
            environment = bucket.environment | {"HOME": home}
            return subprocess.run(
                command, env=environment, cwd=home, capture_output=True, text=True, check=False
            )

        yield run


def test_a_user_who_is_not_root_gets_a_preloaded_volume_through_fuse(run_as_nobody):
    script = """
        feedline volume create model s3://data/model.safetensors --store s3://data/store
        feedline preload volume://model
        feedline volume create private ./expected
        feedline mount volume://model one; feedline mount volume://private two
        cmp one/model.safetensors expected; cmp two/expected expected
        grep -c "$HOME.*fuse.feedline" /proc/self/mounts
    """
    done = run_as_nobody(script, fuse=True)
    assert (done.stderr, done.stdout.split()[-1]) == ("", "2")


@tight_counts
def test_everything_works_without_root(run_as_nobody, bucket):
    done = run_as_nobody(
        """
        feedline doctor
        feedline mount s3://data mnt
        cmp mnt/model.safetensors expected
        feedline preload mnt --pin
        feedline unmount mnt
        feedline mount s3://data mnt
        exec 3< mnt/model.safetensors
        kill -9 "$(feedline status --json | sed -n 's/.*"pid": \\([0-9]*\\).*/\\1/p')"
        cmp - expected <&3
        exec 3<&-
        feedline preload mnt
        feedline unmount mnt
        feedline mount s3://data mnt
        cmp mnt/model.safetensors expected
        feedline status --json
        test -S .local/state/feedline/*/control.sock -a -d .cache/feedline
        """,
        fuse=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Run it as root" in done.stdout
    assert '"passthrough": false' in done.stdout
    assert bucket.counts().bytes == len(LARGE)


def test_without_fuse_mount_says_what_to_do_and_preload_works(run_as_nobody):
    done = run_as_nobody("feedline preload s3://data; feedline mount s3://data mnt", fuse=False)
    assert "Cached 1 file" in done.stdout
    assert done.returncode == 1
    assert "/dev/fuse" in done.stderr
    assert "modprobe fuse" in done.stderr
