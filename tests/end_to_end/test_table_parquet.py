"""Parquet files and folders, compared with pyarrow and DuckDB."""

import random
import re

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from harness.hub import Repository
from harness.programs import REPOSITORY
from harness.web import web_server
from support import MIB, error_line, tight_counts
from tables import incompressible_table, list_tables, load_and_read, table_of_many_types, write_parquet

pytestmark = pytest.mark.usefixtures("auto_rescan")

SAMPLES = REPOSITORY.parent / "shared/parquet"


def test_a_file_has_the_same_rows_and_types_from_any_source(daemon, objects, folder):
    vectors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(6000.0).reshape(1000, 2, 3))
    expected = write_parquet(
        objects / "one/t.parquet",
        table_of_many_types(1000).append_column("image", vectors),
        row_group_size=300,
    )
    daemon.run("source", "add", "named", "s3://data")
    daemon.run("mount", "s3://data", folder)
    data = (objects / "one/t.parquet").read_bytes()
    with web_server(lambda _: (200, {"ETag": '"1"'}, data)) as server:
        remote = [
            "s3://data/one/t.parquet",
            " S3A://data/one/ ",
            "gs://data/one",
            "az://data/one",
            f"{server}/t?x=1",
        ]
        for source in [*remote, f"file://{objects}/one", "feedline://named/one/t.parquet", folder / "one"]:
            assert load_and_read(daemon, source).equals(expected), source


def test_a_dataset_of_the_hub_is_a_table(start_daemon, hub, objects):
    expected = write_parquet(objects / "t.parquet", incompressible_table(2000))
    files = {"README.md": b"about", "data/train-0.parquet": (objects / "t.parquet").read_bytes()}
    hub.repositories["datasets/local/rows"] = Repository({"main": files})
    assert load_and_read(start_daemon(hub), "hf://datasets/local/rows").equals(expected)


@tight_counts
def test_hive_folders_give_columns_and_are_skipped_by_a_filter(daemon, objects, bucket):
    for number, path in enumerate(
        ["year=2023/city=a%20b", "year=2024/city=__HIVE_DEFAULT_PARTITION__", "year=2024/city=c"]
    ):
        write_parquet(objects / "t" / path / "part-0", incompressible_table(4000, number * 4000))
    expected = pyarrow.dataset.dataset(objects / "t", partitioning="hive").to_table()
    for ignored_file in ("_SUCCESS", "README.md", ".part.crc", "year=2023/_stats"):
        (objects / "t" / ignored_file).write_text("no rows")

    table = load_and_read(daemon, "s3://data/t", "--filter", "year = 2024 and city is null")
    assert table.equals(expected.slice(4000, 4000))
    assert bucket.counts().bytes < 7 * MIB
    assert load_and_read(daemon, "s3://data/t").equals(expected)
    assert load_and_read(daemon, "s3://data/t", "--columns", "city").equals(expected.select(["city"]))


@tight_counts
def test_columns_and_filters_skip_what_they_rule_out(daemon, objects, bucket):
    expected = write_parquet(
        objects / "t.parquet", incompressible_table(40_000), row_group_size=10_000, use_dictionary=False
    )
    table = load_and_read(
        daemon, "s3://data/t.parquet", "--filter", "id >= 12000 and id < 12010", "--columns", "tokens"
    )
    assert table.equals(expected.slice(12_000, 10).select(["tokens"]))
    assert bucket.counts().bytes < 14 * MIB
    assert load_and_read(daemon, "s3://data/t.parquet", "--columns", " ID, ").equals(expected.select(["id"]))
    assert bucket.counts().bytes < 5 * MIB


def test_seeded_filters_keep_the_rows_that_duckdb_keeps(daemon, objects):
    source = write_parquet(objects / "t.parquet", table_of_many_types(1000), row_group_size=64)
    database = duckdb.connect()
    database.register("source", source)
    choose = random.Random(7).choice
    values = {
        "id": ["0", "63", "64", "500.5", "-1", "1e3"],
        "small": ["-50", "0", "300", "2.0"],
        "big": ["9223372036854775900", "5", "-1"],
        "score": ["8", "0.125", "60.01"],
        "flag": ["true", "FALSE"],
        "word": ["'w003 it''s é'", "'w01'", "''"],
        "price": ["16", "15.755", "0.25"],
        "day": ["'2024-01-07'", "date '2024-03-01'"],
        '"at"': ["'2024-01-03 16:00:00'", "timestamp '2024-01-20'"],
        "point.x": ["3", "9"],
    }

    def condition(depth):
        column = choose(list(values))
        one, other, negation = choose(values[column]), choose(values[column]), choose(["", "not "])
        sign = choose(["=", "!=", "<>", "<", "<=", ">", ">="])
        tests = [f"{column} {sign} {one}", f"{one}{sign}{column}", f"{column} {negation}in ({one}, {other})"]
        tests += [f"{column} IS {negation}NULL", f"{column} {negation}between {one} and {other}"]
        if depth == 0:
            return choose(tests)
        return f"{negation}({condition(depth - 1)} {choose(['and', 'Or'])} {condition(depth - 1)})"

    fixed = ["flag", "not flag or small > id", "tokens is null", "id < 5 or id > 990 and flag"]
    for text in [*fixed, *(condition(depth) for depth in [0, 0, 1, 2] * 15)]:
        expected = [
            row[0] for row in database.sql(f"select id from source where {text} order by id").fetchall()
        ]
        table = load_and_read(daemon, f"file://{objects}/t.parquet", "--filter", text, "--columns", "id")
        assert table["id"].to_pylist() == expected, text


def test_a_nan_is_not_skipped_by_statistics(daemon, objects):
    write_parquet(objects / "t.parquet", {"id": [0, 1], "x": [1.0, float("nan")]})
    for text in ("x != 1", "not x <= 1", "x not in (1)"):
        assert load_and_read(daemon, "s3://data/t.parquet", "--filter", text)["id"].to_pylist() == [1]


def test_files_of_different_schemas_are_reconciled(daemon, objects):
    write_parquet(
        objects / "t/a.parquet",
        {"id": pa.array([1], pa.int32()), "s": [{"a": 1}], "w": pa.array(["x"]).dictionary_encode()},
    )
    write_parquet(
        objects / "t/b.parquet",
        {"s": [{"b": "two"}], "id": [2**40], "w": pa.array(["y"], pa.large_string()), "new": [[1]]},
    )
    write_parquet(objects / "t/c.parquet", {"id": [3], "w": pa.nulls(1)})
    write_parquet(objects / "t/d.parquet", {"id": pa.array([], pa.int64())})
    assert load_and_read(daemon, "s3://data/t").to_pylist() == [
        {"id": 1, "s": {"a": 1, "b": None}, "w": "x", "new": None},
        {"id": 2**40, "s": {"a": None, "b": "two"}, "w": "y", "new": [1]},
        {"id": 3, "s": None, "w": None, "new": None},
    ]
    assert load_and_read(daemon, "s3://data/t/d.parquet").schema == pa.schema({"id": pa.int64()})


def test_each_bad_input_is_reported_and_leaves_the_earlier_table(start_daemon, bucket, objects):
    daemon = start_daemon(bucket, cache_size="32MiB")
    expected = write_parquet(objects / "good/a.parquet", {"id": [1, 2], "word": ["a", "b"]})
    daemon.run("table", "load", "t", "s3://data/good")
    before = list_tables(daemon)

    write_parquet(objects / "mixed/a.parquet", {"id": [1], "x": [1]})
    write_parquet(objects / "mixed/b.parquet", {"id": [2], "x": ["text"]})
    write_parquet(objects / "cut/a.parquet", expected)
    (objects / "cut/b.parquet").write_bytes((objects / "cut/a.parquet").read_bytes()[:-20])
    write_parquet(objects / "rotten.parquet", incompressible_table(3000), write_page_checksum=True)
    with (objects / "rotten.parquet").open("r+b") as file:
        file.seek(2 * MIB)
        file.write(b"rot")
    write_parquet(objects / "huge.parquet", incompressible_table(50_000))
    write_parquet(
        objects / "deceptive.parquet",
        {"text": pa.array(["x" * 10_000] * 5000).dictionary_encode()},
        write_statistics=False,
    )
    write_parquet(objects / "delta/_delta_log/0.checkpoint.parquet", expected)
    for arguments, status, words in [
        (["s3://data/missing.parquet"], 1, "missing.parquet.*nothing there"),
        (["s3://data/mixed"], 1, "b.parquet.*reconciled.*x"),
        (["s3://data/cut"], 1, "b.parquet.*magic"),
        (["s3://data/rotten.parquet"], 1, "rotten.parquet.*CRC"),
        (["s3://data/huge.parquet"], 1, "too large for the cache.*--cache-size"),
        (["s3://data/deceptive.parquet"], 1, "too large for the cache"),
        (["s3://data/delta"], 1, "Delta Lake"),
        (["s3://data/good", "--columns", "id,nope"], 1, 'no column "nope".*"word"'),
        (["s3://data/good", "--columns", " , "], 2, "names no column"),
        (["s3://data/good", "--filter", "word = b"], 1, 'no column "b".*single quotes'),
        (["s3://data/good", "--filter", "word > 5"], 1, '"word".*no value of its type'),
        (["s3://data/good", "--filter", "id > > 1"], 2, "--filter: expected"),
        (["s3://data/good", "--filter", "id = null"], 2, "is null"),
        (["s3://data/good", "--filter", "(" * 1000], 2, "nested"),
        (["s3://data/good", "--snapshot", "1"], 1, "only an Iceberg table"),
        (["s3://data/good", "--snapshot", "last"], 2, "--snapshot"),
        (["s3://data/good", "--keep-for", "soon"], 2, "--keep-for"),
        (["feedline://"], 2, "one source"),
    ]:
        assert re.search(words, error_line(daemon.try_run("table", "load", "t", *arguments), status)), (
            arguments
        )
    assert "table's name" in error_line(daemon.try_run("table", "load", "../t", "s3://data/good"), 2)
    assert "feedline env" in error_line(
        daemon.try_run("table", "load", "t", "s3://data/good", **daemon.client_environment())
    )
    assert list_tables(daemon) == before
    assert daemon.status()["cache"]["pinned_bytes"] == before["t"]["bytes"]
    assert load_and_read(daemon, "s3://data/mixed", "--columns", "id", name="other")["id"].to_pylist() == [
        1,
        2,
    ]


@pytest.mark.skipif(not SAMPLES.exists(), reason="needs the public samples beside the checkout")
def test_the_public_samples_read_as_in_pyarrow(daemon):
    facts = re.findall(r"\| (\S+\.parquet) \| (\d+) \| (\d+) \|", (SAMPLES / "EXPECTED.md").read_text())
    assert facts
    for name, rows, columns in facts:
        table, expected = load_and_read(daemon, f"file://{SAMPLES / name}"), pq.read_table(SAMPLES / name)
        assert table.shape == (int(rows), int(columns))
        assert table.schema == expected.schema
        assert table.equals(expected) or repr(table.to_pylist()) == repr(expected.to_pylist()), name
