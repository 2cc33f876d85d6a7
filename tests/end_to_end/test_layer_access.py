"""Which pulls get a preloaded layer from the snapshotter. These tests call it as containerd does."""

import hashlib
import itertools
import json
import tempfile

import grpc
import pytest

from harness.registry import layer_of, tar_entry
from registries import run_registry
from support import require_root

LAYERS = [layer_of(tar_entry("base", b"base")), layer_of(tar_entry("secret", b"secret"))]


def field(number, value):
    """One field of a protobuf message: text, or a message of less than 16 KiB."""
    data = value.encode() if isinstance(value, str) else value
    size = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
    return bytes([number << 3 | 2, *size]) + data


class FakeContainerd:
    def __init__(self, channel):
        self._channel, self._numbers = channel, itertools.count(1)

    def _call(self, method, request):
        call = self._channel.unary_unary(f"/containerd.services.snapshots.v1.Snapshots/{method}")
        return call(request, wait_for_ready=True, timeout=60)

    def prepare(self, chain_id, image, parent="", name=None):
        """Returns the snapshot's key, and whether the snapshotter has supplied the layer."""
        number = next(self._numbers)
        key = f"k8s.io/{number}/{name or f'extract-{number} {chain_id}'}"
        labels = {"containerd.io/snapshot.ref": chain_id}
        labels |= {"containerd.io/snapshot/cri.image-ref": image} if image else {}
        entries = b"".join(field(4, field(1, label) + field(2, value)) for label, value in labels.items())
        try:
            self._call("Prepare", field(2, key) + field(3, parent) + entries)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.ALREADY_EXISTS:
                raise
            return key, True
        return key, False

    def is_layer_supplied(self, *arguments, **options):
        return self.prepare(*arguments, **options)[1]

    def unpack(self, chain_id):
        """Commits a base layer, as containerd does after pulling it itself. Returns the snapshot's name."""
        key, _ = self.prepare(chain_id, "example.invalid/public:1")
        name = f"k8s.io/{next(self._numbers)}/{chain_id}"
        self._call("Commit", field(2, name) + field(3, key))
        return name


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with run_registry(tmp_path_factory.mktemp("registry")) as started:
        started.push("team/app:1", LAYERS)
        yield started


@pytest.fixture(params=["on the node", "in a bucket"])
def preloaded(request, registry, bucket, start_daemon):
    """A node's containerd, and the chain IDs of team/app:1."""
    require_root()
    bucket.put("data/other", b"")
    with tempfile.TemporaryDirectory() as short_folder:
        socket = f"{short_folder}/socket"
        node = start_daemon(bucket, snapshotter=socket, store="s3://data/images")
        is_here = request.param == "on the node"
        builder, flags = (node, []) if is_here else (start_daemon(bucket), ["--store", "s3://data/images"])
        builder.run("image", "preload", f"{registry.host}/team/app:1", *flags)
        [image] = json.loads(builder.run("image", "list", "--json"))
        node.run("stop")
        node.run("image", "list")
        with grpc.insecure_channel(f"unix:{socket}") as channel:
            yield FakeContainerd(channel), image["layers"]


def test_a_layer_goes_only_to_a_pull_from_its_repository(registry, preloaded):
    containerd, (base, top) = preloaded
    app = f"{registry.host}/team/app"
    for image in (f"{registry.host}/other/app:1", f"{app}-2:1", "example.invalid/team/app:1", None):
        assert not containerd.is_layer_supplied(base, image)
    # A Pod's annotations can give its sandbox any labels.
    assert not containerd.is_layer_supplied(base, f"{app}:1", name="0123abcd")
    parent, is_supplied = containerd.prepare(base, f"{app}@sha256:{'0' * 64}")
    assert is_supplied
    assert not containerd.is_layer_supplied(top, f"{registry.host}/other/app:1", parent)
    assert containerd.is_layer_supplied(top, f"{app}:1", parent)


def test_a_layer_is_supplied_only_on_top_of_its_own_parent(registry, preloaded):
    containerd, (base, top) = preloaded
    image = f"{registry.host}/team/app:1"
    unrelated = containerd.unpack(f"sha256:{hashlib.sha256(b'unrelated').hexdigest()}")
    assert not containerd.is_layer_supplied(top, image, unrelated)
    assert not containerd.is_layer_supplied(top, image)
    assert not containerd.is_layer_supplied(base, image, unrelated)
    assert containerd.is_layer_supplied(top, image, containerd.unpack(base))
