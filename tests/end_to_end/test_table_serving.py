"""Flight, and loading, replacing and dropping a table in one daemon and in a cluster."""

import mmap
import os
import signal
import struct
import subprocess

import pyarrow as pa
import pytest
from pyarrow import flight

from harness.cluster import wait_for_members
from harness.flight import FlightClient
from harness.programs import free_ports, wait_until
from members import cache_status, frozen
from support import MIB, counts_once_idle, error_line, kill_daemon, kill_worker, map_existing, tight_counts
from tables import incompressible_table, list_tables, load_and_read, table_of_many_types, write_parquet

pytestmark = pytest.mark.usefixtures("auto_rescan")


def large_files(daemon):
    sizes = map_existing(os.path.getsize, daemon.home.glob("cache/data*/*/*"))
    return [path for path, size in sizes.items() if size > MIB]


def rows_by_member(daemon, name="t"):
    """The number of rows that each member serves, by its URL."""
    client, rows = FlightClient.of(daemon), {}
    for endpoint in client.info(name).endpoints:
        url = endpoint.locations[0].uri.decode()
        rows[url] = rows.get(url, 0) + len(client.stream(endpoint).read_all())
    return rows


def test_flight_lists_describes_and_streams_a_table_in_equal_shards(daemon, objects):
    expected = write_parquet(objects / "t.parquet", incompressible_table(5003), row_group_size=1000)
    assert daemon.run("table", "list") == ""
    assert "5003 rows" in daemon.run("table", "load", " T ", "s3://data/t.parquet")
    daemon.run("table", "load", "few", "s3://data/t.parquet", "--filter", "id < 2")
    client = FlightClient.of(daemon)
    flights = {
        info.descriptor.path[0]: info for info in client.connect().list_flights(options=client.options)
    }
    assert {name: info.total_records for name, info in flights.items()} == {b"few": 2, b"t": 5003}
    assert flights[b"t"].schema == expected.schema
    assert client.connect().get_schema(flights[b"t"].descriptor, client.options).schema == expected.schema

    shards = [client.read("T", index, 4) for index in range(4)]
    assert [len(shard) for shard in shards] == [1251, 1251, 1251, 1250]
    assert pa.concat_tables(shards).equals(expected)
    assert [len(client.read("few", index, 3)) for index in range(3)] == [1, 1, 0]
    for path in [(), ("t", 1), ("t", "x", 2), ("t", -1, 2), ("t", 0, 0), ("t", 0, 2**64), ("t", 0, 1, 2)]:
        with pytest.raises(pa.ArrowInvalid, match="invalid argument"):
            client.info(*path)
    with pytest.raises(pa.ArrowException, match="no shard 4 of 4"):
        client.info("t", 4, 4)
    with pytest.raises(pa.ArrowKeyError, match="no table"):
        client.info("other")
    assert "5003 rows, 2 columns" in daemon.run("table", "list")


def test_every_call_needs_the_token_and_no_ticket_can_be_changed(daemon, objects):
    write_parquet(objects / "t.parquet", {"id": range(100)})
    daemon.run("table", "load", "t", "s3://data/t.parquet")
    client = FlightClient.of(daemon)
    info = client.info("t", 0, 2)
    for stranger in (FlightClient(client.url), FlightClient(client.url, "guess")):
        for call in (
            lambda one: one.info("t"),
            lambda one: one.stream(info.endpoints[0]).read_all(),
            lambda one: list(one.connect().list_flights(options=one.options)),
            lambda one: one.connect().get_schema(info.descriptor, one.options),
        ):
            with pytest.raises((pa.ArrowException, OSError), match="unauthenticated"):
                call(stranger)

    def get(ticket):
        return connection.do_get(flight.Ticket(ticket), client.options).read_all()

    def row_ticket(column, *rows):
        return struct.pack(f"<cIIIi{len(rows)}Q", b"P", len(good), 1, len(rows), column, *rows) + good

    connection, good = client.connect(), info.endpoints[0].ticket.ticket
    assert get(row_ticket(0, 49, 3, 3))["id"].to_pylist() == [49, 3, 3]
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    for forged in [
        b"",
        b"t",
        good[:-1],
        good + bytes(8),
        *flipped,
        row_ticket(0, 50),
        row_ticket(1, 0),
        row_ticket(-1, 0),
        b"P" + b"\xff" * 12,
    ]:
        with pytest.raises(pa.ArrowInvalid):
            get(forged)


def test_flight_has_tls_and_needs_it_beyond_loopback(start_daemon, bucket, objects, certificate):
    expected = write_parquet(objects / "t.parquet", {"id": [1]})
    daemon = start_daemon(bucket)
    assert "--flight-listen" in daemon.try_run("serve", "--flight-listen", "0.0.0.0:0").stderr
    (port,) = free_ports(1)
    files = {"tls_cert": certificate[0], "tls_key": certificate[1], "tls_ca": certificate[0]}
    daemon.configure(flight_listen=f"localhost:{port}", **{name: str(path) for name, path in files.items()})
    assert load_and_read(daemon, "s3://data/t.parquet").equals(expected)
    assert daemon.status()["flight"] == f"grpc+tls://localhost:{port}"


def test_a_table_outlives_kills_and_its_source_until_it_is_dropped(daemon, objects, bucket):
    expected = write_parquet(objects / "t.parquet", incompressible_table(5000))
    daemon.run("table", "load", "t", "s3://data/t.parquet")
    client = FlightClient.of(daemon)
    daemon.run("evict", "s3://data")
    bucket.stop()
    kill_worker(daemon)
    wait_until(lambda: daemon.status()["restarts"] and daemon.status()["pid"], "the next worker")
    assert client.read("t").equals(expected)
    kill_daemon(daemon)
    assert list_tables(daemon)["t"]["rows"] == 5000
    assert client.read("t").equals(expected)

    (endpoint,) = client.info("t").endpoints
    daemon.run("table", "drop", "T")
    assert list_tables(daemon) == {}
    wait_until(lambda: cache_status(daemon)["used_bytes"] < MIB, "the space to come back")
    assert list((daemon.home / "tables").iterdir()) == []
    with pytest.raises(pa.ArrowKeyError):
        client.stream(endpoint).read_all()
    assert "no table" in error_line(daemon.try_run("table", "drop", "t"))


def test_a_stream_keeps_its_version_through_a_load_and_a_drop(daemon, objects):
    old = write_parquet(
        objects / "t/a.parquet", incompressible_table(70_000), row_group_size=10_000, use_dictionary=False
    )
    daemon.run("table", "load", "t", "s3://data/t")
    client = FlightClient.of(daemon)
    info = client.info("t")
    stream = client.stream(info.endpoints[0])
    first = stream.read_chunk().data
    (objects / "t/a.parquet").unlink()
    new = write_parquet(objects / "t/b.parquet", incompressible_table(10))
    assert client.info("t").total_records == 70_000

    assert load_and_read(daemon, "s3://data/t").equals(new)
    assert client.read(f"t@{info.app_metadata.decode()}", 1, 100).equals(old.slice(700, 700))
    daemon.run("table", "drop", "t")
    daemon.run("evict", "s3://data")
    assert pa.Table.from_batches([first, *stream.read_all().to_batches()]).equals(old)
    wait_until(lambda: cache_status(daemon)["used_bytes"] < 2 * MIB, "the space to come back")


@pytest.mark.parametrize("damage", ["flipped", "cut", "deleted"])
def test_damaged_rows_are_decoded_again_or_refused(daemon, objects, bucket, damage):
    expected = write_parquet(objects / "t.parquet", incompressible_table(5000))
    assert load_and_read(daemon, "s3://data/t.parquet").equals(expected)
    client = FlightClient.of(daemon)

    def damage_piece():
        daemon.run("evict", "s3://data")
        if damage == "deleted":
            daemon.run("stop")
        (piece,) = large_files(daemon)
        assert pa.ipc.open_file(piece.read_bytes()).read_all().equals(expected)
        with piece.open("r+b") as file:
            file.seek(3 * MIB)
            {"flipped": lambda: file.write(b"rot"), "cut": file.truncate, "deleted": piece.unlink}[damage]()
        daemon.run("table", "list")

    damage_piece()
    assert client.read("t").equals(expected)
    write_parquet(objects / "t.parquet", incompressible_table(5000, 1))
    bucket.rescan()
    damage_piece()
    with pytest.raises(pa.ArrowException, match=r"t\.parquet"):
        client.read("t")


def test_a_picked_row_is_checked_each_time_in_every_buffer(daemon, objects):
    rows = 19_998  # The last one has no null and no empty list.
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(range(3 * rows), pa.int32()), 3)
    expected = write_parquet(
        objects / "t.parquet", table_of_many_types(rows).append_column("vector", vectors)
    ).slice(rows - 1)
    daemon.run("table", "load", "t", "s3://data/t.parquet")
    client = FlightClient.of(daemon)
    whole, width = client.info("t").endpoints[0].ticket.ticket, expected.num_columns
    ticket = struct.pack(f"<cIII{width}iQ", b"P", len(whole), width, 1, *range(width), rows - 1) + whole

    def pick():
        return client.connect().do_get(flight.Ticket(ticket), client.options).read_all()

    def newest_piece():
        return max(
            (path for path in large_files(daemon) if path.read_bytes().startswith(b"ARROW1")),
            key=lambda path: path.stat().st_mtime_ns,
        )

    content = pa.py_buffer(newest_piece().read_bytes())
    last = pa.ipc.open_file(content).read_all().to_batches()[-1]
    ends = [
        buffer.address - content.address + buffer.size
        for column in last.columns
        for buffer in column.buffers()
        if buffer
    ]
    for end in ends:
        with newest_piece().open("r+b") as file, mmap.mmap(file.fileno(), 0) as piece:
            # A write to a page that is already dirty leaves the file's times alone, as a disk's fault does.
            piece[end - 8 : end] = piece[end - 8 : end]
            client.read("t", rows - 1, rows)
            assert pick().equals(expected)
            piece[end - 8 : end] = bytes(byte ^ 0xFF for byte in piece[end - 8 : end])
            assert pick().equals(expected)
    assert "damaged in the cache" in daemon.log()


def test_a_table_is_pinned_until_its_keep_for_time_ends(start_daemon, bucket, objects):
    daemon = start_daemon(bucket, cache_size="32MiB")
    expected = write_parquet(objects / "t.parquet", incompressible_table(18_000), use_dictionary=False)
    daemon.run("table", "load", "t", "s3://data/t.parquet")
    assert "too large" in error_line(daemon.try_run("table", "load", "u", "s3://data/t.parquet"))
    assert list_tables(daemon)["t"]["pinned_seconds"] is None
    daemon.run("table", "load", "t", "s3://data/t.parquet", "--keep-for", "0.1s")
    wait_until(lambda: cache_status(daemon)["pinned_bytes"] == 0, "the pin to end")
    daemon.run("table", "load", "u", "s3://data/t.parquet")
    daemon.run("table", "drop", "u")
    assert FlightClient.of(daemon).read("t").equals(expected)


@pytest.mark.parametrize("interruption", ["Ctrl-C", "a crash"])
def test_an_interrupted_load_resumes(start_daemon, start_bucket, objects, interruption):
    expected = pa.concat_tables(
        write_parquet(
            objects / f"t/{n}.parquet", incompressible_table(10_000, n * 10_000), use_dictionary=False
        )
        for n in range(4)
    )
    bucket = start_bucket(rate="3MB")
    daemon = start_daemon(bucket)
    daemon.run("table", "list")
    with subprocess.Popen(
        [*daemon.program, "table", "load", "t", "s3://data/t"],
        env=daemon.environment,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as load:
        wait_until(lambda: cache_status(daemon)["fetched_bytes"] > 20 * MIB, "half of the load")
        if interruption == "Ctrl-C":
            load.send_signal(signal.SIGINT)
        else:
            kill_worker(daemon)
    if interruption == "Ctrl-C":
        assert list_tables(daemon) == {}
        wait_until(lambda: cache_status(daemon)["pinned_bytes"] == 0, "the pins to end")
        daemon.run("table", "load", "t", "s3://data/t")
    assert FlightClient.of(daemon).read("t").equals(expected)
    assert counts_once_idle(bucket).bytes < 1.5 * expected.nbytes


@pytest.mark.parametrize("fixed_list", [False, True], ids=["etcd", "peers"])
@tight_counts
def test_one_row_group_is_divided_evenly_and_a_lost_share_is_rebuilt(cluster, bucket, objects, fixed_list):
    expected = write_parquet(objects / "t.parquet", incompressible_table(12_000), use_dictionary=False)
    members = cluster.start(bucket, fixed_list=fixed_list)
    assert "on 3 members" in members[0].run("table", "load", "t", "s3://data/t.parquet")
    assert bucket.counts().bytes < 1.05 * (objects / "t.parquet").stat().st_size
    urls = [FlightClient.of(member).url for member in members]
    for member in members:
        assert rows_by_member(member) == dict.fromkeys(urls, 4000)
        assert FlightClient.of(member).read("t").equals(expected)
        assert 3.9 * MIB < cache_status(member)["pinned_bytes"] < 4.1 * MIB

    kill_daemon(members[0])
    if fixed_list:
        wait_until(
            lambda: sum(cache_status(member)["pinned_bytes"] for member in members[1:]) > 11.7 * MIB,
            "the rebuild",
        )
    assert FlightClient.of(members[1]).read("t").equals(expected)
    assert set(rows_by_member(members[2])) == set(urls[1:])

    members[2].run("table", "drop", "t")
    wait_for_members(members)
    wait_until(
        lambda: not any(list_tables(member) or cache_status(member)["pinned_bytes"] for member in members),
        "the drop",
    )


def test_a_late_member_learns_the_table_and_a_frozen_one_is_skipped(cluster, bucket, objects):
    expected = write_parquet(objects / "t.parquet", {"id": range(1000)})
    members = cluster.start(bucket, 2)
    members[0].run("table", "load", "t", f"file://{objects}/t.parquet", "--filter", "id >= 100")
    late = cluster.member(bucket)
    wait_for_members([*members, late])
    wait_until(lambda: list_tables(late), "the table to reach it")
    assert sorted(rows_by_member(late).values()) == [450, 450]
    with frozen(members[0]):
        assert FlightClient.of(late).read("t").equals(expected.slice(100))
        assert "on 2 members" in members[1].run("table", "load", "t", "s3://data/t.parquet")
    wait_until(lambda: list_tables(members[0])["t"]["rows"] == 1000, "the new version to reach it")
    assert FlightClient.of(members[0]).read("t").equals(expected)
