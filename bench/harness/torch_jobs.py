"""PyTorch jobs. Each runs in a new process, and prints its time and its checksums.

The time includes mounting and listing, and leaves out the imports.
"""

import functools
import itertools
import json
import os
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.utils.data import DataLoader

import feedline
import feedline.torch
from harness.readers import PAGE, PROCESSES, walk
from harness.s3 import s3_client

BATCH = 32

# The settings that the manual of Run:ai's streamer advises for S3.
STREAMER_SETTINGS = {"RUNAI_STREAMER_CONCURRENCY": "32", "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0"}


class Samples:
    def __init__(self, names: list[str], read: Callable[[str], bytes]) -> None:
        self.names = names
        self.read = read

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> tuple[str, int]:
        return self.names[index], zlib.crc32(self.read(self.names[index]))


def files_of(location: str) -> tuple[list[str], Callable[[str], bytes]]:
    """The sorted names beneath a folder or an s3:// prefix, and how to read one."""
    client = functools.cache(lambda _process: s3_client(os.environ))
    bucket, _, prefix = f"{location}/".removeprefix("s3://").partition("/")

    def get(name: str) -> bytes:
        return bytes(client(os.getpid()).get_object(Bucket=bucket, Key=prefix + name)["Body"].read())

    def read(name: str) -> bytes:
        with open(f"{location}/{name}", "rb") as file:
            return file.read()

    if not location.startswith("s3://"):
        return walk(Path(location)), read
    pages = client(os.getpid()).get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return [item["Key"].removeprefix(prefix) for page in pages for item in page["Contents"]], get


def epoch(folder: str, method: str, count: str) -> tuple[float, dict[str, int]]:
    source = "s3://data/images"
    start = time.perf_counter()
    samples = Samples(*files_of(source if method == "direct" else str(feedline.mount(source, folder).path)))
    listed = time.perf_counter()
    loader = DataLoader(
        samples, BATCH, shuffle=True, num_workers=PROCESSES, collate_fn=dict, multiprocessing_context="fork"
    )
    if method == "prefetch":
        feedline.torch.prefetch(loader, lambda index: f"{folder}/{samples.names[index]}")
    found = {
        name: value
        for batch in itertools.islice(loader, -(-int(count) // BATCH))
        for name, value in batch.items()
    }
    # A partial epoch is charged only its share of the time for listing.
    return time.perf_counter() - listed + (listed - start) * len(found) / len(samples), found


def model(folder: str, method: str, *shards: str) -> tuple[float, dict[str, int]]:
    """Loads a model.

    Both loaders return views of their own memory, so each tensor is copied, as a model does.
    """
    os.environ.update(STREAMER_SETTINGS)
    from runai_model_streamer import SafetensorsStreamer

    def streamed() -> Iterator[tuple[str, Any]]:
        with SafetensorsStreamer() as streamer:
            streamer.stream_files([f"s3://data/weights/{shard}" for shard in shards])
            yield from streamer.get_tensors()

    def loaded() -> Iterator[tuple[str, Any]]:
        if method == "mount":
            feedline.mount("s3://data/weights", folder)
        for shard in shards:
            yield from safetensors.torch.load_file(os.path.join(folder, shard)).items()

    start = time.perf_counter()
    tensors = [(name, tensor.clone()) for name, tensor in (streamed() if method == "streamer" else loaded())]
    seconds = time.perf_counter() - start
    checksums = dict.fromkeys((name for name, _ in tensors), 0)
    for name, tensor in tensors:
        checksums[name] ^= zlib.crc32(tensor[::PAGE].contiguous().numpy())
    return seconds, checksums


if __name__ == "__main__":
    torch.manual_seed(1)
    warnings.filterwarnings("ignore", "This DataLoader will create")
    folder, job, *arguments = sys.argv[1:]
    print(json.dumps(epoch(folder, *arguments) if job == "epoch" else model(folder, *arguments)))
