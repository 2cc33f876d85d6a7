"""Finds and runs the `feedline` command."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

BUNDLED = Path(__file__).resolve().parent / "_tree/bin"


class FeedlineError(RuntimeError):
    """A command has failed. The message names the cause and the next step."""

    @classmethod
    def from_output(cls, output: bytes) -> "FeedlineError":
        return cls(os.fsdecode(output).strip().removeprefix("feedline: "))


def program() -> str:
    """The path of `feedline`: in FEEDLINE_BIN, or else in the wheel, on PATH, or in this checkout's build."""
    checkout = Path(__file__).resolve().parents[2] / "build/bin"
    folders = os.environ.get("FEEDLINE_BIN") or os.pathsep.join(
        [str(BUNDLED), *os.get_exec_path(), str(checkout)]
    )
    found = shutil.which("feedline", path=folders)
    if found is None:
        raise FeedlineError(
            "the program `feedline` is not on PATH. Add its folder, or name that in FEEDLINE_BIN"
        )
    return found


def run(*arguments: str) -> bytes:
    done = subprocess.run([program(), *arguments], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        raise FeedlineError.from_output(done.stderr)
    return done.stdout


def main() -> None:
    """The wheel's `feedline` command. Python ignores two signals, and the program would inherit that."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(BUNDLED / "feedline", ["feedline", *sys.argv[1:]])
