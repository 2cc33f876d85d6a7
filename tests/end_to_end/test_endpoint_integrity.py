"""The S3 endpoint neither mixes two versions of an object, nor stores bytes that the client didn't send."""

import http.client
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness.programs import wait_until
from support import MIB, client_of, kill_worker, map_existing, objects_in, random_bytes
from test_endpoint import keys_in, read, s3_error_code


class UnseekableStream:
    """A stream that can't seek, and calls `on_first_bytes` when the first bytes arrive."""

    def __init__(self, on_first_bytes):
        self.on_first_bytes, self.pieces = on_first_bytes, []

    def write(self, piece):
        if not self.pieces:
            self.on_first_bytes()
        self.pieces.append(piece)


@pytest.mark.parametrize("is_cached", [True, False])
def test_boto3_downloads_one_version_of_an_object_that_is_replaced(
    minio, unique_name, endpoint_daemon, is_cached
):
    """boto3 reads an object under 8 MiB with no condition, and retries if the response is truncated."""
    old, new = random_bytes(8 * MIB - 1), random_bytes(8 * MIB - 1, seed=1)
    s3 = client_of(endpoint_daemon)
    minio.fill(unique_name, {"file": old})
    assert not is_cached or read(s3, "file") == old
    stream = UnseekableStream(lambda: s3.put_object(Bucket="work", Key="file", Body=new))
    # The socket's buffers of a new connection can't hold all of the object.
    client_of(endpoint_daemon).download_fileobj("work", "file", stream)
    received = b"".join(stream.pieces)
    assert (received[:MIB] == old[:MIB], received[-MIB:] == new[-MIB:], received == old) == (
        True,
        False,
        True,
    )
    assert read(s3, "file") == new


def test_a_get_finishes_with_bytes_that_were_cached_after_it_began(minio, unique_name, endpoint_daemon):
    old, new = random_bytes(16 * MIB), random_bytes(2 * MIB, seed=1)
    s3 = client_of(endpoint_daemon)
    minio.fill(unique_name, {"file": old})
    body = s3.get_object(Bucket="work", Key="file")["Body"]
    endpoint_daemon.run("preload", "feedline://work")
    minio.fill(unique_name, {"file": new})
    endpoint_daemon.run("refresh", "feedline://work")
    assert read(s3, "file") == new
    assert body.read() == old


def test_a_copy_takes_the_version_that_the_source_has(minio, unique_name, endpoint_daemon, tmp_path):
    (tmp_path / "store").mkdir()
    endpoint_daemon.run("source", "add", "disk", f"file://{tmp_path}/store", "--read-write")
    s3 = client_of(endpoint_daemon)
    minio.fill(unique_name, {"file": b"old"})
    assert read(s3, "file") == b"old"
    minio.fill(unique_name, {"file": b"new"})
    s3.copy_object(Bucket="disk", Key="copy", CopySource="work/file")
    assert (tmp_path / "store/copy").read_bytes() == b"new"


def test_an_upload_copies_no_parts_from_two_versions(endpoint_daemon):
    s3, target_args = (
        client_of(endpoint_daemon, retries={"total_max_attempts": 3}),
        {"Bucket": "work", "Key": "copy"},
    )
    target_args |= {
        "UploadId": s3.create_multipart_upload(**target_args)["UploadId"],
        "CopySource": "work/file",
    }
    s3.put_object(Bucket="work", Key="file", Body=b"old old")
    s3.upload_part_copy(**target_args, PartNumber=1, CopySourceRange="bytes=0-3")
    s3.put_object(Bucket="work", Key="file", Body=b"new new")
    for _ in range(2):
        assert (
            s3_error_code(s3.upload_part_copy, **target_args, PartNumber=2, CopySourceRange="bytes=4-6")
            == "PreconditionFailed"
        )
        kill_worker(endpoint_daemon)


def flip_a_bit(path):
    with open(path, "r+b") as file:
        file.seek(100_000)
        byte = file.read(1)[0]
        file.seek(100_000)
        file.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("restarts", [False, True])
def test_a_part_that_is_damaged_on_disk_has_to_be_sent_again(minio, unique_name, endpoint_daemon, restarts):
    s3, target_args = (
        client_of(endpoint_daemon, retries={"total_max_attempts": 3}),
        {"Bucket": "work", "Key": "file"},
    )
    target_args["UploadId"] = s3.create_multipart_upload(**target_args)["UploadId"]
    bodies = {1: random_bytes(MIB + 1), 2: random_bytes(MIB + 2, seed=1)}
    parts = [
        {"PartNumber": number, "ETag": s3.upload_part(**target_args, PartNumber=number, Body=body)["ETag"]}
        for number, body in bodies.items()
    ]
    (path,) = endpoint_daemon.home.glob("cache/parts/*/2.*")
    flip_a_bit(path)
    if restarts:
        kill_worker(endpoint_daemon)
    assert (
        s3_error_code(s3.complete_multipart_upload, **target_args, MultipartUpload={"Parts": parts})
        == "InvalidPart"
    )
    assert objects_in(minio, unique_name) == {}
    s3.upload_part(**target_args, PartNumber=2, Body=bodies[2])
    s3.complete_multipart_upload(**target_args, MultipartUpload={"Parts": parts})
    assert objects_in(minio, unique_name) == {"file": bodies[1] + bodies[2]}


def test_a_body_that_is_damaged_on_disk_is_not_stored(minio, unique_name, endpoint_daemon):
    variables, data = endpoint_daemon.client_environment(), random_bytes(MIB)
    descriptors = Path(f"/proc/{endpoint_daemon.status()['pid']}/fd")

    def spooled():
        files = map_existing(lambda path: (str(path.readlink()), path.stat().st_size), descriptors.iterdir())
        return [
            path
            for path, (target, size) in files.items()
            if target.startswith(f"{endpoint_daemon.home}/cache/#") and size > MIB // 2
        ]

    with closing(http.client.HTTPConnection(urlsplit(variables["AWS_ENDPOINT_URL"]).netloc)) as connection:
        headers = {"Authorization": f"Bearer {variables['FEEDLINE_CLIENT_TOKEN']}", "Content-Length": MIB}
        connection.request("PUT", "/work/file", data[:-1], headers)
        wait_until(spooled, "the body to reach the disk")
        flip_a_bit(spooled()[0])
        connection.send(data[-1:])
        response = connection.getresponse()
        assert (response.status, b"damaged" in response.read()) == (500, True)
    assert objects_in(minio, unique_name) == {}


def test_a_conditional_put_succeeds_although_its_first_response_was_lost(objects, start_bucket, start_daemon):
    (objects / "taken").write_bytes(b"commit")
    bucket = start_bucket()
    daemon = start_daemon(bucket)
    daemon.run("source", "add", "work", "s3://data", "--read-write")
    s3 = client_of(daemon)
    assert (
        s3_error_code(s3.put_object, Bucket="work", Key="taken", Body=b"commit", IfNoneMatch="*")
        == "PreconditionFailed"
    )
    bucket.faults(lost=0.5)
    for number in range(6):
        s3.put_object(Bucket="work", Key=f"log/{number}", Body=b"commit", IfNoneMatch="*")
        assert bucket.get(f"data/log/{number}") == b"commit"


def test_keys_that_a_mount_escapes_have_their_real_names(objects, start_bucket, start_daemon):
    (objects / "outside").write_bytes(b"secret")
    bucket = start_bucket()
    keys = sorted(["a", "a//1.jpg", "a/1.jpg", "a/../b", "feedline~name~", "l" * 300])
    for key in keys:
        bucket.put(f"data/in/{key}", key.encode())
    daemon = start_daemon(bucket)
    daemon.run("source", "add", "work", "s3://data/in", "--read-write")
    s3 = client_of(daemon)
    assert keys_in(s3) == [keys]
    assert all(read(s3, key) == key.encode() for key in keys)
    assert s3_error_code(s3.get_object, Bucket="work", Key="../outside") == "NoSuchKey"
    s3.copy_object(Bucket="work", Key="c//2.jpg", CopySource="work/a//1.jpg")
    s3.delete_objects(Bucket="work", Delete={"Objects": [{"Key": key} for key in keys if key != "a/1.jpg"]})
    assert objects_in(bucket) == {"outside": b"secret", "in/a/1.jpg": b"a/1.jpg", "in/c//2.jpg": b"a//1.jpg"}
