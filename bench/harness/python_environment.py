"""A real Python environment with PyTorch and transformers, copied from the one that this process runs in."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.programs import REPOSITORY
from harness.registry import Layer, layer_of, tar_entry

PACKAGES = ("python", "pytorch", "transformers")
GLIBC = REPOSITORY / ".envs/build/x86_64-conda-linux-gnu/sysroot/lib64"


def _files_of_packages() -> Iterator[str]:
    """Those of PACKAGES and of all that they depend on, relative to the environment."""
    records = [json.loads(path.read_text()) for path in Path(sys.prefix, "conda-meta").glob("*.json")]
    installed = {record["name"]: record for record in records}
    wanted = list(PACKAGES)
    while wanted:
        if record := installed.pop(wanted.pop(), None):
            wanted += [dependency.split()[0] for dependency in record["depends"]]
            yield from record["files"]


def write_environment(folder: Path) -> None:
    """A bucket has no links, so those to files become copies. It keeps no times either, so the bytecode is
    of the kind that Python doesn't compare with its source's time.
    """
    for name in _files_of_packages():
        if Path(sys.prefix, name).is_file() and not name.endswith(".pyc"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(sys.prefix, name), folder / name)
    command = ["-m", "compileall", "-qq", "-j0", "--invalidation-mode", "unchecked-hash", str(folder / "lib")]
    # A few files are meant not to compile.
    subprocess.run([sys.executable, *command], check=False)


def drop_cached_pages(folder: Path) -> None:
    os.sync()
    for parent, _, names in folder.walk():
        for name in names:
            file = os.open(parent / name, os.O_RDONLY)
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(file)


def glibc_layer() -> Layer:
    """What the environment needs on top of busybox."""
    libraries = [
        path
        for name in ("ld-linux", "libc.", "libm.", "libdl", "libpthread", "librt", "libutil", "libresolv")
        for path in GLIBC.glob(f"{name}*so.[0-9]")
    ]
    return layer_of(
        tar_entry("tmp/", mode=0o1777),
        *(tar_entry(f"lib64/{path.name}", path.read_bytes(), mode=0o755) for path in libraries),
    )
