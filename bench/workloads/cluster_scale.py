"""What clusters of 4, 16 and 48 real daemons cost each member, and what four members gain over one."""

import os
import shutil
import signal
import statistics
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.bucket import Bucket
from harness.cluster import Etcd, TrafficMeter, etcd_revision, member_settings, members_of, wait_for_members
from harness.cluster_ranks import run_epoch
from harness.daemon import Daemon
from harness.data import MIB
from harness.pattern import PatternObject, model_shards, samples
from results import check_equal, timed
from workloads.context import WorkloadContext
from workloads.images import FOLDERS, PER_FOLDER

SIZES = (4, 16, 48)
ZONES = 3

# Each member's link is so slow that two cores keep up with 48 of them.
LINK = "1MB"

# The dataset grows with the cluster, so that each rank reads as much.
SAMPLES_PER_FOLDER_AND_MEMBER = 2
PRELOADED_OBJECTS = (10_000, 100_000)
NAMES_PER_FOLDER = 1000
LISTED_FOLDERS = 20
LISTING_TTL_SECONDS = 20
IDLE_SECONDS = 10
INTENTS_END_SECONDS = 5

PEER_BYTES = "An epoch: bytes between peers / dataset"
BUCKET_BYTES = "An epoch: bytes from the bucket / dataset"
SCRAPE_CALLS = "One scrape of every member: calls to peers"
RENEWAL = "A renewal: bytes of requests and responses, % of the listings"
STRAY_NOTICES = "Notices that reach members with no mount of the folder"

ONE_AGAINST_FOUR = "Scale model, a preload by members with 10 Gbit/s each (GB/s)"
BUSY = "Scale model, second epoch of three times a cache (% busy)"
FETCHED_AGAIN = "Scale model, second epoch of three times a cache (% fetched again)"
SLOWDOWN = 20
SAMPLES_PER_SECOND = 300
MONITOR_TOKEN = "the monitor token of this benchmark"

type Record = Callable[[str, float], None]


def _each[T](work: Callable[[Daemon], T], members: Sequence[Daemon]) -> list[T]:
    with ThreadPoolExecutor(len(members)) as pool:
        return list(pool.map(work, members))


def _folder_of(member: Daemon) -> Path:
    return member.home.with_name(f"mount-of-{member.home.name}")


def _start_with_low_priority(daemon: Daemon) -> None:
    """The bucket and etcd stand for other machines, so dozens of members must not starve them."""
    daemon.program[:0] = ["nice", "-n", "19"]
    daemon.run("source", "list")
    del daemon.program[:3]
    # Where the kernel schedules by sessions, the daemon's session has a priority of its own.
    with suppress(OSError):
        Path(f"/proc/{daemon.pids()[0]}/autogroup").write_text("19")


@contextmanager
def _cluster(
    context: WorkloadContext, bucket: Bucket, count: int, zones: int = 1, **settings: str
) -> Iterator[tuple[list[Daemon], Etcd]]:
    scratch = context.scratch / "cluster"
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, scratch)
        etcd = stack.enter_context(Etcd(scratch / "etcd", "peers"))
        members = []
        for number in range(count):
            own = {
                "cache_size": "1GiB",
                "zone": f"zone-{number % zones}",
                "monitor_token": MONITOR_TOKEN,
                "lease": "1m",
            }
            daemon = Daemon(
                scratch / str(number), bucket.environment, **own | member_settings(etcd) | settings
            )
            members.append(stack.enter_context(daemon))
            _start_with_low_priority(daemon)
        wait_for_members(members)
        yield members, etcd


@contextmanager
def _mounted(members: Sequence[Daemon], source: str, *flags: str) -> Iterator[list[Path]]:
    _each(lambda member: member.run("mount", source, _folder_of(member), *flags), members)
    yield list(map(_folder_of, members))
    _each(lambda member: member.run("unmount", _folder_of(member)), members)


def _cache_counts(members: Sequence[Daemon], name: str) -> list[int]:
    return [member.status()["cache"][name] for member in members]


def _epoch(members: list[Daemon], bucket: Bucket, files: list[PatternObject], record: Record) -> None:
    size = sum(file.size for file in files)
    with _mounted(members, f"s3://images/{len(members)}") as folders:
        bucket.counts()
        meter = TrafficMeter(members)
        run_epoch(folders, files, seed=1)
    sent = _cache_counts(members, "shared_bytes")
    record(PEER_BYTES, sum(sent) / size)
    record(BUCKET_BYTES, bucket.counts().bytes / size)
    record("An epoch: the most that one member sends / its rank's part", max(sent) / (size / len(members)))
    record(
        "An epoch: calls that a member makes for each sample",
        sum(one.made for one in meter.read()) / len(files),
    )


def _scrape(members: list[Daemon], record: Record) -> None:
    time.sleep(IDLE_SECONDS)  # The members tell each other that they have unmounted.
    meter = TrafficMeter(members)
    for member in members:
        url = f"http://{member.environment['FEEDLINE_LISTEN']}/-/metrics"
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {MONITOR_TOKEN}"})
        with urllib.request.urlopen(request) as response:
            check_equal(b"feedline_cluster_members" in response.read(), True, "Feedline")
    record(SCRAPE_CALLS, sum(one.made for one in meter.read()))

    def gossip_while_scraped(member: Daemon) -> tuple[float, float]:
        gossip, start = TrafficMeter([member]), time.monotonic()
        while time.monotonic() - start < IDLE_SECONDS:
            member.status()
            time.sleep(1)
        (traffic,) = gossip.read("health")
        return traffic.made / (time.monotonic() - start), traffic.sent_bytes / (time.monotonic() - start)

    calls, sent = zip(*_each(gossip_while_scraped, members), strict=True)
    record("Health, with a status each second: calls a member makes each second", statistics.mean(calls))
    record("Health: bytes that a member sends each second", statistics.mean(sent))
    ages = [other["age_seconds"] for member in members for other in members_of(member) if not other["self"]]
    record("Health: median age of another member's figures (s)", statistics.median(ages))


def _preload(members: list[Daemon], record: Record) -> None:
    for count in PRELOADED_OBJECTS:
        meter = TrafficMeter(members[:1])
        summary = members[0].run("preload", f"s3://many/{count}")
        check_equal(f"Cached {count} files" in summary.replace(",", ""), True, "Feedline")
        record(f"A preload of {count:,} objects: calls through the asking member", meter.read()[0].calls)


def _renew_listings(members: list[Daemon], record: Record) -> None:
    def open_folders(member: Daemon) -> None:
        for name in os.listdir(_folder_of(member)):
            with os.scandir(_folder_of(member) / name) as entries:
                next(entries)

    sent = []
    with _mounted(members, "s3://many/listed", "--ttl", f"{LISTING_TTL_SECONDS}s"):
        for pause in (0, LISTING_TTL_SECONDS + 1):
            meter = TrafficMeter(members)
            time.sleep(pause)
            _each(open_folders, members)
            sent.append(sum(one.sent_bytes for one in meter.read("listings")))
    record(RENEWAL, 100 * sent[1] / sent[0])


def _save(members: Sequence[Daemon], step: str) -> None:
    def save(member: Daemon) -> None:
        (_folder_of(member) / step / f"__{member.home.name}_0.distcp").write_bytes(bytes(MIB))

    _each(save, members)
    time.sleep(INTENTS_END_SECONDS)


def _checkpoint(members: list[Daemon], etcd: Etcd, record: Record) -> None:
    source = f"s3://work/{len(members)}-{time.time_ns()}"
    with _mounted(members, source, "--read-write") as folders:
        (folders[0] / "step-1").mkdir()
        time.sleep(INTENTS_END_SECONDS)
        meter, revision = TrafficMeter(members), etcd_revision(etcd)
        _save(members, "step-1")
        traffic = meter.read("notices", "recalls")
        record("A checkpoint from every member: revisions of etcd", etcd_revision(etcd) - revision)
        record("A checkpoint: calls that a member makes", statistics.mean(one.made for one in traffic))
        record("A checkpoint: the most calls of one member", max(one.calls for one in traffic))
        for folder in folders:
            check_equal(len(os.listdir(folder / "step-1")), len(members), "Feedline")
    writers, others = members[::2], members[1::2]
    with _mounted(writers, source, "--read-write"), _mounted(others, source + "-other", "--read-write"):
        meter = TrafficMeter(others)
        _save(writers, "step-1")
        record(STRAY_NOTICES, sum(one.served for one in meter.read("notices")))


def _lose_a_zone(members: list[Daemon], bucket: Bucket, files: list[PatternObject], record: Record) -> None:
    source, size = f"s3://images/{len(members)}", sum(file.size for file in files)
    with _mounted(members, source) as folders:
        run_epoch(folders, files, seed=1)
    crossed = sum(member.status()["cluster"]["other_zone_bytes"] for member in members)
    record(
        "An epoch in three zones: bytes between peers / dataset",
        sum(_cache_counts(members, "shared_bytes")) / size,
    )
    record("An epoch in three zones: bytes between zones / dataset", crossed / size)
    members[0].run("evict", source)
    members[0].run("preload", source, "--replicas", "2", "--pin")
    lost = members[ZONES - 1 :: ZONES]
    left = [member for member in members if member not in lost]
    pinned = sum(_cache_counts(left, "pinned_bytes"))
    for pid in [pid for member in lost for pid in member.pids()]:
        os.kill(pid, signal.SIGKILL)
    bucket.counts()
    with _mounted(left, source) as folders:
        run_epoch(folders, files, seed=2)
    record("A zone is lost, with two replicas: bytes from the bucket / dataset", bucket.counts().bytes / size)
    time.sleep(IDLE_SECONDS)
    record(
        "A zone is lost: replicas made meanwhile / dataset",
        (sum(_cache_counts(left, "pinned_bytes")) - pinned) / size,
    )


def cluster_scale(context: WorkloadContext) -> None:
    results = context.results
    with context.bucket() as bucket:
        for count in PRELOADED_OBJECTS:
            bucket.generate(f"many/{count}/", count, NAMES_PER_FOLDER)
        bucket.generate("many/listed/", LISTED_FOLDERS * NAMES_PER_FOLDER, NAMES_PER_FOLDER)
        bucket.put("work/README", b"Checkpoints")
        for size in SIZES:
            label = f"{size} members"
            files = samples(FOLDERS, context.scaled(SAMPLES_PER_FOLDER_AND_MEMBER) * size)
            bucket.add_pattern_objects(f"images/{size}", files)

            def record(measure: str, value: float, label: str = label) -> None:
                results.add(measure, label, value)

            for _ in range(context.runs):
                with _cluster(context, bucket, size, max_bandwidth=LINK) as (members, etcd):
                    _epoch(members, bucket, files, record)
                    _scrape(members, record)
                    _preload(members, record)
                    _renew_listings(members, record)
                    _checkpoint(members, etcd, record)
                with _cluster(context, bucket, size, ZONES, max_bandwidth=LINK) as (members, _):
                    _lose_a_zone(members, bucket, files, record)
            for measure, limit in (
                (PEER_BYTES, 1.2),
                (BUCKET_BYTES, 1.05),
                (SCRAPE_CALLS, 0),
                (RENEWAL, 1),
                (STRAY_NOTICES, 0),
            ):
                results.add_target(f"{measure}, {label}", results.median(measure, label), at_most=limit)


def _model_bucket(context: WorkloadContext) -> Bucket:
    return context.bucket(f"{20 * SLOWDOWN}ms", f"{80 // SLOWDOWN}MB")


def model_cluster_preload(context: WorkloadContext) -> None:
    shards = model_shards(8, context.scaled(953) * MIB)
    size, results = sum(shard.size for shard in shards), context.results
    with _model_bucket(context) as bucket:
        bucket.add_pattern_objects("models/large", shards)
        for count, label in [(1, "one member"), (4, "Feedline")] * context.runs:
            rate = f"{1250 / SLOWDOWN}MB"
            with _cluster(context, bucket, count, cache_size="16GiB", max_bandwidth=rate) as (members, _):
                bucket.counts()
                seconds, _ = timed(lambda: members[0].run("preload", "s3://models/large"))
                check_equal(sum(_cache_counts(members, "used_bytes")) >= size, True, "Feedline")
                results.add(ONE_AGAINST_FOUR, label, SLOWDOWN * size / 1e9 / seconds)
    results.add_target(
        "A preload by four members, against one",
        results.ratio_to(ONE_AGAINST_FOUR, "one member"),
        at_least=3.5,
    )


def model_cluster_epochs(context: WorkloadContext) -> None:
    files = samples(FOLDERS, context.scaled(PER_FOLDER))
    size, results = sum(file.size for file in files), context.results
    local = context.scratch / "local"
    for file in files:
        (local / file.name).parent.mkdir(parents=True, exist_ok=True)
        (local / file.name).write_bytes(file.piece(0, file.size))
    with _model_bucket(context) as bucket:
        bucket.add_pattern_objects("images/all", files)
        for _ in range(context.runs):
            on_disk = run_epoch([local] * 4, files, 2, SAMPLES_PER_SECOND)
            with _cluster(context, bucket, 4, cache_size=str(size // 3)) as (members, _):
                for seed in (1, 2):
                    # A new mount has nothing in the kernel's page cache.
                    with _mounted(members, "s3://images/all", "--ttl", "never") as folders:
                        bucket.counts()
                        seconds = run_epoch(folders, files, seed, SAMPLES_PER_SECOND)
                results.add(BUSY, "Feedline", 100 * on_disk / seconds)
                results.add(FETCHED_AGAIN, "Feedline", 100 * bucket.counts().bytes / size)
    results.add_target(BUSY, results.median(BUSY), at_least=95)
    results.add_target(FETCHED_AGAIN, results.median(FETCHED_AGAIN), at_most=2)
