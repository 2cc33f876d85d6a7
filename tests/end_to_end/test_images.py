"""Preloading images from a real registry. tests/node has them run in Pods."""

import gzip
import json
import os
import subprocess
import tarfile
import urllib.request
from contextlib import contextmanager

import cramjam
import pytest

from harness.registry import ARCHITECTURE, Layer, digest_of, layer_of, tar_entry, tar_of
from harness.web import web_server
from registries import BASIC, IDENTITY_TOKEN, PASSWORD, USER, TokenService, blob_file, run_registry
from support import MIB, disk_use, error_line, objects_in, random_bytes
from volumes import files_in, fsck

BASE = layer_of(
    tar_entry("lib/"), tar_entry("lib/large", random_bytes(9 * MIB)), tar_entry("etc/name", b"base")
)
TOP = layer_of(tar_entry("app", random_bytes(2 * MIB, 1)))
OTHER_ARCHITECTURE = "riscv64"


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with run_registry(tmp_path_factory.mktemp("registry")) as started:
        started.push("app:1", [BASE, TOP])
        yield started


def images(daemon, *flags):
    return json.loads(daemon.run("image", "list", "--json", *flags))


def layer_folders(daemon):
    return sorted((daemon.home / "cache/volumes").rglob("layers/*"))


def layer_files(daemon, tmp_path, position=-1):
    """The files in one layer of the daemon's only image."""
    [image] = images(daemon)
    [volume_folder] = [
        volume_folder
        for volume_folder in layer_folders(daemon)
        if image["layers"][position].endswith(volume_folder.name)
    ]
    return files_in(fsck(volume_folder, 1, tmp_path / volume_folder.name))


@contextmanager
def registry_proxy(registry, change):
    """A proxy for the registry that lets `change` alter each response. Yields its HOST:PORT."""

    def respond(request):
        requested = urllib.request.Request(
            f"http://{registry.host}{request.path}", headers=dict(request.headers)
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(requested) as response:
            headers = {name: response.headers[name] for name in ["Content-Range"] if name in response.headers}
            return change(request, response.status, headers, response.read())

    with web_server(respond) as url:
        yield url.removeprefix("http://")


def test_shared_layers_are_stored_once_and_removed_with_their_last_image(registry, daemon, tmp_path):
    manifest = registry.push("app:2", [BASE, layer_of(tar_entry("app", b"second"))])
    assert "2 had to be unpacked" in daemon.run("image", "preload", f"{registry.host}/app:1")
    assert layer_files(daemon, tmp_path, 0) == {"lib/large": random_bytes(9 * MIB), "etc/name": b"base"}
    assert "1 had to be unpacked" in daemon.run("image", "preload", f" docker://{registry.host}/APP:2/ ")
    assert [image["reference"] for image in images(daemon)] == [
        f"{registry.host}/app:{tag}" for tag in (1, 2)
    ]
    assert images(daemon)[1]["digest"] == manifest["digest"]
    assert 11 * MIB < disk_use(daemon.home / "cache") < 12 * MIB
    daemon.run("image", "remove", f"{registry.host}/app:1")
    assert 9 * MIB < disk_use(daemon.home / "cache") < 10 * MIB
    assert "not preloaded" in error_line(daemon.try_run("image", "remove", f"{registry.host}/app:1"))
    registry.push("app:2", [TOP])
    daemon.run("image", "preload", f"{registry.host}/app:2")
    assert len(layer_folders(daemon)) == 1
    daemon.run("image", "remove", f"{registry.host}/app:2")
    assert (images(daemon), layer_folders(daemon)) == ([], [])


@pytest.mark.parametrize("kind", ["plain", "zstd", "two gzip members", "GNU", "empty"])
def test_each_kind_of_layer_is_read(kind, registry, daemon, unique_name, tmp_path):
    files = (
        {}
        if kind == "empty"
        else {
            "long/" * 40 + "name": random_bytes(MIB + 1),
            "e\u0301 \u00e9": b"1",
            os.fsdecode(b"\xe9"): b"2",
        }
    )
    tar = tar_of(
        [tar_entry(*item) for item in files.items()],
        tarfile.GNU_FORMAT if kind == "GNU" else tarfile.PAX_FORMAT,
    )
    packed = {
        "zstd": (bytes(cramjam.zstd.compress(tar)), "+zstd"),
        "two gzip members": (gzip.compress(tar[:5000]) + gzip.compress(tar[5000:]), "+gzip"),
    }
    blob, compression = packed.get(kind, (tar, ""))
    manifest = registry.push(f"{unique_name}:1", [Layer(blob, digest_of(tar), compression)])
    daemon.run("image", "preload", f"{registry.host}/{unique_name}@{manifest['digest']}")
    assert layer_files(daemon, tmp_path) == files


def test_an_index_gives_this_machines_image(registry, daemon, unique_name, tmp_path):
    own, other = (
        registry.push(f"{unique_name}:{kind}", [layer_of(tar_entry("for", kind.encode()))], kind)
        for kind in (ARCHITECTURE, OTHER_ARCHITECTURE)
    )
    registry.push_index(f"{unique_name}:both", [other, own])
    registry.push_index(f"{unique_name}:other", [other])
    daemon.run("image", "preload", f"{registry.host}/{unique_name}:both")
    assert layer_files(daemon, tmp_path) == {"for": ARCHITECTURE.encode()}
    for tag in ("other", OTHER_ARCHITECTURE):
        message = error_line(daemon.try_run("image", "preload", f"{registry.host}/{unique_name}:{tag}"))
        assert f"platform linux/{ARCHITECTURE}, only for linux/{OTHER_ARCHITECTURE}" in message
    daemon.run(
        "image",
        "preload",
        f"{registry.host}/{unique_name}:other",
        "--platform",
        f"Linux/{OTHER_ARCHITECTURE}",
    )


@pytest.mark.slow
def test_a_repository_that_one_node_built_serves_the_others(registry, bucket, daemon, start_daemon, tmp_path):
    bucket.put("data/other", b"")
    store = ("--store", "s3://data/images")
    other, offline = start_daemon(bucket), start_daemon(bucket)
    requested = []
    with registry_proxy(
        registry, lambda request, *response: requested.append(request.path) or response
    ) as host:
        daemon.run("image", "preload", f"{host}/app:1", *store)
        requested.clear()
        bucket.faults(denied="data/")
        assert "0 had to be unpacked" in other.run("image", "preload", f"{host}/app:1", *store)
    assert len(requested) == 2
    offline.run("image", "preload", f"{host}/app:1", *store)
    assert layer_files(offline, tmp_path) == {"app": random_bytes(2 * MIB, 1)}
    bucket.faults()
    other.run("image", "remove", f"{host}/app:1")
    assert (images(other), layer_folders(other), len(images(other, *store))) == ([], [], 1)
    daemon.run("image", "remove", f"{host}/app:1", *store)
    assert objects_in(bucket) == {"other": b""}


@pytest.fixture(scope="module")
def token_registry(registry, certificate):
    """The same images, behind token authentication."""
    registry.push("public/app:1", [TOP])
    with web_server(TokenService(certificate).respond) as url:
        token = {
            "realm": f"{url}/token",
            "service": "a registry",
            "issuer": "tests",
            "rootcertbundle": str(certificate[0]),
        }
        with run_registry(registry.storage, auth={"token": token}) as started:
            yield started


def log_in(tmp_path, config):
    """Returns the variables of a user with that config.json, and with the helper `vault`."""
    (tmp_path / ".docker").mkdir()
    (tmp_path / ".docker/config.json").write_text(json.dumps(config))
    helper = tmp_path / "docker-credential-vault"
    login = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper.write_text(f"#!/bin/sh\ncase $1:$(cat) in get:127.0.0.1:*) echo '{login}';; *) exit 1;; esac\n")
    helper.chmod(0o755)
    return {"HOME": str(tmp_path), "PATH": f"{tmp_path}:/usr/bin:/bin"}


@pytest.mark.parametrize("method", ["auth", "identitytoken", "credHelpers", "credsStore"])
def test_dockers_credentials_get_a_token(method, token_registry, daemon, tmp_path):
    config = {
        "auth": {"auths": {f"https://{token_registry.host}/v1/": {"auth": BASIC}}},
        "identitytoken": {"auths": {token_registry.host: {"identitytoken": IDENTITY_TOKEN}}},
        "credHelpers": {"credHelpers": {token_registry.host: "vault"}, "credsStore": "missing"},
        "credsStore": {"credsStore": "vault"},
    }[method]
    daemon.run("image", "preload", f"{token_registry.host}/public/app:1")
    assert "denied an anonymous user" in error_line(
        daemon.try_run("image", "preload", f"{token_registry.host}/app:1")
    )
    daemon.run("image", "preload", f"{token_registry.host}/app:1", **log_in(tmp_path, config))
    assert len(images(daemon)) == 2


def test_wrong_credentials_are_reported_and_never_shown(token_registry, daemon, tmp_path):
    variables = log_in(
        tmp_path, {"auths": {token_registry.host: {"username": USER, "password": "not-the-one"}}}
    )
    message = error_line(daemon.try_run("image", "preload", f"{token_registry.host}/app:1", **variables))
    assert "denied these credentials" in message
    assert "not-the-one" not in message + daemon.log()
    for text, words in (("{", "not a JSON object"), ('{"credsStore": "missing"}', "not on PATH")):
        (tmp_path / ".docker/config.json").write_text(text)
        assert words in error_line(
            daemon.try_run("image", "preload", f"{token_registry.host}/app:1", **variables)
        )


def test_a_registry_takes_a_password_over_tls(registry, certificate, daemon, tmp_path):
    hashed = subprocess.check_output(
        ["perl", "-e", "print crypt($ARGV[0], '$2y$04$' . 'a' x 21 . 'e')", PASSWORD], text=True
    )
    (tmp_path / "users").write_text(f"{USER}:{hashed}\n")
    auth = {"htpasswd": {"realm": "tests", "path": str(tmp_path / "users")}}
    with run_registry(registry.storage, auth=auth, tls=certificate) as secure:
        variables = log_in(tmp_path, {"auths": {secure.host: {"auth": BASIC}}})
        assert "certificate" in error_line(
            daemon.try_run("image", "preload", f"{secure.host}/app:1", **variables)
        )
        daemon.run("image", "preload", f"{secure.host}/app:1", SSL_CERT_FILE=str(certificate[0]), **variables)


def test_a_redirect_gets_no_credentials_and_a_broken_download_resumes(registry, daemon, tmp_path):
    seen = []

    def cut_short(request, status, headers, body):
        seen.append(request.headers.get("Authorization"))
        request.close_connection = True
        return status, headers | {"Content-Length": len(body)}, body[: 4 * MIB]

    def redirect(request):
        if request.headers.get("Authorization") != f"Basic {BASIC}":
            return 401, {"WWW-Authenticate": 'Basic realm="x"'}, b""
        return 307, {"Location": f"http://{storage}{request.path}"}, b""

    with registry_proxy(registry, cut_short) as storage, web_server(redirect) as url:
        daemon.run("image", "preload", f"{url}/app:1", **log_in(tmp_path, {"auths": {url: {"auth": BASIC}}}))
    assert seen == [None] * 6
    assert layer_files(daemon, tmp_path, 0)["lib/large"] == random_bytes(9 * MIB)


@pytest.mark.parametrize("entry", [{"auth": BASIC}, {"identitytoken": IDENTITY_TOKEN}])
def test_the_target_of_a_redirect_can_not_ask_for_the_login(entry, daemon, tmp_path):
    seen = []

    def respond_as_storage(request):
        seen.append((request.path.partition("?")[0], request.headers["Authorization"], request.body))
        return 401, {"WWW-Authenticate": f'Bearer realm="{storage}/token"'}, b""

    with (
        web_server(respond_as_storage) as storage,
        web_server(lambda _: (307, {"Location": f"{storage}/blob"}, b"")) as url,
    ):
        variables = log_in(tmp_path, {"auths": {url: entry}})
        message = error_line(daemon.try_run("image", "preload", f"{url}/app:1", **variables))
    assert seen == [("/blob", None, b"")]
    assert f'redirects to "{storage}"' in message


def test_a_login_for_the_loopback_stays_on_this_machine(daemon, tmp_path):
    proxied, challenges = [], ['Basic realm="x"']

    def respond_as_proxy(request):
        proxied.append((request.path, request.headers["Authorization"]))
        return 401, {"WWW-Authenticate": challenges[0]}, b""

    with (
        web_server(respond_as_proxy) as proxy,
        web_server(lambda _: (401, {"WWW-Authenticate": challenges[0]}, b"")) as url,
    ):
        variables = log_in(tmp_path, {"auths": {url: {"auth": BASIC}}})
        variables |= {"http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        assert "denied these" in error_line(daemon.try_run("image", "preload", f"{url}/app:1", **variables))
        # Any request for this host would arrive at the proxy.
        challenges[0] = 'Bearer realm="http://tokens.invalid/token"'
        message = error_line(daemon.try_run("image", "preload", f"{url}/app:1", **variables))
    assert proxied == []
    assert "without TLS" in message


def test_a_login_that_names_no_registry_goes_to_none(token_registry, daemon, tmp_path):
    variables = log_in(tmp_path, {"auths": {"": {"auth": BASIC}}})
    assert "anonymous" in error_line(
        daemon.try_run("image", "preload", f"{token_registry.host}/app:1", **variables)
    )


def test_an_image_gets_a_stored_layer_only_if_its_own_repository_has_the_bytes(registry, daemon, unique_name):
    daemon.run("image", "preload", f"{registry.host}/app:1")
    registry.push(f"{unique_name}:claims", [Layer(layer_of(tar_entry("other")).blob, BASE.unpacked_digest)])
    assert "wrong digest" in error_line(
        daemon.try_run("image", "preload", f"{registry.host}/{unique_name}:claims")
    )
    assert len(images(daemon)) == 1
    registry.push(f"{unique_name}:has", [BASE])
    assert "0 had to be unpacked" in daemon.run("image", "preload", f"{registry.host}/{unique_name}:has")


def test_an_interrupted_preload_lists_nothing_and_keeps_its_layers(registry, daemon):
    refused = [digest_of(TOP.blob)]

    def respond(request, *passed):
        return (403, {}, b"") if request.path.split("/")[-1] in refused else passed

    with registry_proxy(registry, respond) as host:
        assert "layer 2 of 2" in error_line(daemon.try_run("image", "preload", f"{host}/app:1"))
        assert images(daemon) == []
        refused[0] = digest_of(BASE.blob)
        assert "1 had to be unpacked" in daemon.run("image", "preload", f"{host}/app:1")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("blob changed", "wrong digest"),
        ("blob cut", "cut short"),
        ("tar cut", "cut short"),
        ("another tar", "wrong digest"),
        ("no tar", "no tar file"),
        ("bomb", "past the limit of 10"),
        ("link to nothing", "hard link"),
    ],
)
def test_a_bad_layer_is_reported_and_leaves_nothing(fault, words, registry, daemon, unique_name):
    tar = tar_of([tar_entry(unique_name, random_bytes(9 * MIB, 2))])
    tar = {
        "tar cut": tar[: 5 * MIB],
        "no tar": random_bytes(5000),
        "bomb": tar_of([tar_entry("zeros", bytes(11 * MIB))]),
        "link to nothing": tar_of([tar_entry("link", type=tarfile.LNKTYPE, linkname="../../etc/passwd")]),
    }.get(fault, tar)
    blob = gzip.compress(tar, 1)
    registry.push(f"{unique_name}:1", [TOP, Layer(blob, digest_of(b"" if fault == "another tar" else tar))])
    if fault.startswith("blob"):
        blob_file(registry, digest_of(blob)).write_bytes(blob[:MIB] if fault == "blob cut" else blob[::-1])
    message = error_line(
        daemon.try_run("image", "preload", f"{registry.host}/{unique_name}:1", "--max-layer-size", "10MiB")
    )
    assert words in message
    assert digest_of(blob) in message
    assert (images(daemon), layer_folders(daemon)) == ([], [])


def test_bad_names_are_refused(registry, daemon):
    assert "not found" in error_line(daemon.try_run("image", "preload", f"{registry.host}/app:none"))
    for path in ("app:", "a b", "../up", "app@sha256:12", "app:a?b"):
        assert "names no image" in error_line(
            daemon.try_run("image", "preload", f"{registry.host}/app:1", f"{registry.host}/{path}"), 2
        )
    assert images(daemon) == []
    done = daemon.try_run("image", "preload", f"{registry.host}/app:none", f"{registry.host}/app:1")
    assert (done.returncode, len(images(daemon))) == (1, 1)
