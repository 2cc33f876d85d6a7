"""Packs the install tree as a tarball, and as a wheel together with the Python package."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from packager.tree import REPOSITORY, normalize_tar_entry, oldest_glibc, version

# Added to the wheel's pyproject.toml. The package without the programs declares no `feedline` command, which
# would hide the real one on PATH.
BUNDLED_PROGRAMS_SETTINGS = """
[project.scripts]
feedline = "feedline._program:main"

[tool.setuptools.package-data]
feedline = ["py.typed", "_tree/**"]

[tool.distutils.bdist_wheel]
plat-name = "manylinux_{glibc}_x86_64"
"""


def write_tarball(tree: Path, dist: Path) -> Path:
    archive = dist / f"feedline-{version()}-linux-x86_64-glibc{oldest_glibc(tree)}.tar.gz"
    with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
        tar.add(tree, f"feedline-{version()}", filter=normalize_tar_entry)
    return archive


def write_wheel(tree: Path, dist: Path, scratch: Path) -> Path:
    shutil.copytree(REPOSITORY / "python", scratch, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy(REPOSITORY / "LICENSE", scratch)
    # A wheel can't hold symbolic links, so Kubeflow's two commands are left out.
    shutil.copytree(tree, scratch / "feedline/_tree", ignore=shutil.ignore_patterns("*kubeflow"))
    with (scratch / "pyproject.toml").open("a") as project:
        project.write(BUNDLED_PROGRAMS_SETTINGS.format(glibc=oldest_glibc(tree).replace(".", "_")))
    build = (
        "import setuptools.build_meta as backend; backend.build_wheel('made', {'--global-option': '--quiet'})"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", build], cwd=scratch, check=True)
    (wheel,) = (scratch / "made").iterdir()
    return Path(shutil.move(wheel, dist / wheel.name))
