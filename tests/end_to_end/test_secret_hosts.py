"""A secret goes only to its own host, and a REST catalog's restrictions are never ignored."""

import json
import os
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from azure.storage.blob import generate_container_sas

from golden_home import files_with
from harness.programs import wait_until
from harness.web import web_server
from iceberg_writer import IcebergTable, field, with_field_ids
from support import error_line
from tables import load_and_read


@pytest.fixture
def proxy():
    """A proxy that records the host of each HTTPS request, and forwards none."""

    class Refuser(socketserver.StreamRequestHandler):
        def handle(self):
            server.hosts.add(self.rfile.readline().split()[1].decode().removesuffix(":443"))
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Refuser) as server:
        server.hosts = set()
        server.variables = {"HTTPS_PROXY": f"http://127.0.0.1:{server.server_address[1]}"}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@contextmanager
def catalog_of(table, **extra_fields):
    """Yields the flags that load `table` from a REST catalog, which adds `extra_fields` to its response."""

    def reply(request):
        body = {} if request.path.endswith("/config") else {"metadata": table.metadata} | extra_fields
        return 200, {}, json.dumps(body).encode()

    with web_server(reply) as url:
        yield ["db.t", "--catalog", url]


def table_at(folder, location):
    table = IcebergTable(folder, [field(1, "id", "long")], location=location)
    table.commit(table.data_file(with_field_ids({"id": [1, 2]}, [1])))
    return table


def requested_hosts(daemon, proxy, *command, **variables):
    """Runs a command until it has asked the proxy for a host, or has ended."""
    environment = daemon.environment | proxy.variables | variables
    with subprocess.Popen(
        [*daemon.program, *map(str, command)],
        env={name: value for name, value in environment.items() if value},
        stderr=subprocess.DEVNULL,
    ) as process:
        wait_until(lambda: proxy.hosts or process.poll() is not None, "a request")
        process.kill()
    return proxy.hosts


NO_ENDPOINT = {"AZURE_STORAGE_SERVICE_ENDPOINT": ""}
OTHER_ENDPOINT = {"AZURE_STORAGE_SERVICE_ENDPOINT": "https://other.blob.core.windows.net"}
OTHER_CONNECTION = {"AZURE_STORAGE_CONNECTION_STRING": "AccountName=other;AccountKey=a2V5"}


@pytest.mark.parametrize(
    ("host", "vends", "variables"),
    [
        ("lake.dfs.core.usgovcloudapi.net", True, NO_ENDPOINT),
        ("onelake.dfs.fabric.microsoft.com", True, OTHER_ENDPOINT),
        ("lake.blob.core.chinacloudapi.cn", False, OTHER_CONNECTION),
    ],
)
def test_a_table_in_azure_is_read_from_the_host_in_its_location(
    host, vends, variables, daemon, proxy, tmp_path
):
    daemon.run("source", "list")
    table = table_at(tmp_path / "t", f"abfss://data@{host}/t")
    with catalog_of(table, config={f"adls.sas-token.{host}": "sig=vended"} if vends else {}) as flags:
        asked = requested_hosts(daemon, proxy, "table", "load", "t", *flags, **variables)
    assert asked == {host.replace(".dfs.", ".blob.")}


def test_a_rest_catalog_cannot_direct_the_users_credentials_to_any_host(daemon, proxy, tmp_path):
    variables = proxy.variables | NO_ENDPOINT | {"AZURE_STORAGE_SAS_TOKEN": "sig=mine"}
    with catalog_of(table_at(tmp_path / "t", "abfss://data@lake.dfs.example.invalid/t")) as flags:
        assert "none of Azure's clouds" in error_line(
            daemon.try_run("table", "load", "t", *flags, **variables)
        )
    table = table_at(tmp_path / "u", "s3://data/t")
    with catalog_of(table, config={"client.region": "example.invalid/"}) as flags:
        assert "is no region" in error_line(daemon.try_run("table", "load", "t", *flags, **variables))
    assert proxy.hosts == set()


def test_a_vended_signature_takes_the_place_of_the_users_key(azurite, unique_name, start_daemon, tmp_path):
    host = f"{azurite.ACCOUNT}.dfs.core.windows.net"
    table = table_at(tmp_path / "t", f"abfss://{unique_name}@{host}/t")
    files = [path for path in table.folder.rglob("*") if path.is_file()]
    azurite.fill(unique_name, {str(path.relative_to(tmp_path)): path.read_bytes() for path in files})
    expiry = datetime.now(UTC) + timedelta(hours=1)
    signature = generate_container_sas(
        azurite.ACCOUNT, unique_name, azurite.KEY, permission="rl", expiry=expiry
    )
    wrong = f"AccountName={azurite.ACCOUNT};AccountKey=d3Jvbmc=;BlobEndpoint={azurite.endpoint}"
    daemon = start_daemon(azurite)
    with catalog_of(table, config={f"adls.sas-token.{host}": signature}) as flags:
        for variables in ({"AZURE_STORAGE_KEY": "d3Jvbmc="}, {"AZURE_STORAGE_CONNECTION_STRING": wrong}):
            assert load_and_read(daemon, *flags, **variables)["id"].to_pylist() == [1, 2]
    assert files_with(signature, daemon.home) == []


def test_a_file_in_another_azure_account_is_not_read_from_the_tables_account(daemon, bucket, objects):
    table = IcebergTable(
        objects / "t", [field(1, "id", "long")], location="abfss://data@azure.dfs.core.windows.net/t"
    )
    file = table.data_file(with_field_ids({"id": [1, 2]}, [1]))
    (objects / "t/data/001.parquet").rename(objects / "same-name.parquet")
    table.commit(file | {"file_path": "abfss://data@other.dfs.core.windows.net/same-name.parquet"})
    bucket.rescan()
    with catalog_of(table) as flags:
        assert "outside the table's folder" in error_line(daemon.try_run("table", "load", "t", *flags))


def test_a_token_of_a_sovereign_azure_cloud_stays_in_that_cloud(daemon, proxy, folder, tmp_path):
    daemon.run("source", "list")
    token = json.dumps({"accessToken": "token", "expires_on": int(time.time()) + 3600})
    (tmp_path / "az").write_text(f"#!/bin/sh\necho '{token}'\n")
    (tmp_path / "az").chmod(0o755)
    variables = NO_ENDPOINT | {
        "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
        "AZURE_STORAGE_ANON": "",
        "AZURE_STORAGE_ACCOUNT": "lake",
        "AZURE_AUTHORITY_HOST": "https://login.microsoftonline.us/",
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
    }
    asked = requested_hosts(daemon, proxy, "mount", "az://data", folder, **variables)
    assert asked == {"lake.blob.core.usgovcloudapi.net"}


def test_a_token_of_a_sovereign_google_cloud_stays_in_that_cloud(daemon, proxy, folder):
    daemon.run("source", "list")
    variables = {"CLOUDSDK_AUTH_ACCESS_TOKEN": "token", "GOOGLE_CLOUD_UNIVERSE_DOMAIN": "example.invalid"}
    asked = requested_hosts(
        daemon, proxy, "mount", "gs://data", folder, STORAGE_EMULATOR_HOST="", **variables
    )
    assert asked == {"storage.example.invalid"}


def test_the_users_google_login_does_not_go_to_an_emulator(daemon, folder, tmp_path):
    authorizations = set()

    def respond(request):
        authorizations.add(request.headers["Authorization"])
        token = {"access_token": "mine", "expires_in": 3600, "token_type": "Bearer", "id_token": ""}
        return (
            200,
            {},
            json.dumps(token | {"items": [{"name": "a", "generation": "1", "size": "0"}]}).encode(),
        )

    with web_server(respond) as url:
        login = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
        path = tmp_path / ".config/gcloud/application_default_credentials.json"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(login | {"token_uri": f"{url}/token"}))
        daemon.run("mount", "gs://data", folder, STORAGE_EMULATOR_HOST=url, HOME=str(tmp_path))
        assert os.listdir(folder) == ["a"]
    assert authorizations == {None}


@pytest.mark.parametrize(
    ("extra_fields", "words"),
    [
        ({"config": {"scan-planning-mode": "SERVER"}}, "scan-planning-mode"),
        ({"read-restrictions": {"required-row-filter": False}}, "read-restrictions"),
    ],
)
def test_a_table_that_its_catalog_restricts_is_refused(extra_fields, words, daemon, bucket, objects):
    table = table_at(objects / "t", "s3://data/t")
    bucket.rescan()
    with catalog_of(table, **extra_fields) as flags:
        assert words in error_line(daemon.try_run("table", "load", "t", *flags))
    unrestricted = {"read-restrictions": {"required-column-projections": []}}
    with catalog_of(table, config={"scan-planning-mode": "client"}, **unrestricted) as flags:
        assert load_and_read(daemon, *flags, FEEDLINE_CATALOG_TOKEN="the-token")["id"].to_pylist() == [1, 2]
    assert files_with("the-token", daemon.home)
