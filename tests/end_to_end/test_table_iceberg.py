"""Iceberg tables: those of PyIceberg, those that only other engines write, and public ones."""

import datetime
import decimal
import json
import re
import shutil
import subprocess
import urllib.parse
import uuid

import duckdb
import pyarrow as pa
import pytest
from pyiceberg import types
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import BucketTransform

from harness.programs import REPOSITORY, installed_program
from harness.web import web_server
from iceberg_writer import IcebergTable, field, sql_catalog, with_field_ids
from support import error_line
from tables import list_tables, load_and_read, rows_of, write_parquet

pytestmark = pytest.mark.usefixtures("auto_rescan")

PUBLIC = REPOSITORY.parent / "shared/iceberg"
OWNER = {"s3.access-key-id": "local", "s3.secret-access-key": "local-secret"}
COLUMNS = [field(1, "id", "long"), field(2, "kind", "string")]


@pytest.fixture
def catalog(objects, tmp_path):
    with sql_catalog(objects, tmp_path) as made:
        yield made


def events(first, count=50):
    numbers = range(first, first + count)
    return pa.table(
        {
            "id": pa.array(numbers, pa.int32()),
            "kind": [f"k {number % 3}" if number % 10 else None for number in numbers],
            "score": pa.array([number / 2 for number in numbers], pa.float32()),
            "price": pa.array([decimal.Decimal(number) / 4 for number in numbers], pa.decimal128(7, 2)),
            "at": pa.array([number * 10**10 for number in numbers], pa.timestamp("us", "UTC")),
            "user": [{"name": f"u{number}", "age": number} for number in numbers],
            "visits": [[{"page": number}] for number in numbers],
            "tags": pa.array([[("a", number)] for number in numbers], pa.map_(pa.string(), pa.int32())),
        }
    )


def numbered(ids, kind="a"):
    return with_field_ids({"id": list(ids), "kind": pa.array([kind] * len(ids), pa.string())}, [1, 2])


def ids_in(daemon, *flags):
    return load_and_read(daemon, "s3://data/t", *flags)["id"].to_pylist()


@pytest.mark.parametrize("version", [1, 2])
def test_every_snapshot_of_an_evolving_table_reads_as_in_pyiceberg(daemon, catalog, version):
    table = catalog.create_table("db.t", events(0).schema, properties={"format-version": version})
    assert load_and_read(daemon, "s3://data/db/t").shape == (0, 8)
    table.append(events(0))
    with table.update_spec() as spec:
        spec.add_identity("kind")
    table.append(events(50))
    table.delete("id >= 40 and id < 60")
    with table.update_schema() as schema:
        schema.rename_column("score", "points").rename_column("user.name", "login").move_first("at")
        schema.update_column("id", types.LongType()).update_column("price", types.DecimalType(12, 2))
        schema.delete_column("user.age").add_column(("visits", "seconds"), types.IntegerType())
    with table.update_schema() as schema:
        schema.update_column("points", types.DoubleType()).add_column(("user", "age"), types.StringType())
    table.append(pa.Table.from_pylist([{"id": 2**40, "kind": "new"}], table.schema().as_arrow()))

    for source in ("s3://data/db/t", "s3://data/db/t/metadata/", table.metadata_location):
        found = load_and_read(daemon, source)
        assert rows_of(found) == rows_of(table.scan().to_arrow())
    assert found.column_names == [one.name for one in table.schema().fields]
    assert (found.schema.field("id").type, found.schema.field("points").type) == (pa.int64(), pa.float64())
    assert list_tables(daemon)["t"]["snapshot"] == table.current_snapshot().snapshot_id
    for snapshot in table.snapshots():
        found = load_and_read(daemon, "s3://data/db/t", "--snapshot", snapshot.snapshot_id)
        assert rows_of(found) == rows_of(table.scan(snapshot_id=snapshot.snapshot_id).to_arrow())
    for text in (
        "kind = 'k 1'",
        "kind is null",
        "id > 70 and points <= 45.5",
        "price < 3.25",
        "id in (3, 99)",
    ):
        found = load_and_read(daemon, "s3://data/db/t", "--filter", text, "--columns", "id,user")
        expected = duckdb.from_arrow(table.scan().to_arrow()).filter(text).select('id, "user"')
        assert rows_of(found) == rows_of(expected.to_arrow_table()), text


def test_a_filter_never_opens_the_files_that_it_rules_out(daemon, catalog, objects):
    table = catalog.create_table("db.t", events(0).schema)
    table.append(events(0))
    for path in (objects / "db/t/data").iterdir():
        path.unlink()
    table.append(events(50))
    for text in ("id >= 50", "not id < 50", "score >= 25", "at > '1970-01-06T18:00:00Z'", "price > 12.3"):
        assert len(load_and_read(daemon, "s3://data/db/t", "--filter", text)) == 50
    assert "db/t/data/" in error_line(daemon.try_run("table", "load", "t", "s3://data/db/t"))


@pytest.mark.parametrize(
    ("source", "kind", "values"),
    [(1, types.LongType(), range(12)), (2, types.StringType(), ["a", "ab", "abc", "abcd", "abcdé"])],
)
def test_a_bucket_partition_rules_out_the_other_buckets(daemon, objects, source, kind, values):
    table = IcebergTable(objects / "t", COLUMNS, partition=(source, "bucket[1000]"))
    bucket_of = BucketTransform(1000).transform(kind)
    parts = [numbered([value]) if source == 1 else numbered([0], value) for value in values]
    gone = table.data_file(numbered([99]), 999)
    table.commit(
        gone, *(table.data_file(part, bucket_of(value)) for part, value in zip(parts, values, strict=True))
    )
    (objects / "t/data/001.parquet").unlink()
    wanted = f"{COLUMNS[source - 1]['name']} in ({', '.join(map(repr, values))})"
    assert len(ids_in(daemon, "--filter", wanted)) == len(values)


def test_files_without_ids_are_read_by_the_name_mapping(daemon, catalog, objects):
    table = catalog.create_table("db.t", events(0).schema)
    write_parquet(objects / "db/t/imported/a.parquet", events(0))
    table.add_files([f"file://{objects}/db/t/imported/a.parquet"])
    with table.update_schema() as schema:
        schema.rename_column("kind", "sort").rename_column("user.age", "years")
    assert rows_of(load_and_read(daemon, "s3://data/db/t")) == rows_of(table.scan().to_arrow())


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_position_deletes_and_vectors_apply_by_sequence(daemon, objects, codec):
    table = IcebergTable(objects / "t", COLUMNS, codec=codec)
    one, two, later = (table.data_file(numbered(range(first, first + 9000))) for first in (0, 9000, 18000))
    table.commit(one, two, table.position_deletes((one, [0, 99, 100]), (two, [1]), (later, [5])))
    table.commit(later)
    table.commit(table.data_file(numbered([-1])), status=2)
    assert set(range(27_000)) - set(ids_in(daemon)) == {0, 99, 100, 9001}

    # Runs, and a bitmap that is too dense for a list. A vector replaces the positions of its file.
    table.commit(
        table.deletion_vector(two, range(200, 8000)), table.deletion_vector(later, range(0, 9000, 2))
    )
    gone = {0, 99, 100, *range(9200, 17_000), *range(18_000, 27_000, 2)}
    assert ids_in(daemon) == sorted(set(range(27_000)) - gone)
    assert ids_in(daemon, "--filter", "id > 97 and id < 103") == [98, 101, 102]
    assert list_tables(daemon)["t"]["rows"] == 3


def test_equality_deletes_apply_to_older_rows_of_their_partition_and_match_null(daemon, objects):
    table = IcebergTable(objects / "t", [*COLUMNS, field(3, "key", "int")], partition=(2, "identity"))

    def keyed(ids, keys, kind):
        return table.data_file(with_field_ids({"id": ids, "key": pa.array(keys, pa.int32())}, [1, 3]), kind)

    table.commit(keyed([1, 2, 3], [10, None, 30], "a"), keyed([4, 5, 6], [10, None, 60], "b"))
    table.commit(
        table.equality_deletes({"key": pa.array([10, None], pa.int32())}, [3], "a"), keyed([7], [10], "a")
    )
    table.evolve([*COLUMNS, field(3, "key", "long")])
    table.commit(table.equality_deletes({"id": [6, 4], "key": [60, 11]}, [1, 3]))
    table.evolve(COLUMNS)
    table.save()
    assert load_and_read(daemon, "s3://data/t").to_pydict() == {
        "id": [3, 4, 5, 7],
        "kind": ["a", "b", "b", "a"],
    }
    assert load_and_read(daemon, "s3://data/t", "--columns", "kind", "--filter", "id < 5")[
        "kind"
    ].to_pylist() == [
        "a",
        "b",
    ]


def test_version_3_has_defaults_and_more_promotions(daemon, objects):
    table = IcebergTable(objects / "t", [field(1, "id", "long"), field(2, "day", "date")])
    table.commit(table.data_file(with_field_ids({"id": [1], "day": [datetime.date(2024, 5, 6)]}, [1, 2])))
    moment, identifier = datetime.datetime(2017, 11, 16, 22, 31, 8, 123456), uuid.UUID(int=7)
    inner = {
        "type": "struct",
        "fields": [field(50, "x", "int", **{"initial-default": 3}), field(51, "y", "int")],
    }
    defaults = {
        "flag": ("boolean", True, True),
        "ratio": ("double", 1.5, 1.5),
        "price": ("decimal(9, 2)", "14.20", decimal.Decimal("14.20")),
        "time": ("time", "22:31:08.123456", moment.time()),
        "at": ("timestamptz", f"{moment.isoformat()}+00:00", moment.replace(tzinfo=datetime.UTC)),
        "word": ("string", "é", "é"),
        "uuid": ("uuid", str(identifier), identifier),
        "raw": ("binary", "00ff", b"\x00\xff"),
        "point": (inner, {}, {"x": 3, "y": None}),
        "list": ({"type": "list", "element-id": 60, "element": "int"}, [1, 2], [1, 2]),
        "nothing": ("unknown", None, None),
    }
    added = [
        field(number, name, kind, **{"initial-default": value})
        for number, (name, (kind, value, _)) in enumerate(defaults.items(), 10)
    ]
    table.evolve([field(1, "id", "long"), field(2, "day", "timestamp"), *added])
    table.save()
    expected = {"id": 1, "day": datetime.datetime(2024, 5, 6)} | {
        name: value for name, (_, _, value) in defaults.items()
    }
    assert load_and_read(
        daemon, "s3://data/t", "--filter", "ratio > 1 and day = '2024-05-06'"
    ).to_pylist() == [expected]


def test_what_is_broken_or_unsupported_is_refused_by_name(daemon, objects, tmp_path):
    write_parquet(tmp_path / "private.parquet", numbered([1]))

    def refused(change, *flags):
        shutil.rmtree(objects / "t", ignore_errors=True)
        table = IcebergTable(objects / "t", COLUMNS)
        file = table.data_file(numbered([1, 2]))
        table.commit(file)
        change(table, file)
        table.save()
        return error_line(daemon.try_run("table", "load", "t", f"file://{objects}/t", *flags))

    def damage(name, edit):
        (objects / "t" / name).write_bytes(edit((objects / "t" / name).read_bytes()))

    def bad_vector(table, file):
        table.commit(table.deletion_vector(file, [1]))
        damage("data/002.puffin", lambda data: data[:-5] + b"\x07" + data[-4:])

    def adding(**facts):
        return lambda table, _: table.commit(table.data_file(numbered([3]), **facts))

    for change, words in [
        (lambda table, _: table.metadata.update({"format-version": 4}), "version 4"),
        (lambda table, _: table.metadata.update({"schemas": 5}), "no schema 0"),
        (lambda table, _: table.metadata.pop("location"), "malformed.*location"),
        (lambda table, _: table.evolve([field(1, "id", "string")]), "001.parquet.*int64 here, and string"),
        (lambda table, _: table.commit(table.data_file(pa.table({"id": [1]}))), "no name mapping"),
        (lambda *_: damage("metadata/m1-0.avro", lambda data: data[:-9]), "m1-0.avro.*damaged"),
        (lambda *_: (objects / "t/metadata/snap-1.avro").unlink(), "snap-1.avro"),
        (bad_vector, "002.puffin.*checksum"),
        (adding(file_format="ORC"), "ORC"),
        (adding(key_metadata=b"key"), "encryption"),
        (adding(record_count=5), "002.parquet.*1 row"),
        (adding(file_path=f"file://{tmp_path}/private.parquet"), "outside the table"),
        (adding(file_path="/warehouse/t/../../../private.parquet"), "out of the table"),
        (
            lambda table, _: table.evolve([*COLUMNS, field(9, "shape", "geometry(srid:4326)")]),
            '"shape".*geometry',
        ),
    ]:
        assert re.search(words, refused(change)), words
    assert len(load_and_read(daemon, f"file://{objects}/t", "--columns", "id")) == 2
    assert "no snapshot 42" in refused(lambda *_: None, "--snapshot", "42")


def test_a_rest_catalog_logs_in_and_vends_credentials(start_daemon, minio, unique_name, tmp_path):
    minio.fill(unique_name, {})
    keys = {"s3.endpoint": minio.endpoint, "s3.region": "us-east-1"}
    owner = keys | OWNER
    with SqlCatalog(
        "c", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"s3://{unique_name}", **owner
    ) as writer:
        writer.create_namespace("a.b")
        table = writer.create_table("a.b.t", events(0).schema)
        table.append(events(0))
    role = minio.client("sts").assume_role(RoleArn="arn:aws:iam::1:role/reader", RoleSessionName="reader")[
        "Credentials"
    ]
    vended = {
        "s3.access-key-id": role["AccessKeyId"],
        "s3.secret-access-key": role["SecretAccessKey"],
        "s3.session-token": role["SessionToken"],
    }

    def respond(request):
        def reply(status, body):
            return status, {"Content-Type": "application/json"}, json.dumps(body).encode()

        if request.path == "/api/v1/oauth/tokens":
            form = dict(urllib.parse.parse_qsl(request.body.decode()))
            if (form["grant_type"], form["client_id"], form["client_secret"]) != (
                "client_credentials",
                "me",
                "s&cret",
            ):
                return reply(401, {"error": "invalid_client"})
            return reply(200, {"access_token": "granted", "token_type": "bearer"})
        if request.headers["Authorization"] != "Bearer granted":
            return reply(401, {"error": {"message": "who are you"}})
        if urllib.parse.unquote_plus(request.path) == "/api/v1/config?warehouse=my lake":
            return reply(200, {"defaults": keys, "overrides": {"prefix": "lake"}})
        if request.path != "/api/v1/lake/namespaces/a%1Fb/tables/t":
            return reply(404, {"error": {"message": "no such table"}})
        wants_keys = request.headers["X-Iceberg-Access-Delegation"] == "vended-credentials"
        credentials = [
            {"prefix": "s3://", "config": {"s3.access-key-id": "other"}},
            {"prefix": f"s3://{unique_name}/", "config": vended},
        ]
        metadata = json.loads(table.metadata.model_dump_json())
        return reply(
            200,
            {
                "metadata": metadata,
                "metadata-location": table.metadata_location,
                "config": vended,
                "storage-credentials": credentials * wants_keys,
            },
        )

    daemon = start_daemon(minio)
    daemon.environment |= {"AWS_SECRET_ACCESS_KEY": "wrong"}
    with web_server(respond) as server:
        expected = rows_of(
            RestCatalog("r", uri=f"{server}/api", credential="me:s&cret", warehouse="my lake")
            .load_table("a.b.t")
            .scan()
            .to_arrow()
        )
        flags = ["--catalog", f"{server}/api/", "--warehouse", "my lake"]
        assert rows_of(load_and_read(daemon, "a.b.t", *flags, FEEDLINE_CATALOG_TOKEN="granted")) == expected
        assert (
            rows_of(load_and_read(daemon, "a.b.t", *flags, FEEDLINE_CATALOG_CREDENTIAL="me:s&cret"))
            == expected
        )
        for wanted, variables, words in [
            ("a.b.t", {}, "401.*FEEDLINE_CATALOG_TOKEN"),
            ("a.b.t", {"FEEDLINE_CATALOG_CREDENTIAL": "me:guess"}, "invalid_client"),
            ("a.b.u", {"FEEDLINE_CATALOG_TOKEN": "granted"}, "a.b.u.*no such table"),
        ]:
            assert re.search(
                words, error_line(daemon.try_run("table", "load", "t", wanted, *flags, **variables))
            )
        table.metadata = table.metadata.model_copy(update={"location": f"file://{tmp_path}"})
        assert "none of S3" in error_line(
            daemon.try_run("table", "load", "t", "a.b.t", *flags, FEEDLINE_CATALOG_TOKEN="granted")
        )
    shown = daemon.log() + daemon.run("table", "list", "--json")
    assert not any(secret in shown for secret in ("s&cret", "granted", role["SecretAccessKey"]))


@pytest.mark.slow
def test_a_table_loads_from_the_rest_catalog_of_seaweedfs(start_daemon, seaweedfs, unique_name):
    shell = [installed_program("servers", "weed"), "shell", f"-master={seaweedfs.master}"]
    shell_command = f"s3tables.bucket -create -name {unique_name} -account 000000000000"
    subprocess.run(
        shell, input=shell_command, env=seaweedfs.environment, text=True, capture_output=True, check=True
    )
    keys = {"s3.endpoint": seaweedfs.endpoint, "s3.region": "us-east-1"} | OWNER
    catalog = RestCatalog("r", uri=seaweedfs.catalog, prefix=unique_name, **keys)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", pa.schema({"id": pa.int64(), "kind": pa.string()}))
    table.append(pa.table({"id": [1, 2], "kind": ["a", None]}))
    found = load_and_read(
        start_daemon(seaweedfs), "db.t", "--catalog", seaweedfs.catalog, FEEDLINE_CATALOG_PREFIX=unique_name
    )
    assert rows_of(found) == rows_of(table.scan().to_arrow())


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the public tables beside the checkout")
def test_the_public_tables_have_their_expected_rows(daemon):
    def rows(path, *flags):
        table = load_and_read(daemon, f"file://{PUBLIC / path}", *flags)
        return sorted(
            tuple(None if value is None else str(value) for value in row.values())
            for row in table.to_pylist()
        )

    assert rows("v3_deletion_vectors") == [("1",), ("3",), ("5",)]
    assert rows("v2_equality_and_position") == [
        ("2", "str2_updated", "2023-12-13"),
        ("3", "str3", "2023-12-23"),
    ]
    assert rows("v1_legacy/metadata/v2.metadata.json") == [
        ("1", "alpha", "10"),
        ("2", "beta", "20"),
        ("3", "alpha", None),
    ]
    visits = [
        "1 12345 click",
        "2 67890 purchase",
        "3 13579 view",
        "3 24680 click",
        "4 86420 view",
        "4 97531 purchase",
    ]
    assert rows("identity_partition_evolution") == [tuple(f"2024-01-0{visit}".split()) for visit in visits]
    earlier = ["--snapshot", "6597550917742534971"]
    for version, flags, empty in [
        ("7", [], "b"),
        ("3", earlier, ""),
        ("4", earlier, ""),
        ("3.1", earlier, "b"),
        ("4.1", earlier, "b"),
        ("3.2", earlier, "ab"),
    ]:
        table = load_and_read(
            daemon, f"file://{PUBLIC}/name_mapping/metadata/v{version}.metadata.json", *flags
        )
        assert [len(table), table["a"].null_count, table["b"].null_count] == [
            10_000,
            *(10_000 * (name in empty) for name in "ab"),
        ]
