"""What programs do to files, against MinIO and file://, with and without --write-back."""

import ctypes
import fcntl
import mmap
import os
import subprocess
import sys
import time

from support import MIB, errno_of, random_bytes, tree_of


def change_bytes(root):
    (root / "empty").write_bytes(b"")
    for name, size in {"small": 1000, "medium": 3 * MIB + 1, "large": 41 * MIB}.items():
        path = root / name
        path.write_bytes(b"to be overwritten")
        path.write_bytes(random_bytes(size))
        with path.open("ab") as file:
            file.write(b"appended")
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), b"in the middle", size // 2)
            os.pwrite(file.fileno(), b"after a hole", size + 5000)
        os.truncate(path, size + 100)
    with (root / "mapped").open("w+b") as file:
        os.posix_fallocate(file.fileno(), 0, 2 * MIB)
        mapping = mmap.mmap(file.fileno(), 0)
    with mapping:
        mapping[MIB : MIB + 5] = b"first"
        mapping.flush()
        mapping[10:16] = b"second"
    subprocess.run(
        "echo one > shell; { echo two; /bin/echo three; } >> shell", shell=True, cwd=root, check=True
    )


def change_names(root):
    (root / "a/b/c").mkdir(parents=True)
    for name in ("a/one", "a/b/two", "a/b/c/three", "target", "doomed", "odd +%&?# \u00e9"):
        (root / name).write_text(name)
    (root / "a/link").symlink_to("../target")
    (root / "a/one").chmod(0o755)
    (root / "a/b").chmod(0o700)
    (root / "a/b/c").chmod(0o3775)
    (root / "a/b/c/inherits").mkdir()
    (root / "a/hard link").hardlink_to(root / "a/one")
    (root / "link of large").hardlink_to(root / "large")
    (root / "a/b/two").rename(root / "target")
    (root / "a").rename(root / "moved")
    (root / "moved/b/c/three").unlink()
    (root / "doomed").unlink()
    (root / "doomed").mkdir()
    (root / "doomed/again").write_text("again")
    (root / "gone").mkdir()
    (root / "gone").rmdir()
    (root / "was a file").write_text("file")
    (root / "link").symlink_to("/nowhere")
    (root / "link").rename(root / "was a file")


def test_the_tree_matches_a_local_disk_in_this_daemon_and_in_a_second_one(workspace, tmp_path):
    local = tmp_path / "local"
    local.mkdir()
    for root in (local, workspace.folder):
        change_bytes(root)
        change_names(root)
    assert tree_of(workspace.folder) == tree_of(local)
    other = workspace.mount_in_second_daemon()
    assert tree_of(other) == tree_of(local)

    # Now the same files are objects that this daemon has never seen.
    for root in (local, other):
        (root / "moved").rename(root / "doomed/deeper")
        (root / "link of large").unlink()
        (root / "large").rename(root / "small")
        with (root / "small").open("ab") as file:
            file.write(b"more")
        os.utime(root / "medium", ns=(0, 1_234_567_890_123_456_789))
    workspace.other_daemon.run("sync")
    workspace.daemon.run("refresh", workspace.folder)
    assert tree_of(workspace.folder) == tree_of(other) == tree_of(local)
    assert (workspace.folder / "medium").stat().st_mtime_ns == 1_234_567_890_123_456_789


def test_an_open_file_outlives_its_name_and_follows_a_rename(workspace):
    root, data = workspace.folder, random_bytes(5 * MIB)
    for name in ("deleted", "replaced"):
        (root / name).write_bytes(data)
    workspace.daemon.run("sync")
    workspace.daemon.run("evict", root)
    with (
        (root / "deleted").open("r+b") as deleted,
        (root / "replaced").open("rb") as replaced,
        (root / "new").open("wb") as new,
    ):
        inode = os.fstat(new.fileno()).st_ino
        os.write(new.fileno(), b"before, ")
        (root / "deleted").unlink()
        (root / "new").rename(root / "replaced")
        os.write(new.fileno(), b"and after")
        os.fsync(new.fileno())
        workspace.daemon.run("sync")
        workspace.daemon.run("evict", root)
        os.pwrite(deleted.fileno(), b"x", 0)
        assert deleted.read() == b"x" + data[1:]
        assert replaced.read() == data
        assert os.fstat(deleted.fileno()).st_nlink == 0
        assert (root / "replaced").stat().st_ino == inode
    assert {path.name: path.read_bytes() for path in workspace.mount_in_second_daemon().iterdir()} == {
        "replaced": b"before, and after"
    }


def test_each_change_of_a_file_sets_its_ctime(workspace):
    path = workspace.folder / "file"
    path.write_text("bytes")
    for change in (
        lambda: path.chmod(0o600),
        lambda: os.utime(path, (0, 1_000_000)),
        lambda: os.utime(path, (0, 4_000_000_000)),
        lambda: path.with_name("link").hardlink_to(path),
        lambda: path.rename(path.with_name("away")).rename(path),
    ):
        workspace.daemon.run("sync")
        before = time.time_ns()
        change()
        assert before <= path.stat().st_ctime_ns <= time.time_ns()
    workspace.daemon.run("sync")
    workspace.daemon.run("refresh", workspace.folder)
    assert before <= path.stat().st_ctime_ns <= time.time_ns()


def test_locks_and_exclusive_creation_hold_between_processes(workspace):
    path = workspace.folder / "lock"

    def is_free(call):
        code = f"import fcntl, sys; fcntl.{call}(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        return (
            subprocess.run([sys.executable, "-c", code, path], capture_output=True, check=False).returncode
            == 0
        )

    with path.open("x") as file:
        assert errno_of(lambda: path.open("x")) == "EEXIST"
        fcntl.flock(file, fcntl.LOCK_EX)
        fcntl.lockf(file, fcntl.LOCK_EX)
        os.fsync(file.fileno())
        workspace.daemon.run("sync")
        workspace.daemon.run("restart")
        workspace.daemon.run("refresh", workspace.folder)
        assert (is_free("flock"), is_free("lockf")) == (False, False)
    assert (is_free("flock"), is_free("lockf")) == (True, True)


def test_what_cannot_work_gives_the_errno_that_tools_expect(workspace):
    root = workspace.folder
    (root / "folder").mkdir()
    for name in ("file", "folder/file"):
        (root / name).write_text("bytes")
    libc = ctypes.CDLL(None, use_errno=True)

    def exchange():
        if libc.renameat2(-100, bytes(root / "file"), -100, bytes(root / "folder/file"), 2) != 0:
            raise OSError(ctypes.get_errno(), "")

    assert errno_of(lambda: os.link(root / "file", root / "folder/file")) == "EEXIST"
    assert errno_of(lambda: os.link(root / "folder", root / "second")) == "EPERM"
    assert errno_of(lambda: os.mkfifo(root / "pipe")) == "EPERM"
    assert errno_of(lambda: os.setxattr(root / "file", "user.name", b"")) in ("ENOTSUP", "EOPNOTSUPP")
    assert errno_of(lambda: os.open(root, os.O_TMPFILE | os.O_WRONLY)) in ("ENOTSUP", "EOPNOTSUPP")
    assert errno_of(exchange) == "EINVAL"
    assert errno_of((root / "folder").rmdir) == "ENOTEMPTY"
    assert errno_of((root / ".feedline-attributes").touch) == "EINVAL"
    assert errno_of((root / "file.rclonelink").touch) == "EINVAL"
    assert errno_of((root / ("x" * 256)).touch) == "ENAMETOOLONG"
    assert errno_of(lambda: os.truncate(root / "file", 1 << 50)) == "EFBIG"
    assert sorted(tree_of(workspace.mount_in_second_daemon())) == ["file", "folder", "folder/file"]
