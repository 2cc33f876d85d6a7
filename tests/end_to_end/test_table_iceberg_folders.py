"""Which version is loaded when the source is the folder of an Iceberg table."""

import gzip
import json
import os
import shutil
import uuid
from pathlib import Path

import pyarrow as pa
import pytest

from iceberg_writer import IcebergTable, field, sql_catalog, with_field_ids
from support import error_line
from tables import load_and_read

pytestmark = pytest.mark.usefixtures("auto_rescan")

SCHEMA = pa.schema({"id": pa.int64()})


@pytest.fixture
def catalog(objects, tmp_path):
    with sql_catalog(objects, tmp_path) as made:
        yield made


def created(catalog, ids, **properties):
    table = catalog.create_table("db.t", SCHEMA, properties=properties)
    for number in ids:
        table.append(pa.table({"id": [number]}))
    return table


def current_file(table):
    return Path(table.metadata_location.removeprefix("file://"))


def ids_in(daemon, source="s3://data/db/t"):
    return sorted(load_and_read(daemon, source)["id"].to_pylist())


def assert_refused(daemon, *candidates):
    line = error_line(daemon.try_run("table", "load", "t", "s3://data/db/t"))
    assert "--catalog" in line
    assert [path.name for path in candidates if path.name not in line] == [], line


def file_system_table(objects, versions):
    table = IcebergTable(objects / "db/t", [field(1, "id", "long")])
    return [
        table.commit(table.data_file(with_field_ids({"id": [number]}, [1]))) for number in range(versions)
    ]


def test_the_version_hint_is_only_where_the_search_begins(daemon, objects):
    paths = file_system_table(objects, 10)
    for path, name in [(paths[4], "v5.metadata.json.gz"), (paths[9], "v10.gz.metadata.json")]:
        path.with_name(name).write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    paths[0].unlink()
    # A commit that is in progress, or that failed before its rename.
    shutil.copy(paths[1], paths[1].with_name("12345678-1234-1234-1234-123456789012.metadata.json"))
    hint = paths[0].with_name("version-hint.text")
    for text in ["2\r\n", "v3", "10", "1", "", "torn"]:
        hint.write_text(text)
        assert len(ids_in(daemon)) == 10, text

    shutil.copy(paths[1], paths[1].with_name("v12.metadata.json"))
    hint.write_text("9")
    assert len(ids_in(daemon)) == 10
    hint.write_text("77")
    assert_refused(daemon, Path("v12.metadata.json"))


@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 3)])
def test_a_table_that_was_dropped_and_created_again_is_refused(daemon, catalog, before, after):
    old = created(catalog, range(before))
    catalog.drop_table("db.t")
    new = created(catalog, range(100, 100 + after))
    assert_refused(daemon, current_file(old), current_file(new))
    assert ids_in(daemon, new.metadata_location) == list(range(100, 100 + after))


def test_a_second_table_is_found_among_many_copied_files(daemon, catalog):
    """A metadata file lists only a short history, and the times of copied files don't show their order."""
    path = current_file(created(catalog, [1]))
    metadata = json.loads(path.read_text()) | {"metadata-log": []}
    for version in range(2, 200):
        path.with_name(f"{version:05}-{uuid.UUID(int=version)}.metadata.json").write_text(
            json.dumps(metadata)
        )
    assert ids_in(daemon) == [1]
    other = path.with_name(f"00100-{uuid.UUID(int=0)}.metadata.json")
    other.write_text(json.dumps(metadata | {"table-uuid": str(uuid.UUID(int=0))}))
    os.utime(other, (1, 1))
    assert_refused(daemon, other)


def test_a_failed_commit_is_refused_until_a_later_one_overtakes_it(daemon, catalog):
    table = created(catalog, [1])
    base = table.metadata_location
    table.append(pa.table({"id": [666]}))
    failed = current_file(table)
    catalog.drop_table("db.t")
    table = catalog.register_table("db.t", base)
    table.append(pa.table({"id": [2]}))
    assert_refused(daemon, failed, current_file(table))

    hint = failed.with_name("version-hint.text")
    hint.write_text(current_file(table).name.removesuffix(".metadata.json"))
    assert ids_in(daemon) == [1, 2]
    hinted = current_file(table)
    table.append(pa.table({"id": [3]}))
    assert_refused(daemon, hinted, current_file(table))

    hint.unlink()
    failed.with_name(f"00001-{uuid.UUID(int=1)}.metadata.json").write_text('{"torn')
    assert ids_in(daemon) == [1, 2, 3]
    assert current_file(table).name in daemon.run("table", "load", "t", "s3://data/db/t")


def test_a_table_that_was_rolled_back_in_its_catalog_is_refused(daemon, catalog):
    table = created(catalog, [1])
    base = table.metadata_location
    for number in (666, 667):
        table.append(pa.table({"id": [number]}))
    abandoned = current_file(table)
    catalog.drop_table("db.t")
    table = catalog.register_table("db.t", base)
    table.append(pa.table({"id": [2]}))
    assert_refused(daemon, abandoned, current_file(table))


def test_a_folder_with_two_ways_to_commit_is_refused_unless_they_agree(daemon, catalog, objects):
    table = created(catalog, [1])
    copy = current_file(table).with_name("v1.metadata.json")
    shutil.copy(current_file(table), copy)
    copy.with_name("version-hint.text").write_text("1")
    assert ids_in(daemon) == [1]
    table.append(pa.table({"id": [2]}))
    assert_refused(daemon, copy, current_file(table))

    copy.unlink()
    copy.with_name("version-hint.text").unlink()
    (objects / "db/t/_delta_log").mkdir()
    (objects / "db/t/_delta_log/00000000000000000007.json").write_text("{}")
    assert_refused(daemon, current_file(table))
