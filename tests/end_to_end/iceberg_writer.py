"""Writes the Iceberg tables that PyIceberg can't: with deletes, of version 3, and broken ones."""

import json
import struct
import zlib

import fastavro
import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyroaring import BitMap64

from tables import write_parquet

ORIGINAL_LOCATION = "hdfs://127.0.0.1:1/warehouse/t"


def sql_catalog(objects, scratch):
    """PyIceberg writes local files that the stand-in bucket serves, so Feedline sees each table as moved."""
    catalog = SqlCatalog("c", uri=f"sqlite:///{scratch}/catalog.db", warehouse=f"file://{objects}")
    catalog.create_namespace("db")
    return catalog


def field(number, name, kind, **more):
    return {"id": number, "name": name, "type": kind, "required": False, **more}


def with_field_ids(columns, ids):
    table = pa.table(columns)
    fields = [
        one.with_metadata({"PARQUET:field_id": str(number)})
        for one, number in zip(table.schema, ids, strict=True)
    ]
    return table.cast(pa.schema(fields))


def _record(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key, "type": kind} for key, kind in fields.items()],
    }


class IcebergTable:
    """Each `commit` makes a snapshot, whose ID is its sequence number.

    `partition` is a pair: the ID of a field, and a transform.
    """

    def __init__(self, folder, fields, *, partition=None, codec="deflate", location=ORIGINAL_LOCATION):
        self.folder, self._codec, self._location = folder, codec, location
        self._manifests, self._count = [], 0
        spec = (
            [{"source-id": partition[0], "field-id": 1000, "name": "p", "transform": partition[1]}]
            if partition
            else []
        )
        self.metadata = {
            "format-version": 3,
            "location": location,
            "current-schema-id": 0,
            "schemas": [{"type": "struct", "schema-id": 0, "fields": fields}],
            "partition-specs": [{"spec-id": 0, "fields": []}, {"spec-id": 1, "fields": spec}],
            "snapshots": [],
        }

    def evolve(self, fields):
        self.metadata["current-schema-id"] += 1
        self.metadata["schemas"].append({"schema-id": self.metadata["current-schema-id"], "fields": fields})

    def data_file(self, table, partition=None, **more):
        self._count += 1
        path = f"data/{self._count:03}.parquet"
        write_parquet(self.folder / path, table, row_group_size=100)
        entry = {"content": 0, "file_path": f"{self._location}/{path}", "file_format": "PARQUET"}
        return entry | {"record_count": len(table), "partition": {"p": partition}} | more

    def position_deletes(self, *deletes, partition=None):
        rows = [(file["file_path"], position) for file, positions in deletes for position in positions]
        columns = dict(zip(["file_path", "pos"], zip(*rows, strict=True), strict=True))
        return self.data_file(with_field_ids(columns, [2147483546, 2147483545]), partition, content=1)

    def equality_deletes(self, columns, ids, partition=None):
        return self.data_file(with_field_ids(columns, ids), partition, content=2, equality_ids=ids)

    def deletion_vector(self, file, positions):
        bitmap = BitMap64(positions)
        bitmap.run_optimize()
        body = b"\xd1\xd3\x39\x64" + bitmap.serialize()
        blob = struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))
        self._count += 1
        (self.folder / f"data/{self._count:03}.puffin").write_bytes(b"PFA1" + blob)
        return file | {
            "content": 1,
            "file_path": f"{self._location}/data/{self._count:03}.puffin",
            "file_format": "PUFFIN",
            "referenced_data_file": file["file_path"],
            "content_offset": 4,
            "content_size_in_bytes": len(blob),
        }

    def commit(self, *files, status=1):
        sequence = len(self.metadata["snapshots"]) + 1
        for number, file in enumerate(files):
            optional_fields = {
                "referenced_data_file": "string",
                "content_offset": "long",
                "content_size_in_bytes": "long",
            }
            optional_fields |= {"equality_ids": {"type": "array", "items": "int"}, "key_metadata": "bytes"}
            data_file = _record(
                "r2",
                content="int",
                file_path="string",
                file_format="string",
                partition=_record("r102", p=["null", "long", "string"]),
                record_count="long",
                **{name: ["null", kind] for name, kind in optional_fields.items()},
            )
            schema = _record("entry", status="int", sequence_number=["null", "long"], data_file=data_file)
            path = self._avro(f"m{sequence}-{number}", schema, [{"status": status, "data_file": file}])
            spec = int(file["partition"]["p"] is not None)
            self._manifests.append(
                {"manifest_path": path, "partition_spec_id": spec, "sequence_number": sequence}
            )
        schema = _record("manifest", manifest_path="string", partition_spec_id="int", sequence_number="long")
        snapshot = {"snapshot-id": sequence, "schema-id": self.metadata["current-schema-id"]}
        self.metadata["snapshots"].append(
            snapshot | {"manifest-list": self._avro(f"snap-{sequence}", schema, self._manifests)}
        )
        self.metadata["current-snapshot-id"] = sequence
        return self.save()

    def save(self):
        path = self.folder / f"metadata/v{len(self.metadata['snapshots'])}.metadata.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.metadata))
        return path

    def _avro(self, name, schema, records):
        (self.folder / "metadata").mkdir(parents=True, exist_ok=True)
        with (self.folder / f"metadata/{name}.avro").open("wb") as file:
            fastavro.writer(file, schema, records, codec=self._codec)
        return f"{self._location}/metadata/{name}.avro"
