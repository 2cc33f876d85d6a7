"""Credentials that change in mid-job."""

import http.server
import os
import threading
import time
import urllib.parse
from datetime import UTC, datetime, timedelta

import pytest

from harness.programs import wait_until
from support import MIB, errno_of, random_bytes

NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


@pytest.fixture(autouse=True)
def _objects(bucket):
    for name in ("first", "second"):
        bucket.put(f"data/{name}", name.encode())


@pytest.fixture
def sts():
    """A stand-in for AWS STS. It issues its current `key`, which expires after `life`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            form = urllib.parse.parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            server.requests.append(form)
            action = form["Action"][0]
            body = (
                f"<{action}Response><{action}Result><Credentials><AccessKeyId>{server.key}</AccessKeyId>"
                "<SecretAccessKey>secret</SecretAccessKey><SessionToken>token</SessionToken>"
                f"<Expiration>{datetime.now(UTC) + server.life:%Y-%m-%dT%H:%M:%SZ}</Expiration>"
                f"</Credentials></{action}Result></{action}Response>"
            ).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.key, server.life, server.requests = "early", timedelta(hours=1), []
        server.variables = NO_KEYS | {"AWS_ENDPOINT_URL_STS": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_rewritten_credentials_file_is_read_again(bucket, daemon, folder, tmp_path):
    def write_key(key):
        (tmp_path / "keys").write_text(f"[job]\naws_access_key_id = {key}\naws_secret_access_key = secret\n")
        bucket.faults(keys=key)

    write_key("early")
    daemon.run(
        "mount",
        "s3://data",
        folder,
        AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "keys"),
        AWS_PROFILE="job",
        **NO_KEYS,
    )
    assert (folder / "first").read_bytes() == b"first"
    write_key("late")
    assert (folder / "second").read_bytes() == b"second"


def test_an_assumed_role_is_renewed_when_its_token_expires(bucket, daemon, folder, sts, tmp_path):
    (tmp_path / "config").write_text(
        "[profile base]\naws_access_key_id = base\naws_secret_access_key = secret\n"
        "[profile job]\nrole_arn = arn:aws:iam::0:role/job\nsource_profile = base\n"
    )
    bucket.faults(keys="early")
    daemon.run(
        "mount",
        "s3://data",
        folder,
        AWS_CONFIG_FILE=str(tmp_path / "config"),
        AWS_PROFILE="job",
        **sts.variables,
    )
    assert (folder / "first").read_bytes() == b"first"
    sts.key = "late"
    bucket.faults(keys="late", expired="early")
    assert (folder / "second").read_bytes() == b"second"
    assert sts.requests[-1]["Action"] == ["AssumeRole"]


def test_a_web_identity_is_renewed_ahead_of_its_expiry(bucket, daemon, folder, sts, tmp_path):
    (tmp_path / "token").write_text("first-token")
    sts.life = timedelta(seconds=4)
    identity = {
        "AWS_ROLE_ARN": "arn:aws:iam::0:role/job",
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"),
    }
    daemon.run("mount", "s3://data", folder, **identity, **sts.variables)
    assert (folder / "first").read_bytes() == b"first"
    (tmp_path / "token").write_text("second-token")
    sts.key = "late"
    time.sleep(4)
    bucket.faults(keys="late")
    assert (folder / "second").read_bytes() == b"second"
    assert sts.requests[-1]["WebIdentityToken"] == ["second-token"]
    assert bucket.counts().refusals == 0


@pytest.mark.parametrize("profile", ["training", "serving"])
def test_a_revoked_key_is_no_longer_served_from_the_cache(bucket, daemon, folder, profile):
    bucket.put("data/open", random_bytes(MIB))
    daemon.run("preload", "s3://data")
    daemon.run("mount", "s3://data", folder, "--ttl", "1s", "--profile", profile)
    assert (folder / "first").read_bytes() == b"first"
    with (folder / "open").open("rb") as file:
        bucket.faults(keys="another")
        time.sleep(1)
        assert errno_of((folder / "first").read_bytes) == "EACCES"
        assert errno_of(lambda: os.listdir(folder)) == "EACCES"
        assert errno_of(file.read) == "EACCES"
    bucket.faults()
    wait_until(lambda: errno_of((folder / "first").read_bytes) is None, "the key to work again")
