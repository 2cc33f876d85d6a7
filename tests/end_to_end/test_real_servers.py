"""Unusual keys, encodings and access policies, on real servers."""

import gzip
import json
import os

import pytest

from harness.readers import walk
from support import MIB, error_line, random_bytes

ODD_NAMES = [
    *[
        "a b",
        " lead",
        "trail ",
        "a+b",
        "100%",
        "%41",
        "a?b",
        "a#b",
        "a&b",
        "a<b>",
        "a\\b",
        "a\"'b",
        "a=b;c",
        "*~",
    ],
    *[
        "tab\t",
        "bell\x07",
        "line\nbreak",
        "return\r",
        "caf\u00e9",
        "cafe\u0301",
        "Twin",
        "twin",
        "\U0001f600",
        "x" * 255,
    ],
]


def test_odd_keys_are_listed_and_read(minio, unique_name, start_daemon, folder):
    keys = [*ODD_NAMES, *(f"in/{odd}/{odd}" for odd in ODD_NAMES)]
    minio.fill(unique_name, {key: key.encode() for key in keys})
    start_daemon(minio).run("mount", f"s3://{unique_name}", folder)
    assert walk(folder) == sorted(keys)
    assert [(folder / key).read_bytes() for key in keys] == [key.encode() for key in keys]


def test_stored_bytes_are_read_as_they_are(minio, unique_name, start_daemon, folder):
    packed, large = gzip.compress(b"text" * 1000), random_bytes(3 * MIB)
    minio.fill(unique_name, {"packed": packed}, ContentEncoding="gzip")
    minio.fill(
        unique_name,
        {"encrypted": large, "small": b"secret"},
        ServerSideEncryption="aws:kms",
        SSEKMSKeyId="test-key",
    )
    minio.fill(unique_name, {"marker/": b"", "empty": b""})
    start_daemon(minio).run("mount", f"s3://{unique_name}", folder)
    assert [(folder / key).read_bytes() for key in ("packed", "small", "empty")] == [packed, b"secret", b""]
    assert (folder / "encrypted").read_bytes() == large
    assert os.listdir(folder / "marker") == []


@pytest.mark.slow
def test_keys_out_of_order_are_each_listed_once(seaweedfs, unique_name, start_daemon, folder):
    # SeaweedFS puts the folder "n" before "n-1" and "n.txt". S3 puts it after them.
    keys = [f"{number:04}{tail}" for number in range(520) for tail in ("/file", "-1/file", ".txt", "0")]
    seaweedfs.fill(unique_name, dict.fromkeys(keys, b"x"))
    start_daemon(seaweedfs).run("mount", f"s3://{unique_name}", folder)
    assert walk(folder) == sorted(keys)
    assert (folder / keys[-1]).read_bytes() == b"x"


def allow(*actions, bucket, **more):
    resources = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    statement = {"Effect": "Allow", "Action": actions, "Resource": resources} | more
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def assume(minio, policy):
    role = {"RoleArn": "arn:aws:iam::0:role/unused-by-minio", "RoleSessionName": "test"}
    keys = minio.client("sts").assume_role(**role, Policy=policy)["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
        "AWS_SESSION_TOKEN": keys["SessionToken"],
    }


def test_a_wrong_key_reads_nothing_that_a_right_key_cached(minio, unique_name, start_daemon, folder):
    minio.fill(unique_name, {"secret": b"bytes"})
    daemon = start_daemon(minio)
    daemon.run("mount", f"s3://{unique_name}", folder / "right")
    assert (folder / "right/secret").read_bytes() == b"bytes"

    wrong = daemon.try_run("mount", f"s3://{unique_name}", folder / "wrong", AWS_SECRET_ACCESS_KEY="guess")
    assert "does not accept these credentials" in error_line(wrong)
    none = daemon.try_run(
        "mount", f"s3://{unique_name}", folder / "wrong", AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY=""
    )
    assert "no credentials" in error_line(none)
    daemon.run(
        "mount",
        f"s3://{unique_name}",
        folder / "lister",
        **assume(minio, allow("s3:ListBucket", bucket=unique_name)),
    )
    with pytest.raises(PermissionError):
        (folder / "lister/secret").read_bytes()
    assert "local-secret" not in daemon.log() + daemon.run("status", "--json")


def test_a_key_that_may_not_list_mounts_one_object_from_the_cache(minio, unique_name, start_daemon, folder):
    minio.fill(unique_name, {"model": b"bytes"})
    daemon = start_daemon(minio)
    daemon.run("preload", f"s3://{unique_name}")
    reader = assume(minio, allow("s3:GetObject", bucket=unique_name))
    assert "s3:ListBucket" in error_line(daemon.try_run("mount", f"s3://{unique_name}", folder, **reader))
    daemon.run("mount", f"s3://{unique_name}/model", folder, **reader)
    assert (folder / "model").read_bytes() == b"bytes"
    assert daemon.status()["cache"]["fetched_bytes"] == len(b"bytes")


def test_a_public_bucket_needs_no_credentials(minio, unique_name, start_daemon, folder):
    minio.fill(unique_name, {"file": b"bytes"})
    minio.s3.put_bucket_policy(
        Bucket=unique_name, Policy=allow("s3:ListBucket", "s3:GetObject", bucket=unique_name, Principal="*")
    )
    start_daemon(minio).run(
        "mount", f"s3://{unique_name}", folder, AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY=""
    )
    assert (folder / "file").read_bytes() == b"bytes"
