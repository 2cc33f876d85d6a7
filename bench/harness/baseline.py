"""Finds or builds the programs of another commit, for comparison."""

import shutil
import subprocess
from pathlib import Path

from harness.programs import REPOSITORY


def baseline_programs(name: str, repository: Path = REPOSITORY) -> Path:
    """The folder with the programs of `name`, which is such a folder itself or a commit of the repository.

    A commit is built once, beneath build/baselines, by its own `./dev` and so with its own libraries.
    """
    for folder in (Path(name), Path(name, "bin"), Path(name, "build/bin")):
        if (folder / "feedline").is_file() and (folder / "feedline-worker").is_file():
            return folder.resolve()
    git = ["git", "-C", str(repository)]
    lookup = [*git, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name.strip()}^{{commit}}"]
    commit = subprocess.run(lookup, capture_output=True, text=True, check=False).stdout.strip()
    if not commit:
        raise ValueError(f"{name} is neither a commit nor a folder with feedline and feedline-worker")
    checkout = repository / "build/baselines" / commit
    if not (checkout / "built").exists():
        print(f"Building {name} in {checkout}", flush=True)
        shutil.rmtree(checkout, ignore_errors=True)
        checkout.mkdir(parents=True)
        archive = subprocess.check_output([*git, "archive", commit])
        subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
        if subprocess.run([checkout / "dev", "build"], check=False).returncode != 0:
            raise ValueError(f"the build of {name} has failed")
        (checkout / "built").touch()
    return checkout / "build/bin"
