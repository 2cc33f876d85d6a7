"""examples/kubernetes, with real PyTorch and Jupyter.

The tests can't pull public images, so they use busybox with glibc, and mount their own Python into it.
"""

import io
import json
import sys
import urllib.request

import pytest
import torch
import yaml

from harness.daemon import Daemon
from harness.programs import REPOSITORY
from harness.python_environment import glibc_layer
from harness.registry import digest_of

EXAMPLES = REPOSITORY / "examples/kubernetes"
PYTHON = {"PATH": f"{sys.prefix}/bin:/bin", "HOME": "/tmp", "USER": "someone", "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="module")
def python_layer():
    return glibc_layer()


@pytest.fixture(scope="module")
def image(node, python_layer):
    node.registry.push("python:1", [*node.registry.layers_of("busybox:1"), python_layer])
    node.daemon.run("image", "preload", node.reference("python:1"))
    return node.reference("python:1")


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / name).read_text()))


def adapt(pod, image):
    (container,) = pod["containers"]
    container["image"] = image
    container["env"] = container.get("env", []) + [
        {"name": name, "value": value} for name, value in PYTHON.items()
    ]
    container["volumeMounts"].append({"name": "python", "mountPath": sys.prefix, "readOnly": True})
    pod["volumes"].append({"name": "python", "hostPath": {"path": sys.prefix}})
    pod.pop("runtimeClassName", None)


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def test_a_notebook_leaves_its_dataset_on_the_shared_claim(tenant, minio, image):
    minio.fill("claims", {})
    claim, pod = example("notebook.yaml")
    adapt(pod["spec"], image)
    tenant.apply(*example("storage-class.yaml"), claim, pod)
    tenant.kubectl("wait", "pod/notebook", "--for=condition=Ready", "--timeout=90s")
    cell = """import datasets
open("/tmp/rows.jsonl", "w").write('{"text": "one"}\\n' * 3)
rows = datasets.load_dataset("json", data_files="/tmp/rows.jsonl", split="train")
print(rows.cache_files[0]["filename"])"""
    path = tenant.kubectl("exec", "notebook", "--", "python", "-c", cell).strip()
    assert path.startswith("/huggingface/datasets/")
    colleague = tenant.start(
        f"grep -o one {path}", {"/huggingface": {"persistentVolumeClaim": {"claimName": "huggingface"}}}
    )
    assert colleague.output().split() == ["one"] * 3


def test_servers_start_from_a_preloaded_image_and_a_volume(
    node, tenant, minio, image, python_layer, tmp_path
):
    minio.fill(
        "volumes",
        {"source/model.pt": saved({"weight": torch.tensor([[2.0, 3.0]]), "bias": torch.tensor([1.0])})},
    )
    with Daemon(tmp_path / "home", minio.environment) as creator:
        creator.run("volume", "create", "model", "s3://volumes/source", "--store", "s3://volumes")
    (deployment,) = example("inference.yaml")
    adapt(deployment["spec"]["template"]["spec"], image)
    tenant.apply(deployment)
    tenant.kubectl("rollout", "status", "deployment/inference", "--timeout=90s")
    addresses = [pod["status"]["podIP"] for pod in tenant.get("pods")["items"]]
    assert [
        json.load(urllib.request.urlopen(f"http://{address}:8000", b"[1.0, 10.0]")) for address in addresses
    ] == [[33.0]] * 2
    assert digest_of(python_layer.blob) not in node.downloaded_blobs()


def test_a_pool_trains_and_leaves_the_model_in_its_bucket(tenant, minio, image, gpus):
    gpus(4)
    minio.fill("code", {"train.py": (EXAMPLES / "train.py").read_bytes()})
    minio.fill(
        "samples",
        {f"{x}.pt": saved((torch.tensor([x / 4]), torch.tensor([x / 2 + 1]))) for x in range(-4, 5)},
    )
    minio.fill("runs", {})
    (pool,) = example("pool.yaml")
    pool["spec"]["images"] = [image]
    tenant.apply(pool)
    tenant.await_pool("training", warm=2)
    job = json.loads(
        tenant.pool("submit", "training", "--image", image, "--dry-run", "--", "python", "/code/train.py")
    )
    adapt(job["spec"]["template"]["spec"], image)
    tenant.apply(job)
    assert tenant.pool("logs", "training", "--follow") == "loss 0.0000\n"
    model = torch.load(io.BytesIO(minio.objects("runs")["model.pt"]))
    assert (model["weight"].item(), model["bias"].item()) == pytest.approx((2, 1), abs=0.01)
