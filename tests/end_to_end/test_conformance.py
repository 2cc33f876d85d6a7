"""Runs the sources' conformance suite and the model test of writes against a server of each kind."""

import itertools
import os
import subprocess
from urllib.parse import unquote

import pytest

from harness.hub import Repository
from harness.nginx import nginx
from harness.programs import BIN, installed_program, isolated_environment
from harness.web import web_server
from personalities import PERSONALITIES
from support import client_of


def run_conformance_suite(source, environment, put, delete, lacks, cases="*Conformance*/server"):
    def change(request):
        key = unquote(request.path[1:])
        put(key, request.body) if request.command == "PUT" else delete(key)
        return 200, {}, b""

    with web_server(change) as setter:
        variables = {
            "FEEDLINE_TEST_SOURCE": source,
            "FEEDLINE_TEST_SETTER": setter,
            "FEEDLINE_TEST_LACKS": lacks,
        }
        command = [BIN / "feedline-tests", f"--gtest_filter={cases}"]
        done = subprocess.run(
            command, env=environment | variables, capture_output=True, text=True, check=False
        )
    assert done.returncode == 0, done.stdout
    assert "[       OK ]" in done.stdout
    assert "needs FEEDLINE_TEST_SOURCE" not in done.stdout


@pytest.mark.parametrize(
    ("kind", "lacks"),
    [
        ("minio", ""),
        ("gcs", "refusing-aborted line-breaks copying-parts paging-folders"),
        ("azurite", "refusing-aborted"),
    ],
)
def test_a_bucket_conforms(request, kind, lacks, unique_name):
    server = request.getfixturevalue(kind)
    server.fill(unique_name, {})
    run_conformance_suite(
        f"{server.scheme}://{unique_name}",
        server.environment,
        lambda key, data: server.fill(unique_name, {key: data}),
        lambda key: server.delete(unique_name, key),
        lacks,
    )


LACKS = {
    "google-xml": "copying-parts",
    "hub-gateway": "copying-parts markers",
    "gcs": "refusing-aborted line-breaks copying-parts",
    "azure": "refusing-aborted",
}


def run_on_store(store, **options):
    store.write_interval = 0  # A source by itself retries nothing, and the model would wait most of the time.
    kind = store.personality
    lacks = LACKS.get(kind, LACKS.get(kind.partition("-")[0], "")) + " forgetting" * ("versioned" in kind)
    run_conformance_suite(store.address, store.environment, store.put, store.delete, lacks, **options)


@pytest.mark.parametrize("store", PERSONALITIES, indirect=True)
def test_a_personality_conforms(store):
    run_on_store(store)


@pytest.mark.parametrize("store", PERSONALITIES, indirect=True)
def test_the_write_model_holds_on_a_personality(store):
    run_on_store(store, cases="Model.*OnAServer*")
    assert [key for key in store.objects() if ".feedline-upload-" in key] == []


@pytest.mark.parametrize("is_mirror", [False, True])
def test_the_hub_conforms(hub, is_mirror):
    hub.is_mirror = is_mirror
    files = {}
    hub.repositories["datasets/local/data"] = Repository({"main": files})
    run_conformance_suite(
        "hf://datasets/local/data", hub.environment, files.__setitem__, files.pop, "writing"
    )


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param("", id="plain"),
        pytest.param("max_ranges 0;", id="no ranges"),
        pytest.param("etag off;", id="only a time"),
        pytest.param("ssi on; ssi_types *; ssi_last_modified on;", id="no length"),
    ],
)
def test_nginx_conforms(tmp_path, settings):
    root, seconds = tmp_path / "root", itertools.count(1_700_000_000)

    def put(key, data):
        (root / key).parent.mkdir(parents=True, exist_ok=True)
        (root / key).write_bytes(data)
        # nginx's ETag and Last-Modified have a resolution of one second.
        os.utime(root / key, (0, next(seconds)))

    with nginx(
        installed_program("servers", "nginx"),
        root,
        tmp_path / "nginx",
        settings + "location / { try_files $uri =404; }",
    ) as url:
        run_conformance_suite(
            url,
            isolated_environment(url),
            put,
            lambda key: (root / key).unlink(),
            "listing writing forgetting",
        )


def test_the_endpoint_conforms(daemon, bucket, objects, tmp_path):
    """Feedline's own S3 source is the client here, and its S3 endpoint is the server."""
    daemon.run("source", "add", "work", "file://" + str(tmp_path / "buckets/data"), "--read-write")
    s3 = client_of(daemon)
    put = lambda key, data: s3.put_object(Bucket="work", Key=key, Body=data)  # noqa: E731
    run_conformance_suite(
        "s3://work",
        daemon.client_environment(),
        put,
        lambda key: s3.delete_object(Bucket="work", Key=key),
        "",
    )
