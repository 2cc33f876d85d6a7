"""Pods' volumes, through the kubelet."""

import json
import subprocess
from pathlib import Path

from claims import add_claim, claim, claimed, storage_class
from harness.chart import DRIVER, inline_volume
from harness.daemon import Daemon
from harness.node import kubectl
from harness.programs import installed_program, wait_until
from idmap import run_in_idmapped_mount
from support import objects_in

NOBODY = {"securityContext": {"runAsUser": 1234, "runAsGroup": 1234}}


def test_inline_and_static_volumes_serve_pods_that_are_not_root(tenant, minio):
    minio.fill("static", {"set/file": b"content"})
    handle = {
        "driver": DRIVER,
        "volumeHandle": "s3://static/set",
        "nodePublishSecretRef": {"name": "keys", "namespace": tenant.name},
    }
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadOnlyMany"], "csi": handle}
    tenant.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": tenant.name}, "spec": spec},
        claim("static", "ReadOnlyMany", volumeName=tenant.name, storageClassName=""),
    )
    tenant.kubectl("wait", "pvc/static", "--for=jsonpath={.status.phase}=Bound")
    script = "cat /data/file; touch /data/new 2>&1 || true"
    readers = [
        tenant.start(script, volumes, **NOBODY)
        for volumes in (claimed("static"), {"/data": inline_volume(" S3://static/set/\n", TTL="never")})
    ]
    script = """mkdir /data/folder; echo new >/data/folder/a; mv /data/folder/a /data/folder/b
        chmod 600 /data/folder/b; cat /data/folder/b"""
    writer = tenant.start(
        script, {"/data": inline_volume("s3://static/out", **{"read-write": "True"})}, **NOBODY
    )
    assert [reader.output() for reader in readers] == ["contenttouch: /data/new: Read-only file system\n"] * 2
    assert writer.output() == "new\n"
    assert minio.objects("static")["out/folder/b"] == b"new\n"


def test_each_dynamic_claim_gets_a_prefix_that_pods_share_and_that_is_deleted_with_it(tenant, minio):
    minio.fill("dynamic", {"claims/other": b"not a claim's"})
    good, bad = (
        storage_class(tenant, "good", "s3://dynamic/claims/"),
        storage_class(tenant, "bad", "s3://missing"),
    )
    good["parameters"] |= {"sse": "aws:kms", "storageClass": "reduced_redundancy"}
    classes = {"shared": good, "empty": good, "wrong": bad}
    tenant.apply(
        good,
        bad,
        *(
            claim(name, "ReadWriteMany", storageClassName=kind["metadata"]["name"])
            for name, kind in classes.items()
        ),
    )
    tenant.kubectl("wait", "pvc/shared", "pvc/empty", "--for=jsonpath={.status.phase}=Bound")
    pods = [
        tenant.start(
            f"echo {name} >/data/{name}; until test -s /data/{other}; do sleep .1; done; cat /data/{other}",
            claimed("shared"),
            **NOBODY,
        )
        for name, other in ("ab", "ba")
    ]
    pods.append(tenant.start("ls -A /data", claimed("empty", readOnly=True)))
    assert [pod.output() for pod in pods] == ["b\n", "a\n", ""]
    volume = tenant.get("pvc", "shared")["spec"]["volumeName"]
    assert minio.objects("dynamic")[f"claims/{volume}/a"] == b"a\n"
    for key in (f"claims/{volume}/a", f"claims/.feedline-claim-{volume}"):
        stored = minio.s3.head_object(Bucket="dynamic", Key=key)
        assert (stored["ServerSideEncryption"], stored["StorageClass"]) == ("aws:kms", "REDUCED_REDUNDANCY")
    assert "no such bucket" in tenant.await_warning("wrong")

    tenant.kubectl("delete", "pods,pvc", "--all", "--wait=false")
    wait_until(lambda: good["metadata"]["name"] not in kubectl("get", "pv"), "the volumes' end", interval=0.3)
    assert minio.objects("dynamic") == {"claims/other": b"not a claim's"}


def test_a_claims_size_is_enforced_and_can_be_raised(user):
    pod = user.start("sleep 600", add_claim(user, "s3://data/claims", size="8Mi"))
    pod.wait_until_running()
    assert pod.run("df -Pk /data").splitlines()[1].split()[1] == "8192"
    write = "head -c 5000000 /dev/zero | dd bs=1M of=/data/{} 2>&1 && echo written || true".format
    assert "written" in pod.run(write("first"))
    assert "No space left" in pod.run(write("second"))
    assert "written" in pod.run("rm -f /data/first /data/second; " + write("third"))

    user.kubectl("patch", "pvc/shared", '--patch={"spec": {"resources": {"requests": {"storage": "32Mi"}}}}')
    user.kubectl("wait", "pvc/shared", "--for=jsonpath={.status.capacity.storage}=32Mi")
    pod.resync()
    wait_until(lambda: "written" in pod.run(write("fourth")), "the new size", timeout=120, interval=0.5)


def test_a_volume_that_is_deleted_before_its_claim_leaves_no_objects(chart, user, bucket):
    writer = user.start("echo left >/data/file", add_claim(user, "s3://data/claims"))
    writer.output()
    volume = user.get("pvc", "shared")["spec"]["volumeName"]
    chart.kubectl("scale", "deployment/feedline-controller", "--replicas=0")
    try:
        wait_until(lambda: not chart.pods("controller"), "the controller's end", interval=0.3)
        kubectl("delete", "pv", volume, "--wait=false")
        user.kubectl("delete", "pods,pvc", "--all")
        assert f"claims/{volume}/file" in objects_in(bucket)
    finally:
        chart.kubectl("scale", "deployment/feedline-controller", "--replicas=1")
    kubectl("wait", f"pv/{volume}", "--for=delete", "--timeout=90s")
    assert list(objects_in(bucket)) == ["first"]


def test_a_sealed_volume_with_private_files_has_the_same_readers_after_its_preload(tenant, minio, tmp_path):
    minio.fill("modes", {})
    (tmp_path / "source/private").mkdir(0o700, parents=True)
    (tmp_path / "source/private/file").write_text("sealed")
    (tmp_path / "source/private/file").chmod(0o600)
    with Daemon(tmp_path / "home", minio.environment) as creator:
        creator.run("volume", "create", "model", tmp_path / "source", "--store", "s3://modes")
    for preload in ("false", "wait"):
        volume = inline_volume("volume://model", store="s3://modes", preload=preload)
        assert tenant.start("cat /data/private/file", {"/data": volume}, **NOBODY).output() == "sealed"


def test_a_sealed_volume_is_mounted_on_demand_or_by_the_kernel(chart, tenant, add_tenant, minio, tmp_path):
    minio.fill("sealed", {"source/file": b"sealed" * 100})
    with Daemon(tmp_path / "home", minio.environment) as creator:
        creator.run("volume", "create", "model", "s3://sealed/source", "--store", "s3://sealed/store")
    script = "head -c 6 /data/file; grep ' /data ' /proc/mounts | cut -d ' ' -f 3"
    for preload, kind in (("false", "fuse.feedline"), ("wait", "erofs")):
        volume = inline_volume("volume://model", store="s3://sealed/store", preload=preload)
        assert tenant.start(script, {"/data": volume}, **NOBODY).output() == f"sealed{kind}\n"
    assert json.loads(chart.feedline("volume", "list", "--json")) == []

    other = add_tenant()
    other.add_keys(minio.environment, AWS_SECRET_ACCESS_KEY="guessed")
    pods = [other.start("true", {"/data": wanted}) for wanted in (volume, inline_volume("volume://model"))]
    assert "PermissionDenied" in other.await_warning(pods[0].name)
    assert "needs the attribute `store`" in other.await_warning(pods[1].name)


def test_a_volume_can_be_given_to_a_user_namespace(user, bucket):
    """The test makes the idmapped mount that the runtime makes for a Pod with `hostUsers: false`."""
    for attribute, works in (("false", False), ("true", True)):
        pod = user.start(
            "sleep 600", {"/data": inline_volume("s3://data", readWrite="true", userNamespace=attribute)}
        )
        pod.wait_until_running()
        (folder,) = Path("/var/lib/kubelet/pods", user.get("pod", pod.name)["metadata"]["uid"]).glob(
            "volumes/*csi/*/mount"
        )
        script = "stat -c %u first; cat first; echo new >new; stat -c %u new"
        assert run_in_idmapped_mount(folder, script) == ("0\nfirst0\n" if works else None)
    assert objects_in(bucket)["new"] == b"new\n"


def test_a_mistake_or_a_forbidden_source_is_an_event_on_the_pod(tenant, add_tenant, minio, bucket):
    minio.fill("private", {"file": b"private"})
    assert tenant.start("cat /data/file", {"/data": inline_volume("s3://private")}).output() == "private"
    other = add_tenant()
    other.add_keys(minio.environment, AWS_SECRET_ACCESS_KEY="guessed")
    other.add_keys(minio.environment, "right")
    other.add_secret("profile", {"AWS_CONFIG_FILE": "/etc/feedline/ca.crt"})
    other.add_keys(minio.environment, "loopback", AWS_ENDPOINT_URL=f"http://localhost:{bucket.port}")
    cases = {
        "PermissionDenied": inline_volume("s3://private"),
        "no such bucket": inline_volume("s3://missing", "right"),
        "nothing there": inline_volume("s3://private/missing", "right"),
        '"absent" not found': inline_volume("s3://private", "absent"),
        'key "AWS_CONFIG_FILE"': inline_volume("s3://private", "profile"),
        "address is the node's own": inline_volume("s3://data", "loopback"),
        "node's own files": inline_volume("file:///etc"),
        "named sources": inline_volume("feedline://"),
        '"colour" is no attribute': inline_volume("s3://private", colour="red"),
        "the attribute ttl": inline_volume("s3://private", ttl="soon"),
    }
    pods = {cause: other.start("true", {"/data": volume}) for cause, volume in cases.items()}
    for cause, pod in pods.items():
        assert cause in other.await_warning(pod.name)


def test_csi_sanity_passes(minio, tmp_path):
    minio.fill("sanity", {"other": b""})
    keys = {
        name: minio.environment[name]
        for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    }
    calls = ("CreateVolume", "DeleteVolume", "ControllerValidateVolumeCapabilities", "NodePublishVolume")
    (tmp_path / "secrets").write_text(json.dumps({f"{call}Secret": keys for call in calls}))
    (tmp_path / "parameters").write_text(json.dumps({"source": "s3://sanity"}))
    flags = {
        "endpoint": f"/var/lib/kubelet/plugins/{DRIVER}/csi.sock",
        "mountdir": "/var/lib/kubelet/pods/.sanity",
        "stagingdir": tmp_path / "staging",
        "secrets": tmp_path / "secrets",
        "testvolumeparameters": tmp_path / "parameters",
    }
    command = [
        installed_program("servers", "csi-sanity"),
        "--ginkgo.no-color",
        *(f"--csi.{name}={value}" for name, value in flags.items()),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:]
    assert " 0 Failed" in done.stdout
    assert minio.objects("sanity") == {"other": b""}
