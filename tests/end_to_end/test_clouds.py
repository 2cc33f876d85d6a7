"""gs:// against fake-gcs-server, and az:// against Azurite."""

import base64
import json
import os
import time
from datetime import UTC, datetime, timedelta

import pytest
from azure.storage.blob import generate_container_sas

from harness.data import write_samples
from harness.readers import walk
from harness.web import web_server
from servers import run_azurite
from support import MIB, counts_once_idle, errno_of, error_line, random_bytes, tight_counts


@pytest.fixture(params=["gcs", "azurite"])
def cloud(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("flag", ["--read-write", "--write-back"])
@pytest.mark.slow
def test_files_are_written_changed_and_moved_as_plain_objects(cloud, unique_name, flag, start_daemon, folder):
    large = bytearray(random_bytes(70 * MIB))
    cloud.fill(unique_name, {"work/old": b"old", "work/gone": b"gone"})
    daemon = start_daemon(cloud)
    daemon.run("mount", f"{cloud.scheme}://{unique_name}/work", folder, flag)
    (folder / "a b").mkdir()
    (folder / "a b/large").write_bytes(large)
    (folder / "a b/empty").touch()
    (folder / "link").symlink_to("old")
    daemon.run("sync")
    daemon.run("evict", folder)
    with (folder / "a b/large").open("r+b") as file:
        file.write(b"patched")
    large[:7] = b"patched"
    (folder / "a b").rename(folder / "moved")
    with (folder / "old").open("ab") as file:
        file.write(b" and new")
    (folder / "gone").unlink()
    daemon.run("sync")
    assert cloud.objects(unique_name) == {
        "work/old": b"old and new",
        "work/link.rclonelink": b"old",
        "work/moved/": b"",
        "work/moved/large": large,
        "work/moved/empty": b"",
    }


def test_a_conflict_keeps_both_versions(cloud, unique_name, start_daemon, folder):
    cloud.fill(unique_name, {"file": b"first"})
    start_daemon(cloud).run("mount", f"{cloud.scheme}://{unique_name}", folder, "--read-write")
    descriptor = os.open(folder / "file", os.O_WRONLY)
    os.write(descriptor, b"ours!")
    cloud.fill(unique_name, {"file": b"theirs"})
    assert errno_of(lambda: os.close(descriptor)) == "ESTALE"
    assert sorted(cloud.objects(unique_name).values()) == [b"ours!", b"theirs"]


@pytest.mark.slow
def test_a_file_with_more_parts_than_one_compose_request_takes_is_uploaded(
    gcs, unique_name, start_daemon, folder
):
    gcs.fill(unique_name, {})
    start_daemon(gcs).run("mount", f"gs://{unique_name}", folder, "--read-write")
    data = random_bytes(MIB + 1) * 260
    (folder / "large").write_bytes(data)
    found = gcs.objects(unique_name)
    gcs.delete(unique_name, "large")
    assert found == {"large": data}


def test_a_missing_bucket_is_reported(cloud, start_daemon, folder):
    assert "there is no such" in error_line(
        start_daemon(cloud).try_run("mount", f"{cloud.scheme}://missing", folder)
    )


@pytest.mark.parametrize("scheme", ["gs", "az"])
@tight_counts
def test_a_cold_epoch_among_faults_fetches_once_with_no_head_request_per_file(
    scheme, objects, start_bucket, start_daemon, folder
):
    names = write_samples(objects, 8, 100, (1000, 2000))
    bucket = start_bucket()
    bucket.faults(errors=0.05, short_pages=0.2, seed=1)
    start_daemon(bucket).run("mount", f"{scheme}://data", folder)
    assert walk(folder) == sorted(names)
    assert all((folder / name).read_bytes() == (objects / name).read_bytes() for name in names)
    counts = counts_once_idle(bucket)
    assert counts.bytes <= 1.05 * sum((objects / name).stat().st_size for name in names)
    assert counts.heads < 10


def test_google_credentials_come_from_the_sdk_and_are_renewed(start_daemon, bucket, folder, tmp_path):
    accepted = ["first"]

    def respond(request):
        if request.path == "/token":
            return (
                200,
                {},
                json.dumps(
                    {"access_token": accepted[0], "expires_in": 3600, "token_type": "Bearer", "id_token": ""}
                ).encode(),
            )
        if request.headers["Authorization"] != f"Bearer {accepted[0]}":
            return 401, {}, b'{"error": {"message": "Invalid Credentials"}}'
        return (
            200,
            {},
            json.dumps({"items": [{"name": accepted[0], "generation": "1", "size": "0"}]}).encode(),
        )

    with web_server(respond) as url:
        login = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
        (tmp_path / "login.json").write_text(json.dumps(login | {"token_uri": f"{url}/token"}))
        daemon = start_daemon(bucket)
        assert "GOOGLE_APPLICATION_CREDENTIALS" in error_line(
            daemon.try_run("mount", "gs://data", folder, STORAGE_EMULATOR_HOST=url)
        )
        variables = {
            "STORAGE_EMULATOR_HOST": url,
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "login.json"),
        }
        daemon.run("mount", "gs://data", folder, **variables)
        assert os.listdir(folder) == ["first"]
        accepted[0] = "second"
        daemon.run("refresh", folder)
        assert os.listdir(folder) == ["second"]
        (tmp_path / "login.json").write_text("{")
        assert "give no token" in error_line(
            daemon.try_run("mount", "gs://data", tmp_path / "other", **variables)
        )


def test_azure_takes_a_connection_string_or_a_signature_and_reports_a_wrong_key(
    azurite, unique_name, start_daemon, tmp_path
):
    azurite.fill(unique_name, {"file": b"bytes"})
    daemon = start_daemon(azurite)
    expiry = datetime.now(UTC) + timedelta(hours=1)
    signature = generate_container_sas(
        azurite.ACCOUNT, unique_name, azurite.KEY, permission="rl", expiry=expiry
    )
    endpoint = f"BlobEndpoint={azurite.endpoint}"
    account = f"AccountName={azurite.ACCOUNT};AccountKey={azurite.KEY}"
    alternatives = [
        {"AZURE_STORAGE_SAS_TOKEN": f"?{signature}"},
        {"AZURE_STORAGE_CONNECTION_STRING": f"{account};{endpoint};"},
        {"AZURE_STORAGE_CONNECTION_STRING": f"{endpoint};SharedAccessSignature={signature}"},
    ]
    for number, variables in enumerate(alternatives):
        daemon.run(
            "mount", f"az://{unique_name}", tmp_path / f"mnt{number}", AZURE_STORAGE_KEY="", **variables
        )
        assert (tmp_path / f"mnt{number}/file").read_bytes() == b"bytes"
    for key, words in [
        ("d3Jvbmc=", "Check the key"),
        ("not base64!", "Check the key"),
        ("", "AZURE_STORAGE_KEY"),
    ]:
        assert words in error_line(
            daemon.try_run("mount", f"az://{unique_name}", tmp_path / "other", AZURE_STORAGE_KEY=key)
        )
    assert signature.rpartition("sig=")[2] not in daemon.log() + daemon.run("status", "--json")


def test_azure_takes_the_token_of_a_login_over_tls(certificate, unique_name, start_daemon, folder, tmp_path):
    now = int(time.time())
    claims = {
        "aud": "https://storage.azure.com",
        "iss": "https://sts.windows.net/tenant/",
        "iat": now - 60,
        "nbf": now - 60,
        "exp": now + 3600,
    }
    token = ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
        for part in ({"alg": "HS256"}, claims, "signature")
    )
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/az").write_text(
        f"#!/bin/sh\necho '{json.dumps({'accessToken': token, 'expires_on': now + 3600})}'\n"
    )
    (tmp_path / "bin/az").chmod(0o755)
    with run_azurite(tmp_path, *certificate) as server:
        server.fill(unique_name, {"file": b"bytes"})
        daemon = start_daemon(server)
        # With AZURE_TOKEN_CREDENTIALS, the SDK tries neither a managed identity nor its metadata address.
        variables = {
            "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
            "AZURE_STORAGE_ANON": "",
            "AZURE_STORAGE_KEY": "",
        }
        variables["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
        assert "certificate" in error_line(
            daemon.try_run("mount", f"az://{unique_name}", folder, **variables)
        )
        daemon.run("mount", f"az://{unique_name}", folder, SSL_CERT_FILE=str(certificate[0]), **variables)
        assert (folder / "file").read_bytes() == b"bytes"
