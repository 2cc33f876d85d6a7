"""The S3 endpoint, with real clients."""

import hashlib
import io
import os
import subprocess
import sys
import urllib.request
from datetime import timedelta

import pytest
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from harness.programs import installed_program
from support import MIB, client_of, kill_worker, objects_in, random_bytes


def s3_error_code(call, **arguments):
    with pytest.raises(ClientError) as raised:
        call(**arguments)
    return raised.value.response["Error"]["Code"]


def read(s3, key, **options):
    return s3.get_object(Bucket="work", Key=key, **options)["Body"].read()


def keys_in(s3, operation="list_objects_v2", **options):
    pages = s3.get_paginator(operation).paginate(**{"Bucket": "work"} | options)
    return [
        sorted(
            item.get("Key") or item["Prefix"]
            for item in page.get("Contents", []) + page.get("CommonPrefixes", [])
        )
        for page in pages
    ]


def test_listings_match_those_of_the_source(minio, unique_name, endpoint_daemon):
    keys = ["a b+c", "a&<b>", "a-1", "a/1", "a/b/", "a/c/2", "a0", "caf\u00e9/%41", "z\ttab"]
    minio.fill(unique_name, dict.fromkeys(keys, b""))
    s3 = client_of(endpoint_daemon)
    assert [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]] == ["work"]
    for operation in ("list_objects", "list_objects_v2"):
        for options in [
            {},
            {"Delimiter": "/"},
            {"Prefix": "a/", "Delimiter": "/"},
            {"Prefix": "a"},
            {"Prefix": "none/"},
        ]:
            ours = keys_in(s3, operation, PaginationConfig={"PageSize": 2}, **options)
            assert [key for page in ours for key in page] == keys_in(minio.s3, Bucket=unique_name, **options)[
                0
            ]
            assert all(len(page) <= 2 for page in ours)
    assert keys_in(s3, StartAfter="a/b/") == [keys[5:]]
    assert all(read(s3, key) == b"" for key in keys)


def test_range_requests_and_conditional_gets_behave_as_in_s3(minio, unique_name, endpoint_daemon):
    data = random_bytes(5 * MIB)
    minio.fill(unique_name, {"file": data})
    s3 = client_of(endpoint_daemon)
    head = s3.head_object(Bucket="work", Key="file")
    etag, time = head["ETag"], head["LastModified"]
    assert (head["ContentLength"], etag) == (len(data), f'"{hashlib.md5(data).hexdigest()}"')
    # The second round finds the object cached, and the third finds it already verified.
    for _ in range(3):
        for text, part in [
            ("0-0", data[:1]),
            ("1000-3000000", data[1000:3000001]),
            ("-7", data[-7:]),
            ("5-", data[5:]),
            ("9-99999999", data[9:]),
            ("9-1", data),
        ]:
            assert read(s3, "file", Range=f"bytes={text}") == part
    assert read(s3, "file", IfMatch=etag, IfUnmodifiedSince=time - timedelta(days=1)) == data
    for options, code in [
        ({"Range": f"bytes={len(data)}-"}, "InvalidRange"),
        ({"IfMatch": '"other"'}, "PreconditionFailed"),
        ({"IfUnmodifiedSince": time - timedelta(seconds=1)}, "PreconditionFailed"),
        ({"IfNoneMatch": etag}, "304"),
        ({"IfModifiedSince": time}, "304"),
        ({"Key": "missing"}, "NoSuchKey"),
        ({"Bucket": "missing"}, "NoSuchBucket"),
        ({"VersionId": "1"}, "NotImplemented"),
    ]:
        assert s3_error_code(s3.get_object, **{"Bucket": "work", "Key": "file"} | options) == code


def test_an_object_that_changed_since_it_was_listed_is_served_in_its_new_version(
    minio, unique_name, endpoint_daemon
):
    minio.fill(unique_name, {"file": b"old"})
    s3 = client_of(endpoint_daemon)
    assert keys_in(s3) == [["file"]]
    minio.fill(unique_name, {"file": b"newer"})
    assert read(s3, "file") == b"newer"


def test_puts_copies_and_deletions_reach_any_source_and_stay_cached(any_source, start_daemon):
    s3, large = client_of(any_source), random_bytes(40 * MIB)
    s3.put_object(Bucket="work", Key="a/b/small", Body=b"first")
    etag = s3.put_object(Bucket="work", Key="a/b/small", Body=b"second", ChecksumAlgorithm="SHA256")["ETag"]
    assert (
        s3_error_code(s3.put_object, Bucket="work", Key="a/b/small", Body=b"x", IfNoneMatch="*")
        == "PreconditionFailed"
    )
    s3.put_object(Bucket="work", Key="a/b/small", Body=b"third", IfMatch=etag)
    assert (
        s3_error_code(s3.put_object, Bucket="work", Key="a/b/small", Body=b"x", IfMatch=etag)
        == "PreconditionFailed"
    )
    s3.put_object(Bucket="work", Key="empty/")
    s3.upload_fileobj(io.BytesIO(large), "work", "a/large")
    s3.copy_object(Bucket="work", Key="c/copy", CopySource="work/a/large")
    s3.copy(
        {"Bucket": "work", "Key": "a/large"},
        "work",
        "c/in parts",
        Config=TransferConfig(multipart_threshold=MIB),
    )
    assert keys_in(s3) == [["a/b/small", "a/large", "c/copy", "c/in parts", "empty/"]]
    expected = {"a/b/small": b"third", "a/large": large, "c/copy": large, "c/in parts": large}
    assert all(read(s3, key) == data for key, data in expected.items())
    assert any_source.status()["cache"]["fetched_bytes"] == 0
    any_source.run("evict", "feedline://work")
    assert all(read(s3, key) == data for key, data in expected.items())

    s3.delete_object(Bucket="work", Key="empty/")
    gone = s3.delete_objects(
        Bucket="work", Delete={"Objects": [{"Key": key} for key in ("a/b/small", "a/large", "never")]}
    )
    assert len(gone["Deleted"]) == 3
    assert keys_in(s3, Delimiter="/") == [["c/"]]


def test_parts_come_in_any_order_and_outlive_the_worker(minio, unique_name, endpoint_daemon):
    s3, target_args = (
        client_of(endpoint_daemon, retries={"total_max_attempts": 3}),
        {"Bucket": "work", "Key": "file"},
    )
    target_args["UploadId"] = s3.create_multipart_upload(**target_args)["UploadId"]
    bodies = [(7, b"end"), (2, b"replaced"), (2, b"start "), (5, b"unused")]
    tags = {
        number: s3.upload_part(**target_args, PartNumber=number, Body=body)["ETag"] for number, body in bodies
    }
    kill_worker(endpoint_daemon)
    assert [part["PartNumber"] for part in s3.list_parts(**target_args)["Parts"]] == [2, 5, 7]
    assert [upload["Key"] for upload in s3.list_multipart_uploads(Bucket="work")["Uploads"]] == ["file"]

    def finish(*parts):
        return s3.complete_multipart_upload(
            **target_args,
            MultipartUpload={"Parts": [{"PartNumber": number, "ETag": tags[tag]} for number, tag in parts]},
        )

    assert s3_error_code(lambda: finish((7, 7), (2, 2))) == "InvalidPartOrder"
    assert s3_error_code(lambda: finish((2, 5))) == "InvalidPart"
    assert s3_error_code(s3.list_parts, **target_args | {"Key": "other"}) == "NoSuchUpload"
    assert objects_in(minio, unique_name) == {}
    finish((2, 2), (7, 7))
    assert objects_in(minio, unique_name) == {"file": b"start end"}
    assert s3_error_code(s3.abort_multipart_upload, **target_args) == "NoSuchUpload"
    assert os.listdir(endpoint_daemon.home / "cache/parts") == []


def test_mounts_and_the_endpoint_see_each_others_writes_at_once(
    unique_name, endpoint_daemon, folder, tmp_path
):
    s3 = client_of(endpoint_daemon)
    endpoint_daemon.run("mount", "feedline://work", folder, "--read-write", "--ttl", "never")
    endpoint_daemon.run("mount", "feedline://", tmp_path / "tree", "--ttl", "never")
    for mount in (folder, tmp_path / "tree/work"):
        assert not (mount / "stage").exists()
    for data in (b"first", b"second"):
        s3.put_object(Bucket="work", Key="stage/one", Body=data)
        assert (folder / "stage/one").read_bytes() == (tmp_path / "tree/work/stage/one").read_bytes() == data
    for data in (b"third", b"fourth"):
        (folder / "stage/two").write_bytes(data)
        assert read(s3, "stage/two") == data
    s3.delete_object(Bucket="work", Key="stage/one")
    assert os.listdir(folder / "stage") == ["two"]
    assert not (tmp_path / "tree/work/stage/one").exists()


def test_a_presigned_url_needs_no_credentials(endpoint_daemon):
    s3, opener = client_of(endpoint_daemon), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    target_args = {"Bucket": "work", "Key": "a b+c"}
    opener.open(
        urllib.request.Request(s3.generate_presigned_url("put_object", target_args), b"bytes", method="PUT")
    ).close()
    with opener.open(s3.generate_presigned_url("get_object", target_args)) as response:
        assert response.read() == b"bytes"


CLIENTS = """if True:
    import sys, boto3, duckdb, pyarrow, pyarrow.parquet
    table = pyarrow.table({"number": range(100_000), "group": [1, 2] * 50_000})
    pyarrow.parquet.write_to_dataset(table, "s3://work/table", partition_cols=["group"])
    assert pyarrow.parquet.read_table("s3://work/table").num_rows == 100_000
    # The extension is conda-forge's.
    settings = {"autoinstall_known_extensions": False, "allow_unsigned_extensions": True}
    database = duckdb.connect(config=settings | {"extension_directory": f"{sys.prefix}/duckdb/extensions"})
    total = "select sum(number)::bigint from 's3://work/table/*/*.parquet'"
    database.sql(f"copy ({total}) to 's3://work/sum.csv' (header false)")
    print(boto3.client("s3").get_object(Bucket="work", Key="sum.csv")["Body"].read().decode())
"""


def test_the_variables_are_all_that_pyarrow_duckdb_boto3_and_s5cmd_need(endpoint_daemon, tmp_path):
    (tmp_path / "large").write_bytes(random_bytes(20 * MIB))
    script = f"""set -e; eval "$({endpoint_daemon.program[0]} env)"
        {sys.executable} -c "$0"
        PATH={installed_program("servers", "")}:$PATH
        s5cmd --log error cp --part-size 5 large s3://work/in/
        s5cmd --log error mv s3://work/in/large s3://work/out/large
        s5cmd --log error rm 's3://work/table/*'
        s5cmd --log error cp --part-size 5 's3://work/*' copied/
        cmp large copied/out/large; find copied -type f | sort"""
    output = subprocess.check_output(
        ["bash", "-c", script, CLIENTS],
        env=endpoint_daemon.environment | {"HOME": str(tmp_path)},
        cwd=tmp_path,
        text=True,
    )
    assert output.split() == [str(sum(range(100_000))), "copied/out/large", "copied/sum.csv"]


def test_uploads_with_trailing_checksums_work_over_tls(certificate, bucket, objects, start_daemon, tmp_path):
    daemon = start_daemon(
        bucket, tls_cert=str(certificate[0]), tls_key=str(certificate[1]), tls_ca=str(certificate[0])
    )
    daemon.run("source", "add", "work", f"file://{objects}", "--read-write")
    s3, data = client_of(daemon), random_bytes(3 * MIB)
    assert s3.meta.endpoint_url.startswith("https://")
    for algorithm in ("CRC32", "SHA1"):
        s3.put_object(Bucket="work", Key=algorithm, Body=data, ChecksumAlgorithm=algorithm)
        assert read(s3, algorithm) == read(s3, algorithm) == (objects / algorithm).read_bytes() == data
