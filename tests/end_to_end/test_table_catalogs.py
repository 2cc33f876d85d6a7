"""Iceberg REST catalogs that need a signature or a header, or that vend no credentials."""

import json
import re
from contextlib import contextmanager

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness.web import web_server
from support import error_line
from tables import load_and_read
from test_secret_hosts import table_at

WAREHOUSE = "arn:aws:s3tables:eu-west-1:123456789012:bucket/lake"


@pytest.fixture
def catalog(bucket, objects):
    """Returns a context manager for a catalog's flags. `refusal` gives a request's error status, if any."""
    table = table_at(objects / "t", "s3://data/t")
    bucket.rescan()

    @contextmanager
    def start(refusal, **overrides):
        def reply(request):
            if status := refusal(request):
                return status, {}, b'{"error": {"message": "refused"}}'
            is_config = "/v1/config" in request.path
            body = {"overrides": overrides} if is_config else {"metadata": table.metadata}
            return 200, {}, json.dumps(body).encode()

        with web_server(reply) as url:
            yield ["db.t", "--catalog", url]

    return start


def ids_in(daemon, *flags, **variables):
    return load_and_read(daemon, *flags, **variables)["id"].to_pylist()


def refusal_by_botocore(request):
    """Signs the request again, as a client of S3 Tables in eu-west-1 would."""
    sent = re.search(r"SignedHeaders=([^,]+), ?Signature=(\w+)", request.headers.get("Authorization", ""))
    if not sent:
        return 403
    headers = {name: request.headers[name] for name in sent[1].split(";")}
    again = AWSRequest(request.command, f"http://{headers['host']}{request.path}", headers)
    again.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("local", "local-secret"), "s3tables", "eu-west-1")
    text = signer.string_to_sign(again, signer.canonical_request(again))
    hashes_body = headers.get("x-amz-content-sha256") != "UNSIGNED-PAYLOAD"
    return None if hashes_body and signer.signature(text, again) == sent[2] else 403


def test_requests_are_signed_for_amazons_catalogs(daemon, catalog):
    signing = {"FEEDLINE_CATALOG_SIGNING_NAME": "S3Tables", "FEEDLINE_CATALOG_SIGNING_REGION": "eu-west-1"}
    prefix = WAREHOUSE.replace(":", "%3A").replace("/", "%2F")
    with catalog(refusal_by_botocore, prefix=prefix) as flags:
        assert "403" in error_line(daemon.try_run("table", "load", "t", *flags))
        assert ids_in(daemon, *flags, "--warehouse", WAREHOUSE, **signing) == [1, 2]


def test_a_catalog_that_cannot_vend_credentials_is_asked_for_none(daemon, catalog):
    with catalog(lambda request: 400 if "X-Iceberg-Access-Delegation" in request.headers else None) as flags:
        assert ids_in(daemon, *flags) == [1, 2]


@pytest.mark.parametrize("typed", ["X-Project: a:b\r\nX-Team: c\r\n", " x-project=a:b ; X-TEAM = c;"])
def test_headers_come_from_the_user_and_from_the_catalog(daemon, catalog, typed):
    def refusal(request):
        names = ["X-Project", "X-Team"] + ["X-Realm"] * ("/tables/" in request.path)
        return None if [request.headers[name] for name in names] == ["a:b", "c", "d"][: len(names)] else 400

    with catalog(refusal, **{"header.X-Realm": "d"}) as flags:
        assert ids_in(daemon, *flags, FEEDLINE_CATALOG_HEADERS=typed) == [1, 2]
        error = error_line(daemon.try_run("table", "load", "u", *flags, FEEDLINE_CATALOG_HEADERS="secret"), 2)
        assert "FEEDLINE_CATALOG_HEADERS" in error
        assert "secret" not in error


def test_a_catalog_cannot_send_the_token_to_another_server(daemon, catalog):
    asked = []
    with (
        web_server(lambda request: (asked.append(request.path), (404, {}, b""))[1]) as other,
        catalog(lambda _: None, uri=other) as flags,
    ):
        assert ids_in(daemon, *flags, FEEDLINE_CATALOG_TOKEN="token") == [1, 2]
    assert asked == []
