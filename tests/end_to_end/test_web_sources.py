"""hf:// against the stand-in Hub, and http:// against nginx and servers without ranges or validators."""

import base64
import os
import subprocess
import sys
import time

import pytest

from harness.hub import TOKEN, Repository, commit_of
from harness.nginx import nginx
from harness.programs import installed_program, wait_until
from harness.readers import walk
from harness.web import range_response, web_server
from support import MIB, errno_of, error_line, random_bytes

FILES = {
    "config.json": b"{}",
    "empty": b"",
    "deep/er/a b+c.txt": b"odd",
    "model.safetensors": random_bytes(40 * MIB),
}


def contents(folder):
    return {name: (folder / name).read_bytes() for name in walk(folder)}


def test_the_real_client_accepts_the_stand_in(hub, tmp_path):
    hub.page_size = 2
    hub.repositories["datasets/local/data"] = Repository({"main": {}, "refs/pr/1": FILES}, gated=True)
    code = f"""if True:
        import huggingface_hub as hub, pytest, sys
        from huggingface_hub import errors
        where = dict(repo_id="local/data", repo_type="dataset")
        assert len(hub.list_repo_files(**where, revision="refs/pr/1")) == {len(FILES)}
        hub.snapshot_download(**where, revision="refs/pr/1", local_dir=sys.argv[1], token="{TOKEN}")
        pytest.raises(errors.GatedRepoError, hub.auth_check, **where)
        pytest.raises(errors.RevisionNotFoundError, hub.list_repo_files, **where, revision="other")
        pytest.raises(errors.RepositoryNotFoundError, hub.model_info, "local/missing")
    """
    variables = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "got"], env=hub.environment | variables, check=True
    )
    assert all((tmp_path / "got" / name).read_bytes() == data for name, data in FILES.items())


def test_a_revision_is_read_in_pages_and_the_token_stays_with_the_hub(hub, start_daemon, folder, tmp_path):
    hub.page_size = 2
    hub.repositories["local/model"] = Repository({"main": {"new": b"new"}, "refs/pr/1": FILES}, private=True)
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    daemon = start_daemon(hub)
    daemon.run("mount", "hf://local/model@refs/pr/1", folder, HF_HOME=str(tmp_path))
    assert contents(folder) == FILES
    assert hub.cdn_requests
    assert not any("authorization" in map(str.lower, headers) for headers in hub.cdn_requests)
    for source, names in [
        ("hf://local/model", ["new"]),
        (f"hf://local/model@{commit_of(FILES)}/deep", ["er"]),
    ]:
        daemon.run("mount", source, tmp_path / names[0], HF_TOKEN=TOKEN)
        assert os.listdir(tmp_path / names[0]) == names
    assert TOKEN not in daemon.log() + daemon.run("status", "--json")


def test_a_link_to_a_page_on_another_host_gets_no_token(hub, start_daemon, folder):
    hub.page_size = 1
    hub.repositories["local/model"] = Repository({"main": {"a": b"1", "b": b"2", "c": b"3"}})
    seen = []

    def other_server(request):
        seen.append(request.headers["Authorization"])
        return hub.respond(request)

    with web_server(other_server) as hub.next_page_host:
        start_daemon(hub).run("mount", "hf://local/model", folder, HF_TOKEN=TOKEN)
        assert sorted(os.listdir(folder)) == ["a", "b", "c"]
    assert set(seen) == {None}


def test_ranges_share_a_link_until_it_expires_and_never_mix_versions(hub, start_daemon, folder):
    data = random_bytes(30 * MIB)
    files = {"data": data, "other": data[::-1]}
    hub.repositories["local/model"] = Repository({"main": files})
    start_daemon(hub).run("mount", "hf://local/model", folder)
    with (
        (folder / "data").open("rb", buffering=0) as file,
        (folder / "other").open("rb", buffering=0) as other,
    ):
        for offset in (0, 10 * MIB):
            assert os.pread(file.fileno(), 10, offset) == data[offset : offset + 10]
        asked = sum("/resolve/" in path for path in hub.requests)
        assert asked < len(hub.cdn_requests)
        hub.links.clear()
        assert os.pread(file.fileno(), 10, 20 * MIB) == data[20 * MIB :][:10]
        files["other"] = data
        assert errno_of(lambda: other.read(10)) == "ESTALE"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("hf://local/missing", 1, "no such repository"),
        ("hf://local/gated", 1, "is gated"),
        ("hf://local/model@v9", 1, "no such revision"),
        ("hf://local/model/missing", 1, "nothing there"),
        ("hf://local/model --read-write", 2, "read-only"),
        ("ftp://host/file", 2, "does not read"),
    ],
)
def test_a_mistake_gets_one_clear_error(hub, start_daemon, folder, arguments, status, words):
    hub.repositories = {
        "local/gated": Repository({"main": FILES}, gated=True),
        "local/model": Repository({"main": {"a": b""}}),
    }
    daemon = start_daemon(hub)
    assert words in error_line(daemon.try_run("mount", *arguments.split(), folder), status)
    assert words in error_line(daemon.try_run("source", "add", "name", *arguments.split()), status)
    assert not folder.exists()


def test_a_file_of_nginx_is_read_in_ranges(daemon, folder, tmp_path):
    data = random_bytes(64 * MIB)
    (tmp_path / "a b.tar").write_bytes(data)
    with nginx(installed_program("servers", "nginx"), tmp_path, tmp_path / "nginx") as url:
        daemon.run("mount", f"{url}/a b.tar", folder)
        with (folder / "a b.tar").open("rb") as file:
            assert os.pread(file.fileno(), 10, 50 * MIB) == data[50 * MIB :][:10]
            assert daemon.status()["cache"]["fetched_bytes"] < 16 * MIB
            assert file.read() == data
        assert "nothing there" in error_line(daemon.try_run("mount", f"{url}/missing", tmp_path / "other"))


@pytest.mark.parametrize(
    "headers",
    [
        pytest.param({"ETag": '"1"'}, id="no ranges"),
        pytest.param({"ETag": '"1"', "Content-Length": None}, id="no length"),
        pytest.param({"Content-Length": None}, id="nothing"),
    ],
)
def test_a_server_without_ranges_is_asked_for_the_file_once_for_any_reads(daemon, folder, headers):
    data, downloads = random_bytes(20 * MIB), []

    def respond(request):
        downloads.append(request.headers["Range"])
        return 200, headers, data

    with web_server(respond) as url:
        daemon.run("mount", f"{url}/file", folder, "--ttl", "never")
        with (folder / "file").open("rb") as file:
            for offset in range(19 * MIB, 0, -3 * MIB):
                assert os.pread(file.fileno(), 10, offset) == data[offset : offset + 10]
            assert file.read() == data
    # With no validator, each check of the version is a download.
    assert downloads.count(None) <= (1 if "ETag" in headers else 3)


def test_a_change_is_seen_without_any_validator(daemon, folder):
    served = [b"first"]
    with web_server(lambda _: (200, {"Content-Length": None}, served[0])) as url:
        daemon.run("mount", url, folder)
        assert contents(folder) == {"index": b"first"}
        served[0] = b"later"
        wait_until(
            lambda: daemon.run("refresh", folder) or contents(folder) == {"index": b"later"}, "the change"
        )


def test_a_retry_after_a_servers_error_takes_a_new_connection(daemon, folder):
    ports = []

    def fail_first_read(request):
        if not is_mounted:
            return range_response(request, {"ETag": '"1"'}, b"bytes")
        ports.append(request.client_address[1])
        return range_response(request, {"ETag": '"1"'}, b"bytes") if len(ports) > 1 else (500, {}, b"")

    is_mounted = False
    with web_server(fail_first_read) as url:
        daemon.run("mount", f"{url}/file", folder)
        os.stat(folder / "file")
        is_mounted = True
        assert (folder / "file").read_bytes() == b"bytes"
    assert ports[0] not in ports[1:]


def test_a_redirect_is_followed_once_until_its_link_expires(daemon, folder):
    data, links = random_bytes(MIB) * 64, []

    def respond(request):
        if request.path == "/file":
            links.append(f"/link-{len(links)}")
            return 302, {"Location": links[-1]}, b""
        return range_response(request, {"ETag": '"1"'}, data) if request.path in links else (403, {}, b"")

    with web_server(respond) as url:
        daemon.run("mount", f"{url}/file", folder)
        descriptor = os.open(folder / "file", os.O_RDONLY)
        read = lambda mib: os.pread(descriptor, 100, mib * MIB)  # noqa: E731
        assert read(50) == data[:100]
        resolved = len(links)
        assert [read(mib) for mib in (40, 30, 20)] == [data[:100]] * 3
        assert len(links) == resolved
        links[:] = [None] * resolved
        assert read(10) == data[:100]
        os.close(descriptor)


def test_a_password_goes_only_to_its_server_and_is_never_shown(daemon, folder, tmp_path):
    seen_elsewhere = []

    def other_server(request):
        seen_elsewhere.append(request.headers["Authorization"])
        return range_response(request, {"ETag": '"1"'}, b"bytes")

    with web_server(other_server) as other:

        def first(request):
            if request.headers["Authorization"] != "Basic " + base64.b64encode(b"me:hush@").decode():
                return 401, {}, b""
            redirects = {
                "/file?key=hush": f"{other}/file",
                "/loop": "/loop",
                "/local": "file:///etc/hostname",
            }
            return 302, {"Location": redirects[request.path]}, b""

        with web_server(first) as url:
            with_login = url.replace("//", "//me:hush%40@")
            daemon.run("source", "add", "file", f"{with_login}/file?key=hush")
            daemon.run("mount", "feedline://", folder)
            assert contents(folder) == {"file/file": b"bytes"}
            errors = [
                error_line(daemon.try_run("mount", source, tmp_path / "other"))
                for source in (f"{url}/file?key=hush", f"{with_login}/loop", f"{with_login}/local")
            ]
    assert all(words in text for words, text in zip(("401", "more than 10", "file"), errors, strict=True))
    assert set(seen_elsewhere) == {None}
    assert "hush" not in "".join(
        [*errors, daemon.log(), daemon.run("status", "--json"), daemon.run("source", "list", "--json")]
    )


def test_a_change_within_the_second_of_last_modified_is_not_missed(daemon, folder):
    modified, later = "Mon, 01 Jan 2024 00:00:00 GMT", "Mon, 01 Jan 2024 00:00:01 GMT"
    request_times = []

    def respond(request):
        request_times.append(time.monotonic())
        is_same_second = request_times[-1] - request_times[0] < 0.9
        request.date_time_string = lambda: modified if is_same_second else later
        return 200, {"Last-Modified": modified}, b"old" if is_same_second else b"new"

    with web_server(respond) as url:
        daemon.run("mount", f"{url}/file", folder)
        assert (folder / "file").read_bytes() == b"new"
