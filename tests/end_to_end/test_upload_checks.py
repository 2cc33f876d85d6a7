"""Each upload carries its cloud's own checksum, so bytes that are damaged in transit are never stored."""

import base64
import json
from collections import Counter

import pytest

from proxy import proxy_in_front_of, s3_error
from support import MIB, errno_of, objects_in, random_bytes

FILES = {
    "first": random_bytes(5000, 1),
    "second": random_bytes(2 * MIB, 2),
    "large": random_bytes(17 * MIB, 3),
}


def write_all(folder):
    for key, data in FILES.items():
        (folder / key).write_bytes(data)


def flip_bit(request, position):
    body = request.body
    request.body = body[:position] + bytes([body[position] ^ 1]) + body[position + 1 :]


def checksums_sent(proxy, key):
    """How many of the PUTs to this key carried each kind of checksum."""
    puts = [request for request in proxy.requests if request.method == "PUT" and f"/{key}" in request.url]
    kinds = ("content-md5", "x-amz-checksum-crc32c", "x-amz-trailer")
    return Counter(kind for request in puts for kind in kinds if kind in request.headers)


@pytest.mark.parametrize("kind", ["minio", "seaweedfs", "gcs", "azurite"])
@pytest.mark.slow
def test_a_body_that_is_damaged_in_transit_is_refused_and_sent_again(
    request, kind, unique_name, start_daemon, folder
):
    server = request.getfixturevalue(kind)
    server.fill(unique_name, {})
    statuses = {}

    def damage_first_attempt(sent):
        if len(sent.body) < 5000 or sent.url in statuses:
            return proxy.forward(sent)
        flip_bit(sent, len(sent.body) // 2)
        response = proxy.forward(sent)
        statuses[sent.url] = response[0]
        return response

    with proxy_in_front_of(server) as proxy:
        proxy.intercept = damage_first_attempt
        start_daemon(proxy).run("mount", f"{server.scheme}://{unique_name}", folder, "--read-write")
        write_all(folder)
    assert server.objects(unique_name) == FILES
    assert list(statuses.values()) == [400] * 5
    if server.scheme == "s3":
        # MinIO verifies CRCs, and SeaweedFS ignores them.
        of_put, of_part = (
            ("x-amz-checksum-crc32c", "x-amz-trailer") if kind == "minio" else ("content-md5",) * 2
        )
        assert checksums_sent(proxy, "second") == {of_put: 2}
        assert checksums_sent(proxy, "large")[of_part] >= 6


def test_constant_damage_in_transit_is_an_error_and_leaves_the_old_object(
    minio, unique_name, start_daemon, folder
):
    minio.fill(unique_name, {"file": b"old"})

    def damage(sent):
        if sent.body:
            flip_bit(sent, 0)
        return proxy.forward(sent)

    with proxy_in_front_of(minio) as proxy:
        proxy.intercept = damage
        daemon = start_daemon(proxy, patience="1s")
        daemon.run("mount", f"s3://{unique_name}", folder, "--read-write")
        assert errno_of(lambda: (folder / "file").write_bytes(b"new")) == "EIO"
        assert "does not match its checksum" in daemon.log()
        assert minio.objects(unique_name) == {"file": b"old"}


def test_a_damaged_list_of_parts_is_sent_again(minio, unique_name, start_daemon, folder):
    minio.fill(unique_name, {})
    damaged = []

    def damage_first_list(sent):
        if b"<PartNumber>2" in sent.body and not damaged:
            flip_bit(sent, sent.body.index(b"</ETag>") - 10)
            damaged.append(sent)
        return proxy.forward(sent)

    with proxy_in_front_of(minio) as proxy:
        proxy.intercept = damage_first_list
        start_daemon(proxy).run("mount", f"s3://{unique_name}", folder, "--read-write")
        (folder / "large").write_bytes(FILES["large"])
    assert damaged
    assert minio.objects(unique_name) == {"large": FILES["large"]}


@pytest.mark.parametrize("refuses", ["any CRC", "a real part", "the list of parts"])
def test_a_bucket_that_refuses_crcs_gets_md5(refuses, bucket, start_daemon, folder):
    bucket.put("data/kept", b"")
    uploads_with_crcs = set()

    def refuse(sent):
        upload = sent.url.partition("uploadId=")[2]
        has_crc = "x-amz-checksum-crc32c" in sent.headers or "x-amz-trailer" in sent.headers
        if has_crc:
            uploads_with_crcs.add(upload)
        if refuses == "any CRC" and has_crc:
            return s3_error(501, "NotImplemented")
        if refuses == "a real part" and upload and has_crc and len(sent.body) > 1000:
            return s3_error(400, "InvalidArgument")
        if (
            refuses == "the list of parts"
            and sent.method == "POST"
            and upload
            and upload in uploads_with_crcs
        ):
            return s3_error(400, "InvalidPart")
        return proxy.forward(sent)

    with proxy_in_front_of(bucket) as proxy:
        proxy.intercept = refuse
        start_daemon(proxy).run("mount", "s3://data", folder, "--read-write")
        write_all(folder)
        proxy.requests.clear()
        (folder / "later").write_bytes(FILES["large"])
    assert checksums_sent(proxy, "later") == {"content-md5": 3}
    assert objects_in(bucket) == FILES | {"kept": b"", "later": FILES["large"]}


def test_a_bucket_with_object_lock_is_written_and_gets_no_other_version(
    minio, unique_name, start_daemon, folder
):
    minio.s3.create_bucket(Bucket=unique_name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    minio.s3.put_object_lock_configuration(
        Bucket=unique_name, ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    start_daemon(minio).run("mount", f"s3://{unique_name}", folder, "--read-write")
    write_all(folder)
    versions = minio.s3.list_object_versions(Bucket=unique_name)
    assert sorted(version["Key"] for version in versions["Versions"]) == sorted(FILES)
    assert "DeleteMarkers" not in versions


def test_google_is_told_the_crc_of_what_it_composes(gcs, unique_name, start_daemon, folder):
    """fake-gcs-server does not verify the CRC, so the test compares it with the server's own."""
    gcs.fill(unique_name, {})
    pairs = []

    def compare(sent):
        response = proxy.forward(sent)
        if "/compose" in sent.url:
            pairs.append(
                (json.loads(sent.body)["destination"].get("crc32c"), json.loads(response[2])["crc32c"])
            )
        return response

    with proxy_in_front_of(gcs) as proxy:
        proxy.intercept = compare
        start_daemon(proxy).run("mount", f"gs://{unique_name}", folder, "--read-write")
        (folder / "large").write_bytes(FILES["large"])
    [(named, computed)] = pairs
    assert named == computed


def crc64_of(data):
    crc = ones = (1 << 64) - 1
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x9A6C9329AC4BC9B5 if crc & 1 else 0)
    return base64.b64encode((crc ^ ones).to_bytes(8, "little")).decode()


def test_azure_is_told_the_crc_of_a_list_of_blocks(azurite, unique_name, start_daemon, folder):
    """Azurite does not verify the CRC, so the test does.

    One flipped bit in the list could name another block.
    """
    azurite.fill(unique_name, {})
    lists = []

    def record(sent):
        if "comp=blocklist" in sent.url:
            lists.append(sent)
        return proxy.forward(sent)

    with proxy_in_front_of(azurite) as proxy:
        proxy.intercept = record
        start_daemon(proxy).run("mount", f"az://{unique_name}", folder, "--read-write")
        (folder / "large").write_bytes(FILES["large"])
    [sent] = lists
    assert sent.headers.get("x-ms-content-crc64") == crc64_of(sent.body)
