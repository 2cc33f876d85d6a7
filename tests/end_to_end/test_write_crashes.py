"""Nothing acknowledged is lost, and the bucket never shows half a file."""

import itertools
import os
import random
import time

import pytest

from harness.programs import repeat_in_background, wait_until
from support import MIB, errno_of, kill_daemon, kill_worker, objects_in, random_bytes, tree_of

MODES = ["--read-write", "--write-back"]


@pytest.fixture(autouse=True)
def _existing_object(objects):
    (objects / "old").write_bytes(b"old")


def save_checkpoint(root, size):
    """Yields after each call what the bucket must hold from then on."""
    data = random_bytes(size)
    file = os.open(root / "old", os.O_WRONLY | os.O_TRUNC)
    try:
        yield {"old": b"old"}
        os.write(file, data)
        yield {"old": b"old"}
        os.fsync(file)
        yield {"old": data}
        os.pwrite(file, b"header", 0)
        yield {"old": data}
    except GeneratorExit:
        errno_of(lambda: os.close(file))
        raise
    os.close(file)
    data = b"header" + data[6:]
    yield {"old": data}
    (root / "old").rename(root / "new")
    yield {"new": data}
    (root / "new").unlink()
    yield {}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [1000, 70 * MIB])
@pytest.mark.slow
def test_no_acknowledged_write_is_lost_if_the_daemon_is_killed_after_any_step(
    bucket, daemon, folder, mode, size
):
    bucket.put("data/stays", b"")
    for count in range(1, 8):
        bucket.put("data/old", b"old")
        bucket.delete("data/new")
        daemon.run("mount", "s3://data", folder, mode)
        steps = save_checkpoint(folder, size)
        *_, expected = itertools.islice(steps, count)
        kill_daemon(daemon)
        steps.close()
        daemon.run("sync")
        assert objects_in(bucket) == expected | {"stays": b""}, count
        assert bucket.counts().open_uploads == 0
        assert {put for _, put in bucket.history()} <= {0, size}
        daemon.run("unmount", folder)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [1000, 70 * MIB])
def test_no_acknowledged_write_is_lost_if_the_worker_is_killed_after_each_step(
    bucket, daemon, folder, mode, size
):
    bucket.put("data/stays", b"")
    daemon.run("mount", "s3://data", folder, mode)
    for expected in save_checkpoint(folder, size):
        kill_worker(daemon)
        daemon.run("sync")
        assert objects_in(bucket) == expected | {"stays": b""}
    assert bucket.counts().open_uploads == 0


def apply_random_change(generator, roots):
    """Makes the same random change in each root."""
    top, name, other = generator.choice("ab"), *generator.sample(["f1", "f2", "f3", "log"], 2)
    data = random_bytes(generator.choice([0, 100, 300_000, 3 * MIB, 18 * MIB]), generator.random())
    job = generator.randrange(8)
    for root in roots:
        path = root / top / name
        path.parent.mkdir(exist_ok=True)
        if job < 2 or not path.exists():
            path.write_bytes(data)
        elif job == 2:
            with path.open("ab") as file:
                file.write(data[:500_000])
        elif job == 3:
            path.rename(path.with_name(other))
        elif job == 4:
            path.unlink()
        elif job == 5:
            path.chmod(0o600)
        elif job == 6:
            path.with_name("link.new").symlink_to(name)
            path.with_name("link.new").rename(path.with_name("link"))
        else:
            path.parent.rename(root / "away")
            (root / "away").rename(path.parent)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.slow
def test_no_writer_notices_30_kills_of_the_worker_among_faults(
    bucket, daemon, start_daemon, folder, tmp_path, mode
):
    local = tmp_path / "local"
    local.mkdir()
    daemon.run("mount", "s3://data/work", folder, mode)
    bucket.faults(errors=0.03, seed=1)
    generator, pauses = random.Random(1), random.Random(2)
    with repeat_in_background(lambda: apply_random_change(generator, (local, folder))):
        for _ in range(30):
            time.sleep(pauses.uniform(0, 0.3))
            kill_worker(daemon)
    assert tree_of(folder) == tree_of(local)
    daemon.run("sync")
    start_daemon(bucket).run("mount", "s3://data/work", tmp_path / "other", mode)
    assert tree_of(tmp_path / "other") == tree_of(local)
    assert bucket.counts().open_uploads == 0


def test_an_interrupted_rename_of_a_folder_is_finished_at_the_next_start(
    objects, start_bucket, start_daemon, folder
):
    files = {f"{number}.bin": random_bytes(100, number) for number in range(600)}
    (objects / "before").mkdir()
    for name, data in files.items():
        (objects / "before" / name).write_bytes(data)
    bucket = start_bucket(delay="50ms")
    daemon = start_daemon(bucket)
    daemon.run("mount", "s3://data", folder, "--write-back")
    (folder / "before").rename(folder / "after")
    history = []
    wait_until(lambda: history.extend(bucket.history()) or len(history) > 100, "the first copies")
    kill_daemon(daemon)
    daemon.run("mount", "s3://data", folder, "--write-back")
    assert sorted(os.listdir(folder)) == ["after", "old"]
    daemon.run("sync")
    keys = [change for change, _ in history + bucket.history()]
    assert sorted(keys) == sorted(
        ["+data/after/", "-data/before/", "-data/before/.feedline-attributes"]
        + [f"{change}/{name}" for name in files for change in ("+data/after", "-data/before")]
    )
    assert {path.name: path.read_bytes() for path in (folder / "after").iterdir()} == files
