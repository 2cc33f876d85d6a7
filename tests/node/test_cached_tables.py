"""CachedTables, and Feedline's image as a replacement for that of Kubeflow's data cache."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from pyarrow import flight

from harness.bucket import Bucket
from harness.chart import NAMESPACE, NO_CLOUD_IDENTITY, decoded
from harness.flight import FlightClient
from harness.node import kubectl, on_node
from harness.programs import REPOSITORY, wait_until
from iceberg_writer import IcebergTable, field, with_field_ids

ROWS = pa.table(
    {"tokens": [[row] for row in range(1000)], "label": range(1000), "language": ["en", "de"] * 500}
)


def await_phase(tenant, name, phase):
    def has_it():
        found = tenant.get("cachedtable", name)
        return {"phase": phase, "observedGeneration": found["metadata"]["generation"]}.items() <= found.get(
            "status", {}
        ).items()

    wait_until(has_it, phase, timeout=90, interval=0.3)
    return tenant.get("cachedtable", name)["status"]


def variables_of(tenant, secret):
    return decoded(tenant.get("secret", secret))


def test_a_table_is_loaded_for_its_namespace_and_dropped_with_its_owner(
    chart, tenant, add_tenant, minio, monkeypatch
):
    file = io.BytesIO()
    pq.write_table(ROWS, file)
    minio.fill("lake", {"chats/0.parquet": file.getvalue()})
    example = yaml.safe_load((REPOSITORY / "examples/kubernetes/table.yaml").read_text())
    other = add_tenant()
    other.apply(example)
    tenant.kubectl("create", "job", "owner", "--image", tenant.busybox)
    owner = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": "owner",
        "uid": tenant.get("job", "owner")["metadata"]["uid"],
    }
    tenant.apply(example | {"metadata": {"name": "chats", "ownerReferences": [owner]}})

    status = await_phase(tenant, "chats", "Ready")
    assert (status["rows"], status["progress"], status["flight"]) == (
        500,
        "100%",
        f"grpc+tls://feedline.{NAMESPACE}.svc:9401",
    )
    variables = variables_of(tenant, status["secretName"])
    client, name = FlightClient.with_variables(variables), variables["FEEDLINE_TABLE"]
    assert [client.read(name, rank, 2)["label"].to_pylist() for rank in range(2)] == [
        list(range(0, 500, 2)),
        list(range(500, 1000, 2)),
    ]
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    from feedline.torch import TableDataset

    assert sum(len(batch["label"]) for batch in TableDataset(name, batch_size=50)) == 500

    assert '"keys" not found' in await_phase(other, "chats", "Failed")["conditions"][0]["message"]
    other.add_keys(minio.environment)
    other.kubectl(
        "patch", "cachedtable", "chats", "--type=merge", '--patch={"spec": {"filter": "label < 7"}}'
    )
    assert await_phase(other, "chats", "Ready")["rows"] == 7
    stranger = FlightClient.with_variables(variables_of(other, "chats-flight"))
    assert [info.total_records for info in stranger.connect().list_flights(options=stranger.options)] == [7]
    for forbidden_call in (
        lambda: stranger.info(name),
        lambda: stranger.stream(client.info(name).endpoints[0]).read_all(),
    ):
        with pytest.raises(flight.FlightUnauthorizedError):
            forbidden_call()
    forged = variables["FEEDLINE_CLIENT_TOKEN"].replace(tenant.name, other.name)
    with pytest.raises(flight.FlightUnauthenticatedError):
        FlightClient.with_variables(variables | {"FEEDLINE_CLIENT_TOKEN": forged}).info(name)

    tenant.kubectl("delete", "job", "owner")
    wait_until(lambda: name not in chart.feedline("table", "list"), "the drop", interval=0.3)
    assert other.name in chart.feedline("table", "list")


def test_a_table_follows_its_secret_and_is_ready_only_while_it_can_be_read(chart, user, bucket):
    file = io.BytesIO()
    pq.write_table(ROWS, file)
    bucket.put("data/table/0.parquet", file.getvalue())
    spec = {"source": "s3://data/table", "secretName": "keys"}
    user.apply(
        {"apiVersion": "feedline.io/v1alpha1", "kind": "CachedTable", "metadata": {"name": "t"}, "spec": spec}
    )
    status = await_phase(user, "t", "Ready")
    client = FlightClient.with_variables(variables_of(user, status["secretName"]))

    bucket.faults(keys="second")
    for node in (chart.node.name, *chart.node.others):
        cache = {"/cache": {"hostPath": {"path": "/var/lib/feedline/cache"}}}
        user.start("find /cache/data -type f -exec rm {} + || true", cache, **on_node(node)).output()
        chart.feedline("restart", node=node)
    assert "can't be read" in await_phase(user, "t", "Failed")["conditions"][0]["message"]
    user.add_keys(bucket.environment, AWS_ACCESS_KEY_ID="second")
    await_phase(user, "t", "Ready")
    assert client.read(status["table"]).num_rows == len(ROWS)


def test_the_image_runs_as_kubeflows_leader_and_workers(chart, tenant, tmp_path):
    """The cluster needs no DNS, since each Pod is told the addresses of those before it."""
    table = IcebergTable(tmp_path / "data/t", [field(1, "id", "long")], location="s3a://data/t")
    table.commit(table.data_file(with_field_ids({"id": range(1001)}, [1])))
    image = kubectl(
        "get",
        "deployment/feedline-controller",
        "--namespace",
        NAMESPACE,
        "--output=jsonpath={..containers[0].image}",
    )
    addresses = {}
    with Bucket(tmp_path, host=chart.address) as bucket:
        variables = {
            name: value for name, value in bucket.environment.items() if name.startswith("AWS_")
        } | NO_CLOUD_IDENTITY
        variables |= {
            "METADATA_LOC": "s3a://data/t/metadata/v1.metadata.json",
            "SCHEMA_NAME": "db",
            "TABLE_NAME": "t",
        }
        variables |= {"LWS_LEADER_ADDRESS": "cache-0.cache.test", "LWS_GROUP_SIZE": "3"}
        for name in ("cache-0-1", "cache-0-2", "cache-0"):
            container = {
                "name": "cache",
                "image": image,
                "command": ["head" if name == "cache-0" else "worker", "0.0.0.0", "50051"],
                "env": [{"name": variable, "value": value} for variable, value in variables.items()],
                "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 1},
                "securityContext": {
                    "runAsUser": 1000,
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
            }
            aliases = [{"ip": address, "hostnames": [host]} for host, address in addresses.items()]
            tenant.apply(
                {
                    "apiVersion": "v1",
                    "kind": "Pod",
                    "metadata": {"name": name},
                    "spec": {"containers": [container], "hostAliases": aliases},
                }
            )
            tenant.kubectl("wait", f"pod/{name}", "--for=jsonpath={.status.podIP}")
            addresses[f"{name}.cache.test"] = tenant.get("pod", name)["status"]["podIP"]
        tenant.kubectl("wait", "pods", "--all", "--for=condition=Ready")
        head, rows = FlightClient(f"grpc://{addresses['cache-0.cache.test']}:50051"), []
        for endpoint in head.info(0, 1).endpoints:
            host = endpoint.locations[0].uri.decode().removeprefix("grpc://").removesuffix(":50051")
            rows.append(
                head.connect(f"grpc://{addresses[host]}:50051")
                .do_get(endpoint.ticket)
                .read_all()["id"]
                .to_pylist()
            )
    assert rows == [list(range(501)), list(range(501, 1001))]
