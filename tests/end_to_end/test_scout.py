"""`feedline.torch.prefetch` with real loaders and libraries. `feedline run` uses the same scout."""

import contextlib
import itertools
import logging
import mmap
import multiprocessing
import os
import random
import socket
import subprocess
import time
import warnings
import zlib
from pathlib import Path

import numpy
import pandas
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

from feedline._prefetch.path_lists import PathLists
from feedline._prefetch.path_rules import Example, PathRules
from feedline._prefetch.read_model import Refusal
from feedline._prefetch.record_offsets import RecordOffsets
from feedline._prefetch.tracer import Access
from feedline.torch import prefetch
from harness import loader_data
from harness.data import write_samples
from harness.loader_datasets import DATASETS
from harness.programs import wait_until
from support import MIB, counts_once_idle, kill_worker, random_bytes

pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    # What the scout has read itself waits in the kernel's page cache, which the machine may drop at any time.
    # A real regression misses in all three runs.
    pytest.mark.flaky(reruns=2, only_rerun="^AssertionError: the job missed"),
]

FILES = 400

# The traceback of a failed test keeps its loader alive, and so its scout.
scouts_of_earlier_tests = set()


def checksum_of(path):
    with open(path, "rb") as file:
        return zlib.crc32(file.read())


class Samples(torch.utils.data.Dataset):
    def __init__(self, load, length=FILES, **attributes):
        vars(self).update(attributes, load=load, length=length)

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.load(index)


@pytest.fixture
def mount(start_bucket, start_daemon, use_environment, folder):
    """Mounts `objects` with a cache that holds next to nothing, so that no guess can help."""

    def start():
        bucket = start_bucket()
        daemon = start_daemon(bucket, cache_size="4MiB")
        daemon.run("mount", "s3://data", folder)
        use_environment(daemon.environment)
        daemon.bucket = bucket
        return daemon

    scouts_of_earlier_tests.update(scouts())
    return start


@pytest.fixture
def paths(objects, folder):
    return [folder / name for name in write_samples(objects, 4, FILES // 4, (30_000, 30_000))]


def scouts():
    found = []
    for pid in Path(f"/proc/{os.getpid()}/task/{os.getpid()}/children").read_text().split():
        with contextlib.suppress(FileNotFoundError):
            found += [pid] if Path(f"/proc/{pid}/comm").read_text() == "feedline-scout\n" else []
    return [pid for pid in found if pid not in scouts_of_earlier_tests]


def wait_until_scout_is_idle(daemon):
    """A busy machine can pause the scout for long, so this watches its processor time and not the clock."""

    def state():
        fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in scouts()]
        return [own[0] for own in fields], daemon.status()["cache"]["fetched_bytes"]

    states = []
    wait_until(
        lambda: states.append(state()) or states[-12:] == [(["S"], states[-1][1])] * 12,
        "the scout",
        interval=0.02,
    )


def take_without_misses(daemon, loader, count=40):
    """Takes one batch, lets the scout work, and takes `count` more, none of which may miss the cache."""
    batches = iter(loader)
    taken = [next(batches)]
    wait_until_scout_is_idle(daemon)
    before = daemon.status()["cache"]["miss_bytes"]
    taken += itertools.islice(batches, count)
    assert daemon.status()["cache"]["miss_bytes"] == before, "the job missed"
    return taken


def shuffled(dataset, **options):
    return DataLoader(dataset, shuffle=True, generator=torch.Generator().manual_seed(1), **options)


def said_by(loader):
    """Runs two epochs, slowly enough for each scout to reach its verdict, and returns the warnings."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(2):
            for _ in loader:
                time.sleep(0.03 if scouts() else 0)
    return [str(warning.message) for warning in said if "Feedline" in str(warning.message)]


@pytest.mark.parametrize(
    ("shape", "samples"),
    [("manifest", 200), ("audio", 150), ("tokens", 40), ("lmdb", 300), ("hdf5", 200), ("video", 80)],
)
def test_the_reads_of_each_shape_are_found_and_the_samples_are_unchanged(
    shape, samples, objects, mount, folder
):
    loader_data.WRITERS[shape](objects, samples)
    expected = list(itertools.islice(shuffled(DATASETS[shape](objects)), 41))
    daemon = mount()
    taken = take_without_misses(daemon, prefetch(shuffled(DATASETS[shape](folder))))
    assert all(map(torch.equal, itertools.chain(*taken), itertools.chain(*expected)))
    assert not scouts()


def test_a_table_that_datasets_maps_is_read_ahead(objects, mount, folder):
    import datasets

    datasets.Dataset.from_dict({"blob": [random_bytes(40_000, row) for row in range(1000)]}).save_to_disk(
        objects
    )
    daemon = mount()
    dataset = datasets.load_from_disk(folder)
    # Opening has touched each batch, and the kernel has read around those.
    subprocess.run(
        ["dd", f"if={next(folder.glob('*.arrow'))}", "iflag=nocache", "count=0", "status=none"], check=True
    )
    taken = take_without_misses(daemon, prefetch(shuffled(dataset)))
    assert taken == list(itertools.islice(shuffled(datasets.load_from_disk(objects)), 41))


def retrying_for_ever(paths):
    def load(index):
        while True:
            try:
                return checksum_of(paths[index])
            except:  # noqa: E722
                index = (index + 1) % len(paths)

    return Samples(load)


def through_a_link(paths):
    link = paths[0].parents[2] / "link"
    link.symlink_to("mnt")
    return Samples(
        lambda index: checksum_of(
            os.path.relpath(link / "class-000/.." / paths[index].relative_to(link.resolve()))
        )
    )


def with_a_random_partner(paths):
    return Samples(lambda index: (checksum_of(paths[index]), os.path.getsize(random.choice(paths))))


def by_another_program(paths):
    return Samples(lambda index: subprocess.check_output(["cksum", paths[index]]), files=paths)


STYLES = {
    "retrying for ever": retrying_for_ever,
    "through a link": through_a_link,
    "with a random partner": with_a_random_partner,
    "by another program": by_another_program,
    "two unrelated files": lambda paths: Samples(
        lambda index: [checksum_of(paths[at]) for at in (index, -1 - index)], 200
    ),
    "in wrappers": lambda paths: ConcatDataset(
        [
            Subset(Samples(lambda index: checksum_of(paths[index]), files=paths), range(start, FILES, 2))
            for start in (0, 1)
        ]
    ),
}


@pytest.mark.parametrize("style", STYLES)
def test_files_are_found_however_a_dataset_opens_them(style, paths, mount):
    daemon = mount()
    take_without_misses(daemon, prefetch(shuffled(STYLES[style](paths))))


def test_files_that_the_collator_opens_or_that_paths_names_are_fetched(paths, mount, folder, tmp_path):
    daemon = mount()
    loader = shuffled(paths[:100], collate_fn=lambda batch: list(map(checksum_of, batch)))
    take_without_misses(daemon, prefetch(loader))

    daemon.run("source", "add", "data", "s3://data")
    daemon.run("mount", "feedline://", tmp_path / "tree")
    for start, root in [(100, tmp_path / "tree/data"), (150, "feedline://data")]:
        before = daemon.status()["cache"]["fetched_bytes"]
        named = [f"{root}/{path.relative_to(folder)}" for path in paths[start : start + 50]]
        next(batches := iter(prefetch(DataLoader(range(50)), named)))
        wait_until(
            lambda before=before: daemon.status()["cache"]["fetched_bytes"] >= before + 49 * 30_000,
            "the fetches",
        )
        del batches
    assert not scouts()


LOADERS = {
    "no workers": lambda data: DataLoader(data, 16, shuffle=True),
    "persistent": lambda data: DataLoader(
        data, 16, shuffle=True, num_workers=2, multiprocessing_context="fork", persistent_workers=True
    ),
    "distributed": lambda data: DataLoader(data, 16, sampler=DistributedSampler(data, 2, 1)),
    "unbatched": lambda data: DataLoader(data, None, sampler=DistributedSampler(data, 4, 0)),
    "torchdata": lambda data: StatefulDataLoader(
        data, 16, shuffle=True, num_workers=1, multiprocessing_context="fork"
    ),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_batches_and_random_numbers_are_the_same_as_without_it(kind, paths, mount):
    def epochs_of(wrap):
        for seed in (torch.manual_seed, random.seed, numpy.random.seed):
            seed(1)
        loader = wrap(
            LOADERS[kind](
                Samples(lambda index: checksum_of(paths[index]) + random.random() + torch.rand(1).item())
            )
        )
        return [
            (torch.as_tensor(batch).tolist(), torch.rand(1).item(), numpy.random.rand())
            for _ in range(2)
            for batch in loader
        ]

    mount()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Feedline")
        assert epochs_of(lambda loader: prefetch(prefetch(loader))) == epochs_of(lambda loader: loader)


def test_a_resumed_loader_is_followed_from_where_it_resumes(paths, mount):
    daemon = mount()
    first = StatefulDataLoader(Samples(lambda index: index), shuffle=True)
    list(itertools.islice(first, 200))
    resumed = prefetch(StatefulDataLoader(Samples(lambda index: checksum_of(paths[index])), shuffle=True))
    resumed.load_state_dict(first.state_dict())
    take_without_misses(daemon, resumed)


def test_nothing_that_runs_ahead_reaches_the_job_or_the_world(paths, mount, tmp_path, capfd):
    daemon = mount()
    (effects := tmp_path / "effects").mkdir()
    for index in range(FILES):
        (effects / f"old-{index}").touch()
    (effects / "mapped").write_bytes(bytes(FILES))
    (effects / "numbers").write_bytes(bytes(range(256)) * 2)
    counter, tensor = multiprocessing.Value("i"), torch.zeros(FILES).share_memory_()
    receiver, sender = socket.socketpair(type=socket.SOCK_DGRAM)
    logger = logging.Logger("samples")
    logger.addHandler(logging.FileHandler(effects / "log"))
    with open(effects / "mapped", "r+b") as file, open(effects / "numbers", "rb", buffering=0) as numbers:
        mapped = mmap.mmap(file.fileno(), 0)

        def load(index):
            print(index, flush=True)
            os.write(2, b"%d\n" % index)
            logger.error(index)
            os.makedirs(effects / f"folder-{index}")
            (effects / f"new-{index}").write_text("text")
            (effects / f"old-{index}").unlink()
            with counter.get_lock():
                counter.value += 1
            tensor[index] = mapped[index] = 1
            for effect in (
                lambda: sender.send(b"x"),
                lambda: subprocess.run(["touch", effects / f"child-{index}"]),
            ):
                with contextlib.suppress(OSError):
                    effect()
            return numbers.read(1)[0], checksum_of(paths[index])

        taken = take_without_misses(daemon, prefetch(DataLoader(Samples(load))), 9)
    assert [int(number) for number, _ in taken] == list(range(10))
    assert counter.value == tensor.sum() == sum(mapped[:]) == 10
    assert [*capfd.readouterr(), (effects / "log").read_text()] == [
        "".join(f"{index}\n" for index in range(10))
    ] * 3
    counts = [len(list(effects.glob(f"{kind}-*"))) for kind in ("folder", "new", "child", "old")]
    assert counts == [10, 10, 10, FILES - 10]
    assert [receiver.recv(1, socket.MSG_DONTWAIT) for _ in range(10)] == [b"x"] * 10
    with pytest.raises(BlockingIOError):
        receiver.recv(1, socket.MSG_DONTWAIT)


def test_prefetching_goes_on_after_a_crash_of_the_daemon_or_of_the_scout(paths, mount):
    daemon = mount()
    # The scout's window is then larger than the cache, so the crash loses a part of it.
    samples = Samples(
        lambda index: [checksum_of(path) for path in paths[3 * index : 3 * index + 3]], FILES // 3
    )
    batches = iter(prefetch(shuffled(samples)))
    next(batches)
    wait_until_scout_is_idle(daemon)
    kill_worker(daemon)
    wait_until(
        lambda: daemon.status().get("cache", {}).get("fetched_bytes") and daemon.status()["restarts"],
        "new fetches",
    )
    take_without_misses(daemon, batches)
    (scout,) = scouts()
    os.kill(int(scout), 9)
    wait_until(lambda: next(batches) is not None and scouts() not in ([], [scout]), "another scout")
    take_without_misses(daemon, batches)


def test_where_it_cannot_help_it_says_why_once_and_the_job_runs(paths, objects, mount, folder):
    (objects / "large").write_bytes(random_bytes(40 * MIB))
    daemon = mount()
    job = os.getpid()

    def read_at_random(_index):
        with open(folder / "large", "rb") as file:
            return len(os.pread(file.fileno(), 10, random.randrange(39 * MIB)))

    class Unforeseeable:
        def __iter__(self):
            return (os.urandom(1)[0] for _ in range(100))

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(3))

    loaders = {
        "open no file": DataLoader(Samples(lambda index: index, 100)),
        "at random": DataLoader(Samples(read_at_random, 100)),
        "crashes": DataLoader(Samples(lambda index: index if os.getpid() == job else os.abort(), 100)),
        "can start no program": DataLoader(Samples(lambda _: subprocess.check_output(["true"]), 100)),
        "during the epoch": DataLoader(
            Samples(lambda index: checksum_of(paths[index])), sampler=Unforeseeable()
        ),
        "IterableDataset": DataLoader(Stream()),
    }
    for reason, loader in loaders.items():
        (said,) = said_by(prefetch(loader))
        assert reason in said
    assert counts_once_idle(daemon.bucket).bytes < 200 * MIB


def test_a_path_follows_from_a_list_or_from_the_file_before_it():
    def predicted(earlier, wanted, **lists):
        """Learns from all samples but the last."""
        known = PathLists(Samples(None, len(wanted), **lists))
        examples = [
            Example(index, earlier[index].encode(), [path.encode()]) for index, path in enumerate(wanted)
        ]
        rules = PathRules.learn(known, examples[:-1])
        return rules is not None and rules.paths_of(*examples[-1][:2]) == examples[-1].paths

    names, none = ["cat/0011", "cat/0012", "cat/0021", "dog/7000"], [""] * 4
    labels = [f"/m/labels/{name}.txt" for name in names]
    assert predicted([f"/m/images/{name}.jpg" for name in names], labels)
    assert predicted(
        [f"/m/images/{name}.{kind}" for name, kind in zip(names, ["png", "jpeg"] * 2, strict=True)], labels
    )
    assert predicted(
        [f"/m/{number}/f{number:03}.jpg" for number in (5, 71, 8, 99)],
        [f"/m/{number}/f{number + 2:03}.jpg" for number in (5, 71, 8, 99)],
    )
    assert predicted(none, labels, rows=[{"size": 1, "name": name} for name in names])
    assert predicted(none, labels, rows=[(0, Path(name)) for name in names])
    assert predicted(none, labels, rows=numpy.array(names))
    assert predicted(none, labels, rows=pandas.DataFrame({"name": names}, index=[3, 1, 0, 2]))
    assert predicted(none, labels, inner=Samples(None, 4, rows=names))
    assert not predicted(none, labels, rows=names[::-1])


@pytest.mark.parametrize("size", [100, 4098, 150_528])
def test_a_records_place_follows_from_its_neighbours_only_if_the_records_are_in_order(size):
    def share_predicted(place_of):
        offsets, predictions = RecordOffsets(), 0
        for index in random.Random(size).sample(range(40_000), 2000):
            file, row = divmod(place_of(index), 10_000)
            access = Access(b"%d" % file, 128 + row * size, size, 1 << 40, (1, 0), False, False)
            if predicted := offsets.refusal_of(index):
                (read,) = predicted.reads
                assert read.path == access.path
                assert read.offset <= access.offset < access.end <= predicted.end <= access.end + 5 * 4096
                predictions += 1
            else:
                offsets.learn(index, Refusal.of([access]))
        return predictions / 2000

    assert share_predicted(lambda index: index) > 0.9
    assert share_predicted(lambda index: index * 7919 % 40_000) == 0
