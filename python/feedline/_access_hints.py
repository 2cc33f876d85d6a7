"""Sends access hints: lists of the files that a loader will read next, which the daemon then prefetches."""

import functools
import os
import subprocess
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable

from feedline._commands import list_file, status
from feedline._program import FeedlineError, program

FEEDLINE_SCHEME = "feedline://"

# The most paths that one `feedline prefetch` command accepts.
MAX_PATHS = 200_000


class HintSender:
    """Runs `feedline prefetch` for each hint. A hint is open for as long as its commands run.

    The two newest hints stay open, since a loader's workers lag behind its sampler.
    """

    def __init__(self) -> None:
        self._owner_pid = os.getpid()
        self._open_hints: deque[list[subprocess.Popen[bytes]]] = deque()
        self._real_folder = functools.lru_cache(maxsize=4096)(os.path.realpath)

    def __del__(self) -> None:
        self.close()

    def send(self, paths: Iterable[str]) -> None:
        """Opens a hint for these paths. A failure costs only speed, so it is a warning and not an error."""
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
        # A forked worker has a copy of this object, but the commands belong to its parent.
        while self._open_hints and os.getpid() == self._owner_pid:
            self._close_oldest()

    def _close_oldest(self) -> None:
        for command in self._open_hints.popleft():
            command.kill()
            command.wait()

    def _group_by_source(self, paths: Iterable[str]) -> dict[str, list[str]]:
        """Maps each mount point or feedline://NAME/ to its paths, made relative. Other paths are left out."""
        mounts = {f"{mount['path']}/": mount["source"] for mount in status()["mounts"]}
        mounts[FEEDLINE_SCHEME] = FEEDLINE_SCHEME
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
