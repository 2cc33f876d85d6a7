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
    """`tools` are those that the user has chosen. `size` is the share of its full size that the data has."""

    scratch: Path
    tools: list[type[ComparedTool]]
    runs: int
    size: float
    results: Results

    @property
    def buckets(self) -> Path:
        return self.scratch / "buckets"

    def bucket(self, delay: str = "20ms", rate: str = "80MB") -> Bucket:
        self.buckets.mkdir(exist_ok=True)
        return Bucket(self.buckets, delay, rate)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.size))

    def turns[Tool: ComparedTool](self, *kinds: type[Tool], others_once: bool = False) -> list[type[Tool]]:
        """The chosen tools of these kinds in the order in which they are measured, each once for every run.

        The baseline is a kind of Feedline. With `others_once`, only Feedline itself takes further turns.
        """
        chosen = [tool for tool in self.tools if issubclass(tool, kinds)]
        return chosen + [tool for tool in chosen if tool is Feedline or not others_once] * (self.runs - 1)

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
