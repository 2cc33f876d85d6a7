"""What tests/golden/make_home.py shares with the tests that open its archives."""

import hashlib
import hmac
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness.bucket import Bucket
from harness.cluster import TOKEN
from support import map_existing, tree_of

# A home records its sources' endpoint, so the tests give the bucket this port in a network of their own.
PORT = 29013

# Secrets that an s3:// source doesn't need, although one of them starts with AWS_.
UNRELATED_SECRETS = {
    "MY_API_KEY": "unrelated-api-key",
    "AWS_BEARER_TOKEN_BEDROCK": "unrelated-bedrock-token",
    "HF_TOKEN": "unrelated-hub-token",
}


def start_bucket(objects, root, delay="1ms"):
    """Serves the files of `objects` as the bucket `data`, with ETags that depend only on their bytes."""
    (root / "data").mkdir(parents=True)
    bucket = Bucket(root, delay, "2GB")
    bucket.stop()
    bucket.port = PORT
    bucket.start()
    for path in objects.rglob("*"):
        if path.is_file():
            bucket.put(f"data/{path.relative_to(objects)}", path.read_bytes())
    return bucket


def digests_of(root):
    """Each path's mode, and the digest of its bytes or its target."""
    return {
        path: [mode, hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else str(content)]
        for path, (mode, content, _) in tree_of(root).items()
    }


def files_with(secret, *folders):
    """The files beneath the folders that contain the text `secret`."""
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return sorted(
        path for path, content in map_existing(Path.read_bytes, paths).items() if secret.encode() in content
    )


def decrypt(encrypted, context):
    """Decrypts a value that a member has encrypted with the tests' cluster token."""
    cipher = AESGCM(hmac.digest(TOKEN.encode(), b"feedline seal", "sha256"))
    nonce, tag, text = encrypted[:12], encrypted[12:28], encrypted[28:]
    return cipher.decrypt(nonce, text + tag, context.encode())


def sources_in_etcd(etcd, cluster_name):
    """The decrypted values of a cluster's named sources and tables, concatenated."""
    keys = etcd.run("get", "", "--prefix", "--keys-only").decode().split()
    return b"".join(
        decrypt(etcd.run("get", key, "--print-value-only")[:-1], key[key.index("all/sources/") :])
        for key in keys
        if f"/{cluster_name}/all/sources/" in key
    )
