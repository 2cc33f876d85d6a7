"""Packs the build into dist/: a tarball, a wheel and a container image."""

import argparse
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packager.archives import write_tarball, write_wheel
from packager.image import make_root_file_system, write_image
from packager.tree import REPOSITORY, make_tree, version

SCRATCH = REPOSITORY / "build/package"
TREE = SCRATCH / "tree"


def image(dist: Path) -> Path:
    archive = dist / f"feedline-{version()}-image.tar"
    make_root_file_system(SCRATCH / "root", TREE)
    write_image(archive, SCRATCH / "root", version(), SCRATCH / "image")
    return archive


BUILDERS = {
    "wheel": lambda dist: write_wheel(TREE, dist, SCRATCH / "wheel"),
    "tarball": lambda dist: write_tarball(TREE, dist),
    "image": image,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev package", description=__doc__)
    parser.add_argument("--only", choices=BUILDERS)
    parser.add_argument("--into", type=Path, default=REPOSITORY / "dist", metavar="DIR")
    arguments = parser.parse_args()
    shutil.rmtree(SCRATCH, ignore_errors=True)
    arguments.into.mkdir(parents=True, exist_ok=True)
    make_tree(TREE)
    builders = [BUILDERS[arguments.only]] if arguments.only else BUILDERS.values()
    with ThreadPoolExecutor() as threads:
        for made in threads.map(lambda make: make(arguments.into), builders):
            print(made)


main()
