"""Makes container images, and pushes them to a registry."""

import gzip
import hashlib
import http.client
import io
import json
import platform
import tarfile
import urllib.parse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

OCI = "application/vnd.oci.image."
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]

type Json = dict[str, Any]
type TarEntry = tuple[tarfile.TarInfo, bytes]


def digest_of(data: bytes | Path) -> str:
    with data.open("rb") if isinstance(data, Path) else io.BytesIO(data) as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def tar_entry(name: str, data: bytes = b"", **fields: object) -> TarEntry:
    """A name that ends in a slash makes a folder. `fields` are attributes of TarInfo."""
    info = tarfile.TarInfo(name)
    info.size, info.mtime = len(data), 1_700_000_000
    if name.endswith("/"):
        info.type, info.mode = tarfile.DIRTYPE, 0o755
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def tar_of(entries: Iterable[TarEntry], tar_format: int = tarfile.PAX_FORMAT) -> bytes:
    out = io.BytesIO()
    with tarfile.TarFile(fileobj=out, mode="w", format=tar_format) as tar:
        for info, data in entries:
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


@dataclass(frozen=True)
class Layer:
    blob: bytes | Path
    unpacked_digest: str
    compression: str = "+gzip"


def layer_of(*entries: TarEntry) -> Layer:
    tar = tar_of(entries)
    return Layer(gzip.compress(tar, 1, mtime=0), digest_of(tar))


class Registry:
    """A client of a registry that has no TLS and asks for no credentials."""

    def __init__(self, host: str) -> None:
        self.host = host

    def push(
        self, name: str, layers: list[Layer], architecture: str = ARCHITECTURE, command: Sequence[str] = ()
    ) -> Json:
        """`name` is REPOSITORY:TAG. Returns the image's descriptor, for use in an index."""
        repository = name.partition(":")[0]
        system = {"os": "linux", "architecture": architecture}
        files = {"type": "layers", "diff_ids": [layer.unpacked_digest for layer in layers]}
        start = {"Env": ["PATH=/bin"]} | ({"Cmd": list(command)} if command else {})
        config = json.dumps(system | {"rootfs": files, "config": start}).encode()
        manifest = {
            "config": self._push_blob(repository, config, "config.v1+json"),
            "layers": [
                self._push_blob(repository, layer.blob, f"layer.v1.tar{layer.compression}")
                for layer in layers
            ],
        }
        return self._push_manifest(name, "manifest.v1+json", manifest) | {"platform": system}

    def push_archive(self, name: str, archive: Path) -> None:
        """Pushes the one image of an OCI archive."""
        with tarfile.open(archive) as tar:
            files = {entry.name: file.read() for entry in tar if (file := tar.extractfile(entry))}

        def content_of(descriptor: Json) -> bytes:
            return files[f"blobs/{descriptor['digest'].replace(':', '/')}"]

        manifest = json.loads(content_of(json.loads(files["index.json"])["manifests"][0]))
        for blob in (manifest["config"], *manifest["layers"]):
            self._push_blob(name.partition(":")[0], content_of(blob), "")
        self._push_manifest(name, "manifest.v1+json", manifest)

    def push_index(self, name: str, images: list[Json]) -> Json:
        return self._push_manifest(name, "index.v1+json", {"manifests": images})

    def layers_of(self, name: str) -> list[Layer]:
        """Downloads the layers of an image. They must be compressed with gzip."""
        repository, _, tag = name.partition(":")
        manifest = json.loads(self._request("GET", f"/v2/{repository}/manifests/{tag}")[1])
        blobs = [
            self._request("GET", f"/v2/{repository}/blobs/{blob['digest']}")[1] for blob in manifest["layers"]
        ]
        return [Layer(blob, digest_of(gzip.decompress(blob))) for blob in blobs]

    def _push_manifest(self, name: str, media_type: str, fields: Json) -> Json:
        text = json.dumps({"schemaVersion": 2, "mediaType": OCI + media_type} | fields).encode()
        self._request("PUT", "/v2/{}/manifests/{}".format(*name.split(":")), text, OCI + media_type)
        return {"mediaType": OCI + media_type, "digest": digest_of(text), "size": len(text)}

    def _push_blob(self, repository: str, blob: bytes | Path, media_type: str) -> Json:
        upload_url = urllib.parse.urlsplit(self._request("POST", f"/v2/{repository}/blobs/uploads/")[0])
        digest = digest_of(blob)
        self._request("PUT", f"{upload_url.path}?{upload_url.query}&digest={digest}", blob)
        size = blob.stat().st_size if isinstance(blob, Path) else len(blob)
        return {"mediaType": OCI + media_type, "digest": digest, "size": size}

    def _request(
        self, method: str, url: str, body: bytes | Path = b"", media_type: str = "application/octet-stream"
    ) -> tuple[str, bytes]:
        """Returns the Location and the body."""
        connection = http.client.HTTPConnection(self.host, blocksize=1 << 20)
        with body.open("rb") if isinstance(body, Path) else io.BytesIO(body) as file:
            connection.request(
                method, url, file, {"Content-Type": media_type, "Accept": OCI + "manifest.v1+json"}
            )
        response = connection.getresponse()
        content = response.read()
        connection.close()
        if response.status >= 300:
            raise RuntimeError(f"{method} {url}: {response.status} {content!r}")
        return response.getheader("Location", ""), content
