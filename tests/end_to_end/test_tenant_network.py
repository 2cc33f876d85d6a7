"""Which addresses a tenant's requests may reach.

Each test runs in its own network namespace, which has no route to the outside. There, every address below
leads to the test's own servers.
"""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from harness.programs import isolated_environment
from harness.web import Request, WebServer
from support import error_line

PRIVATE = "10.1.0.1"
PUBLIC = "11.0.0.1"
NODE = "11.1.0.1"  # A public address of one of the machine's interfaces.
SERVICE = "11.2.0.1"
CONTENT = b"content"

pytestmark = pytest.mark.usefixtures("own_network")


@contextmanager
def recording_server():
    """A server that listens on every address, and also acts as a proxy.

    It redirects /to/HOST to that host.
    """
    seen = []

    def respond(request):
        seen.append(request.headers["Host"].rpartition(":")[0])
        if "/to/" in request.path:
            return (
                302,
                {"Location": f"http://{request.path.rpartition('/')[2]}:{server.server_port}/file"},
                b"",
            )
        return 200, {"ETag": '"1"'}, CONTENT

    with WebServer(("0.0.0.0", 0), Request) as server:
        server.respond = respond
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield SimpleNamespace(port=server.server_port, seen=seen)
        finally:
            server.shutdown()


@pytest.fixture
def web():
    with recording_server() as server:
        yield server


@pytest.fixture
def start_node(own_network, start_daemon):
    """Returns a function that starts a daemon with the given egress rules in its environment."""

    def start(**rules):
        daemon = start_daemon(
            SimpleNamespace(environment=isolated_environment("http://127.0.0.1:1")), **rules
        )
        daemon.run("env")
        return daemon

    return start


def fetch(daemon, source, **variables):
    return daemon.try_run("preload", source, FEEDLINE_TENANT="namespace a", **variables)


def test_a_tenant_reaches_no_private_address_and_none_of_the_cluster(start_node, web, tmp_path):
    daemon = start_node(cluster_networks=str(tmp_path / "networks"))
    (tmp_path / "networks").write_text(f"{SERVICE}/20\n")
    for host in (PRIVATE, f"[::ffff:{PRIVATE}]", "0x0a010001", NODE, SERVICE):
        assert "tenantNetwork.allow" in error_line(fetch(daemon, f"http://{host}:{web.port}/file")), host
    assert "node's own" in error_line(fetch(daemon, f"http://localhost:{web.port}/file"))
    endpoint = f"http://{PRIVATE}:{web.port}"
    assert "tenantNetwork.allow" in error_line(fetch(daemon, "s3://data", AWS_ENDPOINT_URL=endpoint))
    assert "tenantNetwork.allow" in error_line(
        fetch(daemon, "hf://owner/model", HF_ENDPOINT=endpoint, HF_HUB_OFFLINE="")
    )
    assert "tenantNetwork.allow" in error_line(
        fetch(daemon, f"{endpoint}/file", FEEDLINE_ALLOWED_HOSTS=PRIVATE)
    )
    assert web.seen == []

    assert "tenantNetwork.allow" in error_line(fetch(daemon, f"http://{PUBLIC}:{web.port}/to/{PRIVATE}"))
    assert fetch(daemon, f"http://{PUBLIC}:{web.port}/file").returncode == 0
    assert set(web.seen) == {PUBLIC}
    daemon.run("preload", f"{endpoint}/file")


def test_a_tenant_reaches_what_the_administrator_allows(start_node, web, folder):
    daemon = start_node(allowed_hosts=f"10.1.0.0/16:{web.port}")
    daemon.run("mount", f"http://{PRIVATE}:{web.port}/file", folder, FEEDLINE_TENANT="namespace a")
    assert (folder / "file").read_bytes() == CONTENT
    with recording_server() as other_port:
        for url in (f"http://10.2.0.1:{web.port}/file", f"http://{PRIVATE}:{other_port.port}/file"):
            assert "tenantNetwork.allow" in error_line(fetch(daemon, url))
    assert (set(web.seen), other_port.seen) == ({PRIVATE}, [])


def test_a_proxy_is_no_way_around_the_rules(start_node, web):
    daemon = start_node(allowed_hosts="allowed.test")
    with recording_server() as proxy:
        url = f"http://10.9.0.1:{proxy.port}"
        variables = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "10.2.0.0/16,11.3.0.0/16"}
        for host in (PRIVATE, "10.2.0.1", "127.0.0.1", "other.test", f"{PUBLIC}:{web.port}/to/{NODE}#"):
            assert "administrator" in error_line(
                fetch(daemon, f"http://{host}:{web.port}/file", **variables)
            ), host
        assert "node's own" in error_line(fetch(daemon, f"https://localhost:{web.port}/file", **variables))
        for host in (PUBLIC, "allowed.test", "11.3.0.1"):
            assert fetch(daemon, f"http://{host}:{web.port}/file", **variables).returncode == 0, host
    assert (set(proxy.seen), set(web.seen)) == ({PUBLIC, "allowed.test"}, {"11.3.0.1"})
