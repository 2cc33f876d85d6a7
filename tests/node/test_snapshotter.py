"""Pods on a real kubelet and containerd. docs/images.md says how to run these."""

import gzip
import json
import os
import stat
import subprocess
import tarfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import cramjam
import pytest

from harness.bucket import Bucket
from harness.daemon import Daemon
from harness.node import Pod, ctr
from harness.programs import wait_until
from harness.registry import Layer, digest_of, layer_of, tar_entry, tar_of
from support import MIB, kill_daemon, kill_worker, map_existing, random_bytes

CAPABILITY = "\x01\0\0\x02\0\x20" + "\0" * 14


def attributes(**values):
    return {f"SCHILY.xattr.{name.replace('_', '.')}": value for name, value in values.items()}


def link(name, target, **fields):
    return tar_entry(name, type=tarfile.SYMTYPE, linkname=target, **fields)


def hard_link(name, target, **fields):
    return tar_entry(name, type=tarfile.LNKTYPE, linkname=target, **fields)


def tricky_layers(outside):
    lowest = layer_of(
        tar_entry("./", mode=0o700, uid=5),
        tar_entry("owned/", mode=0o2750, uid=1000, gid=2000, pax_headers=attributes(user_note="folder")),
        tar_entry("owned/implied/file", b"its folder takes the group"),
        tar_entry("owned/kept", random_bytes(3 * MIB), uid=70000, gid=3_000_000_000, mtime=1234567890.5),
        tar_entry("tmp/", mode=0o1777),
        tar_entry(
            "setuid", random_bytes(300), mode=0o4755, pax_headers=attributes(security_capability=CAPABILITY)
        ),
        tar_entry("noted", b"x", pax_headers=attributes(user_a="1", user_long="v" * 3000, other_name="no")),
        hard_link("second-name", "noted", mode=0o600, uid=7),
        hard_link("third-name", "/second-name", mode=0o640, uid=8),
        tar_entry("dev/char", type=tarfile.CHRTYPE, devmajor=511, devminor=70000),
        tar_entry("dev/block", type=tarfile.BLKTYPE, devmajor=7, devminor=1),
        tar_entry("dev/pipe", type=tarfile.FIFOTYPE),
        link("long-link", "far/" * 1000, uid=9),
        tar_entry("e\u0301 \u00e9 " + os.fsdecode(b"\xe9"), b"names are bytes"),
        tar_entry("na\u00efve-e\u0301", b"and are not normalized"),
        tar_entry("before-1970", mtime=-5),
        tar_entry("gone/file", b"gone"),
        tar_entry("gone-too", b"gone"),
        tar_entry("opaque/old", b"old"),
        tar_entry("opaque/sub/old", b"old"),
        tar_entry("becomes-file/child", b"child"),
        tar_entry("becomes-folder", b"file"),
        tar_entry("usr/lib/one", b"1"),
        link("lib", "usr/lib"),
        tar_entry("twice", b"first"),
        tar_entry("twice", b"second"),
        *(tar_entry(f"wide/{'n' * (index % 200)}{index}", b"%d" % index) for index in range(500)),
    )
    tar = tar_of(
        [
            tar_entry(".wh.gone"),
            tar_entry(".wh.gone-too"),
            tar_entry(".wh.never-there"),
            tar_entry("opaque/", mode=0o711),
            tar_entry("opaque/new", b"before the marker"),
            tar_entry("opaque/.wh..wh..opq"),
            tar_entry("owned/added", b"its folder looks as it does beneath"),
            tar_entry("becomes-file", b"file"),
            tar_entry("becomes-folder/"),
            tar_entry("becomes-folder/child", b"child"),
            tar_entry("lib/two", b"through a link of another layer"),
            tar_entry("usr/", pax_headers=attributes(trusted_overlay_opaque="y")),
            tar_entry(f"../../..{outside}/by-dots", b"inside"),
            tar_entry(f"{outside}/by-root", b"inside"),
            link("absolute", str(outside)),
            tar_entry("absolute/by-link", b"inside"),
            link("upward", "../" * 20),
            tar_entry(f"upward{outside}/by-upward-link", b"inside"),
        ]
    )
    top = layer_of(tar_entry("gone/back", b"without what was there"), tar_entry("wide/.wh.0"))
    return [lowest, Layer(gzip.compress(tar), digest_of(tar)), top]


def describe_tree(root):
    """The metadata and content of each path.

    Folders' times are left out, as implied ones get the current time.
    """
    description, names_by_inode = {}, {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            status, name = path.lstat(), str(path.relative_to(root))
            xattrs = {
                xattr: os.getxattr(path, xattr, follow_symlinks=False)
                for xattr in os.listxattr(path, follow_symlinks=False)
            }
            description[name] = [oct(status.st_mode), status.st_uid, status.st_gid, status.st_rdev, xattrs]
            if not stat.S_ISDIR(status.st_mode):
                same = names_by_inode.setdefault((status.st_dev, status.st_ino), set())
                same.add(name)
                content = path.readlink() if path.is_symlink() else path.is_file() and digest_of(path)
                description[name] += [status.st_mtime_ns, status.st_nlink, same, content]
    return description | {".": [root.stat().st_mode, root.stat().st_uid]}


@pytest.fixture
def start(node):
    pods = []
    yield lambda name, script: pods.append(Pod(node.reference(name), script)) or pods[-1]
    for pod in pods:
        pod.delete()


@pytest.fixture
def push(node):
    """Returns a function that pushes a new, unique image of busybox and the given layers."""

    def push_layers(*layers):
        name = f"test-{uuid.uuid4().hex[:10]}:1"
        own = layer_of(tar_entry("name", name.encode()))
        node.registry.push(name, [*node.registry.layers_of("busybox:1"), own, *layers])
        return name

    return push_layers


@contextmanager
def mounted(chain_id, folder, snapshotter, namespace):
    folder.mkdir()
    snapshots = ("snapshots", "--snapshotter", snapshotter)
    # ctr protects a prepared snapshot from containerd's garbage collector, but not a view.
    command = ctr(*snapshots, "prepare", "--target", folder, str(folder), chain_id, namespace=namespace)
    subprocess.run(command, shell=True, check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", folder], check=True)
        ctr(*snapshots, "remove", folder, namespace=namespace)


def test_a_preloaded_image_has_the_tree_that_containerd_unpacks(node, push, start, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    layers = tricky_layers(outside)
    name = push(*layers)
    reference = node.reference(name)
    node.daemon.run("image", "preload", reference)
    assert start(name, "cat /owned/added").output() == "its folder looks as it does beneath"
    assert not node.downloaded_blobs() & {digest_of(layer.blob) for layer in layers}
    ctr("images", "pull", "--plain-http", "--snapshotter", "overlayfs", reference, namespace="plain")
    images = json.loads(node.daemon.run("image", "list", "--json"))
    top = next(image["layers"][-1] for image in images if image["reference"] == reference)
    with (
        mounted(top, tmp_path / "ours", node.snapshotter, "k8s.io") as ours,
        mounted(top, tmp_path / "theirs", "overlayfs", "plain") as theirs,
    ):
        found, expected = describe_tree(ours), describe_tree(theirs)
    assert found == expected
    assert found["setuid"][4] == {"security.capability": CAPABILITY.encode()}
    assert {"opaque/new", f"{outside}/by-link"[1:]} <= found.keys()
    assert not {"opaque/old", "gone/file", "gone-too"} & found.keys()
    assert list(outside.iterdir()) == []


def test_any_other_image_works_also_on_preloaded_layers(node, push, start):
    tar = tar_of([tar_entry("data/kept", b"kept "), tar_entry("data/gone", b"gone ")])
    base = Layer(bytes(cramjam.zstd.compress(tar)), digest_of(tar), "+zstd")
    top = layer_of(tar_entry("data/.wh.gone"), tar_entry("data/new", b"new "))
    script = "echo -n written >/data/written; cat /data/*"
    assert start(push(base, top), script).output() == "kept new written"

    preloaded = push(base)
    node.daemon.run("image", "preload", node.reference(preloaded))
    own = layer_of(tar_entry("name", preloaded.encode()))
    derived = preloaded.replace(":1", ":derived")
    node.registry.push(derived, [*node.registry.layers_of("busybox:1"), own, base, top])
    assert start(derived, script).output() == "kept new written"
    assert digest_of(own.blob) not in node.downloaded_blobs()


def test_an_image_that_only_lists_anothers_layers_does_not_get_them(node, push, start):
    secret = layer_of(tar_entry("secret", b"of another team"))
    name = push(secret)
    node.daemon.run("image", "preload", node.reference(name))
    *lower, _ = node.registry.layers_of(name)
    forged = f"forged-{name}"
    node.registry.push(forged, [*lower, Layer(layer_of(tar_entry("other")).blob, secret.unpacked_digest)])
    pod = start(forged, "cat /secret")

    def state():
        return pod.status().get("containerStatuses", [{}])[0].get("state", {})

    wait_until(lambda: "terminated" in state() or "message" in state().get("waiting", {}), "the pull's end")
    assert "terminated" not in state()
    assert start(name, "cat /secret").output() == "of another team"
    assert digest_of(secret.blob) not in node.downloaded_blobs()


def test_containers_notice_no_restart_kill_or_removal(node, push, start):
    name = push(layer_of(tar_entry("large", random_bytes(8 * MIB, 1))))
    digits = digest_of(random_bytes(8 * MIB, 1)).removeprefix("sha256:")
    node.daemon.run("image", "preload", node.reference(name))
    running = start(name, "echo mine >/mine; sleep 600")
    running.wait_until_running()
    before = sorted(ctr("snapshots", "--snapshotter", node.snapshotter, "list").splitlines())
    for disrupt in (kill_worker, kill_daemon, lambda daemon: daemon.run("stop")):
        disrupt(node.daemon)
        assert running.run("cat /mine; sha256sum /large").split() == ["mine", digits, "/large"]
        node.daemon.run("image", "list")
    node.daemon.run("image", "remove", node.reference(name))
    lists = ["ctr", "--namespace=k8s.io", "snapshots", "--snapshotter", node.snapshotter, "list"]
    wait_until(
        lambda: subprocess.run(lists, capture_output=True, check=False).returncode == 0,
        "containerd to reconnect",
    )
    assert {line for line in before if "Committed" in line} <= set(ctr(*lists[2:]).splitlines())
    second = start(name, "sha256sum /large")
    assert second.output().split()[0] == digits
    assert running.status()["containerStatuses"][0]["restartCount"] == 0

    def has_layer():
        files = node.daemon.home.glob("cache/volumes/local/layers/*/data/*")
        return 8 * MIB in map_existing(os.path.getsize, files).values()

    assert has_layer()
    running.delete()
    second.delete()
    node.remove_image(name)
    wait_until(lambda: not has_layer(), "the layer to be freed")


def test_a_repository_on_a_read_only_disk_serves_a_node_without_a_preload(node, push, start, tmp_path):
    layer = layer_of(tar_entry("from", b"the disk"))
    name = push(layer)
    store, disk, attached = tmp_path / "store", tmp_path / "disk.img", tmp_path / "attached"
    with Daemon(tmp_path / "builder", node.daemon.environment) as builder:
        builder.run("image", "preload", node.reference(name), "--store", store)
    attached.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-d", store, disk, "32M"], check=True)
    subprocess.run(["mount", "-o", "ro,loop", disk, attached], check=True)
    try:
        node.daemon.run("stop")
        node.daemon.run("image", "list", FEEDLINE_STORE=str(attached))
        pod = start(name, "cat /from")
        assert pod.output() == "the disk"
        assert digest_of(layer.blob) not in node.downloaded_blobs()
        pod.delete()
        node.remove_image(name)
    finally:
        subprocess.run(["umount", "--lazy", attached], check=True)


def test_a_repository_in_a_bucket_serves_a_node_without_a_preload(node, push, start, tmp_path):
    layer = layer_of(tar_entry("from", b"the bucket"))
    name = push(layer)
    (tmp_path / "buckets/images").mkdir(parents=True)
    (tmp_path / "buckets/images/other").touch()
    with Bucket(tmp_path / "buckets") as bucket:
        with Daemon(tmp_path / "builder", bucket.environment) as builder:
            builder.run("image", "preload", node.reference(name), "--store", "s3://images")
        node.daemon.run("stop")
        node.daemon.run("image", "list", FEEDLINE_STORE="s3://images", AWS_ENDPOINT_URL=bucket.endpoint)
        assert start(name, "cat /from").output() == "the bucket"
        assert digest_of(layer.blob) not in node.downloaded_blobs()
    node.daemon.run("stop")
    node.daemon.run("image", "list")
    assert start(name, "cat /from").output() == "the bucket"
