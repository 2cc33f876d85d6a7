"""One rank on each member of a cluster, which reads its own part of a shuffled dataset."""

import multiprocessing
import os
import random
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

from harness.pattern import PatternObject, pattern

WORKERS = 4
BATCH = 32

# As in PyTorch's DataLoader, each worker loads whole batches, and is two ahead.
BATCHES_AHEAD = 2 * WORKERS


def _load(folder: Path, batch: Sequence[PatternObject]) -> int:
    for sample in batch:
        sample.check(0, sample.size, (folder / sample.name).read_bytes())
    return len(batch)


def _train(folder: Path, part: Sequence[PatternObject], rate: float) -> float:
    batches = deque(batched(part, BATCH, strict=False))
    with ThreadPoolExecutor(WORKERS) as workers:
        ahead = deque(
            workers.submit(_load, folder, batches.popleft()) for _ in range(min(BATCHES_AHEAD, len(batches)))
        )
        ahead[0].result()
        start = time.perf_counter()
        while ahead:
            count = ahead.popleft().result()
            if batches:
                ahead.append(workers.submit(_load, folder, batches.popleft()))
            time.sleep(count / rate)
        return time.perf_counter() - start


def run_epoch(
    folders: Sequence[Path], samples: Sequence[PatternObject], seed: int, rate: float = float("inf")
) -> float:
    """Each rank takes `rate` samples a second. Returns the slowest rank's time from its first batch."""
    pattern()  # The ranks inherit it.
    order = random.Random(seed).sample(samples, len(samples))
    tasks = [(folder, order[rank :: len(folders)], rate) for rank, folder in enumerate(folders)]
    # The ranks must not starve the bucket, which stands for other machines.
    with multiprocessing.get_context("fork").Pool(len(folders), os.nice, [19]) as ranks:
        return max(ranks.starmap(_train, tasks, chunksize=1))
