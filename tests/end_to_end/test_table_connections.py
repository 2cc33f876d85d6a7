"""Limits on Flight connections that have not presented a valid token."""

import contextlib
import select
import socket
import urllib.parse

import pyarrow as pa
import pytest
from pyarrow import flight

from harness.flight import FlightClient
from harness.programs import free_ports, wait_until
from tables import incompressible_table, write_parquet

pytestmark = pytest.mark.usefixtures("auto_rescan")

MAX_PENDING = 256

# HTTP/2's preface and empty settings, and the acknowledgement of the server's.
HANDSHAKE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes.fromhex("000000040000000000 000000040100000000")


def connected(port, source):
    connection = socket.create_connection(("127.0.0.1", port), source_address=(source, 0))
    connection.sendall(HANDSHAKE)
    return connection


def still_open(connections):
    closed = select.poll()
    for connection in connections:
        closed.register(connection, select.POLLRDHUP)
    return len(connections) - len(closed.poll(0))


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def start_stream(client, endpoint):
    """The table is larger than the socket buffers, so the stream needs its connection until its end."""
    stream = client.stream(endpoint)
    return stream, stream.read_chunk().data


def assert_finishes(started_stream, expected):
    stream, first = started_stream
    assert pa.Table.from_batches([first, *stream.read_all().to_batches()]).equals(expected)


@pytest.fixture
def expected(objects):
    return write_parquet(objects / "t.parquet", incompressible_table(40_000), use_dictionary=False)


@pytest.mark.slow
def test_unauthenticated_connections_are_bounded_and_displace_no_client(daemon, expected):
    daemon.run("table", "load", "t", "s3://data/t.parquet")
    client = FlightClient.of(daemon)
    port = urllib.parse.urlsplit(client.url).port
    started_stream = start_stream(client, client.info("t").endpoints[0])
    with contextlib.ExitStack() as stack:
        neighbour = stack.enter_context(connected(port, "127.0.0.3"))
        flood = [stack.enter_context(connected(port, "127.0.0.2")) for _ in range(MAX_PENDING + 100)]
        # This client opens a new connection, which is accepted after all of the idle ones.
        with flight.connect(client.url, generic_options=[("grpc.use_local_subchannel_pool", 1)]) as late:
            assert late.get_schema(flight.FlightDescriptor.for_path("t"), client.options).schema
        assert still_open(flood) < MAX_PENDING
        assert still_open([neighbour]) == 1
        wait_until(lambda: still_open([neighbour, *flood]) == 0, "the time for a token to end")
    assert_finishes(started_stream, expected)


@pytest.mark.parametrize("host", ["[::1]", "[::ffff:127.0.0.1]", "localhost"])
def test_a_client_is_recognized_over_ipv6_and_tls(start_daemon, bucket, expected, certificate, host):
    daemon = start_daemon(bucket)
    (port,) = free_ports(1)
    daemon.configure(flight_listen=f"{host}:{port}")
    if host == "localhost":
        daemon.configure(
            tls_cert=str(certificate[0]), tls_key=str(certificate[1]), tls_ca=str(certificate[0])
        )
    elif has_ipv6():
        daemon.configure(insecure="true")
    else:
        pytest.skip("needs IPv6 on loopback")
    daemon.run("table", "load", "t", "s3://data/t.parquet")
    client = FlightClient.of(daemon)
    started_stream = start_stream(client, client.info("t").endpoints[0])
    with contextlib.ExitStack() as stack:
        flood = [
            stack.enter_context(socket.create_connection((host.strip("[]"), port)))
            for _ in range(MAX_PENDING + 1)
        ]
        wait_until(lambda: still_open(flood) <= MAX_PENDING, "the oldest to be closed")
    assert_finishes(started_stream, expected)
