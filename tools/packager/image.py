"""Builds an OCI image with no base distribution: the programs, glibc, and the chart's etcd and openssl."""

import gzip
import hashlib
import json
import shutil
import tarfile
from pathlib import Path
from typing import Any

from packager.tree import (
    BUILD_BIN,
    PACKAGE_ENVIRONMENT,
    TOOLCHAIN,
    add_licences,
    add_programs,
    libraries_of,
    normalize_tar_entry,
)

OCI = "application/vnd.oci.image."
PATH = "/opt/feedline/bin:/opt/feedline/bin/kubeflow"
ETCD = PACKAGE_ENVIRONMENT.with_name("etcd")
GLIBC = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot/lib64"


def make_root_file_system(root: Path, tree: Path) -> None:
    install_folder = root / "opt/feedline"
    shutil.copytree(tree, install_folder, symlinks=True)
    add_programs(install_folder, [BUILD_BIN / "feedline-kubernetes", TOOLCHAIN / "bin/openssl"])
    needed = libraries_of([path for path in (install_folder / "bin").iterdir() if path.is_file()])
    for static in (BUILD_BIN / "feedline-idle", ETCD / "bin/etcd"):
        shutil.copy(static, install_folder / "bin")
    shutil.copytree(ETCD / "licenses", install_folder / "share/licenses/etcd")

    (root / "lib64").mkdir()
    system = {name for name, path in needed.items() if not path.is_relative_to(install_folder.resolve())} | {
        "ld-linux-x86-64.so.2"
    }
    for name in system:
        shutil.copy(GLIBC / name, root / "lib64")
    add_licences(install_folder, TOOLCHAIN, {GLIBC / "libc.so.6"})

    (root / "etc/ssl/certs").mkdir(parents=True)
    shutil.copy(PACKAGE_ENVIRONMENT / "ssl/cacert.pem", root / "etc/ssl/certs/ca-certificates.crt")
    (root / "etc/nsswitch.conf").write_text("hosts: files dns\n")
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)


def write_image(archive: Path, root: Path, version: str, scratch: Path) -> None:
    """containerd imports the archive under the chart's default name. skopeo and Docker read it too."""
    blobs = scratch / "blobs/sha256"
    blobs.mkdir(parents=True)

    def add_blob(data: bytes, kind: str) -> dict[str, Any]:
        digits = hashlib.sha256(data).hexdigest()
        (blobs / digits).write_bytes(data)
        return {"mediaType": OCI + kind, "digest": f"sha256:{digits}", "size": len(data)}

    layer = scratch / "layer.tar"
    with tarfile.open(layer, "w") as tar:
        tar.add(root, ".", filter=normalize_tar_entry)
    plain = layer.read_bytes()
    layer.unlink()
    config = {
        "os": "linux",
        "architecture": "amd64",
        "config": {"Env": [f"PATH={PATH}"], "Cmd": ["feedline", "--help"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(plain).hexdigest()}"]},
    }
    manifest: dict[str, Any] = {
        "schemaVersion": 2,
        "mediaType": OCI + "manifest.v1+json",
        "config": add_blob(json.dumps(config).encode(), "config.v1+json"),
        "layers": [add_blob(gzip.compress(plain, 1, mtime=0), "layer.v1.tar+gzip")],
    }
    names = {
        "org.opencontainers.image.ref.name": version,
        "io.containerd.image.name": f"docker.io/library/feedline:{version}",
    }
    entry = add_blob(json.dumps(manifest).encode(), "manifest.v1+json") | {"annotations": names}
    (scratch / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (scratch / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    tags = [f"feedline:{version}"]
    paths = [
        f"blobs/{blob['digest'].replace(':', '/')}" for blob in (manifest["config"], *manifest["layers"])
    ]
    (scratch / "manifest.json").write_text(
        json.dumps([{"Config": paths[0], "RepoTags": tags, "Layers": paths[1:]}])
    )
    with tarfile.open(archive, "w") as tar:
        for path in sorted(scratch.iterdir()):
            tar.add(path, path.name, filter=normalize_tar_entry)
