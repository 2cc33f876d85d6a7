"""Real servers of the three clouds' protocols, on loopback."""

import base64
import json
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager

import botocore.exceptions
from azure.storage.blob import BlobServiceClient

from harness.programs import (
    free_ports,
    installed_program,
    is_listening,
    isolated_environment,
    kill_process,
    wait_until,
)
from support import objects_in, require, s3_client


class Server:
    scheme = "s3"

    def __init__(self, port, host="127.0.0.1"):
        self.host, self.port = host, port
        self.endpoint = f"http://{host}:{port}"
        self.environment = isolated_environment(self.endpoint)
        # Retry, since SeaweedFS sometimes responds with 500 on a busy machine.
        self.s3 = s3_client(self, retries={"total_max_attempts": 5})

    def client(self, service):
        return s3_client(self, service)

    def fill(self, bucket, objects, **options):
        if bucket not in [known["Name"] for known in self.s3.list_buckets()["Buckets"]]:
            self.s3.create_bucket(Bucket=bucket)
        for key, data in objects.items():
            self.s3.put_object(Bucket=bucket, Key=key, Body=data, **options)

    def delete(self, bucket, key):
        self.s3.delete_object(Bucket=bucket, Key=key)

    def objects(self, bucket):
        return objects_in(self, bucket)

    def is_ready(self):
        """MinIO listens before it has initialized, so only a successful write shows that it is usable."""
        if not is_listening(self.port, self.host):
            return False
        try:
            self.fill("ready", {"ready": b"yes" * 1000})
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False
        return True


class GcsServer:
    scheme = "gs"

    def __init__(self, port):
        self.port = port
        self.endpoint = f"http://127.0.0.1:{port}"
        self.environment = isolated_environment(self.endpoint)

    def _request(self, method, path, data=None, kind="application/json"):
        request = urllib.request.Request(self.endpoint + path, data, {"Content-Type": kind}, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.read()

    def fill(self, bucket, objects):
        if bucket.encode() not in self._request("GET", "/storage/v1/b"):
            self._request("POST", "/storage/v1/b", json.dumps({"name": bucket}).encode())
        for key, data in objects.items():
            query = urllib.parse.urlencode({"uploadType": "media", "name": key})
            self._request(
                "POST", f"/upload/storage/v1/b/{bucket}/o?{query}", data, "application/octet-stream"
            )

    def delete(self, bucket, key):
        self._request("DELETE", f"/storage/v1/b/{bucket}/o/{urllib.parse.quote(key, safe='')}")

    def objects(self, bucket):
        keys = [
            item["name"]
            for item in json.loads(self._request("GET", f"/storage/v1/b/{bucket}/o")).get("items", [])
        ]
        return {
            key: self._request(
                "GET", f"/download/storage/v1/b/{bucket}/o/{urllib.parse.quote(key, safe='')}?alt=media"
            )
            for key in keys
        }

    def is_ready(self):
        return is_listening(self.port)


class AzureServer:
    scheme = "az"
    ACCOUNT = "local"
    KEY = base64.b64encode(b"local-secret").decode()

    def __init__(self, port, certificate=None):
        self.port = port
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{port}/{self.ACCOUNT}"
        self.environment = isolated_environment(f"http://127.0.0.1:{port}") | {
            "AZURE_STORAGE_SERVICE_ENDPOINT": self.endpoint,
            "AZURE_STORAGE_ACCOUNT": self.ACCOUNT,
            "AZURE_STORAGE_KEY": self.KEY,
        }
        credential = {"account_name": self.ACCOUNT, "account_key": self.KEY}
        self.client = BlobServiceClient(
            self.endpoint, credential, connection_verify=str(certificate or ""), use_env_settings=False
        )

    def fill(self, bucket, objects):
        container = self.client.get_container_client(bucket)
        if not container.exists():
            container.create_container()
        for key, data in objects.items():
            container.upload_blob(key, data, overwrite=True)

    def delete(self, bucket, key):
        self.client.get_container_client(bucket).delete_blob(key)

    def objects(self, bucket):
        container = self.client.get_container_client(bucket)
        return {
            blob.name: container.download_blob(blob.name).readall() if blob.size else b""
            for blob in container.list_blobs()
        }

    def is_ready(self):
        return is_listening(self.port)


@contextmanager
def _run(program, arguments, server, folder, variables):
    require(installed_program("servers", program).exists(), f"{program}, which `./dev test` installs")
    with (folder / "log").open("w") as log:
        environment = server.environment | {"HOME": str(folder)} | variables
        process = subprocess.Popen(
            [installed_program("servers", program), *arguments],
            env=environment,
            cwd=folder,
            stdout=log,
            stderr=log,
        )
    try:
        wait_until(server.is_ready, program, timeout=120)
        yield server
    finally:
        kill_process(process)


def run_minio(folder, host="127.0.0.1"):
    (port,) = free_ports(1)
    variables = {
        "MINIO_ROOT_USER": "local",
        "MINIO_ROOT_PASSWORD": "local-secret",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_KMS_SECRET_KEY": "test-key:" + "A" * 43 + "=",
    }
    return _run(
        "minio",
        ["server", "--address", f"{host}:{port}", folder / "data"],
        Server(port, host),
        folder,
        variables,
    )


def run_seaweedfs(folder):
    parts = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    parts.append("s3.port.iceberg")
    ports = free_ports(len(parts))
    user = {"name": "local", "credentials": [{"accessKey": "local", "secretKey": "local-secret"}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    arguments = ["server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    arguments += [f"-dir={folder}", f"-s3.config={folder}/s3.json"]
    arguments += ["-master.volumeSizeLimitMB=16", "-volume.max=200"]
    arguments += [f"-{part}={port}" for part, port in zip(parts, ports, strict=True)]
    server = Server(ports[0])
    server.master, server.catalog = f"127.0.0.1:{ports[2]}.{ports[3]}", f"http://127.0.0.1:{ports[-1]}"
    return _run("weed", arguments, server, folder, {})


def run_gcs(folder):
    (port,) = free_ports(1)
    arguments = ["-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory", "-log-level=error"]
    return _run("fake-gcs-server", arguments, GcsServer(port), folder, {})


def run_azurite(folder, certificate=None, key=None):
    """With a certificate, Azurite uses TLS and also accepts bearer tokens."""
    (port,) = free_ports(1)
    arguments = ["--blobHost", "127.0.0.1", "--blobPort", str(port), "--inMemoryPersistence", "--silent"]
    arguments += ["--disableTelemetry", "--skipApiVersionCheck"]
    arguments += ["--oauth", "basic", "--cert", certificate, "--key", key] if certificate else []
    variables = {
        "AZURITE_ACCOUNTS": f"{AzureServer.ACCOUNT}:{AzureServer.KEY}",
        "PATH": str(installed_program("servers", "")),
    }
    variables |= {"NODE_EXTRA_CA_CERTS": str(certificate)} if certificate else {}
    return _run("azurite-blob", arguments, AzureServer(port, certificate), folder, variables)
