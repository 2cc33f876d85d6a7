"""Values that Parquet or a folder's name holds in a form that is easy to misread."""

import datetime
import decimal
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from iceberg_writer import IcebergTable, field, with_field_ids
from support import error_line
from tables import load_and_read, write_parquet

pytestmark = pytest.mark.usefixtures("auto_rescan")

FIRST, RECENT, LAST = (datetime.datetime(*day) for day in [(1, 1, 1), (2024, 5, 6), (9999, 12, 31)])


def write_int96(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.table(columns), path, use_deprecated_int96_timestamps=True, store_schema=False, **options
    )


def ids_where(daemon, text, source="s3://data/t"):
    return load_and_read(daemon, source, "--filter", text, "--columns", "id")["id"].to_pylist()


def test_int96_keeps_far_years_at_any_depth_and_nanoseconds_beside_them(daemon, objects):
    times = [RECENT, None, FIRST, LAST]
    expected = pa.table(
        {
            "id": range(4),
            "until": times,
            "exact": pa.array([1, -1, None, 2**62 + 1], pa.timestamp("ns")),
            "nested": [{"times": [None, time]} for time in times],
            "pairs": pa.array([[("k", time)] for time in times], pa.map_(pa.string(), pa.timestamp("us"))),
        }
    )
    write_int96(objects / "t/a.parquet", expected.slice(0, 1))
    write_int96(objects / "t/b.parquet", expected.slice(1), row_group_size=2)
    assert load_and_read(daemon, "s3://data/t").equals(expected)
    assert load_and_read(daemon, "s3://data/t", "--columns", "until").equals(expected.select(["until"]))
    assert ids_where(daemon, "until > '2026-01-01'") == [3]
    assert ids_where(daemon, "until in ('9999-12-31')") == [3]
    assert ids_where(daemon, "until < '1900-01-01' or until = '9999-12-31'") == [2, 3]


def test_nanoseconds_compare_with_far_years(daemon, objects):
    write_parquet(
        objects / "t/a.parquet", {"id": range(3), "at": pa.array([0, 2**63 - 1, None], pa.timestamp("ns"))}
    )
    for text in ("at < '9999-12-31'", "at != '9999-12-31'", "at between '0001-01-01' and '3000-01-01'"):
        assert ids_where(daemon, text) == [0, 1], text
    for text in ("at >= '9999-12-31'", "at in ('9999-12-31')", "not at > '0001-01-01'"):
        assert ids_where(daemon, text) == [], text


def test_int96_that_no_unit_holds_is_refused(daemon, objects):
    write_int96(objects / "t/a.parquet", {"id": [1], "at": [LAST]})
    write_int96(objects / "t/b.parquet", {"id": [2], "at": pa.array([1], pa.timestamp("ns"))})
    assert '"at" has INT96' in error_line(daemon.try_run("table", "load", "t", "s3://data/t"))
    assert ids_where(daemon, "id > 0") == [1, 2]
    # The nanoseconds of a file that has no INT96 are not truncated either.
    write_parquet(objects / "t/b.parquet", {"id": [2], "at": pa.array([1], pa.timestamp("ns"))})
    assert "b.parquet" in error_line(daemon.try_run("table", "load", "t", "s3://data/t"))


def test_int96_in_iceberg_keeps_far_years_in_rows_and_in_deletes(daemon, objects):
    table = IcebergTable(objects / "t", [field(1, "id", "long"), field(2, "until", "timestamp")])
    gone = datetime.datetime(3000, 1, 1)
    rows, deletes = (
        with_field_ids({"id": [1, 2, 3], "until": [RECENT, LAST, gone]}, [1, 2]),
        {"until": [gone]},
    )
    table.commit(table.data_file(rows))
    write_int96(objects / "t/data/001.parquet", rows)
    assert load_and_read(daemon, "s3://data/t")["until"].to_pylist() == [RECENT, LAST, gone]
    table.commit(table.equality_deletes(deletes, [2]))
    assert ids_where(daemon, "until > '2026-01-01'") == [2]

    table = IcebergTable(objects / "u", [field(1, "id", "long"), field(2, "until", "timestamp_ns")])
    table.commit(table.data_file(rows))
    write_int96(objects / "u/data/001.parquet", rows)
    assert '"until" has INT96' in error_line(daemon.try_run("table", "load", "t", "s3://data/u"))


def test_a_partition_gets_a_type_that_keeps_its_values(daemon, objects):
    null = "__HIVE_DEFAULT_PARTITION__"
    cases = {
        "zip": (["01234", "1234", null], ["01234", "1234", None]),
        "code": (["007", "042", "100"], None),
        "month": (["01", "09", "12"], [1, 9, 12]),
        "padded": (["01", "1", "2"], None),
        "signed": (["-1", "0", "5000000000"], [-1, 0, 5_000_000_000]),
        "zero": (["0", "-0", "1"], None),
        "huge": (["1", "2", "123456789012345678901"], None),
        "flag": (["true", "False", null], [True, False, None]),
        "word": (["true", "True", "false"], None),
        "score": (["9.5", "10", "1.0E-4"], [9.5, 10.0, 0.0001]),
        "price": (["1.50", "10.00", "-Infinity"], [1.5, 10.0, float("-inf")]),
        "release": (["1.9", "1.10", "1.11"], None),
        "same": (["1", "1.0", "2.5"], None),
        "digits": (["0.12345678901234567890123", "1.5", "2.5"], None),
        "hash": (["1e5", "2e3", "123"], None),
    }
    for row in range(3):
        folder = "/".join(f"{name}={texts[row]}" for name, (texts, _) in cases.items())
        write_parquet(objects / f"t/id={row}/{folder}/part-0.parquet", {"x": [0]})
    found = load_and_read(daemon, "s3://data/t").to_pydict()
    assert {name: repr(found[name]) for name in cases} == {
        name: repr(values or texts) for name, (texts, values) in cases.items()
    }
    for text, ids in [("zip = '1234'", [1]), ("score > 9.75", [1]), ("price < '9'", [0, 2]), ("flag", [0])]:
        assert ids_where(daemon, text) == ids, text

    write_parquet(objects / "u/a=1/a=2/part-0.parquet", {"x": [0]})
    assert "two values" in error_line(daemon.try_run("table", "load", "t", "s3://data/u"))


def rewrite_footer(path, *, replacing=(b"", b""), writer=None, declares_order=True):
    """Gives a file of pyarrow's the footer that another writer would have given it."""
    own = pq.read_metadata(path).created_by.encode()
    content = path.read_bytes()
    start = len(content) - 8 - struct.unpack("<I", content[-8:-4])[0]
    # The writer's name and the columns' orders are the last two fields.
    before, orders = content[start:-8].split(bytes([len(own)]) + own)
    assert replacing[0] in before
    name = writer.encode() if writer else own
    footer = before.replace(*replacing) + bytes([len(name)]) + name + (orders if declares_order else b"\0")
    path.write_bytes(content[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")


@pytest.mark.parametrize(
    ("writer", "declares_order"),
    [("parquet-mr version 1.8.1", False), ("parquet-cpp version 1.5.1-SNAPSHOT", True), ("other", False)],
)
def test_decimal_statistics_of_old_writers_drop_no_row(daemon, objects, writer, declares_order):
    prices = pa.array([decimal.Decimal(text) for text in ("1.00", "1.28", "3.00")], pa.decimal128(9, 2))
    path = objects / "t/a.parquet"
    write_parquet(path, {"id": [10, 11, 12], "price": prices})
    # Compared as signed bytes, 0x80 is below 0x64.
    wrong_minimum = (struct.pack(">i", 100), struct.pack(">i", 128))
    rewrite_footer(path, replacing=wrong_minimum, writer=writer, declares_order=declares_order)
    assert ids_where(daemon, "price < 1.1") == [10]


def test_statistics_that_contradict_themselves_drop_no_row(daemon, objects):
    path = objects / "t/a.parquet"
    for wrong, text in [(float("nan"), "x < 2"), (0.25, "x > 2"), (0.25, "x = 1.5")]:
        write_parquet(path, {"id": [1, 2], "x": [1.5, 2.5]})
        rewrite_footer(path, replacing=(struct.pack("<d", 2.5), struct.pack("<d", wrong)))
        assert len(ids_where(daemon, text)) == 1, text


def test_a_null_count_of_zero_drops_no_row(daemon, objects):
    path = objects / "t/a.parquet"
    write_parquet(path, {"id": range(4), "word": ["a", None, None, None]})
    # In Thrift, the third field of the statistics is the number 3, which becomes 0.
    rewrite_footer(path, replacing=(b"\x36\x06", b"\x36\x00"), writer="parquet-cpp-arrow version 5.0.0")
    assert pq.read_metadata(path).row_group(0).column(1).statistics.null_count == 0
    assert ids_where(daemon, "word is null") == [1, 2, 3]


def test_statistics_of_durations_have_the_unit_of_their_file(daemon, objects):
    write_parquet(objects / "t/a.parquet", {"id": [1], "took": pa.array([5], pa.duration("s"))})
    write_parquet(objects / "t/b.parquet", {"id": [2], "took": pa.array([5], pa.duration("ms"))})
    assert ids_where(daemon, "took > '1000'") == [1]


def test_an_in_list_with_one_zero_matches_positive_and_negative_zero(daemon, objects):
    write_parquet(objects / "t/a.parquet", {"id": range(3), "x": [0.0, -0.0, 1.0]})
    assert ids_where(daemon, "x in (0, 7)") == [0, 1]
    assert ids_where(daemon, "x not in (-0.0)") == [2]
