"""Tells the daemon an order of files, a stretch at a time."""

import functools
import os
import subprocess
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable

from feedline._commands import list_file, status
from feedline._program import FeedlineError, program

FEEDLINE_SCHEME = "feedline://"

# The daemon takes 200,000 paths in one command.
MAX_PATHS = 200_000


class HintSender:
    """Two stretches are open at once, since a loader's workers lag behind its sampler."""

    def __init__(self) -> None:
        self._owner_pid = os.getpid()
        self._open_hints: deque[list[subprocess.Popen[bytes]]] = deque()
        self._real_folder = functools.lru_cache(maxsize=4096)(os.path.realpath)

    def __del__(self) -> None:
        self.close()

    def send(self, paths: Iterable[str]) -> None:
        """A failure costs only speed, so it is a warning."""
        while len(self._open_hints) > 1:
            self._close_oldest()
        try:
            by_source = self._group_by_source(paths)
            if not by_source:
                raise FeedlineError("the dataset's files lie in no mount of this daemon")
            self._open_hints.append(
                [_start_prefetch_command(source, relative) for source, relative in by_source.items()]
            )
        except (FeedlineError, OSError) as error:
            warnings.warn(f"Feedline does not prefetch: {error}", stacklevel=2)

    def close(self) -> None:
        # A forked worker has a copy of this, but the commands are its parent's.
        while self._open_hints and os.getpid() == self._owner_pid:
            self._close_oldest()

    def _close_oldest(self) -> None:
        for command in self._open_hints.popleft():
            command.kill()
            command.wait()

    def _group_by_source(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """By the folder or the name of their source, and relative to that."""
        mounts = {f"{mount['path']}/": mount["source"] for mount in status()["mounts"]} | {
            FEEDLINE_SCHEME: FEEDLINE_SCHEME
        }
        roots = tuple(sorted(mounts, key=len, reverse=True))
        by_source = defaultdict(list)
        for path in paths:
            if not path.startswith(roots) or "/../" in path:
                folder, name = os.path.split(path)
                path = os.path.join(self._real_folder(folder), name)
            root = next((root for root in roots if path.startswith(root)), None)
            if root is not None and "\n" not in path and "/../" not in path:
                name, slash, _ = (
                    path[len(root) :].partition("/") if mounts[root] == FEEDLINE_SCHEME else ("", "", "")
                )
                source = root + name + slash
                by_source[source].append(path[len(source) :].lstrip("/"))
        return by_source


def _start_prefetch_command(source: str, paths: list[str]) -> "subprocess.Popen[bytes]":
    with list_file(paths[:MAX_PATHS]) as path_list:
        return subprocess.Popen([program(), "prefetch", "--from-list", "-", "--", source], stdin=path_list)
