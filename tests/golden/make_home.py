"""Writes the archive that its argument names, with the programs in FEEDLINE_BIN. README.md describes it."""

import base64
import json
import lzma
import os
import shutil
import sys
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from golden_home import UNRELATED_SECRETS, digests_of, start_bucket
from harness.cluster import Etcd, member_settings
from harness.daemon import Daemon
from harness.programs import wait_until
from support import MIB

# A home records the paths of its mounts, so this fixed path keeps the machine's own out of the archive.
ROOT = Path("/tmp/feedline-golden")
CONTENT = ROOT / "content"
ROWS = {"id": list(range(100)), "word": [f"word {number}" for number in range(100)]}


def pattern(name, size):
    """Bytes that compress well, and differ in each block of 16 KiB."""
    blocks = (f"{name} {number}\n".encode().ljust(16384, b".") for number in range(size // 16384 + 1))
    return b"".join(blocks)[:size]


def write_objects():
    sizes = {"pinned/small": 3000, "pinned/deep/large": 2 * MIB + 5, "cached/small": 70_000}
    sizes |= {"sealed/a": 10, "sealed/folder/b": 100_000, "named/kept": 5}
    sizes |= {f"work/{name}": 1000 for name in ("appended", "renamed", "deleted", "chmodded", "truncated")}
    sizes |= {"work/patched": MIB + 7, "work/old folder/inside": 20, "work/replaced": 30}
    for name, size in sizes.items():
        path = CONTENT / "objects" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pattern(name, size))
    (CONTENT / "objects/table").mkdir()
    pq.write_table(pa.table(ROWS), CONTENT / "objects/table/part.parquet")


def change_everything(work):
    (work / "small").write_bytes(b"small")
    (work / "empty").touch()
    (work / "large").write_bytes(pattern("large", 600_000))
    (work / "replaced").write_bytes(b"replaced")
    with (work / "appended").open("ab") as file:
        file.write(b" and more")
    with (work / "patched").open("r+b") as file:
        file.seek(500_000)
        file.write(b"a patch")
    os.truncate(work / "truncated", 100)
    (work / "renamed").rename(work / "new name")
    (work / "old folder").rename(work / "new folder")
    (work / "deleted").unlink()
    (work / "empty folder").mkdir()
    (work / "link").symlink_to("small")
    (work / "chmodded").chmod(0o755)
    (work / "twice").write_bytes(b"first")
    with (work / "twice").open("ab") as file:
        file.write(b", second")


def make_home(bucket, environment):
    """Returns what a test should find."""
    with Daemon(CONTENT / "home", environment) as daemon:
        daemon.run("source", "add", "pinned", "s3://data/pinned")
        daemon.run("source", "add", "named", "s3://data/named", "--read-write")
        daemon.run("preload", "s3://data/pinned", "--pin")
        daemon.run("preload", "s3://data/cached")
        daemon.run("volume", "create", "local", "s3://data/sealed")
        daemon.run("table", "load", "words", "s3://data/table")
        expected = {"rows": ROWS, "pinned_bytes": daemon.status()["cache"]["pinned_bytes"]}

        work, tree = ROOT / "work", ROOT / "tree"
        daemon.run("mount", "s3://data/work", work, "--write-back", "--ttl", "never")
        daemon.run("mount", "feedline://", tree, "--write-back", "--ttl", "never")
        digests_of(work)  # Cache the listings and base versions, which the changes need during the outage.
        digests_of(tree / "named")
        bucket.counts()
        (work / "multipart").write_bytes(pattern("multipart", 17 * MIB))
        wait_until(lambda: bucket.counts().received > MIB, "the upload's first part")
        assert bucket.history() == []
        bucket.stop()
        change_everything(work)
        (tree / "named/through the tree").write_bytes(b"tree")
        expected["written"] = {"work": digests_of(work), "named": digests_of(tree / "named")}
    return expected


def make_member(environment):
    """Returns the named sources' rows in etcd."""
    with Etcd(ROOT / "etcd", "servers") as etcd:

        def rows():
            found = json.loads(etcd.run("get", "", "--prefix", "--write-out=json")).get("kvs", [])
            keys = {base64.b64decode(row["key"]).decode(): row["value"] for row in found}
            return {key: value for key, value in keys.items() if "/sources/" in key}

        with Daemon(CONTENT / "member", environment, **member_settings(etcd, "golden")) as member:
            member.run("source", "add", "shared", "s3://data/pinned")
            wait_until(rows, "the source to reach etcd")
        return rows()


def strip_machine_details(member):
    """Leaves out the log, the owner, and the files that are valid for only one run of a daemon or of etcd."""
    if Path(member.name).name in ("feedline.log", "lease", "revision"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(archive):
    ROOT.mkdir()
    os.chdir("/")
    os.umask(0o022)
    write_objects()
    for home in (CONTENT / "home", CONTENT / "member"):
        home.mkdir(0o700)
        for token in ("client-token", "monitor-token"):
            (home / token).write_text(f"golden-{token}\n")
            (home / token).chmod(0o600)
    # The delay keeps the multipart upload unfinished until the bucket stops.
    with start_bucket(CONTENT / "objects", ROOT / "buckets", delay="300ms") as bucket:
        environment = (
            bucket.environment | UNRELATED_SECRETS | {"PATH": "/usr/bin:/bin", "PYTHONPATH": "", "TMPDIR": ""}
        )
        rows = make_member(environment)
        expected = make_home(bucket, environment) | {"etcd": rows}
    (CONTENT / "expected.json").write_text(json.dumps(expected, indent=1))
    with tarfile.open(archive, "w:xz", preset=9 | lzma.PRESET_EXTREME) as tar:
        tar.add(CONTENT, ".", filter=strip_machine_details)
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
