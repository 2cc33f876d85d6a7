"""Writes that are larger than the cache, or that find its disk full."""

import io
import os
import subprocess

import pytest
from boto3.s3.transfer import TransferConfig

from harness.programs import wait_until
from support import (
    MIB,
    client_of,
    disk_use,
    errno_of,
    kill_daemon,
    kill_worker,
    objects_in,
    random_bytes,
    require_root,
)

CACHE_MIB = 32
SIZE = 100 * MIB + 7


@pytest.fixture
def small_daemon(start_daemon, bucket):
    return start_daemon(bucket, cache_size=f"{CACHE_MIB}MiB")


@pytest.fixture(params=["minio", "gcs", "azurite", "file"])
def store(request, unique_name, tmp_path):
    """A server, and the address of an empty source."""
    server = request.getfixturevalue("minio" if request.param == "file" else request.param)
    server.fill(unique_name, {})
    (tmp_path / "store").mkdir()
    is_file = request.param == "file"
    yield server, f"file://{tmp_path}/store" if is_file else f"{server.scheme}://{unique_name}/work"
    stored = objects_in(server, unique_name) if request.param == "minio" else os.listdir(tmp_path / "store")
    assert not [key for key in stored if ".feedline-" in key]


def test_a_file_of_three_times_the_cache_streams_and_can_be_patched(store, start_daemon, folder, tmp_path):
    server, source = store
    daemon = start_daemon(server, cache_size=f"{CACHE_MIB}MiB")
    daemon.run("mount", source, folder, "--read-write")
    data = bytearray(random_bytes(SIZE))
    with (folder / "checkpoint").open("w+b", buffering=0) as file:
        file.write(data)
        assert disk_use(daemon.home) < (CACHE_MIB + 2) * MIB
        assert os.listdir(folder) == ["checkpoint"]
        for offset in (0, 50 * MIB + 1):
            os.pwrite(file.fileno(), b"header", offset)
            data[offset : offset + 6] = b"header"
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), MIB, 50 * MIB) == data[50 * MIB : 51 * MIB]
    daemon.run("sync")
    start_daemon(server).run("mount", source, tmp_path / "other")
    assert (tmp_path / "other/checkpoint").read_bytes() == data


def test_spilled_bytes_are_sent_once_and_no_reader_sees_them(
    bucket, small_daemon, start_daemon, folder, tmp_path
):
    small_daemon.run("mount", "s3://data", folder, "--write-back")
    (folder / "small").write_text("small")
    small_daemon.run("sync")
    reader = start_daemon(bucket)
    reader.run("source", "add", "data", "s3://data")
    data = random_bytes(SIZE)
    with (folder / "checkpoint").open("wb") as file:
        file.write(data)
        assert [listed["Key"] for listed in client_of(reader).list_objects_v2(Bucket="data")["Contents"]] == [
            "small"
        ]
        reader.run("mount", "s3://data", tmp_path / "other", "--preload")
        assert os.listdir(tmp_path / "other") == ["small"]
        assert reader.cached_bytes() < MIB
    small_daemon.run("sync")
    counts = bucket.counts()
    assert (counts.received < 1.1 * SIZE, counts.bytes < 6 * MIB, counts.open_uploads) == (True, True, 0), (
        counts
    )
    assert objects_in(bucket) == {"checkpoint": data, "small": b"small"}


@pytest.mark.parametrize("kill", [kill_worker, kill_daemon])
@pytest.mark.parametrize("mode", ["--read-write", "--write-back"])
@pytest.mark.slow
def test_a_kill_loses_nothing_of_a_streamed_file_that_was_acknowledged(
    bucket, small_daemon, folder, kill, mode
):
    small_daemon.run("mount", "s3://data", folder, mode)
    data = random_bytes(SIZE)
    file = os.open(folder / "checkpoint", os.O_WRONLY | os.O_CREAT, 0o644)
    for offset in range(0, SIZE, 20 * MIB):
        os.write(file, data[offset : offset + 20 * MIB])
        kill_worker(small_daemon)
    os.fsync(file)
    os.write(file, data[: 40 * MIB])
    kill(small_daemon)
    assert (errno_of(lambda: os.close(file)) is None) == (kill is kill_worker)
    small_daemon.run("sync")
    small_daemon.run("unmount", folder)
    assert objects_in(bucket) == {"checkpoint": data + (data[: 40 * MIB] if kill is kill_worker else b"")}
    assert bucket.counts().open_uploads == 0


@pytest.mark.slow
def test_the_endpoint_takes_an_object_of_three_times_the_cache(store, start_daemon):
    server, source = store
    daemon = start_daemon(server, cache_size=f"{CACHE_MIB}MiB")
    daemon.run("source", "add", "work", source, "--read-write")
    data, s3 = random_bytes(SIZE), client_of(daemon)
    s3.put_object(Bucket="work", Key="0", Body=data)
    for part_mib in (8, 40):
        s3.upload_fileobj(
            io.BytesIO(data), "work", str(part_mib), Config=TransferConfig(multipart_chunksize=part_mib * MIB)
        )
    wait_until(lambda: not os.listdir(daemon.home / "cache/parts"), "the spilled objects' deletion")
    for key in ("0", "8", "40"):
        assert s3.get_object(Bucket="work", Key=key)["Body"].read() == data


def test_spilled_parts_of_the_endpoint_outlive_a_kill_and_go_with_an_abort(bucket, small_daemon):
    small_daemon.run("source", "add", "work", "s3://data", "--read-write")
    s3, parts = client_of(small_daemon), [random_bytes(20 * MIB, seed) for seed in range(2)]
    uploads = [{"Bucket": "work", "Key": key} for key in ("finished", "aborted")]
    for upload in uploads:
        upload["UploadId"] = s3.create_multipart_upload(**upload)["UploadId"]
        listed = [
            {"PartNumber": number, "ETag": s3.upload_part(**upload, PartNumber=number, Body=part)["ETag"]}
            for number, part in enumerate(parts, 1)
        ]
    kill_daemon(small_daemon)
    s3 = client_of(small_daemon)
    s3.complete_multipart_upload(**uploads[0], MultipartUpload={"Parts": listed})
    s3.abort_multipart_upload(**uploads[1])
    assert objects_in(bucket) == {"finished": b"".join(parts)}


@pytest.fixture
def small_disk(tmp_path):
    require_root()
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as file:
        while errno_of(lambda: file.write(bytes(64 * 1024))) is None:
            pass


@pytest.mark.parametrize("cached", ["small files", "a large file"])
def test_a_write_succeeds_on_a_disk_that_was_full_or_is_full_of_cached_bytes(
    objects, start_bucket, start_daemon, small_disk, folder, cached
):
    sizes = [100_000] * 300 if cached == "small files" else [30 * MIB]
    for number, size in enumerate(sizes):
        (objects / f"{number}.in").write_bytes(random_bytes(size, number))
    bucket = start_bucket()
    daemon = start_daemon(bucket, cache_dir=str(small_disk / "cache"), cache_size="64MiB")
    daemon.run("mount", "s3://data", folder, "--write-back")
    data = random_bytes(8 * MIB)

    fill(small_disk)
    assert errno_of(lambda: (folder / "refused").write_bytes(data)) == "ENOSPC"
    (small_disk / "filler").unlink()
    (folder / "after space was freed").write_bytes(data)

    daemon.run("sync")
    for number in range(len(sizes)):
        (folder / f"{number}.in").read_bytes()
    fill(small_disk)
    (folder / "new").mkdir()
    for number in range(100):
        (folder / f"new/{number}").write_bytes(data[:50_000])
    (folder / "larger than the disk").write_bytes(data * 8)
    daemon.run("sync")
    assert bucket.get("data/after space was freed") == data
    assert bucket.get("data/larger than the disk") == data * 8
    assert bucket.get("data/new/99") == data[:50_000]
    daemon.run("stop")
