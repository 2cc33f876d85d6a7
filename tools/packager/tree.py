"""Builds the install tree: the programs and their libraries, in a folder that works at any path."""

import json
import re
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
BUILD_BIN = REPOSITORY / "build/bin"
TOOLCHAIN = REPOSITORY / ".envs/build"
PACKAGE_ENVIRONMENT = REPOSITORY / ".envs/package"

PROGRAMS = (
    "feedline",
    "feedline-worker",
    "feedline-tables.so",
    "feedline-snapshotter.so",
    "feedline-scout.so",
    "feedline-aws",
    "feedline-azure",
    "feedline-gcp",
    "feedline-kubeflow",
)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def version() -> str:
    return output_of(BUILD_BIN / "feedline", "--version").split()[-1]


def oldest_glibc(tree: Path) -> str:
    """The oldest glibc that can run the tree, which is the newest symbol version that any file needs."""
    files = [path for folder in ("bin", "lib") for path in (tree / folder).iterdir() if path.is_file()]
    needs = output_of(TOOLCHAIN / "bin/x86_64-conda-linux-gnu-readelf", "--version-info", *files)
    return f"2.{max(map(int, re.findall(r'Name: GLIBC_2[.]([0-9]+)', needs)))}"


def libraries_of(programs: list[Path]) -> dict[str, Path]:
    """The shared libraries that the programs load, by their sonames. System libraries are included."""
    found = re.findall(r"^\s*(\S+) => (\S+) \(", output_of("ldd", *programs), re.MULTILINE)
    return {Path(name).name: Path(path).resolve() for name, path in found}


def add_programs(tree: Path, programs: list[Path]) -> None:
    libraries = {
        name: path
        for name, path in libraries_of(programs).items()
        if path.is_relative_to(TOOLCHAIN.resolve())
    }
    copies = {tree / "bin" / path.name: path for path in programs} | {
        tree / "lib" / name: path for name, path in libraries.items()
    }
    with ThreadPoolExecutor() as threads:
        list(threads.map(_copy, copies.values(), copies))
    add_licences(tree, TOOLCHAIN, set(libraries.values()))


def _copy(original: Path, copy: Path) -> None:
    """Copies a file without its debug info, and points a program's RPATH at the tree's libraries.

    conda's libraries already search their own folder. RPATH, unlike RUNPATH, wins over LD_LIBRARY_PATH.
    """
    copy.parent.mkdir(parents=True, exist_ok=True)
    if _has_debug_info(original):
        output_of(TOOLCHAIN / "bin/x86_64-conda-linux-gnu-strip", "--strip-debug", "-o", copy, original)
    else:
        shutil.copy(original, copy)
    if copy.parent.name == "bin":
        output_of(
            PACKAGE_ENVIRONMENT / "bin/patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib", copy
        )


def _has_debug_info(library: Path) -> bool:
    return ".debug_info" in output_of(
        TOOLCHAIN / "bin/x86_64-conda-linux-gnu-readelf", "--section-headers", library
    )


def add_licences(tree: Path, environment: Path, files: set[Path]) -> None:
    """Adds the licences of the conda packages that own `files`."""
    wanted = {str(path.resolve().relative_to(environment.resolve())) for path in files}
    for record in environment.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if wanted.intersection(package["files"]):
            folder = tree / "share/licenses" / package["name"]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "PACKAGE").write_text(
                f"{package['name']} {package['version']} of conda-forge: {package['license']}\n"
            )
            if (texts := Path(package["extracted_package_dir"], "info/licenses")).is_dir():
                shutil.copytree(texts, folder, dirs_exist_ok=True)


def normalize_tar_entry(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Resets the owner, time and mode, so that the entry doesn't depend on who packs it, or when."""
    mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
    return member.replace(
        deep=False, uid=0, gid=0, uname="", gname="", mtime=0, mode=0o1777 if member.name == "./tmp" else mode
    )


def make_tree(tree: Path) -> None:
    add_programs(tree, [BUILD_BIN / name for name in PROGRAMS])
    shutil.copytree(BUILD_BIN / "kubeflow", tree / "bin/kubeflow", symlinks=True)
    shutil.copytree(
        BUILD_BIN / "feedline-run", tree / "bin/feedline-run", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("systemd", "grafana"):
        shutil.copytree(REPOSITORY / "deploy" / name, tree / "share" / name)
    shutil.copy(REPOSITORY / "LICENSE", tree)
    (tree / "README").write_text(
        f"Feedline {version()} runs on Linux on x86-64, with glibc {oldest_glibc(tree)} or later.\n"
        "This folder can lie anywhere. Put bin/ on PATH, or link bin/feedline, and run `feedline --help`.\n"
    )
