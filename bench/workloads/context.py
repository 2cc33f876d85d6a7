"""What each workload gets from benchmark.py."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from compared_tools import ComparedTool, Feedline
from harness.bucket import Bucket
from results import Results

LOCAL = "local disk"
MAX_MEMORY_MIB = 640


@dataclass(frozen=True)
class WorkloadContext:
    """`schedule` lists the tools in the order in which they are measured, each once for every run."""

    scratch: Path
    schedule: list[type[ComparedTool]]
    results: Results

    @property
    def buckets(self) -> Path:
        return self.scratch / "buckets"

    @property
    def runs(self) -> int:
        return self.schedule.count(Feedline)

    @contextmanager
    def fresh_tool[Tool: ComparedTool](self, tool_class: type[Tool], bucket: Bucket) -> Iterator[Tool]:
        """Yields a tool with an empty cache, and cleans up after it."""
        with closing(tool_class(bucket, self.scratch / "tool")) as tool:
            yield tool


def sync_and_pause() -> None:
    """Gives each measurement the same starting conditions.

    A virtual machine fills memory that was freed a moment ago several times faster than other memory.
    """
    os.sync()
    time.sleep(5)
