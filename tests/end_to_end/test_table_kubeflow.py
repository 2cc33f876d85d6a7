"""`head` and `worker`, as Kubeflow Trainer's initializer starts them and as its example reads them."""

import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack

import pyarrow as pa
import pytest

from harness.flight import FlightClient
from harness.programs import BIN, free_ports, is_listening, wait_until
from iceberg_writer import IcebergTable, field, with_field_ids
from support import require_root

HOSTS = {
    f"job-cache-0{suffix}.job-cache.test": f"127.0.0.{number}"
    for number, suffix in enumerate(["", "-1", "-2"], 1)
}


class LeaderWorkerSet(FlightClient):
    """Each Pod has an address of the loopback, and a name that only its own /etc/hosts knows."""

    def __init__(self, stack, folder, environment):
        self.port, self._health = free_ports(2)
        super().__init__(f"grpc://127.0.0.1:{self.port}")
        self._stack, self._folder = stack, folder
        (folder / "hosts").write_text("".join(f"{address} {host}\n" for host, address in HOSTS.items()))
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        self.environment = environment | {
            "METADATA_LOC": "s3a://data/t/metadata/v1.metadata.json",
            "SCHEMA_NAME": "db",
            "TABLE_NAME": "T",
            "LWS_LEADER_ADDRESS": next(iter(HOSTS)),
            "LWS_GROUP_SIZE": "3",
            "HEALTH_PORT": str(self._health),
            "TMPDIR": str(folder),
        }

    def start(self, index):
        script = 'mount --bind hosts /etc/hosts && mount --bind resolv.conf /etc/resolv.conf && exec "$@"'
        program = [BIN / "kubeflow" / ("worker" if index else "head"), f"127.0.0.{index + 1}", str(self.port)]
        command = ["unshare", "--mount", "sh", "-c", script, "sh", *program]
        process = subprocess.Popen(
            command, cwd=self._folder, env=self.environment, stderr=subprocess.PIPE, text=True
        )
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process

    def ready(self, index=0):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.{index + 1}:{self._health}/ready") as response:
                return response.status, ""
        except urllib.error.HTTPError as error:
            return error.status, error.read().decode()

    def await_head(self, condition):
        wait_until(lambda: is_listening(self._health) and condition(*self.ready()), "the head")

    def connect(self, url=""):
        for host, address in HOSTS.items():
            url = url.replace(host, address)
        return super().connect(url)


@pytest.fixture
def group(bucket, objects, tmp_path):
    require_root()
    table = IcebergTable(objects / "t", [field(1, "id", "long")], location="s3a://data/t")
    file = table.data_file(with_field_ids({"id": range(1002)}, [1]))
    table.commit(file, table.position_deletes((file, [1001])))
    bucket.rescan()
    with ExitStack() as stack:
        yield LeaderWorkerSet(stack, tmp_path, bucket.environment)


def test_workers_hold_even_shares_and_the_head_routes_around_a_lost_one(group, tmp_path):
    head = group.start(0)
    assert "is open" in head.stderr.readline()
    group.await_head(lambda status, cause: status == 503 and "job-cache-0-1" in cause)
    workers = [group.start(1), group.start(2)]
    group.await_head(lambda status, _: status == 200)
    assert group.ready(1)[0] == group.ready(2)[0] == 200

    endpoints = group.info(0, 1).endpoints
    assert [endpoint.locations[0].uri.decode() for endpoint in endpoints] == [
        f"grpc://{host}:{group.port}" for host in list(HOSTS)[1:]
    ]
    assert [len(group.stream(endpoint).read_all()) for endpoint in endpoints] == [501, 500]
    shards = [group.read(index, 3) for index in range(3)]
    assert [len(shard) for shard in shards] == [334, 334, 333]
    assert pa.concat_tables(shards).to_pydict() == {"id": list(range(1001))}
    for path in [(), ("0",), ("a", "2"), ("0", "0"), ("0", "1", "2")]:
        with pytest.raises(pa.ArrowInvalid, match="invalid argument"):
            group.info(*path)
    with pytest.raises(pa.ArrowException, match="out-of-range"):
        group.info(3, 3)

    workers[0].terminate()
    assert workers[0].wait() == 0
    wait_until(lambda: len(group.info(0, 1).endpoints) == 1, "the head to notice")
    assert group.read(0, 1).equals(pa.concat_tables(shards))
    assert len(list(tmp_path.glob("feedline-*"))) == 2


def test_a_table_that_can_not_be_read_is_never_ready(group, bucket):
    bucket.put("data/t/data/002.parquet", b"rot")
    group.environment["LWS_GROUP_SIZE"] = "1"
    group.start(0)
    group.await_head(lambda status, cause: status == 503 and "002.parquet" in cause)
    with pytest.raises(pa.ArrowException, match="not ready"):
        group.info(0, 1)

    del group.environment["METADATA_LOC"]
    worker = group.start(1)
    assert "METADATA_LOC" in worker.stderr.read()
    assert worker.wait() == 2
