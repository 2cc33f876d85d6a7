"""`feedline prefetch`, and `feedline.torch.prefetch` with real loaders."""

import os
import random
import subprocess
import zlib

import numpy
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset
from torchvision.datasets import DatasetFolder

import feedline
from feedline._access_hints import HintSender
from harness.data import write_samples
from harness.programs import wait_until
from support import MIB, counts_once_idle, disk_use, error_line, tight_counts

SAMPLE_BYTES = 50_000


def checksum_of(path):
    with open(path, "rb") as file:
        return zlib.crc32(file.read())


@pytest.fixture
def dataset(objects, start_bucket, start_daemon, use_environment, folder):
    """2,000 samples in a mount whose cache and memory hold a small part of them."""
    write_samples(objects, 10, 200, (SAMPLE_BYTES, SAMPLE_BYTES))
    bucket = start_bucket()
    daemon = start_daemon(bucket, cache_size="10MiB", memory="128MiB")
    daemon.run("mount", "s3://data", folder)
    use_environment(daemon.environment)
    samples = DatasetFolder(folder, checksum_of, extensions=(".jpg",))
    return samples, daemon, bucket


@tight_counts
def test_the_daemon_stays_a_bounded_window_ahead_and_fetches_each_file_once(
    dataset, folder, objects, tmp_path
):
    samples, daemon, bucket = dataset
    order = random.Random(1).sample(
        [os.path.relpath(path, folder) for path, _ in samples.samples], len(samples)
    )
    (tmp_path / "order").write_text("\n".join([*order[:5], "missing/file", *order[5:]]))
    with subprocess.Popen(
        [*daemon.program, "prefetch", folder, "--from-list", tmp_path / "order"], env=daemon.environment
    ) as command:
        wait_until(lambda: daemon.status()["cache"]["fetched_bytes"], "the first fetch")
        prefetched_bytes = counts_once_idle(bucket).bytes
        assert 10 * MIB < prefetched_bytes < 30 * MIB
        for name in order[:100]:
            checksum_of(folder / name)
        assert daemon.status()["cache"]["miss_bytes"] == 0
        assert all(checksum_of(folder / name) == checksum_of(objects / name) for name in order[100:])
    assert command.returncode == 0
    assert prefetched_bytes + counts_once_idle(bucket).bytes <= 1.02 * len(order) * SAMPLE_BYTES
    assert disk_use(daemon.home / "cache") <= 10 * MIB


def test_a_list_past_the_limit_is_refused(dataset, folder, tmp_path):
    (tmp_path / "order").write_text("a\n" * 200_001)
    assert "limit" in error_line(dataset[1].try_run("prefetch", folder, "--from-list", tmp_path / "order"))


def epochs_of(loader):
    """The batches of two epochs, and a number drawn after each."""
    torch.manual_seed(1)
    seen = []
    for epoch in range(2):
        if isinstance(loader.sampler, DistributedSampler):
            loader.sampler.set_epoch(epoch)
        seen += [(torch.as_tensor(checksums).tolist(), torch.rand(1).item()) for checksums, _ in loader]
    return seen


LOADERS = {
    "no workers": lambda data: DataLoader(data, 16, shuffle=True),
    "forked": lambda data: DataLoader(data, 16, shuffle=True, num_workers=2, multiprocessing_context="fork"),
    "spawned and persistent": lambda data: DataLoader(
        data, 16, shuffle=True, num_workers=1, multiprocessing_context="spawn", persistent_workers=True
    ),
    "own generator": lambda data: DataLoader(
        data, 16, shuffle=True, generator=torch.Generator().manual_seed(2)
    ),
    "distributed": lambda data: DataLoader(data, 16, sampler=DistributedSampler(data, 2, 1)),
    "unbatched": lambda data: DataLoader(data, None, sampler=DistributedSampler(data, 2, 0)),
}


@pytest.mark.parametrize("kind", LOADERS)
@pytest.mark.slow
def test_the_order_is_unchanged_and_is_what_the_daemon_is_told(dataset, kind, monkeypatch):
    samples = dataset[0]
    data = ConcatDataset([Subset(samples, range(0, 2000, 10)), Subset(samples, range(5, 2000, 10))])
    plain = epochs_of(LOADERS[kind](data))

    hinted, send = [], HintSender.send
    monkeypatch.setattr(
        HintSender, "send", lambda self, paths: (hinted.append(list(paths)), send(self, hinted[-1]))
    )
    monkeypatch.setattr(feedline.torch, "SAMPLES_PER_HINT", 160)
    loader = LOADERS[kind](data)
    assert feedline.torch.prefetch(feedline.torch.prefetch(loader)) is loader
    prefetched = epochs_of(loader)
    assert prefetched == plain
    read = torch.cat([torch.tensor(batch).flatten() for batch, _ in plain]).tolist()
    assert [checksum_of(path) for paths in hinted for path in paths] == read


def test_a_loader_finds_its_samples_fetched_through_the_tree_and_through_fsspec(dataset, folder, tmp_path):
    samples, daemon, _ = dataset
    daemon.run("source", "add", "data", "s3://data")
    daemon.run("mount", "feedline://", tmp_path / "tree")
    (tmp_path / "link").symlink_to(tmp_path / "tree/data")
    names = [os.path.relpath(path, folder) for path, _ in samples.samples]
    for start, root in [(0, tmp_path / "link"), (50, "feedline://data")]:
        paths = [f"{root}/{name}" for name in names[start : start + 50]]
        next(iter(loader := feedline.torch.prefetch(DataLoader(range(50)), paths)))
        wait_until(
            lambda start=start: daemon.status()["cache"]["fetched_bytes"] == (start + 50) * SAMPLE_BYTES,
            "the fetches",
        )
    assert len(loader) == 50


class DatasetWithAttributes(torch.utils.data.Dataset):
    def __init__(self, length, **attributes):
        vars(self).update(attributes, length=length)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return index


def test_a_datasets_paths_are_found_under_any_attribute_name(tmp_path, monkeypatch):
    hinted, names = [], ["b", "a"]
    monkeypatch.setattr(HintSender, "send", lambda _, paths: hinted.append(list(paths)))
    paths = [tmp_path / name for name in names]
    for path in paths:
        path.touch()
    relative = DatasetWithAttributes(2, labels=["cat", "dog"], rows=numpy.array(names), root=tmp_path)
    for data in (
        DatasetWithAttributes(2, things=[(path, 0) for path in paths]),
        relative,
        DatasetWithAttributes(2, wrapped=relative),
    ):
        list(feedline.torch.prefetch(DataLoader(data)))
    assert hinted == [list(map(str, paths))] * 3


def test_a_dataset_that_cannot_be_prefetched_gives_an_error_or_a_warning(dataset, tmp_path):
    with pytest.raises(TypeError, match="paths="):
        feedline.torch.prefetch(DataLoader(range(3)))
    with pytest.warns(UserWarning, match="no mount"):
        assert (
            len(list(feedline.torch.prefetch(DataLoader(range(3)), lambda index: tmp_path / str(index)))) == 3
        )
