"""The tools that the benchmarks compare. Each makes a prefix of a bucket available as a local folder.

Each instance starts with an empty cache, and `close` removes all that it wrote.
"""

import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.bucket import Bucket
from harness.daemon import Daemon
from harness.programs import BIN, installed_program, kill_process, wait_until
from results import BASELINE

RCLONE_FLAGS = (
    "--vfs-cache-mode full --no-modtime --no-checksum --vfs-fast-fingerprint "
    "--dir-cache-time 1h --attr-timeout 1h"
)
RCLONE_WRITES = "--vfs-write-back 0s --transfers 64 --s3-upload-concurrency 16 --s3-chunk-size 16M"
RCLONE_SMALL_FILES = "--s3-no-head-object --buffer-size 0"
RCLONE_LARGE_FILES = "--s3-no-head-object --vfs-read-chunk-streams 16 --vfs-read-chunk-size 16M"
S3FS_OPTIONS = (
    "kernel_cache,max_thread_count=64,multipart_size=16,stat_cache_expire=3600,"
    "use_path_request_style,compat_dir"
)
GCSFUSE_FLAGS = (
    "--foreground --anonymous-access --enable-hns=false --client-protocol http1 --implicit-dirs "
    "--file-cache-max-size-mb=-1 --file-cache-cache-file-for-range-read "
    "--file-cache-enable-parallel-downloads --file-cache-max-parallel-downloads=-1 "
    "--metadata-cache-ttl-secs=-1 --metadata-cache-negative-ttl-secs=-1 --stat-cache-max-size-mb=-1 "
    "--kernel-list-cache-ttl-secs=-1"
)
S5CMD_FLAGS = "--concurrency 16 --part-size 16"

UNLINK_THREADS = 32


class ComparedTool(ABC):
    name: str

    def __init__(self, bucket: Bucket, scratch: Path) -> None:
        self.bucket = bucket
        self.scratch = scratch
        self.folder = scratch / "folder"
        self.folder.mkdir(parents=True)

    @abstractmethod
    def open(self, source: str, *, large_files: bool) -> None:
        """Makes `folder` show the source, which is written as BUCKET/PREFIX."""

    @abstractmethod
    def open_to_write(self, source: str, *, write_back: bool) -> None:
        """Prepares `folder` for files that are uploaded to the source. Only Feedline heeds `write_back`."""

    @abstractmethod
    def sync(self) -> None:
        """Returns when the written files are in the bucket."""

    def close(self) -> None:
        # Where the file system discards freed blocks, each unlink waits for the disk.
        with ThreadPoolExecutor(UNLINK_THREADS) as threads:
            for folder, _, names in self.scratch.walk():
                list(threads.map(os.unlink, [folder / name for name in names]))
        shutil.rmtree(self.scratch)
        os.sync()


class Feedline(ComparedTool):
    name = "Feedline"
    programs = BIN

    def __init__(self, bucket: Bucket, scratch: Path) -> None:
        super().__init__(bucket, scratch)
        self.daemon = Daemon(scratch / "home", bucket.environment)
        self.daemon.program = [str(self.programs / "feedline")]

    def mount(self, source: str, *flags: str) -> None:
        self.daemon.run("mount", source, self.folder, *flags)

    def open(self, source: str, *, large_files: bool) -> None:
        del large_files  # Feedline needs no tuning.
        self.mount(f"s3://{source}")

    def open_to_write(self, source: str, *, write_back: bool) -> None:
        self.mount(f"s3://{source}", "--write-back" if write_back else "--read-write")

    def sync(self) -> None:
        self.daemon.run("sync")

    def close(self) -> None:
        self.daemon.run("stop")
        super().close()


def baseline(folder: Path) -> type[Feedline]:
    """Feedline as the programs in another folder have it."""

    class Baseline(Feedline):
        name = BASELINE
        programs = folder

    return Baseline


class S5cmd(ComparedTool):
    name = "s5cmd"

    def open(self, source: str, *, large_files: bool) -> None:
        del large_files
        self._copy(f"s3://{source}/*", f"{self.folder}/")

    def open_to_write(self, source: str, *, write_back: bool) -> None:
        del write_back
        self._target = f"s3://{source}/"

    def sync(self) -> None:
        self._copy(f"{self.folder}/", self._target)

    def _copy(self, origin: str, target: str) -> None:
        command = [
            str(installed_program("peers", "s5cmd")),
            "--endpoint-url",
            self.bucket.endpoint,
            "--log",
            "error",
        ]
        command += ["cp", *S5CMD_FLAGS.split(), origin, target]
        subprocess.run(command, env=self.bucket.environment, check=True)


class ThirdPartyMount(ComparedTool):
    def mount(self, command: list[str], variables: dict[str, str]) -> None:
        environment = self.bucket.environment | {"HOME": str(self.scratch)} | variables
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(command, env=environment, stdout=quiet, stderr=quiet, text=True)
        wait_until(self.folder.is_mount, f"the mount of {self.name}")

    def close(self) -> None:
        subprocess.run(["fusermount3", "-uz", self.folder], check=False)
        kill_process(self.process)
        super().close()


class Rclone(ThirdPartyMount):
    name = "rclone"

    def open(self, source: str, *, large_files: bool) -> None:
        self._mount(source, RCLONE_LARGE_FILES if large_files else RCLONE_SMALL_FILES)

    def open_to_write(self, source: str, *, write_back: bool) -> None:
        del write_back
        self._mount(source, RCLONE_WRITES)

    def sync(self) -> None:
        """rclone has no such command. The workloads wait until the bucket has every object."""

    def _mount(self, source: str, flags: str) -> None:
        command = [str(installed_program("peers", "rclone")), "mount", f":s3:{source}", str(self.folder)]
        command += ["--cache-dir", str(self.scratch / "cache"), *RCLONE_FLAGS.split()]
        command += flags.split()
        options = {"PROVIDER": "Other", "ENV_AUTH": "true", "ENDPOINT": self.bucket.endpoint}
        self.mount(command, {f"RCLONE_S3_{name}": value for name, value in options.items()})


class S3fs(ThirdPartyMount):
    name = "s3fs"

    def open(self, source: str, *, large_files: bool) -> None:
        del large_files
        options = f"{S3FS_OPTIONS},use_cache={self.scratch}/cache,url={self.bucket.endpoint}"
        self.mount(
            [
                str(installed_program("peers", "s3fs")),
                source.replace("/", ":/", 1),
                str(self.folder),
                "-f",
                "-o",
                options,
            ],
            {},
        )

    def open_to_write(self, source: str, *, write_back: bool) -> None:
        del write_back
        self.open(source, large_files=False)

    def sync(self) -> None:
        """s3fs uploads a file in close(2), so there is nothing to wait for."""


class Gcsfuse(ThirdPartyMount):
    """Only reads, since the stand-in bucket takes no uploads in the protocol of GCS."""

    name = "gcsfuse"

    def open(self, source: str, *, large_files: bool) -> None:
        del large_files
        bucket, _, prefix = source.partition("/")
        command = [str(installed_program("peers", "gcsfuse")), *GCSFUSE_FLAGS.split()]
        command += ["--custom-endpoint", f"{self.bucket.endpoint}/storage/v1/", "--only-dir", prefix]
        command += ["--cache-dir", str(self.scratch / "cache"), bucket, str(self.folder)]
        # Otherwise it would look for Google's metadata server.
        self.mount(command, {"GCE_METADATA_HOST": f"{self.bucket.host}:{self.bucket.port}"})

    def open_to_write(self, source: str, *, write_back: bool) -> None:
        raise NotImplementedError

    def sync(self) -> None:
        raise NotImplementedError
