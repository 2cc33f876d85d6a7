"""Each kind of AWS profile gives its own identity, or is refused by name.

A container's role is always at hand here, so a fall back to it would show.
"""

import json
import re
from hashlib import sha1
from urllib.parse import parse_qs

import pytest

from harness.web import web_server
from support import error_line

EXPIRY = "2099-01-01T00:00:00Z"
BASE = "[profile base]\naws_access_key_id = base\naws_secret_access_key = secret\n"
SSO = "sso_start_url = start\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = sso\n"


def role(name):
    return f"role_arn = arn:aws:iam::1:role/{name}\n"


def issue_keys(request):
    """Stands in for STS, SSO and the container's endpoint. A role's key names all the way to it."""
    keys = {"SecretAccessKey": "secret", "Token": "token", "Expiration": EXPIRY}
    if request.path == "/container":
        return 200, {}, json.dumps(keys | {"AccessKeyId": "container"}).encode()
    if request.path.startswith("/federation") and request.headers["x-amz-sso_bearer_token"] == "token":
        keys = {"accessKeyId": "sso", "secretAccessKey": "s", "sessionToken": "t", "expiration": 4 * 10**12}
        return 200, {}, json.dumps({"roleCredentials": keys}).encode()
    form = {name: values[0] for name, values in parse_qs(request.body.decode()).items()}
    caller = form.get("WebIdentityToken") or re.search(r"=([\w.]+)/", request.headers["Authorization"])[1]
    name, action = form["RoleArn"].rpartition("/")[2], form["Action"]
    if name == "denied":
        return 403, {}, b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    keys = {"AccessKeyId": f"{caller}.{name}{form.get('ExternalId', '')}", "SessionToken": "t"} | keys
    fields = "".join(f"<{field}>{value}</{field}>" for field, value in keys.items())
    result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
    return 200, {}, f"<{action}Response>{result}</{action}Response>".encode()


@pytest.fixture
def try_profile(bucket, daemon, folder, tmp_path):
    """Returns a function that mounts with the profile `job`, which begins with the given lines."""
    bucket.put("data/file", b"bytes")
    (tmp_path / "token").write_text("web\n")
    (tmp_path / "keys").write_text('{"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "secret"}')
    # The file is named after the start URL, or after the session.
    cached = tmp_path / f".aws/sso/cache/{sha1(b'start', usedforsecurity=False).hexdigest()}.json"
    cached.parent.mkdir(parents=True)
    cached.write_text(json.dumps({"accessToken": "token", "expiresAt": EXPIRY}))
    with web_server(issue_keys) as url:
        variables = {
            "HOME": str(tmp_path),
            "AWS_CONFIG_FILE": str(tmp_path / "config"),
            "AWS_PROFILE": "job",
            "AWS_ACCESS_KEY_ID": "",
            "AWS_SECRET_ACCESS_KEY": "",
            "AWS_ENDPOINT_URL_STS": url,
            "AWS_ENDPOINT_URL_SSO": url,
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/container",
        }

        def mount(lines):
            text = f"[profile job]\n{lines}" if lines else ""
            (tmp_path / "config").write_text(text.replace("HERE", str(tmp_path)) + BASE)
            return daemon.try_run("mount", "s3://data", folder, **variables)

        yield mount


@pytest.mark.parametrize(
    ("lines", "key"),
    [
        ("region = us-east-1\n", "container"),
        ("credential_process = /bin/cat HERE/keys\n", "process"),
        ("AWS_ACCESS_KEY_ID=Upper\r\nAws_Secret_Access_Key : secret\r\n", "Upper"),
        (role("a") + "Source_Profile: next\n" + BASE.replace("base", '"next"', 1), "base.a"),
        (SSO, "sso"),
        ("sso_session = start\n" + SSO + "[sso-session start]\n" + SSO, "sso"),
        (role("a") + "source_profile = base\nexternal_id = _id\n", "base.a_id"),
        (
            role("b") + "source_profile = next\n[profile next]\n" + role("a") + "source_profile = base\n",
            "base.a.b",
        ),
        (role("a") + "source_profile = job\naws_access_key_id = own\naws_secret_access_key = s\n", "own.a"),
        (role("a") + "source_profile = next\n[profile next]\n" + SSO, "sso.a"),
        (role("a") + "credential_source = EcsContainer\n", "container.a"),
        (role("a") + "web_identity_token_file = HERE/token\n", "web.a"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_profile_gives_its_identity(try_profile, bucket, folder, lines, key):
    bucket.faults(keys=key)
    done = try_profile(lines)
    assert done.returncode == 0, done.stderr
    assert (folder / "file").read_bytes() == b"bytes"


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("", "there is no AWS profile"),
        (role("denied") + "source_profile = base\n", "cannot assume"),
        (role("a") + "source_profile = base\nmfa_serial = device\n", "mfa_serial"),
        (role("a") + "source_profile = missing\n", "does not exist"),
        (role("a") + "source_profile = job\n", "leads back"),
        (role("a"), "source_profile or credential_source"),
        (role("a") + "credential_source = Environment\n", "AWS_ACCESS_KEY_ID"),
        (role("a") + "credential_source = Ec2InstanceMetadata\n", "no role"),
        (role("a") + "web_identity_token_file = HERE/missing\n", "missing"),
        (SSO.replace("= start", "= other"), "aws sso login"),
        ("credential_process = /bin/false\n", "credential_process"),
        ("aws_secret_access_key = half\n", "aws_access_key_id"),
        ("aws_access_key_id = half\n", "aws_secret_access_key"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_profile_that_gives_none_is_refused_by_name(try_profile, lines, words):
    error = error_line(try_profile(lines))
    assert words in error
    assert '"job"' in error
