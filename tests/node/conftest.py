import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.bucket import Bucket
from harness.chart import NAMESPACE, Chart, new_tenant
from harness.node import NODE_REQUIREMENTS, Node, is_node, kubectl
from harness.programs import REPOSITORY
from harness.python_environment import glibc_layer
from harness.registry import layer_of, tar_entry
from servers import run_minio
from support import require


@pytest.fixture(scope="session")
def node():
    require(is_node(), NODE_REQUIREMENTS)
    return Node()


@pytest.fixture(scope="session")
def chart(node):
    require(any(REPOSITORY.glob("dist/*-image.tar")), "the image of `./dev package`")
    installed = Chart(node)
    yield installed
    installed.uninstall()


@pytest.fixture(scope="session")
def minio(chart, tmp_path_factory):
    with run_minio(tmp_path_factory.mktemp("minio"), chart.address) as server:
        yield server


@pytest.fixture
def bucket(chart, tmp_path):
    (tmp_path / "buckets/data").mkdir(parents=True)
    (tmp_path / "buckets/data/first").write_text("first")
    with Bucket(tmp_path / "buckets", "2ms", "2GB", host=chart.address) as started:
        yield started


@pytest.fixture
def add_tenant(chart):
    with ExitStack() as stack:
        yield lambda name="": stack.enter_context(new_tenant(chart.node, name))


@pytest.fixture
def tenant(add_tenant, minio):
    """A namespace whose Secret `keys` holds MinIO's credentials."""
    made = add_tenant()
    made.add_keys(minio.environment)
    return made


@pytest.fixture
def gpus(chart):
    """Returns a function that sets the number of GPUs in a node's status. The GPUs don't exist."""

    def set_count(count, node=chart.node.name):
        amounts = {"nvidia.com/gpu": str(count)}
        kubectl(
            "patch",
            f"node/{node}",
            "--subresource=status",
            "--patch",
            json.dumps({"status": {"capacity": amounts, "allocatable": amounts}}),
        )

    return set_count


@pytest.fixture
def as_driver(chart, tmp_path):
    """Returns a function that gives kubectl's flags to act as the driver of a node."""

    def flags_for(node):
        config = json.loads(
            chart.kubectl("config", "view", "--raw", "--minify", "--flatten", "--output=json")
        )
        config["users"][0]["user"] |= {
            "as": f"system:serviceaccount:{NAMESPACE}:feedline-driver",
            "as-user-extra": {"authentication.kubernetes.io/node-name": [node]},
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return ["--kubeconfig", tmp_path / "config"]

    return flags_for


@pytest.fixture
def others(chart):
    """The names of two more nodes."""
    require(len(chart.node.others) >= 2, "a cluster of three nodes")
    return chart.node.others[:2]


@pytest.fixture
def user(add_tenant, bucket):
    """A namespace whose Secret `keys` leads to `bucket`."""
    made = add_tenant()
    made.add_keys(bucket.environment)
    return made


@pytest.fixture(scope="session")
def flock_image(node):
    """busybox, with util-linux's flock."""
    flock = layer_of(tar_entry("bin/flock", Path(shutil.which("flock")).read_bytes(), mode=0o755))
    node.registry.push("flock:1", [*node.registry.layers_of("busybox:1"), glibc_layer(), flock])
    return node.reference("flock:1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and is_node() and "chart" in item.fixturenames:
        script = f"""kubectl get pods -A -o wide
            kubectl get cachedtables,warmpools -A -o jsonpath={{..status}}
            kubectl get events -A --field-selector=type=Warning,reason!=MissingClusterDNS | tail -n 15
            kubectl logs -n {NAMESPACE} -l app.kubernetes.io/name=feedline \
                --all-containers --prefix --tail=8"""
        report.sections.append(("the cluster", subprocess.getoutput(script)))
    return report
