"""Tables of JSON Lines and Arrow, globs, other formats, and rows that are huge."""

import gzip
import json

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pytest

from support import MIB, error_line, random_bytes
from tables import incompressible_table, list_tables, load_and_read, table_of_many_types, write_parquet

pytestmark = pytest.mark.usefixtures("auto_rescan")


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def as_lines(rows, end="\n"):
    return "".join(json.dumps(row) + end for row in rows)


def refusal_of(daemon, source):
    return error_line(daemon.try_run("table", "load", "t", source))


def ids_in(daemon, source, *flags):
    return load_and_read(daemon, source, *flags)["id"].to_pylist()


def test_json_lines_gives_the_same_rows_however_it_was_written(daemon, objects):
    rows = [
        {"id": row, "text": f'é "{row}"\n', "tokens": list(range(row % 4)), "meta": {"a": row / 2}}
        for row in range(50)
    ]
    text = as_lines(rows).encode()
    variants = {
        "plain.jsonl": text,
        "WINDOWS.JSONL": b"\xef\xbb\xbf" + as_lines(rows, "\r\n\r\n").encode(),
        "unended.ndjson": text.rstrip(),
        "named.json": text,
        "no-extension": text,
        "joined.json.gz": gzip.compress(text[:1000]) + gzip.compress(text[1000:]),
        "packed.jsonl.zst": pa.compress(text, "zstd", asbytes=True),
    }
    for name, content in variants.items():
        put(objects / name, content)
        assert load_and_read(daemon, f"s3://data/{name}").to_pylist() == rows, name


def test_the_types_of_json_follow_from_all_of_its_rows(daemon, objects):
    early = [
        {"id": row, "day": "2024-05-06", "score": 1, "late": None, "pad": "x" * 1000} for row in range(40_000)
    ]
    last = {"id": 40_000, "day": "unknown", "score": 0.5, "late": [1], "pad": "", "added": True}
    put(objects / "t/part=1/a.jsonl", as_lines([*early, last]))
    put(objects / "t/part=2/b.jsonl", as_lines([{"id": -1, "day": "2024-05-07"}]))
    put(objects / "t/part=2/empty.jsonl", "")
    table = load_and_read(daemon, "s3://data/t")
    assert table["id"].to_pylist() == [*range(40_001), -1]
    assert table.slice(39_999, 2).to_pylist() == [early[-1] | {"added": None, "part": 1}, last | {"part": 1}]
    assert table["day"][-1].as_py() == "2024-05-07"
    assert ids_in(daemon, "s3://data/t", "--filter", "part = 2 or id = 30000", "--columns", "id") == [
        30_000,
        -1,
    ]


def test_a_folder_of_json_files_leaves_out_only_what_is_no_row(daemon, objects):
    put(objects / "t/a.json", as_lines([{"id": 1, "x": 1}, {"id": 2, "x": 1}]))
    put(objects / "t/settings.json", json.dumps({"tokenizer": "bpe"}))
    assert ids_in(daemon, "s3://data/t") == [1, 2]
    put(objects / "t/b.json", as_lines([{"id": 3, "x": 1}]))
    assert "b.json" in refusal_of(daemon, "s3://data/t")
    assert ids_in(daemon, "s3://data/t/?.json") == [1, 2, 3]


def test_a_dataset_that_datasets_has_saved_loads_without_its_leftovers(daemon, objects):
    import datasets

    datasets.Dataset.from_dict({"id": [-1, -2, -3]}).save_to_disk(objects / "old", num_shards=3)
    saved = datasets.Dataset(incompressible_table(40_000))
    datasets.DatasetDict(train=saved).save_to_disk(objects / "splits", num_shards={"train": 2})
    train = objects / "splits/train"
    (objects / "old/data-00002-of-00003.arrow").rename(train / "data-00002-of-00003.arrow")
    datasets.load_from_disk(train).select(range(5)).map(lambda row: {"id": -row["id"]})
    assert list(train.glob("cache-*.arrow"))
    assert "Skipped 2 files" in daemon.run("table", "load", "t", "s3://data/splits/train")
    assert load_and_read(daemon, "s3://data/splits/train").equals(saved.data.table)
    assert "DatasetDict" in refusal_of(daemon, "s3://data/splits")
    assert "data-00002-of-00003.arrow" in refusal_of(daemon, "s3://data/old")


def test_both_of_arrows_formats_keep_every_type_and_survive_a_restart(daemon, objects):
    table = table_of_many_types(500)
    encoded = table.set_column(5, "word", table["word"].dictionary_encode())
    pyarrow.feather.write_feather(encoded, objects / "t.feather", compression="zstd", chunksize=70)
    with pa.ipc.new_stream(objects / "t.arrow", encoded.schema) as stream:
        stream.write_table(encoded, 70)
    large = incompressible_table(40_000)
    pyarrow.feather.write_feather(large, objects / "large.arrow", chunksize=3000)
    for name in ("t.feather", "t.arrow"):
        assert load_and_read(daemon, f"s3://data/{name}").equals(table), name
    daemon.run("table", "load", "large", "s3://data/large.arrow")
    daemon.run("restart")
    assert list_tables(daemon)["large"]["rows"] == 40_000
    assert load_and_read(daemon, "s3://data/large.arrow", name="large").equals(large)


def test_a_glob_chooses_the_files(daemon, objects, folder):
    paths = ["en/train-0", "en/train-1", "en/test-0", "de/deep/train-0", "year=2024/train-0", "[x]/a"]
    for number, path in enumerate(paths):
        write_parquet(objects / f"t/{path}.parquet", {"id": [number]})
    put(objects / "t/en/train.csv", "id\n9\n")
    for pattern, ids in {
        "en/train-*.parquet": [0, 1],
        "*/t[e]st-?.parquet": [2],
        "**/train-0.parquet": [3, 0, 4],
        "d*/": [3],
        "[x]": [5],
    }.items():
        assert ids_in(daemon, f"s3://data/t/{pattern}") == ids, pattern
    assert load_and_read(daemon, f"file://{objects}/t/year=*/*").to_pylist() == [{"id": 4, "year": 2024}]
    daemon.run("mount", "s3://data", folder)
    assert ids_in(daemon, folder / "t/en/train-*") == [0, 1]
    assert "matches" in refusal_of(daemon, "s3://data/t/*.jsonl")


def test_another_format_or_a_damaged_file_is_named(daemon, objects):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, pa.schema([("id", pa.int64())])) as stream:
        stream.write_table(pa.table({"id": range(100)}))
    arrow = sink.getvalue().to_pybytes()
    pyarrow.orc.write_table(pa.table({"id": [1]}), objects / "orc")
    cases = {
        "a.csv": ("id\n1\n", "CSV.*duckdb"),
        "a.TSV.gz": (gzip.compress(b"id\n1\n"), "TSV.*duckdb"),
        "array.json": ('[{"id": 1}]', "JSON array.*duckdb"),
        "orc": ((objects / "orc").read_bytes(), "ORC.*write_table"),
        "unknown": (random_bytes(100), "neither Parquet nor Arrow nor JSON Lines"),
        "cut.jsonl": ('{"id": 1}\n{"id": ', "as JSON Lines"),
        "mixed.jsonl": ('{"id": 1}\n{"id": "a"}\n', "changed from number to string"),
        "deep.jsonl": ('{"id": ' + "[" * 1_000_000, "nested"),
        "cut.jsonl.gz": (
            gzip.compress(as_lines({"id": row} for row in range(999)).encode())[:-99],
            "Truncated",
        ),
        "cut.arrow": (arrow[:-100], "bytes"),
        "twice.arrow": (arrow + arrow, "after the end"),
    }
    for name, (content, message) in cases.items():
        put(objects / name, content)
        with pytest.raises(RuntimeError, match=f"{name}.*{message}"):
            daemon.run("table", "load", "t", f"s3://data/{name}")
    put(objects / "both/a.jsonl", '{"id": 1}')
    write_parquet(objects / "both/b.parquet", {"id": [2]})
    assert "one format" in refusal_of(daemon, "s3://data/both")
    assert daemon.status()["restarts"] == 0


def test_rows_beyond_the_decoders_memory_arrive_whole(bucket, start_daemon, objects):
    blobs = [random_bytes(12 * MIB, row) if 100 <= row < 103 else b"small" for row in range(3000)]
    written = write_parquet(objects / "t.parquet", {"id": range(3000), "blob": blobs})
    rows = [{"id": row, "text": "y" * (30 * MIB if row == 1 else 1)} for row in range(3)]
    put(objects / "t.jsonl", as_lines(rows))
    daemon = start_daemon(bucket, memory="48MiB")
    assert load_and_read(daemon, "s3://data/t.parquet", "--filter", "id != 101").equals(
        pa.concat_tables([written[:101], written[102:]])
    )
    assert load_and_read(daemon, "s3://data/t.jsonl").to_pylist() == rows
