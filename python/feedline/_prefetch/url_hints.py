"""Announces feedline:// URLs, which a job reads through the S3 endpoint and so through no mount.

`feedline prefetch` takes those. The sandbox can start no program, so a process that is forked before it does.
"""

import os
import subprocess
import tempfile
import time
from collections import defaultdict, deque
from typing import IO, NoReturn

from .order import PredictedOrder
from .path_lists import FilesOf, PathLists, paths_in
from .sandbox import die_with_parent

SCHEME = "feedline://"

# Each list has about this many samples, and the next is sent when an eighth of them is left.
SAMPLES_PER_LIST = 50_000
PAUSE_SECONDS = 0.1


class UrlHints:
    def __init__(self, files_of: FilesOf, programs_folder: str) -> None:
        self._files_of = files_of
        read_end, write_end = os.pipe()
        if os.fork() == 0:
            os.close(write_end)
            _run_commands(open(read_end, "rb"), programs_folder)  # noqa: SIM115
        self._pipe = open(write_end, "wb")  # noqa: SIM115

    @classmethod
    def start_if_needed(
        cls, files_of: FilesOf | None, lists: PathLists, index: object, programs_folder: str
    ) -> "UrlHints | None":
        """`index` is of a sample that the job has drawn already."""
        files_of = files_of or lists.listed_files(index, lambda path: path.startswith(SCHEME))
        has_urls = files_of and any(path.startswith(SCHEME) for path in paths_in(files_of(index)))
        return cls(files_of, programs_folder) if files_of and has_urls else None

    def announce(self, order: PredictedOrder, parent: int) -> None:
        """Returns when the job is gone."""
        batches = max(1, SAMPLES_PER_LIST // order.batch_size)
        end = 0
        while os.getppid() == parent:
            if (handed_out := order.handed_out()) >= end - batches // 8 and not order.has_ended:
                end = max(end, handed_out) + batches
                urls = [url for _, index in order.draw_until(end) for url in paths_in(self._files_of(index))]
                lines = [
                    os.fsencode(url) + b"\n" for url in urls if url.startswith(SCHEME) and "\n" not in url
                ]
                self._pipe.writelines([*lines, b"\n"])
                self._pipe.flush()
            time.sleep(PAUSE_SECONDS)


def _run_commands(pipe: IO[bytes], programs_folder: str) -> NoReturn:
    """An empty line ends a list. The two newest stay open, since a loader's workers lag behind."""
    try:
        die_with_parent()
        open_lists: deque[list[subprocess.Popen[bytes]]] = deque()
        paths_by_source: dict[bytes, list[bytes]] = defaultdict(list)
        for line in pipe:
            if line != b"\n":
                source, _, path = line[len(SCHEME) :].partition(b"/")
                paths_by_source[source].append(path.lstrip(b"/"))
                continue
            for command in open_lists.popleft() if len(open_lists) > 1 else []:
                command.kill()
                command.wait()
            open_lists.append([_start_command(programs_folder, *pair) for pair in paths_by_source.items()])
            paths_by_source.clear()
    finally:
        os._exit(0)


def _start_command(programs_folder: str, source: bytes, paths: list[bytes]) -> "subprocess.Popen[bytes]":
    target = SCHEME + os.fsdecode(source)
    with tempfile.TemporaryFile() as file:
        file.writelines(paths)
        file.seek(0)
        command = [os.path.join(programs_folder, "feedline"), "prefetch", "--from-list", "-", "--", target]
        return subprocess.Popen(command, stdin=file, preexec_fn=die_with_parent)
