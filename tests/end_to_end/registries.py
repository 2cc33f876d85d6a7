"""The reference implementation of an OCI registry, and a token service for it."""

import base64
import json
import shutil
import ssl
import subprocess
import time
import urllib.parse
from contextlib import contextmanager

from harness.programs import free_ports, installed_program, is_listening, kill_process, wait_until
from harness.registry import Registry
from support import require

USER, PASSWORD, IDENTITY_TOKEN = "builder", "pass:word", "identity+token"
BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@contextmanager
def run_registry(storage, *, auth=None, tls=None):
    require(shutil.which("docker-registry"), "the package docker-registry")
    [port] = free_ports(1)
    config = {
        "version": "0.1",
        "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(storage)}},
        "http": {"addr": f"127.0.0.1:{port}"}
        | ({"tls": {"certificate": str(tls[0]), "key": str(tls[1])}} if tls else {}),
    }
    path = storage / f"{port}.yml"
    path.write_text(json.dumps(config | ({"auth": auth} if auth else {})))
    process = subprocess.Popen(["docker-registry", "serve", path], stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: is_listening(port), "the registry")
        registry = Registry(f"127.0.0.1:{port}")
        registry.storage = storage
        yield registry
    finally:
        kill_process(process)


def blob_file(registry, digest):
    digits = digest.removeprefix("sha256:")
    return registry.storage / "docker/registry/v2/blobs/sha256" / digits[:2] / digits / "data"


class TokenService:
    """Lets its one user pull anything, and anybody pull what is beneath public/."""

    def __init__(self, certificate):
        self.certificate, self.key = certificate

    def respond(self, request):
        form = dict(
            urllib.parse.parse_qsl(request.body.decode() or urllib.parse.urlsplit(request.path).query)
        )
        given = request.headers.get("Authorization") or form.get("refresh_token")
        if given not in (None, f"Basic {BASIC}", IDENTITY_TOKEN):
            return 401, {}, b"{}"
        kind, name, action = form["scope"].split(":")
        access = (
            [{"type": kind, "name": name, "actions": [action]}] if given or name.startswith("public/") else []
        )
        now = int(time.time())
        claims = {"iss": "tests", "aud": form["service"], "nbf": now - 5, "exp": now + 300, "access": access}
        return (
            200,
            {},
            json.dumps({"access_token" if request.body else "token": self._signed(claims)}).encode(),
        )

    def _signed(self, claims):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        chain = [base64.b64encode(ssl.PEM_cert_to_DER_cert(self.certificate.read_text())).decode()]
        text = b".".join(
            encoded(json.dumps(part).encode())
            for part in ({"alg": "RS256", "typ": "JWT", "x5c": chain}, claims)
        )
        signature = subprocess.check_output(
            [installed_program("clients", "openssl"), "dgst", "-sha256", "-sign", self.key], input=text
        )
        return (text + b"." + encoded(signature)).decode()
