import json
import subprocess
from contextlib import ExitStack

import pytest

from harness.bucket import Bucket
from harness.chart import NAMESPACE, Chart, new_tenant
from harness.node import NODE_REQUIREMENTS, Node, is_node, kubectl
from harness.programs import REPOSITORY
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
    """Returns a function that sets the number of GPUs in the node's status. The GPUs don't exist."""

    def set_count(count):
        name = kubectl("get", "nodes", "--output=name").split()[0]
        amounts = {"nvidia.com/gpu": str(count)}
        kubectl(
            "patch",
            name,
            "--subresource=status",
            "--patch",
            json.dumps({"status": {"capacity": amounts, "allocatable": amounts}}),
        )

    return set_count


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and is_node() and "chart" in item.fixturenames:
        script = f"""kubectl get pods -A; kubectl get cachedtables,warmpools -A -o jsonpath={{..status}}
            kubectl get events -A --field-selector=type=Warning,reason!=MissingClusterDNS | tail -n 15
            kubectl logs -n {NAMESPACE} -l app.kubernetes.io/name=feedline \
                --all-containers --prefix --tail=12"""
        report.sections.append(("the cluster", subprocess.getoutput(script)))
    return report
