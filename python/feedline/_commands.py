"""The subcommands of `feedline`, as Python functions."""

import contextlib
import importlib.util
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, Literal

from feedline._program import FeedlineError, program, run

PathLike = str | os.PathLike[str]
Duration = str | float | timedelta


@dataclass(frozen=True)
class Progress:
    """The progress of a preload. `files` and `bytes` grow until the source is listed (`surveyed`)."""

    source: str
    files: int = 0
    bytes: int = 0
    done_bytes: int = 0
    surveyed: bool = False


class Mount:
    """A mounted source. It stays mounted until `unmount`, or the end of its `with` block."""

    def __init__(self, path: Path, *, is_temporary: bool, is_writable: bool) -> None:
        self.path = path
        self._is_temporary = is_temporary
        self._is_writable = is_writable

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<feedline.Mount on {self.path}>"

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.unmount()
        except FeedlineError as unmount_error:
            if error is None:
                raise
            error.add_note(f"Also, {unmount_error}")

    def unmount(self) -> None:
        """Raises, and leaves the folder mounted, if it is in use or a write can't be uploaded."""
        if self._is_writable:
            run("sync", "--", str(self.path))
        run("unmount", "--", str(self.path))
        if self._is_temporary:
            self.path.rmdir()


def mount(
    source: str,
    folder: PathLike | None = None,
    *,
    read_write: bool = False,
    write_back: bool = False,
    ttl: Duration | None = None,
    profile: Literal["auto", "training", "serving"] = "auto",
    preload: bool = False,
    allow_other: bool = False,
) -> Mount:
    """Mounts a source, by default on a temporary folder. The keywords are the flags of `feedline mount`."""
    path = Path(tempfile.mkdtemp(prefix="feedline-") if folder is None else folder).expanduser().absolute()
    flags = _flags(
        read_write=read_write,
        write_back=write_back,
        ttl=ttl,
        profile=profile,
        preload=preload,
        allow_other=allow_other,
    )
    try:
        run("mount", *flags, "--", source, str(path))
    except FeedlineError:
        if folder is None and not path.is_mount():
            path.rmdir()
        raise
    return Mount(path, is_temporary=folder is None, is_writable=read_write or write_back)


def preload(
    target: PathLike,
    *,
    paths: Iterable[PathLike] | None = None,
    pin: bool = False,
    keep_for: Duration | None = None,
    progress: bool | Callable[[Progress], object] = True,
) -> Progress:
    """Fetches a source, or a path inside a mount, or only the relative `paths` beneath that target.

    With tqdm installed it shows a progress bar, also in a notebook. An interrupt cancels the preload, and a
    second call resumes it. If the cache is too small, the result's `done_bytes` stay below its `bytes`.
    """
    flags = _flags(json=True, pin=pin, keep_for=keep_for, from_list=None if paths is None else "-")
    latest = Progress(os.fspath(target))
    with (
        list_file(paths or []) as path_list,
        _progress_callback(progress) as report,
        subprocess.Popen(
            [program(), "preload", *flags, "--", os.fspath(target)],
            stdin=path_list,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as command,
    ):
        assert command.stdout
        try:
            for line in command.stdout:
                fields = json.loads(line)
                latest = Progress(**{name: fields[name] for name in vars(latest)})
                report(latest)
            _, errors = command.communicate()
        finally:
            command.kill()
    if command.returncode != 0:
        raise FeedlineError.from_output(errors)
    return latest


def status() -> dict[str, Any]:
    """What `feedline status --json` prints. Raises if no daemon runs."""
    return dict(json.loads(run("status", "--json")))


def env() -> dict[str, str]:
    """The variables that point S3 clients at the daemon."""
    return dict(json.loads(run("env", "--json")))


@contextlib.contextmanager
def list_file(paths: Iterable[PathLike]) -> Iterator[IO[bytes]]:
    """A temporary file with one path on each line, as the input of `--from-list -`.

    A pipe would need a thread to write it, and would not end while a forked process holds it open.
    """
    with tempfile.TemporaryFile() as file:
        for path in map(os.fsencode, paths):
            if b"\n" in path:
                raise ValueError(f"a list can't hold a path with a line break: {path!r}")
            file.write(path + b"\n")
        file.seek(0)
        yield file


def _flags(**values: Duration | None) -> list[str]:
    flags = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            flags.append(flag)
        elif value is not None and value is not False:
            flags.append(f"{flag}={value.total_seconds() if isinstance(value, timedelta) else value}")
    return flags


@contextlib.contextmanager
def _progress_callback(
    progress: bool | Callable[[Progress], object],
) -> Iterator[Callable[[Progress], object]]:
    if callable(progress):
        yield progress
    elif not progress or importlib.util.find_spec("tqdm") is None:
        yield lambda _: None
    else:
        from tqdm.auto import tqdm

        with tqdm(unit="B", unit_scale=True, unit_divisor=1024) as bar:

            def show(latest_progress: Progress) -> None:
                bar.total = latest_progress.bytes
                bar.set_description(
                    latest_progress.source
                    if latest_progress.surveyed
                    else f"Listing {latest_progress.source}",
                    refresh=False,
                )
                bar.update(latest_progress.done_bytes - bar.n)

            yield show
