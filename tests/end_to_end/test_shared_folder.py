"""Several users in one mount with --allow-other."""

import os
import subprocess

import pytest

from support import require_root

FIRST, SECOND, TEAM = 1501, 1502, 1600


def run_as(user, script, folder):
    return subprocess.run(
        ["/bin/sh", "-ec", script],
        cwd=folder,
        user=user,
        group=user,
        extra_groups=[TEAM],
        umask=0o002,
        capture_output=True,
        text=True,
        check=False,
    )


def owners_in(root):
    return {
        str(path.relative_to(root)): (
            path.lstat().st_uid,
            path.lstat().st_gid,
            oct(path.lstat().st_mode & 0o7777),
        )
        for path in root.rglob("*")
    }


@pytest.mark.parametrize("source", ["s3", "file"])
def test_users_own_what_they_create_as_on_a_local_disk(
    bucket, daemon, start_daemon, folder, tmp_path, source
):
    require_root()
    local, other = tmp_path / "local", tmp_path / "other"
    for path in (local, tmp_path / "store"):
        path.mkdir()
    address = "s3://data" if source == "s3" else f"file://{tmp_path}/store"
    daemon.run("mount", address, folder, "--write-back", "--allow-other")
    for root in (local, folder):
        for name, mode in (("team", 0o2775), ("scratch", 0o1777)):
            (root / name).mkdir()
            os.chown(root / name, -1, TEAM)
            (root / name).chmod(mode)
        script = """
            echo a > team/file; echo b >> team/file; ln -s file team/link; ln team/file team/copy
            mkdir -p team/a/b; mv team/a team/moved
            echo a > scratch/private; chmod 600 scratch/private"""
        assert run_as(FIRST, script, root).stderr == ""
        assert run_as(SECOND, "echo c >> team/file; touch team/moved/b/mine", root).stderr == ""
    assert owners_in(folder) == owners_in(local)

    daemon.run("sync")
    start_daemon(bucket).run("mount", address, other, "--read-write", "--allow-other")
    assert owners_in(other) == owners_in(local)
    for root in (folder, other):
        for script in ("cat scratch/private", "rm -f scratch/private", "chmod 600 team/file"):
            assert run_as(SECOND, script, root).returncode != 0, script
        assert run_as(FIRST, "cat scratch/private team/file", root).stdout == "a\na\nb\nc\n"

    # Where one user has the mount, all files are theirs.
    daemon.run("mount", address, tmp_path / "alone", "--read-write")
    assert {owner[:2] for owner in owners_in(tmp_path / "alone").values()} == {(0, 0)}
