"""Folders that hold more than the Parquet files of one plain table."""

import json
import shutil

import pytest

from iceberg_writer import IcebergTable, field, with_field_ids
from support import error_line
from tables import load_and_read, rows_of, write_parquet

pytestmark = pytest.mark.usefixtures("auto_rescan")


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def ids_in(daemon, source):
    return load_and_read(daemon, source)["id"].to_pylist()


@pytest.mark.parametrize(
    ("marker", "kind"),
    [
        ("_delta_log/00000000000000000001.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("day=1/city=a/.hoodie_partition_metadata", "Hudi"),
        ("schema/schema-0", "Paimon"),
        ("day=1/city=a/ducklake-0195e3a1-7c1d-7b52-9c3e-0123456789ab.parquet", "DuckLake"),
        ("day=1/city=a/delta_0000002_0000002_0000/000000_0", "transactional Hive"),
    ],
)
def test_no_folder_of_a_table_with_a_log_is_read_as_plain_parquet(daemon, objects, marker, kind):
    write_parquet(objects / "lake/t/day=1/city=a/part-0.parquet", {"id": [1]})
    write_parquet(objects / "lake/plain/part-0.parquet", {"id": [2]})
    put(objects / "lake/t" / marker, "{}")
    for source in ("s3://data/lake/t/day=1/city=a", f"file://{objects}/lake/t/day=1", "s3://data/lake"):
        assert f"{kind} table" in error_line(daemon.try_run("table", "load", "t", source)), source
    assert ids_in(daemon, "s3://data/lake/plain") == [2]
    assert ids_in(daemon, "s3://data/lake/t/day=1/city=a/part-0.parquet") == [1]


def test_the_data_folder_of_an_iceberg_table_points_to_the_table(daemon, objects):
    table = IcebergTable(objects / "db/t", [field(1, "id", "long")])
    table.commit(table.data_file(with_field_ids({"id": [1]}, [1])))
    for source in ("s3://data/db/t/data", "s3://data/db"):
        line = error_line(daemon.try_run("table", "load", "t", source))
        assert '"s3://data/db/t" is an Iceberg table' in line


def test_credentials_for_one_prefix_are_enough(start_daemon, minio, unique_name, tmp_path):
    write_parquet(tmp_path / "a.parquet", {"id": [1]})
    minio.fill(unique_name, {"team/t/a.parquet": (tmp_path / "a.parquet").read_bytes()})
    bucket, within = f"arn:aws:s3:::{unique_name}", {"StringLike": {"s3:prefix": "team/t/*"}}
    rights = [
        {"Effect": "Allow", "Action": "s3:GetObject", "Resource": f"{bucket}/team/t/*"},
        {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": bucket, "Condition": within},
    ]
    role = minio.client("sts").assume_role(
        RoleArn="arn:aws:iam::1:role/reader",
        RoleSessionName="reader",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": rights}),
    )["Credentials"]
    keys = {
        "AWS_ACCESS_KEY_ID": role["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": role["SecretAccessKey"],
        "AWS_SESSION_TOKEN": role["SessionToken"],
    }
    assert load_and_read(start_daemon(minio), f"s3://{unique_name}/team/t", **keys)["id"].to_pylist() == [1]


def test_only_what_a_streaming_sink_committed_is_read(daemon, objects):
    for number in range(5):
        write_parquet(objects / f"t/day={number % 2}/part-{number}.parquet", {"id": [number]})
    for batch, numbers in {"0": [0], "1.compact": [0, 1], "2": [4], ".3.tmp": [3]}.items():
        paths = [f"s3a://moved/t/day={number % 2}/part-{number}.parquet" for number in numbers]
        lines = ["v1", *(json.dumps({"path": path, "action": "add"}) for path in paths)]
        put(objects / "t/_spark_metadata" / batch, "\n".join(lines))
    assert ids_in(daemon, "s3://data/t") == [0, 4, 1]
    assert ids_in(daemon, "s3://data/t/day=0") == [0, 4]
    assert "Skipped 2 files" in daemon.run("table", "load", "t", "s3://data/t")
    (objects / "t/_spark_metadata/1.compact").unlink()
    assert '_spark_metadata/1" is missing' in error_line(daemon.try_run("table", "load", "t", "s3://data/t"))


def test_rows_in_another_format_are_refused_and_skipped_files_are_reported(daemon, objects):
    write_parquet(objects / "t/a.parquet", {"id": [1], "word": ["a"]})
    records = [{"id": 2, "word": "b"}, {"id": 3, "word": "c"}]
    for name, text in {
        "lines.json": "\n".join(map(json.dumps, records)),
        "array.JSON": json.dumps(records * 50_000, indent=1),
        "export.txt": "id\tword\r\n2\tb\r\n",
        "part-00001.txt": "2\n",
        "more.csv": "2,b\n",
    }.items():
        put(objects / "t/day=2" / name, text)
        assert name in error_line(daemon.try_run("table", "load", "t", "s3://data/t"))
        shutil.rmtree(objects / "t/day=2")

    ignored_files = {"stats.json": json.dumps({"id": {"most": 1}, "word": {}}), "columns.txt": "id\nword\n"}
    for name, text in (ignored_files | {"README.md": "about", "_SUCCESS": ""}).items():
        put(objects / "t" / name, text)
    write_parquet(objects / "t/_temporary/0/b.parquet", {"id": [4]})
    output = daemon.run("table", "load", "t", "s3://data/t")
    assert all(words in output for words in ["Skipped 3 files", *ignored_files, "_temporary/0/b.parquet"]), (
        output
    )
    assert ids_in(daemon, "s3://data/t") == [1]


def test_keys_that_are_no_paths_keep_their_rows_and_folder_markers_are_skipped(
    start_daemon, gcs, unique_name, tmp_path
):
    long = "x" * 300
    content = {"t/day=1": b"", "t/day=2/": b""}
    for number, key in enumerate(["t/day=1/a.parquet", "t/day=2//b.parquet", f"t/day={long}/c.parquet"]):
        write_parquet(tmp_path / "part", {"id": [number]})
        content[key] = (tmp_path / "part").read_bytes()
    gcs.fill(unique_name, content)
    found = rows_of(load_and_read(start_daemon(gcs), f"gs://{unique_name}/t"))
    assert found == [{"id": 0, "day": "1"}, {"id": 1, "day": "2"}, {"id": 2, "day": long}]
