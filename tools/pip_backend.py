"""A build backend that lets pip install a clone. It needs no package, since `./dev` installs the tools."""

import os
import subprocess
import tempfile
from pathlib import Path
from shutil import move


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    del config_settings, metadata_directory
    # pip isolates a build through PYTHON* variables, which must not reach the Python that `./dev` installs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["./dev", "package", "--only", "wheel", "--into", folder], env=environment, check=True)
        (wheel,) = Path(folder).iterdir()
        move(wheel, wheel_directory)
    return wheel.name
