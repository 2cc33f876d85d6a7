"""A real Prometheus scrapes the nodes as the chart's PodMonitor says."""

import json
import re
import shutil
import subprocess
import urllib.parse
import urllib.request

import yaml

from harness.chart import helm
from harness.programs import REPOSITORY, free_ports, kill_process, wait_until
from support import require


def scrape_config_for(chart, endpoint, folder):
    """What the Prometheus operator makes of a PodMonitor's endpoint, with the keepers as targets."""
    secret = chart.secret()
    (folder / "ca.crt").write_text(secret[endpoint["tlsConfig"]["ca"]["secret"]["key"]])
    targets = [
        {
            "targets": [pod["status"]["podIP"]],
            "labels": {
                "__meta_kubernetes_pod_container_name": container["name"],
                "__meta_kubernetes_pod_ip": pod["status"]["podIP"],
                "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"],
                "namespace": pod["metadata"]["namespace"],
            },
        }
        for pod in chart.pods("keeper")
        for container in pod["spec"]["initContainers"] + pod["spec"]["containers"]
    ]
    return {
        "job_name": "any",
        "scrape_interval": "1s",
        "scheme": endpoint["scheme"],
        "metrics_path": endpoint["path"],
        "honor_labels": endpoint["honorLabels"],
        "authorization": {"credentials": secret[endpoint["authorization"]["credentials"]["key"]]},
        "tls_config": {"ca_file": "ca.crt", "server_name": endpoint["tlsConfig"]["serverName"]},
        "static_configs": targets,
        "relabel_configs": [
            {re.sub("([A-Z])", r"_\1", name).lower(): value for name, value in rule.items()}
            for rule in endpoint["relabelings"]
        ],
    }


def test_each_node_is_scraped_and_has_the_metrics_that_the_alerts_use(chart, user, tmp_path):
    require(shutil.which("prometheus"), "the package prometheus")
    user.pool("create", "p", "--min=1", "--max=2", "--cpu=10m", "--source=s3://data", "--secret=keys")
    monitor = yaml.safe_load(
        helm("template", "--show-only=templates/monitoring.yaml", values={"monitoring": {"podMonitor": True}})
    )
    config = scrape_config_for(chart, monitor["spec"]["podMetricsEndpoints"][0], tmp_path)
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [config]}))
    (port,) = free_ports(1)

    def series_of(query):
        url = f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        try:
            with urllib.request.urlopen(url) as response:
                return [one["metric"] for one in json.load(response)["data"]["result"]]
        except OSError:  # It is starting.
            return []

    flags = [
        f"--web.listen-address=127.0.0.1:{port}",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--log.level=error",
    ]
    server = subprocess.Popen(["prometheus", *flags], cwd=tmp_path)
    try:
        nodes = sorted([chart.node.name, *chart.node.others])
        for query in (
            'feedline_pool_warm_slots{pool="p",namespace="NAME"} == 1',
            'feedline_mount_read_bytes_total{namespace="NAME"}',
        ):
            wait_until(
                lambda query=query: series_of(query.replace("NAME", user.name)),
                query,
                timeout=120,
                interval=0.5,
            )
        wait_until(
            lambda: sorted(one["instance"] for one in series_of('up{job="feedline"} == 1')) == nodes,
            "all nodes",
            interval=0.5,
        )
        used = set(re.findall(r"feedline_\w+", (REPOSITORY / "deploy/feedline/alerts.yaml").read_text()))
        assert [name for name in used if not series_of(name)] == []
    finally:
        kill_process(server)
