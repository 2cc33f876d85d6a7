"""What the tests of volumes and images share."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from support import MIB, mount_table, random_bytes, require

SAMPLE = {
    "empty": b"",
    "tiny.txt": b"a label",
    "edge/256": random_bytes(256, 1),
    "edge/257": random_bytes(257, 2),
    "edge/4096": random_bytes(4096, 3),
    "edge/one-piece": random_bytes(MIB, 4),
    "edge/!before the dots": b"sorted first",
    "deep/er/st/na\u00efve \u2603.bin": random_bytes(70_000, 5),
    "model.safetensors": random_bytes(20 * MIB + 1, 6),
} | {f"many/{'n' * (index % 90)}-{index}.jpg": random_bytes(300 + index, index) for index in range(400)}


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def files_in(root):
    paths = (Path(folder, name) for folder, _, names in os.walk(root) for name in names)
    return {str(path.relative_to(root)): path.read_bytes() for path in paths if not path.is_symlink()}


def mount_type_and_options(folder):
    """The file system type and the mount options of the mount on `folder`."""
    rows = (row for row in mount_table() if row[1] == str(folder))
    return next(((row[2], set(row[3].split(","))) for row in rows), (None, set()))


def file_system_type(folder):
    return mount_type_and_options(folder)[0]


def versions(daemon, *flags):
    return [
        (row["name"], row["version"]) for row in json.loads(daemon.run("volume", "list", "--json", *flags))
    ]


def flip_bit(path, offset):
    with path.open("r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), offset)


def kernel_files(volume_folder, version=1):
    """The index and the data files of a version in a folder, read as docs/volume-format.md describes."""
    index = (
        volume_folder / "indexes" / json.loads((volume_folder / f"versions/{version}").read_text())["build"]
    )
    data = index.read_bytes()
    start, pieces, packs, segments = (
        int.from_bytes(data[at : at + 8], "little") for at in range(-48, -16, 8)
    )
    start += 40 * (pieces + packs)
    return index, [
        volume_folder / "data" / data[at : at + 8][::-1].hex() for at in range(start, start + 8 * segments, 8)
    ]


def fsck(volume_folder, version, out):
    """Checks a version with erofs-utils, and extracts it into `out`."""
    require(shutil.which("fsck.erofs"), "the package erofs-utils")
    index, data = kernel_files(volume_folder, version)
    subprocess.run(
        ["fsck.erofs", *(f"--device={path}" for path in data), f"--extract={out}", index], check=True
    )
    return out
